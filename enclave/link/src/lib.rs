//! The enclave's end of a byte stream to the host.
//!
//! The standard library allocates and frees host memory around each read or write, which makes
//! three crossings. A [`Link`] keeps one buffer there, and makes one.

#![feature(sgx_platform)]
#![allow(unsafe_code)]

// CPU detection says no inside an enclave, and libraries would fall back on slow code in silence.
#[cfg(not(clippy))]
#[cfg(not(all(
    target_feature = "aes",
    target_feature = "pclmulqdq",
    target_feature = "ssse3",
    target_feature = "sse4.1",
    target_feature = "avx",
    target_feature = "avx2",
    target_feature = "bmi1",
    target_feature = "bmi2",
    target_feature = "adx",
    target_feature = "rdrand",
    target_feature = "rdseed",
)))]
compile_error!("CPU features are missing: build the enclave through `enclave_loader::build`");

use std::io::{self, Read, Write};
use std::os::fortanix_sgx::usercalls::alloc::User;
use std::os::fortanix_sgx::usercalls::{FromSgxResult, raw};

/// The most that one read or write moves.
pub const BUFFER_LEN: usize = 512 << 10;

/// The descriptor of link 0, after the three standard streams.
const FIRST_LINK: raw::Fd = 3;
const WORD: usize = 8;

/// The size of this enclave's heap in bytes. It is measured, so the host cannot misstate it.
pub fn heap_size() -> usize {
    unsafe extern "C" {
        static HEAP_SIZE: usize;
    }
    // SAFETY: the runtime defines this word, and nothing writes to it once the image is laid out.
    unsafe { HEAP_SIZE }
}

/// A blocking stream to the host, which sees and controls every byte.
pub struct Link {
    fd: raw::Fd,
    /// `User` checks that this lies outside the enclave. Its copies use only aligned words, against
    /// the stale-data leaks of INTEL-SA-00615 and INTEL-SA-00657.
    buffer: User<[u8]>,
}

impl Link {
    /// The link that the host gave at `index`. If it gave none, each call fails.
    pub fn new(index: u8) -> Self {
        Self {
            fd: FIRST_LINK + raw::Fd::from(index),
            buffer: User::<[u8]>::uninitialized(BUFFER_LEN),
        }
    }
}

impl Read for Link {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let asked = out.len().min(BUFFER_LEN);
        // SAFETY: the buffer is host memory of at least this length.
        let len = checked(
            unsafe { raw::read(self.fd, self.buffer.as_mut_ptr(), asked) },
            asked,
        )?;
        self.buffer[..len].copy_to_enclave(&mut out[..len]);
        Ok(len)
    }
}

impl Write for Link {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let len = data.len().min(BUFFER_LEN);
        let (words, tail) = data[..len].split_at(len - len % WORD);
        self.buffer[..words.len()].copy_from_enclave(words);
        if !tail.is_empty() {
            // Each byte of a partial word would cost a VERW and two fences.
            let mut word = [0; WORD];
            word[..tail.len()].copy_from_slice(tail);
            self.buffer[words.len()..words.len() + WORD].copy_from_enclave(&word[..]);
        }
        // SAFETY: the buffer is host memory of at least this length.
        checked(
            unsafe { raw::write(self.fd, self.buffer.as_ptr(), len) },
            len,
        )
    }

    fn flush(&mut self) -> io::Result<()> {
        // SAFETY: this usercall takes no pointer.
        unsafe { raw::flush(self.fd) }.from_sgx_result()
    }
}

fn checked(answer: (raw::Result, usize), asked: usize) -> io::Result<usize> {
    match answer.from_sgx_result()? {
        len if len <= asked => Ok(len),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the host claimed too many bytes",
        )),
    }
}
