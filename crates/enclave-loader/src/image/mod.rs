//! An enclave's program, laid out in memory and measured.

mod layout;
mod program;
mod size;
mod stream;

use std::fmt;
use std::io::Read;

use sha2::{Digest, Sha256};

use self::layout::Layout;
pub(crate) use self::program::Program;
pub use self::size::{EnclaveSize, UnknownSize};
use crate::Error;

pub(crate) const PAGE: u64 = 4096;

/// A program with its heap, stacks and threads: all that the CPU measures.
pub struct Image<'a> {
    layout: Layout<'a>,
    measurement: Measurement,
    sgxs_len: usize,
}

/// A SHA-256 hash by which SGX names an image or a signer. It displays as hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Measurement(pub [u8; 32]);

impl<'a> Image<'a> {
    /// The bytes of stack that each thread has.
    pub const STACK_SIZE: u64 = 4 << 20;

    /// Lays out a program built for `x86_64-fortanix-unknown-sgx`, with debugging off.
    pub fn from_elf(elf: &'a [u8], size: EnclaveSize) -> Result<Self, Error> {
        let layout = Program::parse(elf)
            .and_then(|program| Layout::new(&program, size))
            .map_err(|error| Error::BadImage(format!("{error:#}")))?;
        // An SGXS stream with no unmeasured chunk is exactly what the CPU hashes.
        let (mut hash, mut sgxs_len, mut part) = (Sha256::new(), 0, [0; 2 * PAGE as usize]);
        let mut sgxs = stream::of(&layout);
        while let Ok(len @ 1..) = sgxs.read(&mut part) {
            hash.update(&part[..len]);
            sgxs_len += len;
        }
        drop(sgxs);
        Ok(Self {
            layout,
            measurement: Measurement(hash.finalize().into()),
            sgxs_len,
        })
    }

    /// The measurement that attestation reports.
    pub fn mrenclave(&self) -> Measurement {
        self.measurement
    }

    /// The bytes of enclave memory that hardware commits: program, heap and stacks.
    pub fn memory_size(&self) -> u64 {
        let regions = self.layout.regions.iter();
        regions.map(|each| each.pages.end - each.pages.start).sum()
    }

    /// The image in Fortanix's SGXS format.
    pub fn sgxs(&self) -> impl Read {
        stream::of(&self.layout)
    }

    /// The length of [`Image::sgxs`].
    pub fn sgxs_len(&self) -> usize {
        self.sgxs_len
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({})", self.measurement)
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
