//! What the operator is told. Nothing here names a client, a circuit or a destination.

use std::net::{IpAddr, SocketAddr};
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
    /// New circuits on the channel with a relay will use DTLS.
    #[non_exhaustive]
    DtlsOpened {
        /// The other end of the channel.
        peer: SocketAddr,
    },
    /// A DTLS session is over, and so are its circuits.
    #[non_exhaustive]
    DtlsEnded {
        /// The other end of the channel.
        peer: SocketAddr,
        /// If not, its handshake has failed.
        had_opened: bool,
        /// What went wrong, unless the channel itself has closed.
        cause: Option<String>,
    },
    /// The queues reached [`Config::memory_limit`](crate::Config::memory_limit).
    #[non_exhaustive]
    MemoryShed {
        /// How many circuits and connections were closed to make room.
        closed: usize,
    },
    /// Connections, circuits and streams take half of that limit, and new ones are refused.
    MemoryFull,
    /// What the limits on clients and on handshakes have refused since the last such notice.
    #[non_exhaustive]
    Refused {
        /// Connections from addresses that had too many.
        connections: u64,
        /// Circuits from addresses that made too many.
        circuits: u64,
        /// Streams on circuits that opened too many.
        streams: u64,
        /// Circuit handshakes for which there was no time.
        handshakes: u64,
    },
    /// Look-up after look-up has failed.
    #[non_exhaustive]
    ResolverFailing {
        /// How many have since the start.
        failures: u64,
    },
    /// The resolver has answered again.
    #[non_exhaustive]
    ResolverRecovered {
        /// How many look-ups have failed since the start.
        failures: u64,
    },
    /// The relay has learnt its own address, or that it has changed.
    #[non_exhaustive]
    AddressFound {
        /// The new one.
        address: IpAddr,
    },
    /// The relay has long been trying to learn its own IPv4 address.
    AddressUnknown,
    /// Another relay has connected, which shows that the ORPort can be reached.
    #[non_exhaustive]
    Reachable {
        /// The ORPort.
        orport: SocketAddr,
    },
    /// The self-test has long been failing.
    #[non_exhaustive]
    Unreachable {
        /// The ORPort.
        orport: SocketAddr,
    },
    /// The relay takes no new circuits, because of its quota.
    #[non_exhaustive]
    Hibernating {
        /// Whether it has closed the open ones too.
        is_asleep: bool,
        /// How long until it may wake, at the earliest.
        remaining: Duration,
    },
    /// Hibernation is over.
    Awake,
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
        /// The nickname of the authority that was asked, or the address of the cache.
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
