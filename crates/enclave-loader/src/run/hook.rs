//! This program's own `__vdso_sgx_enter_enclave`, which the runner calls in place of the kernel's.

#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::hint::black_box;
use std::sync::{Arc, PoisonError, RwLock};

use sgx_isa::Enclu;

use super::{Registers, RunRecord, Session};

/// The runner passes only a TCS's address, so the hook finds the enclave here.
static SESSIONS: RwLock<Vec<Arc<Session>>> = RwLock::new(Vec::new());

/// Sends entries into an enclave to its session, until dropped.
pub(super) struct Registration<'a>(&'a Arc<Session>);

impl<'a> Registration<'a> {
    pub(super) fn new(session: &'a Arc<Session>) -> Self {
        // The runner's reference is weak, and would not draw the hook out of this library.
        black_box(hook_address());
        SESSIONS
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .push(Arc::clone(session));
        Self(session)
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut sessions = SESSIONS.write().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|session| !Arc::ptr_eq(session, self.0));
    }
}

pub(crate) fn hook_address() -> usize {
    hook as *const () as usize
}

/// Adapts the vDSO's convention to [`dispatch`]. The name is a label in the assembly, where
/// link-time optimisation cannot hide it.
#[unsafe(naked)]
unsafe extern "C" fn hook() {
    naked_asm!(
        ".weak __vdso_sgx_enter_enclave",
        ".type __vdso_sgx_enter_enclave, @function",
        "__vdso_sgx_enter_enclave:",
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        // The runner does not declare the vector registers lost.
        "sub rsp, 520",
        "fxsave64 [rbp - 512]",
        "push r9",
        "push r8",
        "push rdx",
        "push rsi",
        "push rdi",
        "mov rdi, rsp",
        "mov rsi, [rbp + 16]",
        "call {dispatch}",
        "pop rdi",
        "pop rsi",
        "pop rdx",
        "pop r8",
        "pop r9",
        "fxrstor64 [rbp - 512]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        // The runner names this only to link the vDSO, and never calls it. Linked, the vDSO would
        // come ahead of libc, and `dlsym` would give its `getrandom`, which has other arguments.
        ".globl __vdso_clock_gettime",
        ".hidden __vdso_clock_gettime",
        "__vdso_clock_gettime:",
        "ud2",
        dispatch = sym dispatch,
    )
}

/// Being `extern "C"`, this aborts rather than unwind into the assembly.
unsafe extern "C" fn dispatch(registers: &mut Registers, record: &mut RunRecord) -> i32 {
    let sessions = SESSIONS.read().unwrap_or_else(PoisonError::into_inner);
    let session = sessions
        .iter()
        .find(|session| session.threads().contains(&record.tcs))
        .cloned();
    drop(sessions);
    let Some(session) = session else {
        return -libc::EINVAL;
    };
    // SAFETY: the runner owns each TCS, and follows the ABI.
    unsafe { session.drive(record.tcs, registers) };
    record.function = Enclu::EExit as u32;
    0
}
