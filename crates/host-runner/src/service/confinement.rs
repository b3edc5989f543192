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
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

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
    let calls = NEVER
        .iter()
        .chain(programs)
        .flat_map(|&call| [call, call | X32]);
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        TargetArch::x86_64,
    )?;
    // This also sets no_new_privs.
    Ok(seccompiler::apply_filter_all_threads(
        &BpfProgram::try_from(filter)?,
    )?)
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests {
    use std::env;
    use std::io::ErrorKind;
    use std::process::Command;

    const MARK: &str = "SEALION_TEST_CONFINED";

    /// It cannot be undone, so the test runs itself again for it.
    #[test]
    fn a_confined_process_starts_no_program_unless_it_has_transports() {
        if let Ok(runs_programs) = env::var(MARK) {
            super::confine(runs_programs == "true").unwrap();
            let refusal = Command::new("true").status().err();
            let expected = (runs_programs != "true").then_some(ErrorKind::PermissionDenied);
            return assert_eq!(refusal.map(|error| error.kind()), expected);
        }
        for runs_programs in ["true", "false"] {
            let mut again = Command::new(env::current_exe().unwrap());
            let again = again.arg("a_confined_process").env(MARK, runs_programs);
            let said = String::from_utf8(again.output().unwrap().stdout).unwrap();
            assert!(said.contains("ok. 1 passed"), "{said}");
        }
    }
}
