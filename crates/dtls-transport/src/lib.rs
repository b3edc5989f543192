//! Many reliable streams in one DTLS 1.3 session, so that a lost packet holds up only its own.
//!
//! This is Reardon and Goldberg's TCP-over-DTLS. It opens no socket and follows no clock: datagrams
//! go in with the time, and are polled out. `docs/dtls-transport.md` specifies the wire format.
//!
//! Two ends first swap an [`Offer`] over some channel that is private and authenticated. Each then
//! drives a [`Handshake`], which becomes a [`Link`].
//!
//! ```
//! use std::time::Duration;
//! use dtls_transport::{Endpoint, Event, Handshake, Progress, Role};
//!
//! let mut now = Duration::ZERO;
//! let (a, b) = (Endpoint::new()?, Endpoint::new()?);
//! let (to_a, to_b) = (a.offer(), b.offer());
//! let mut ends = [
//!     Handshake::new(&a, Role::Initiator, &to_a, &to_b, now),
//!     Handshake::new(&b, Role::Responder, &to_b, &to_a, now),
//! ].map(|handshake| Progress::Unfinished(Box::new(handshake)));
//!
//! let (mut datagram, mut heard) = (Vec::new(), [0; 5]);
//! while heard != *b"hello" {
//!     now += Duration::from_millis(1);
//!     ends = ends.map(|end| match end {
//!         Progress::Unfinished(mut handshake) => {
//!             handshake.admit(&datagram);
//!             datagram.clear();
//!             handshake.step(now, 1 << 20, &mut datagram).unwrap()
//!         }
//!         Progress::Open(mut link) => {
//!             link.receive(now, datagram.len(), &mut datagram).unwrap();
//!             while let Some(event) = link.poll_event() {
//!                 if let Event::Readable(stream) = event {
//!                     link.read(stream, &mut heard);
//!                 }
//!             }
//!             if let Some(stream) = link.open() {
//!                 link.write(stream, b"hello");
//!             }
//!             datagram.clear();
//!             link.poll_transmit(now, 1, &mut datagram).unwrap();
//!             Progress::Open(link)
//!         }
//!     });
//! }
//! # Ok::<(), dtls_transport::Error>(())
//! ```

#![forbid(unsafe_code)]

mod endpoint;
mod handshake;
mod link;
mod ranges;
mod session;
mod streams;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;

use std::time::Duration;

pub use endpoint::{Endpoint, Offer, Token};
pub use handshake::{Handshake, Progress, Role};
pub use link::{Link, Transmitted};
pub use streams::{Event, StreamId};

/// The longest datagram: what an Ethernet frame holds over IPv4.
pub const MAX_DATAGRAM: usize = 1472;

/// Why a handshake or a link is over. It cannot be used afterwards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer's datagrams have not come, or ours have not reached it.
    #[error("no datagram came in answer")]
    Silent,
    /// The peer's certificate is not the one in its offer.
    #[error("its certificate is not the one that it offered")]
    WrongCertificate,
    /// The peer has broken the protocol in this way.
    #[error("it sent {0}")]
    Violation(&'static str),
    /// The link is over its budget, and resetting streams would not help.
    #[error("it made the link outgrow its memory")]
    OverBudget,
    /// DTLS has failed, or the peer has closed it.
    #[error("DTLS failed: {0}")]
    Dtls(String),
}

impl Error {
    fn dtls(cause: impl std::fmt::Display) -> Self {
        Self::Dtls(cause.to_string())
    }
}

/// A time or a span in microseconds.
type Micros = u64;

const MILLISECOND: Micros = 1000;
const SECOND: Micros = 1000 * MILLISECOND;

/// An absurd time is clamped, so that no later sum can overflow.
fn micros(time: Duration) -> Micros {
    time.as_micros().min(1 << 53) as Micros
}
