//! Gives up, once the ports are open, what a relay never needs. It limits the harm of a flaw in the
//! host, and does nothing against an operator.

use host_link::Severity;

use crate::config::Config;
use crate::log::Log;

/// Only threads that start later lose their capabilities, so there must be no other yet.
pub(crate) fn enter(config: &Config, log: &Log) {
    // A transport is started again when it ends, and may need a low port.
    let runs_programs = !config.host.bridge.plugins.is_empty();
    if let Err(cause) = confine(runs_programs) {
        let text = format_args!("Cannot confine this process: {cause}. Going on without that.");
        log.write(Severity::Warn, text);
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn confine(_: bool) -> Result<(), String> {
    Ok(())
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn confine(runs_programs: bool) -> Result<(), Box<dyn std::error::Error>> {
    use rustix::thread::{CapabilitySet as Set, capabilities, set_capabilities};
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule, TargetArch,
    };

    const PROGRAMS: [i64; 2] = [libc::SYS_execve, libc::SYS_execveat];
    #[rustfmt::skip]
    const NEVER: &[i64] = &[
        // Other processes.
        libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd,
        // Other users, and other views of the machine.
        libc::SYS_setuid, libc::SYS_setreuid, libc::SYS_setresuid, libc::SYS_setfsuid,
        libc::SYS_setgid, libc::SYS_setregid, libc::SYS_setresgid, libc::SYS_setfsgid, libc::SYS_setgroups,
        libc::SYS_unshare, libc::SYS_setns, libc::SYS_chroot, libc::SYS_pivot_root,
        libc::SYS_mount, libc::SYS_umount2, libc::SYS_fsopen, libc::SYS_open_by_handle_at,
        // The kernel's own affairs, and its larger surfaces.
        libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_kexec_load, libc::SYS_kexec_file_load,
        libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_io_uring_setup,
        libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key,
        // Under x32, ptrace, kexec_load and the two process_vm calls have numbers of their own.
        X32 | 521, X32 | 528, X32 | 539, X32 | 540,
    ];
    /// Most calls have a second number with this bit, for kernels that still take the x32 convention.
    const X32: i64 = 1 << 30;
    const X32_PROGRAMS: [i64; 2] = [X32 | 520, X32 | 545];

    let mut sets = capabilities(None)?;
    // Root may be using a folder or a log that is another user's. The ExtORPort is yet to open.
    let kept = Set::DAC_OVERRIDE | Set::DAC_READ_SEARCH | Set::FOWNER | Set::NET_BIND_SERVICE;
    for set in [
        &mut sets.effective,
        &mut sets.permitted,
        &mut sets.inheritable,
    ] {
        *set &= kept;
    }
    set_capabilities(None, sets)?;

    let programs = PROGRAMS
        .iter()
        .chain(&X32_PROGRAMS)
        .filter(|_| !runs_programs);
    // Any other namespace takes a capability that has just gone.
    let new_user = libc::CLONE_NEWUSER as u64;
    let has_flag = SeccompCmpOp::MaskedEq(new_user);
    let has_flag = SeccompCondition::new(0, SeccompCmpArgLen::Dword, has_flag, new_user)?;
    let never = NEVER.iter().chain(programs).map(|&call| (call, Vec::new()));
    let never = never.chain([(libc::SYS_clone, vec![SeccompRule::new(vec![has_flag])?])]);
    // A filter cannot read the flags of clone3. Told that there is none, the C library uses clone.
    let absent = vec![(libc::SYS_clone3, Vec::new())];
    for (calls, error) in [(never.collect(), libc::EPERM), (absent, libc::ENOSYS)] {
        let both =
            |(call, rules): (i64, Vec<SeccompRule>)| [(call | X32, rules.clone()), (call, rules)];
        let filter = SeccompFilter::new(
            calls.into_iter().flat_map(both).collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(error as u32),
            TargetArch::x86_64,
        )?;
        // This also sets no_new_privs.
        seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests {
    use std::env;
    use std::io::ErrorKind;
    use std::process::Command;

    const MARK: &str = "SEALION_TEST_CONFINED";

    /// Prints the errors of clone with a new user namespace, and of clone3.
    const CLONES: &str = "import ctypes
libc = ctypes.CDLL(None, use_errno=True)
for call in 56, 435:
    libc.syscall(call, 0x10000011, 0, 0, 0, 0)
    print(ctypes.get_errno())";

    /// It cannot be undone, so the test runs itself again for it.
    #[test]
    fn a_confined_process_makes_no_namespace_and_starts_no_program_but_transports() {
        if let Ok(runs_programs) = env::var(MARK) {
            super::confine(runs_programs == "true").unwrap();
            let outcome = Command::new("python3").args(["-c", CLONES]).output();
            let expected = match &*runs_programs {
                "true" => Ok(format!("{}\n{}\n", libc::EPERM, libc::ENOSYS).into()),
                _ => Err(ErrorKind::PermissionDenied),
            };
            return assert_eq!(
                outcome
                    .map(|said| said.stdout)
                    .map_err(|error| error.kind()),
                expected
            );
        }
        for runs_programs in ["true", "false"] {
            let mut again = Command::new(env::current_exe().unwrap());
            let again = again.arg("a_confined_process").env(MARK, runs_programs);
            let said = String::from_utf8(again.output().unwrap().stdout).unwrap();
            assert!(said.contains("ok. 1 passed"), "{said}");
        }
    }
}
