//! A Tor directory authority as a state machine that does no I/O.
//!
//! An [`Authority`] admits relays, judges them, votes with its peers and serves the outcome. It
//! opens no socket, reads no clock and speaks no HTTP: requests go in with the time, and
//! [`Action`]s come out. It computes the same consensus as C tor 0.4.9, byte for byte.
//!
//! ```
//! use std::time::SystemTime;
//! use dirauth::{Action, Authority, Config, Peer};
//!
//! let own = Peer::new("heron", "192.0.2.1:443".parse()?, 80, [1; 20], [2; 20]);
//! let mut authority = Authority::new(Config::new([2; 20], vec![own]), SystemTime::now())?;
//!
//! let response = authority.handle_request(SystemTime::now(), "/tor/", Some(b"router ?\n"));
//! assert_eq!(response.status, 400);
//!
//! authority.handle_timeout(authority.poll_timeout());
//! while let Some(action) = authority.poll_action() {
//!     if let Action::ReadBandwidths = action {
//!         authority.set_bandwidths(SystemTime::now(), None);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To audit a round, read its votes with [`Vote::parse`] and give them to [`Consensus::compute`].

#![forbid(unsafe_code)]

mod action;
mod authority;
mod config;
mod consensus;
mod document;
mod keys;
mod randomness;
mod relays;
mod schedule;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use action::{Action, ErrandId, Notice, Request, Response, Server};
pub use authority::Authority;
pub use config::{Config, FlagRules, Peer, Timing};
pub use consensus::{Consensus, Flavor};
pub use document::{Approvals, Certificate, RelaySet, Vote};
pub use keys::{Signer, VotingKey};

/// The SHA-1 digest of an RSA key or of a document.
type Id = [u8; 20];

/// Why a document, a key or a setting cannot be used. It may quote a peer, so escape it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

fn require(condition: bool, cause: &str) -> Result<()> {
    condition.then_some(()).ok_or_else(|| Error::new(cause))
}

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Seconds since 1970, clamped so that no arithmetic on them overflows or leaves the calendar.
fn unix(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_secs().clamp(366 * DAY, 1 << 37)
}

fn system_time(unix: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(unix)
}
