//! Puts the relay together behind the host link. This is all that the enclave runs.
//!
//! There are three threads, each with a link of its own:
//!
//! | Thread | Does |
//! |---|---|
//! | Control | Settings, sealed keys, the quote, the directory with the circuits that fetch it, and any authority |
//! | Relay | Every channel, circuit and stream: all that a cell passes through |
//! | Jobs | Handshakes and compression, so that no cell waits for them |
//!
//! A client has only the first.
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
mod identity;
mod jobs;
mod letters;
mod load;
mod mail;
mod notices;
mod panic;
mod port;
mod settings;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
mod vault;
mod voting_keys;
mod wiring;
mod worker;

use std::io::{Read, Write};

pub use client::ServiceRecord;
pub use clock::EARLIEST;
pub use identity::IdentityRecord;
pub use load::HEAP_USED;
pub use settings::{
    APPROVED_ROUTERS, CERTIFICATE, DRAINING, FAMILY_KEY, LOCAL_ADDRESS, Listener, MAX_OPTIONS,
    SIGNING_KEY, Settings, SettingsError, VOTING_KEY, bytes, option_names, seconds,
};

/// A blocking byte stream to the host.
pub trait Link: Read + Write + Send {}

impl<T: Read + Write + Send> Link for T {}

/// Runs the relay, and returns only after it has told the host why it cannot go on.
///
/// `links` are in the order of [`host_link::LinkId::ALL`]. `heap` is the size of the heap in
/// bytes, if that is fixed.
pub fn run(sealer: attest::Sealer, heap: Option<usize>, links: [Box<dyn Link>; 3]) {
    let [control, relay, jobs] = links;
    let doorbell = mail::Doorbell::new(jobs);
    panic::report_to(doorbell.clone());
    let mut port = port::Port::new(control, clock::Clock::default());
    let Err(fatal) = control::run(&mut port, sealer, heap, relay, doorbell);
    port.stop(fatal);
}
