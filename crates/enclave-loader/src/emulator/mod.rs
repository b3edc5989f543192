//! Runs an enclave in ordinary memory. It protects nothing.
//!
//! The enclave's code runs natively. Only ENCLU needs help: EENTER is a jump, EEXIT is patched
//! into one, and EREPORT and EGETKEY raise a signal whose handler carries them out.

#![allow(unsafe_code)]

mod cpu;
mod memory;
mod trap;
mod visit;

use std::sync::atomic::AtomicBool;

pub use self::cpu::EmulatedCpu;
use self::cpu::Identity;
use self::memory::Memory;
use crate::run::{Exit, Gate, Registers};
use crate::{Error, Image, Signature};

/// An initialised enclave.
pub(crate) struct Emulator {
    cpu: EmulatedCpu,
    identity: Identity,
    memory: Memory,
    threads: Vec<Thread>,
}

/// What EENTER reads from a TCS, as absolute addresses.
struct Thread {
    tcs: u64,
    entry: u64,
    gs_base: u64,
    entered_before: AtomicBool,
}

/// Whether the kernel lets programs use WRGSBASE.
pub(crate) fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
    // SAFETY: getauxval has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

impl Emulator {
    pub(crate) fn load(
        image: &Image,
        signature: &Signature,
        cpu: EmulatedCpu,
    ) -> Result<Self, Error> {
        // `Memory::load` refuses unmeasured chunks, so this is the hash that a CPU would reach.
        signature.verify(image.mrenclave())?;
        let (memory, threads) = Memory::load(image.sgxs())?;
        trap::install_handlers();
        Ok(Self {
            cpu,
            identity: Identity::new(signature),
            memory,
            threads,
        })
    }
}

impl Gate for Emulator {
    fn threads(&self) -> Vec<u64> {
        self.threads.iter().map(|thread| thread.tcs).collect()
    }

    unsafe fn enter(&self, tcs: u64, registers: &mut Registers) -> Exit {
        let thread = self.threads.iter().find(|thread| thread.tcs == tcs);
        let thread = thread.ok_or_else(|| Error::Runner(format!("no TCS at {tcs:#x}")))?;
        spend(self.cpu.crossing_cycles());
        // SAFETY: the thread is this enclave's, and the caller vouches for the rest.
        unsafe { visit::enter(self, thread, registers) }
    }
}

/// Keeps this core busy for so many ticks of the time-stamp counter.
fn spend(cycles: u32) {
    // SAFETY: every x86-64 CPU has RDTSC, which touches no memory.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    if cycles > 0 {
        let start = ticks();
        while ticks().wrapping_sub(start) < cycles.into() {}
    }
}
