//! Runs a loaded enclave.
//!
//! Fortanix's runner starts the enclave's threads and parks them. It takes two thread switches
//! for each call out, so the frequent calls never reach it: `hook` takes over the function by
//! which it enters an enclave, and `session` answers them on the spot.

mod gate;
mod hook;
mod runner;
mod session;

use std::io::{Read, Write};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

pub(crate) use self::gate::{Exit, Gate, Registers, RunRecord, call_vdso};
#[cfg(test)]
pub(crate) use self::hook::hook_address;
use self::session::Session;
use crate::emulator::Emulator;
use crate::hardware::Hardware;
use crate::{Error, Image, Platform, Signature};

/// The host's end of a blocking byte stream to the enclave.
///
/// Each `read`, `write` and `flush` in the enclave becomes one call of the same method, on the
/// thread that was running the enclave. That thread has an ordinary stack, is in no async runtime
/// and may block for ever. It is not always the same thread. Calls on one link never overlap.
pub trait Link: Read + Write + Send {}

impl<T: Read + Write + Send + ?Sized> Link for T {}

/// An enclave that is initialised and ready to run.
pub struct Enclave {
    gate: Box<dyn Gate>,
    signature: Signature,
}

impl Enclave {
    /// Checks the platform, loads `image`, and initialises it under `signature`.
    pub fn load(image: &Image, signature: &Signature, platform: Platform) -> Result<Self, Error> {
        platform.probe()?;
        let gate: Box<dyn Gate> = match platform {
            Platform::Hardware => {
                // The driver reports any failure of EINIT as a bare EPERM.
                signature.verify(image.mrenclave())?;
                Box::new(Hardware::load(image, signature)?)
            }
            Platform::Emulated(cpu) => Box::new(Emulator::load(image, signature, cpu)?),
        };
        Ok(Self {
            gate,
            signature: signature.clone(),
        })
    }

    /// Runs the enclave's `main` on new threads, and blocks until it returns (`Ok`), or until any
    /// of its threads aborts or faults. In the enclave, link `i` is descriptor `3 + i`.
    ///
    /// Other enclave threads stop at their next crossing. This does not wait for them, since one
    /// may be blocked in a link for ever; the links are dropped when the last has stopped.
    pub fn run(self, links: Vec<Box<dyn Link>>) -> Result<(), Error> {
        self.start(links)?.0
    }

    /// As [`Enclave::run`], but it gives the outcome to `report`, and then waits until every thread
    /// has stopped and the enclave's memory is free.
    pub fn run_to_the_last(
        self,
        links: Vec<Box<dyn Link>>,
        report: impl FnOnce(Result<(), Error>),
    ) {
        match self.start(links) {
            Ok((outcome, supervisor)) => {
                report(outcome);
                let _ = supervisor.join();
            }
            Err(error) => report(Err(error)),
        }
    }

    /// Gives the first outcome, and the thread that outlives the enclave's.
    fn start(self, links: Vec<Box<dyn Link>>) -> Result<(Exit, JoinHandle<()>), Error> {
        let (report, outcome) = mpsc::channel();
        let session = Arc::new(Session::new(self.gate, links, report));
        let supervise = move || {
            let _registration = hook::Registration::new(&session);
            let result = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                runner::run(session.threads(), &self.signature)
            }));
            session.finish(match result {
                Ok(result) => result.map_err(|error| Error::Runner(format!("{error:#}"))),
                Err(_) => Err(Error::Runner("the runner panicked".to_owned())),
            });
        };
        let name = "enclave".to_owned();
        let supervisor = thread::Builder::new()
            .name(name)
            .spawn(supervise)
            .map_err(Error::Resources)?;
        let vanished = |_| Err(Error::Runner("the runner vanished".to_owned()));
        Ok((outcome.recv().unwrap_or_else(vanished), supervisor))
    }
}

impl fmt::Debug for Enclave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Enclave").field(&self.signature).finish()
    }
}
