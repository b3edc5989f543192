//! The part of `sealion-tls` that runs in the enclave: private keys, sessions and ticket keys.
//!
//! [`run`] serves the frames of `tls_link` on blocking links. Each link has a thread, and each
//! thread has clients of its own. They share the keys, and what resumes a session.
//!
//! `docs/tls.md` has the design and the limits.

#![forbid(unsafe_code)]

mod certificates;
mod config;
mod exchange;
mod keys;
mod resumption;
mod session;
mod shared;
#[cfg(feature = "testing")]
pub mod testing;
mod verifier;
mod worker;

use std::io::{Read, Write};
use std::sync::Arc;

use attest::Sealer;

pub use self::certificates::IMPORTED;
pub use self::shared::Heap;
use self::shared::Shared;
pub use self::verifier::AnyChain;
use self::worker::Worker;

/// The most threads, and so links.
pub const MAX_THREADS: u8 = 7;

/// Serves link 0 until it ends, and the others on threads that its commands start.
pub fn run<L: Read + Write + 'static>(sealer: Sealer, heap: Heap, link: fn(u8) -> L) {
    let Some(shared) = Shared::new(sealer, heap).map(Arc::new) else {
        return;
    };
    let mut started = [false; MAX_THREADS as usize];
    Worker::new(shared.clone()).serve(link(0), &mut |index| {
        if let Some(is_started @ false) = started.get_mut(usize::from(index)).filter(|_| index > 0)
        {
            let worker = Worker::new(shared.clone());
            let serve = move || worker.serve(link(index), &mut |_| {});
            *is_started = std::thread::Builder::new().spawn(serve).is_ok();
        }
    });
}
