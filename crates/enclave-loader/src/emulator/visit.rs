//! EENTER: one stay of a host thread inside the enclave.

use std::arch::naked_asm;
use std::cell::Cell;
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering;

use super::{Emulator, Thread, trap};
use crate::run::{Exit, Registers, RunRecord, call_vdso};
use crate::{Error, Fault};

thread_local! {
    /// With no destructor and no lazy start, a signal handler may read this.
    static CURRENT: Cell<*const Visit<'static>> = const { Cell::new(ptr::null()) };
}

#[repr(C)]
pub(super) struct Visit<'a> {
    entry: u64,
    gs_base: u64,
    /// The frame pointer of [`eenter`], and the address in it that the enclave exits to.
    pub(super) frame: Cell<u64>,
    pub(super) exit: Cell<u64>,
    pub(super) fault: Cell<Option<Fault>>,
    pub(super) emulator: &'a Emulator,
}

/// The visit that this thread is making, or null.
pub(super) fn current() -> *const Visit<'static> {
    CURRENT.get()
}

/// # Safety
/// As for `Gate::enter`, and `thread` must be one of `emulator`'s.
pub(super) unsafe fn enter(
    emulator: &Emulator,
    thread: &Thread,
    registers: &mut Registers,
) -> Exit {
    trap::use_own_signal_stack();
    // On its first entry the runtime briefly has a stack pointer that is not yet relocated.
    let _deferred = (!thread.entered_before.load(Ordering::Relaxed)).then(|| {
        thread.entered_before.store(true, Ordering::Relaxed);
        trap::DeferredSignals::new()
    });
    let visit = Visit {
        entry: thread.entry,
        gs_base: thread.gs_base,
        frame: Cell::new(0),
        exit: Cell::new(0),
        fault: Cell::new(None),
        emulator,
    };
    let mut record = RunRecord::new(thread.tcs);
    record.user_data = &raw const visit as u64;

    CURRENT.set((&raw const visit).cast());
    // SAFETY: `eenter` keeps the vDSO's convention, and `visit` outlives the call.
    unsafe { call_vdso(eenter as *const () as usize, registers, &mut record) };
    CURRENT.set(ptr::null());
    visit
        .fault
        .get()
        .map_or(Ok(()), |fault| Err(Error::Fault(fault)))
}

/// Stands in for the kernel's `__vdso_sgx_enter_enclave`, with a [`Visit`] as the user data.
///
/// FS stays the host's: the enclave never uses it, and signal handlers need it.
#[unsafe(naked)]
unsafe extern "C" fn eenter() {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "push rbx",
        "mov rax, [rbp + 16]",
        "mov rbx, [rax + {tcs}]",
        "mov r11, [rax + {user_data}]",
        "lea rcx, [rip + 2f]",
        "mov [r11 + {frame}], rbp",
        "mov [r11 + {exit}], rcx",
        "mov rax, [r11 + {gs_base}]",
        "wrgsbase rax",
        "xor eax, eax",
        "jmp qword ptr [r11 + {entry}]",
        "2:",
        "xor eax, eax",
        "mov rbx, [rbp - 8]",
        "leave",
        "ret",
        tcs = const offset_of!(RunRecord, tcs),
        user_data = const offset_of!(RunRecord, user_data),
        entry = const offset_of!(Visit<'static>, entry),
        gs_base = const offset_of!(Visit<'static>, gs_base),
        frame = const offset_of!(Visit<'static>, frame),
        exit = const offset_of!(Visit<'static>, exit),
    )
}
