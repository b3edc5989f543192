//! The signal handler that carries out ENCLU and turns an enclave's faults into exits.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::OnceLock;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE, sigaction, siginfo_t};
use libc::{REG_EFL, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDX, REG_RIP, REG_RSP, REG_TRAPNO};
use sgx_isa::{Enclu, Keyrequest, Report, Targetinfo};

use super::memory::{ENCLU, Memory};
use super::{Emulator, cpu, visit};
use crate::Fault;

const FAULTS: [c_int; 4] = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];
/// The standard library's signal stack is too small for key derivation in a debug build.
const SIGNAL_STACK: usize = 256 << 10;

const GENERAL_PROTECTION: u16 = 13;
const ARITHMETIC_FLAGS: u64 = 0x8d5;
const ZERO_FLAG: u64 = 0x40;
const DIRECTION_FLAG: u64 = 0x400;

static PREVIOUS: OnceLock<[sigaction; FAULTS.len()]> = OnceLock::new();

/// The registers of the interrupted code.
struct Context<'a>(&'a mut [i64; 23]);

impl Context<'_> {
    fn get(&self, register: c_int) -> u64 {
        self.0[register as usize] as u64
    }

    fn set(&mut self, register: c_int, value: u64) {
        self.0[register as usize] = value as i64;
    }
}

pub(super) fn install_handlers() {
    PREVIOUS.get_or_init(|| {
        // SAFETY: zero is a valid `sigaction`, and the handler has SA_SIGINFO's signature.
        FAULTS.map(|signal| unsafe {
            let [mut ours, mut previous]: [sigaction; 2] = mem::zeroed();
            ours.sa_sigaction = on_signal as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            sigaction(signal, &ours, &mut previous);
            previous
        })
    });
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers, and a current visit is on this thread's stack.
    let (sent, mut context, visit) = unsafe {
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        (
            (*info).si_code <= 0,
            Context(registers),
            visit::current().as_ref(),
        )
    };
    let Some(visit) = visit.filter(|_| !sent) else {
        return hand_back(signal, sent);
    };

    let (memory, instruction) = (&visit.emulator.memory, context.get(REG_RIP));
    // ENCLU is an invalid opcode without SGX, and a protection fault with it.
    let vector = if read(memory, instruction, 1, PROT_READ | PROT_EXEC) == Some(ENCLU) {
        if enclu(visit.emulator, &mut context).is_some() {
            return context.set(REG_RIP, instruction + ENCLU.len() as u64);
        }
        GENERAL_PROTECTION
    } else {
        context.get(REG_TRAPNO) as u16
    };

    visit.fault.set(Some(Fault {
        vector,
        instruction: memory.offset(instruction),
    }));
    context.set(REG_RIP, visit.exit.get());
    context.set(REG_RBP, visit.frame.get());
    context.set(REG_RSP, visit.frame.get() - 8);
    context.set(REG_EFL, context.get(REG_EFL) & !DIRECTION_FLAG);
}

/// Leaves a signal that is not an enclave's to the earlier handler. A fault recurs by itself.
fn hand_back(signal: c_int, sent: bool) {
    let Some(previous) = PREVIOUS.get() else {
        return;
    };
    for (_, action) in FAULTS
        .iter()
        .zip(previous)
        .filter(|(fault, _)| **fault == signal)
    {
        // SAFETY: the kernel gave us this action, and both calls are async-signal-safe.
        unsafe {
            sigaction(signal, action, ptr::null_mut());
            if sent {
                libc::raise(signal);
            }
        }
    }
}

/// Carries out one ENCLU, or gives `None` where hardware would fault.
fn enclu(emulator: &Emulator, context: &mut Context<'_>) -> Option<()> {
    let Emulator {
        cpu,
        identity,
        memory,
        ..
    } = emulator;
    let [rbx, rcx, rdx] = [REG_RBX, REG_RCX, REG_RDX].map(|register| context.get(register));
    match Enclu::try_from(context.get(REG_RAX) as u32).ok()? {
        Enclu::EReport => {
            let target = Targetinfo::try_copy_from(&read::<512>(memory, rbx, 512, PROT_READ)?)?;
            let report = cpu.report(identity, &target, read(memory, rcx, 128, PROT_READ)?);
            write(memory, rdx, align_of::<Report>() as u64, report.as_ref())
        }
        Enclu::EGetkey => {
            let request = Keyrequest::try_copy_from(&read::<512>(memory, rbx, 512, PROT_READ)?)
                .filter(|request| !cpu::is_malformed(request))?;
            let (status, flags) = match cpu.key(identity, &request) {
                Ok(key) => write(memory, rcx, 16, &key).map(|()| (0, 0))?,
                Err(code) => (code as u64, ZERO_FLAG),
            };
            context.set(REG_RAX, status);
            context.set(REG_EFL, context.get(REG_EFL) & !ARITHMETIC_FLAGS | flags);
            Some(())
        }
        _ => None,
    }
}

fn read<const N: usize>(
    memory: &Memory,
    address: u64,
    align: u64,
    access: c_int,
) -> Option<[u8; N]> {
    let valid = address.is_multiple_of(align) && memory.allows(address, N, access);
    // SAFETY: these bytes are mapped and readable.
    valid.then(|| unsafe { ptr::read(address as *const [u8; N]) })
}

fn write(memory: &Memory, address: u64, align: u64, bytes: &[u8]) -> Option<()> {
    let valid = address.is_multiple_of(align) && memory.allows(address, bytes.len(), PROT_WRITE);
    // SAFETY: these bytes are mapped and writable, and the enclave asked for them to be written.
    valid.then(|| unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as _, bytes.len()) })
}

/// Makes sure that this thread can handle a fault even when the enclave's stack has overflowed.
pub(super) fn use_own_signal_stack() {
    thread_local!(static STACK: SignalStack = SignalStack::new());
    STACK.with(|_| ());
}

struct SignalStack(Box<[MaybeUninit<u8>]>);

impl SignalStack {
    fn new() -> Self {
        let mut stack = Self(Box::new_uninit_slice(SIGNAL_STACK));
        stack.register(0);
        stack
    }

    fn register(&mut self, ss_flags: c_int) {
        let ss_sp = self.0.as_mut_ptr().cast();
        let stack = libc::stack_t {
            ss_sp,
            ss_flags,
            ss_size: self.0.len(),
        };
        // SAFETY: the memory stays allocated until `drop` has disabled it.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        self.register(libc::SS_DISABLE);
    }
}

/// Holds back this thread's signals, faults apart, until dropped.
pub(super) struct DeferredSignals(libc::sigset_t);

impl DeferredSignals {
    pub(super) fn new() -> Self {
        // SAFETY: zero is a valid signal set, and each pointer is to a local.
        unsafe {
            let [mut deferred, mut previous]: [libc::sigset_t; 2] = mem::zeroed();
            libc::sigfillset(&mut deferred);
            for signal in FAULTS {
                libc::sigdelset(&mut deferred, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &deferred, &mut previous);
            Self(previous)
        }
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        // SAFETY: this is the mask that the thread had before.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}
