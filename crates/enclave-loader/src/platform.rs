//! What runs the enclave, and whether this machine is up to it.

use crate::{EmulatedCpu, Error, emulator, features, hardware};

/// What runs an enclave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Platform {
    /// An SGX CPU, through `/dev/sgx_enclave`.
    Hardware,
    /// Ordinary memory in this process, which protects nothing.
    Emulated(EmulatedCpu),
}

impl Platform {
    /// Checks, in microseconds, that this machine and user can run an enclave this way.
    pub fn probe(&self) -> Result<(), Error> {
        let mut missing = features::missing();
        match self {
            Self::Hardware => hardware::probe()?,
            Self::Emulated(_) if !emulator::has_fsgsbase() => {
                missing.push("fsgsbase (which also takes Linux 5.9 or later)");
            }
            Self::Emulated(_) => {}
        }
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Error::MissingCpuFeatures(missing))
        }
    }
}
