//! Why an enclave could not start, or why it stopped.

use std::{fmt, io};

/// Why an enclave could not start, or why it stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The CPU lacks these features.
    #[error("this CPU lacks features that the enclave needs: {}", .0.join(", "))]
    MissingCpuFeatures(Vec<&'static str>),
    /// The CPU does not report SGX.
    #[error("this CPU has no SGX, or the firmware or hypervisor has turned it off")]
    NoSgx,
    /// The CPU has SGX but the kernel does not offer it.
    #[error(
        "this CPU has SGX, but /dev/sgx_enclave is missing: enable SGX in the firmware, run \
         Linux 5.11 or later with CONFIG_X86_SGX, and pass the device into any container"
    )]
    NoDevice,
    /// This user may not open the device.
    #[error(
        "no permission to open /dev/sgx_enclave: add this user to the device's group, usually \
         with `sudo usermod -aG sgx $USER`, and log in again"
    )]
    DeviceDenied,
    /// The device failed to open for another reason.
    #[error("cannot open /dev/sgx_enclave: {0}")]
    Device(io::Error),
    /// The kernel has no entry point for enclaves.
    #[error("the kernel's vDSO cannot enter enclaves: run Linux 5.11 or later with CONFIG_X86_SGX")]
    NoVdso,
    /// The driver or the CPU refused the enclave.
    #[error(
        "SGX did not load the enclave ({0}): check that /dev is not mounted noexec and that \
         the machine has memory for an enclave of this size"
    )]
    Hardware(String),
    /// The program or its layout is not that of an enclave.
    #[error("the enclave image is not usable: {0}")]
    BadImage(String),
    /// The text is not a key that can sign enclaves.
    #[error("not an enclave-signer key (RSA-3072 with exponent 3, in PEM): {0}")]
    BadSignerKey(String),
    /// The signature is malformed, or does not verify.
    #[error("the enclave's signature is not valid: {0}")]
    BadSignature(&'static str),
    /// The signature is for another image.
    #[error("the enclave's signature is for another image or size")]
    WrongMeasurement,
    /// The operating system refused memory or a thread.
    #[error("cannot start the enclave: {0}")]
    Resources(io::Error),
    /// The enclave panicked, ran out of memory or ended with a failure status.
    #[error("the enclave aborted")]
    Aborted,
    /// The enclave caused a CPU exception.
    #[error("the enclave faulted: {0}")]
    Fault(Fault),
    /// The link with this index panicked while it served the enclave.
    #[error("the host's end of link {0} panicked")]
    LinkPanicked(usize),
    /// The quoting enclave cannot be reached, or has refused.
    #[error("there is no quote from {0}")]
    Quoting(String),
    /// The PCCS cannot be reached, or has not given what was asked for.
    #[error("there is no collateral from {0}")]
    Pccs(String),
    /// The enclave could not be entered, or broke the calling convention.
    #[error("cannot run the enclave: {0}")]
    Runner(String),
}

/// A CPU exception inside an enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The x86 exception vector.
    pub vector: u16,
    /// The faulting instruction's address in the ELF file. Hardware does not reveal it.
    pub instruction: Option<u64>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.vector {
            0 => f.write_str("division error"),
            6 => f.write_str("invalid instruction"),
            13 => f.write_str("general protection fault"),
            14 => f.write_str("page fault (a stack overflow or a bad address)"),
            other => write!(f, "exception {other}"),
        }?;
        match self.instruction {
            Some(address) => write!(f, " at {address:#x} in the image"),
            None => Ok(()),
        }
    }
}
