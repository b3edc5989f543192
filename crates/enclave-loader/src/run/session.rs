//! A running enclave, and the usercalls that are answered on its own threads.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::UNIX_EPOCH;

use fortanix_sgx_abi::{ByteBuffer, Error as AbiError};

use super::{Gate, Link, Registers};
use crate::Error;

// Usercall numbers in Fortanix's ABI.
const READ: u64 = 1;
const WRITE: u64 = 3;
const FLUSH: u64 = 4;
const EXIT: u64 = 10;
const INSECURE_TIME: u64 = 13;
const ALLOC: u64 = 14;
const FREE: u64 = 15;

/// The descriptor of link 0, after the three standard streams.
const FIRST_LINK: u64 = 3;

pub(super) struct Session {
    gate: Box<dyn Gate>,
    threads: Vec<u64>,
    links: Vec<Mutex<Box<dyn Link>>>,
    finished: AtomicBool,
    report: mpsc::Sender<Result<(), Error>>,
}

/// What to do after a thread has left the enclave.
enum Next {
    /// Go back in with these two results.
    Resume(u64, u64),
    AskRunner,
    Finish(Result<(), Error>),
}

impl Session {
    pub(super) fn new(
        gate: Box<dyn Gate>,
        links: Vec<Box<dyn Link>>,
        report: mpsc::Sender<Result<(), Error>>,
    ) -> Self {
        let links = links.into_iter().map(Mutex::new).collect();
        Self {
            threads: gate.threads(),
            gate,
            links,
            finished: AtomicBool::new(false),
            report,
        }
    }

    pub(super) fn threads(&self) -> &[u64] {
        &self.threads
    }

    /// Lets no thread back in, and reports `outcome` unless there was an earlier one.
    pub(super) fn finish(&self, outcome: Result<(), Error>) {
        if !self.finished.swap(true, Ordering::Relaxed) {
            // `Enclave::run` holds the receiver until this arrives.
            let _ = self.report.send(outcome);
        }
    }

    /// Runs an enclave thread until the runner has to act on `registers`.
    ///
    /// # Safety
    /// As for [`Gate::enter`].
    pub(super) unsafe fn drive(&self, tcs: u64, registers: &mut Registers) {
        // Only `main`'s first entry has a nonzero RDI: its arguments. The runner's are withheld,
        // since it takes them from the global allocator and would free them to the system's.
        if registers[0] != 0 {
            *registers = arguments(&crate::features::extras());
        }
        while !self.finished.load(Ordering::Relaxed) {
            // SAFETY: the caller vouches for the first entry, and each answer follows the ABI.
            let next = unsafe {
                self.gate
                    .enter(tcs, registers)
                    .map(|()| self.answer(*registers))
            };
            match next {
                Ok(Next::Resume(first, second)) => *registers = [0, first, second, 0, 0],
                Ok(Next::AskRunner) => return,
                Ok(Next::Finish(outcome)) => self.finish(outcome),
                Err(error) => self.finish(Err(error)),
            }
        }
        // Told of a failure, the runner would write to stderr and raise SIGTRAP for a debugger.
        *registers = [EXIT, 0, 0, 0, 0];
    }

    /// # Safety
    /// The registers must be an enclave's usercall. Its pointers are trusted, as the runner
    /// trusts them: an enclave can write to any of this process's memory in any case.
    unsafe fn answer(&self, [number, a, b, c, _]: Registers) -> Next {
        match number {
            READ | WRITE if b == 0 => failure(AbiError::InvalidInput),
            READ => self.on_link(a, |link| {
                // SAFETY: the enclave lends this buffer for the call, and `ALLOC` initialised it.
                link.read(unsafe { slice::from_raw_parts_mut(b as *mut u8, c as usize) })
            }),
            WRITE => self.on_link(a, |link| {
                // SAFETY: as above.
                link.write(unsafe { slice::from_raw_parts(b as *const u8, c as usize) })
            }),
            FLUSH => self.on_link(a, |link| link.flush().map(|()| 0)),
            EXIT => Next::Finish(if a == 0 { Ok(()) } else { Err(Error::Aborted) }),
            INSECURE_TIME => Next::Resume(
                UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
                0,
            ),
            // The runner uses `System` too, so either side may free what the other allocated.
            ALLOC => match layout(a, b) {
                // SAFETY: the size is not zero.
                Some(layout) => match unsafe { System.alloc_zeroed(layout) } as u64 {
                    0 => failure(AbiError::Other),
                    address => Next::Resume(0, address),
                },
                None => failure(AbiError::InvalidInput),
            },
            FREE => {
                if let Some(layout) = layout(b, c) {
                    // SAFETY: the ABI has the enclave pass what it was allocated, with that size.
                    // It may pass a smaller alignment, which `System` ignores here.
                    unsafe { System.dealloc(a as *mut u8, layout) };
                }
                Next::Resume(0, 0)
            }
            _ => Next::AskRunner,
        }
    }

    fn on_link(&self, fd: u64, call: impl FnOnce(&mut dyn Link) -> io::Result<usize>) -> Next {
        let index = fd.wrapping_sub(FIRST_LINK) as usize;
        let Some(link) = self.links.get(index) else {
            return Next::AskRunner;
        };
        let mut link = link.lock().unwrap_or_else(PoisonError::into_inner);
        match panic::catch_unwind(AssertUnwindSafe(|| call(&mut **link))) {
            Ok(Ok(len)) => Next::Resume(0, len as u64),
            Ok(Err(error)) => failure(abi_error(error.kind())),
            Err(_) => Next::Finish(Err(Error::LinkPanicked(index))),
        }
    }
}

/// The registers that give `main` these words. The enclave frees the list and each of them.
fn arguments(words: &[&str]) -> Registers {
    let buffers = words.iter().map(|word| ByteBuffer {
        data: lend(word.as_bytes()),
        len: word.len(),
    });
    let list = lend(&Vec::from_iter(buffers));
    [list as u64, words.len() as u64, 0, 0, 0]
}

/// A copy in the system's allocator, or null if there is nothing to copy.
fn lend<T: Copy>(items: &[T]) -> *const T {
    let layout = Layout::for_value(items);
    if layout.size() == 0 {
        return std::ptr::null();
    }
    // SAFETY: the size is not zero, and the block is new and has the layout of `items`.
    unsafe {
        let block = System.alloc(layout).cast::<T>();
        if block.is_null() {
            std::alloc::handle_alloc_error(layout);
        }
        block.copy_from_nonoverlapping(items.as_ptr(), items.len());
        block
    }
}

fn layout(size: u64, align: u64) -> Option<Layout> {
    Layout::from_size_align(size as usize, align as usize)
        .ok()
        .filter(|_| size != 0)
}

fn failure(error: AbiError) -> Next {
    Next::Resume(error as u64, 0)
}

fn abi_error(kind: ErrorKind) -> AbiError {
    match kind {
        ErrorKind::BrokenPipe => AbiError::BrokenPipe,
        ErrorKind::ConnectionReset => AbiError::ConnectionReset,
        ErrorKind::Interrupted => AbiError::Interrupted,
        ErrorKind::InvalidData => AbiError::InvalidData,
        ErrorKind::TimedOut => AbiError::TimedOut,
        ErrorKind::UnexpectedEof => AbiError::UnexpectedEof,
        ErrorKind::WouldBlock => AbiError::WouldBlock,
        _ => AbiError::Other,
    }
}
