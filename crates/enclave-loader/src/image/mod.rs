//! An enclave's program, laid out in memory and measured.

mod layout;
mod program;
mod size;

use std::fmt;

use sha2::{Digest, Sha256};

pub(crate) use self::program::Program;
pub use self::size::{EnclaveSize, UnknownSize};
use crate::Error;

pub(crate) const PAGE: u64 = 4096;

/// A program with its heap, stacks and threads: all that the CPU measures.
pub struct Image {
    sgxs: Vec<u8>,
    measurement: Measurement,
    committed: u64,
}

/// A SHA-256 hash by which SGX names an image or a signer. It displays as hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Measurement(pub [u8; 32]);

impl Image {
    /// How many threads an enclave can have at once, its first included.
    pub const THREADS: usize = 8;
    /// The bytes of stack that each thread has.
    pub const STACK_SIZE: u64 = 4 << 20;

    /// Lays out a program built for `x86_64-fortanix-unknown-sgx`, with debugging off.
    pub fn from_elf(elf: &[u8], size: EnclaveSize) -> Result<Self, Error> {
        let (sgxs, committed) = Program::parse(elf)
            .and_then(|program| layout::lay_out(&program, size.heap_size()))
            .map_err(|error| Error::BadImage(format!("{error:#}")))?;
        // An SGXS stream with no unmeasured chunk is exactly what the CPU hashes.
        let measurement = Measurement(Sha256::digest(&sgxs).into());
        Ok(Self {
            sgxs,
            measurement,
            committed,
        })
    }

    /// The measurement that attestation reports.
    pub fn mrenclave(&self) -> Measurement {
        self.measurement
    }

    /// The bytes of enclave memory that hardware commits: program, heap and stacks.
    pub fn memory_size(&self) -> u64 {
        self.committed
    }

    /// The image in Fortanix's SGXS format.
    pub fn sgxs(&self) -> &[u8] {
        &self.sgxs
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({})", self.measurement)
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
