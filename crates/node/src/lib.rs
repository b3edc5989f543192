//! Puts the relay together behind the host link. This is all that the enclave runs.
//!
//! | Thread | Does |
//! |---|---|
//! | Control | Settings, sealed keys, the quote, the directory with the circuits that fetch it, and any authority |
//! | Each worker | Some of the channels, with their circuits and streams: all that a cell passes through |
//! | Each worker's jobs | Handshakes and compression, so that no cell waits for them |
//!
//! The control thread and the workers have a link each. A client has only the first.
//!
//! The host is an adversary. Whatever it sends is checked here or in `relay-core`, and the worst
//! that it can bring about is a [`host_link::Fatal`].

#![forbid(unsafe_code)]

mod attestor;
mod authority;
mod cache;
mod client;
mod clock;
mod control;
mod credentials;
mod crew;
mod identity;
mod jobs;
mod letters;
mod load;
mod mail;
mod notices;
mod port;
mod settings;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
mod threads;
mod vault;
mod voting_keys;
mod wiring;
mod worker;

use std::io::{Read, Write};

use host_link::LinkId;

pub use client::ServiceRecord;
pub use clock::EARLIEST;
pub use identity::IdentityRecord;
pub use load::HEAP_USED;
pub use relay_core::MAX_WORKERS;
pub use settings::{
    APPROVED_ROUTERS, CERTIFICATE, DRAINING, FAMILY_KEY, LOCAL_ADDRESS, Listener, MAX_OPTIONS,
    PROCESSORS, SIGNING_KEY, Settings, SettingsError, VOTING_KEY, bytes, option_names, seconds,
};

/// A blocking byte stream to the host.
pub trait Link: Read + Write + Send {}

impl<T: Read + Write + Send> Link for T {}

/// Runs the relay until it cannot go on, and tells the host why. It returns once the host has ended
/// the workers' links, and leaves no thread behind.
///
/// `link` is called once for each that is needed: see [`Settings::workers`]. `heap` is the size of
/// the heap in bytes, if that is fixed.
pub fn run(
    sealer: attest::Sealer,
    heap: Option<usize>,
    mut link: impl FnMut(LinkId) -> Box<dyn Link>,
) {
    let mut threads = threads::Threads::new(mail::Doorbell::new(link(LinkId::Jobs)));
    let mut port = port::Port::new(link(LinkId::Control), clock::Clock::default());
    let Err(fatal) = control::run(&mut port, sealer, heap, &mut link, &mut threads);
    port.stop(fatal);
    threads.join();
}
