//! What the operator is told. Nothing here names a client, a circuit or a destination.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use crate::Flavor;

/// Something worth a line in the log. A `cause` may quote a peer, so escape it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The link handshake with a relay that we dialled has failed.
    #[non_exhaustive]
    LinkFailed {
        /// The relay's ORPort.
        peer: SocketAddr,
        /// What was wrong.
        cause: String,
    },
    /// The queues reached [`Config::memory_limit`](crate::Config::memory_limit).
    #[non_exhaustive]
    MemoryShed {
        /// How many circuits and connections were closed to make room.
        closed: usize,
    },
    /// An authority has taken the descriptor.
    #[non_exhaustive]
    Published {
        /// The authority's nickname.
        authority: String,
    },
    /// An authority has not taken the descriptor.
    #[non_exhaustive]
    PublishFailed {
        /// The authority's nickname.
        authority: String,
        /// What went wrong.
        cause: String,
        /// How long until the next try.
        retry: Duration,
    },
    /// A download brought nothing usable, and will be tried again.
    #[non_exhaustive]
    FetchFailed {
        /// The nickname of the authority that was asked.
        authority: String,
        /// What went wrong.
        cause: String,
        /// How many downloads of that kind have now failed in a row.
        failures: u32,
    },
    /// A newer consensus has been verified.
    #[non_exhaustive]
    Consensus {
        /// Its flavour.
        flavor: Flavor,
        /// A time that most authorities have signed, so the true time is no earlier.
        valid_after: SystemTime,
        /// How many relays it lists.
        relays: usize,
        /// Whether there was none of this flavour before.
        is_first: bool,
    },
}
