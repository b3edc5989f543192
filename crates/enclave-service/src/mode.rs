//! `--enclave-mode`.

use anyhow::{Context, Result};
use attest::TcbStatus;
use enclave_loader::{EmulatedCpu, Platform, QuotingEnclave};

/// What runs the enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "a comment would become help")]
pub enum Mode {
    Hardware,
    Emulated,
}

impl Mode {
    /// What signs the enclave's reports.
    pub fn quoting_enclave(self) -> QuotingEnclave {
        match self {
            Self::Emulated => QuotingEnclave::Emulated(EmulatedCpu::default(), TcbStatus::UpToDate),
            Self::Hardware => QuotingEnclave::Aesm(QuotingEnclave::AESM_SOCKET.into()),
        }
    }

    /// Checks the machine, and changes nothing on it.
    pub fn platform(self) -> Result<Platform> {
        let (platform, context) = match self {
            Self::Emulated => (
                Platform::Emulated(EmulatedCpu::default()),
                "the emulator cannot run here",
            ),
            Self::Hardware => (
                Platform::Hardware,
                "SGX cannot be used here (`--enclave-mode emulated` runs unprotected, for tests)",
            ),
        };
        platform.probe().context(context)?;
        Ok(platform)
    }
}
