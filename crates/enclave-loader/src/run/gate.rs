//! One entry into an enclave, by the convention of Linux's `__vdso_sgx_enter_enclave`.

#![allow(unsafe_code)]

use std::arch::asm;

use sgx_isa::Enclu;

use crate::Error;

/// `Ok` if the thread left by EEXIT.
pub(crate) type Exit = Result<(), Error>;

/// The way into an initialised enclave, whose memory lives as long as this does.
pub(crate) trait Gate: Send + Sync {
    /// The address of each TCS, the main thread's first.
    fn threads(&self) -> Vec<u64>;

    /// Runs a thread until it leaves the enclave.
    ///
    /// # Safety
    /// No other thread may be inside on `tcs`. The enclave can write to all of this process, so
    /// `registers` must hold what Fortanix's ABI allows at this point.
    unsafe fn enter(&self, tcs: u64, registers: &mut Registers) -> Exit;
}

/// RDI, RSI, RDX, R8 and R9. On exit they hold a usercall's number, or zero, and its arguments.
pub(crate) type Registers = [u64; 5];

/// The kernel's `struct sgx_enclave_run`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct RunRecord {
    pub(crate) tcs: u64,
    /// The last ENCLU leaf that was seen.
    pub(super) function: u32,
    pub(crate) exception_vector: u16,
    exception_error_code: u16,
    exception_address: u64,
    user_handler: u64,
    pub(crate) user_data: u64,
    reserved: [u64; 27],
}

const _: () = assert!(size_of::<RunRecord>() == 256);

impl RunRecord {
    pub(crate) fn new(tcs: u64) -> Self {
        Self {
            tcs,
            ..Self::default()
        }
    }

    pub(crate) fn exited(&self) -> bool {
        self.function == Enclu::EExit as u32
    }
}

/// Calls `function`, and gives zero or a negated `errno`. It is no C function: it returns the
/// enclave's registers as they are, and loses R12 to R15 on a fault.
///
/// # Safety
/// As for [`Gate::enter`], and `function` must keep the vDSO's convention.
pub(crate) unsafe fn call_vdso(
    function: usize,
    registers: &mut Registers,
    record: &mut RunRecord,
) -> i32 {
    let status;
    // SAFETY: the stack stays aligned and balanced, and all but RBX and RBP count as lost.
    unsafe {
        asm!(
            "sub rsp, 8",
            "push r11",
            "call rax",
            "add rsp, 16",
            in("rax") function,
            in("r11") record,
            in("rcx") Enclu::EEnter as u64,
            // The buffer for a debug enclave's panic message: none.
            in("r10") 0u64,
            inout("rdi") registers[0],
            inout("rsi") registers[1],
            inout("rdx") registers[2],
            inout("r8") registers[3],
            inout("r9") registers[4],
            lateout("eax") status,
            lateout("r12") _,
            lateout("r13") _,
            lateout("r14") _,
            lateout("r15") _,
            clobber_abi("C"),
        );
    }
    status
}
