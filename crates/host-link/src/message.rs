//! What each side can say, besides a connection's bytes.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::list::bounded;
use crate::{Fatal, LogEvent};

/// Names a link, and so the enclave thread behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkId {
    /// Settings, storage and the circuits that start here.
    Control,
    /// Any thread's [`ToHost::Wake`] and [`ToHost::Fatal`]. Nothing reads from it.
    Jobs,
    /// One worker's channels and exit streams. Accepted connections arrive on these links.
    Worker(u8),
}

impl LinkId {
    /// Those of a relay with so many workers, in the order in which they are handed to the enclave.
    pub fn all(workers: u8) -> impl Iterator<Item = Self> {
        [Self::Control, Self::Jobs]
            .into_iter()
            .chain((0..workers).map(Self::Worker))
    }

    /// Its place in that order.
    pub fn index(self) -> usize {
        match self {
            Self::Control => 0,
            Self::Jobs => 1,
            Self::Worker(worker) => 2 + usize::from(worker),
        }
    }
}

/// Names a TCP connection within one link. An id is never used twice.
///
/// The host gives odd ids to the connections that it accepts, and the enclave gives even ids
/// to those that it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnId(pub NonZeroU64);

impl ConnId {
    /// Whether the id is one that the host chooses.
    pub fn is_accepted(self) -> bool {
        self.0.get() % 2 == 1
    }
}

/// A message from the enclave.
///
/// The host ignores messages and bytes for a connection that it has already reported closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    /// Open a connection. The answer is [`ToEnclave::Connected`] or [`ToEnclave::Closed`].
    Connect {
        /// The new connection's id.
        conn: ConnId,
        /// Where to connect.
        peer: SocketAddr,
        /// Whether it is a client's stream, and not a channel. Its bytes would show that anyway.
        is_exit: bool,
    },
    /// The host may deliver this many more bytes of the connection.
    Credit {
        /// The connection.
        conn: ConnId,
        /// Added to what was granted before.
        bytes: u32,
    },
    /// Send what is left, then close, or give up connecting. There is no answer.
    Close(ConnId),
    /// Look something up in the DNS. The answer is one [`ToEnclave::Resolved`].
    Resolve {
        /// Repeated in the answer.
        query: u64,
        /// What to look up.
        question: Question,
    },
    /// End this link's read at the latest when the monotonic clock, in microseconds, gets here.
    /// This replaces the link's earlier timer, and fires once.
    SetTimer(u64),
    /// End the current or next read of another link, whose thread has been left something.
    Wake(LinkId),
    /// Read a key file. The answer is [`ToEnclave::Keys`].
    LoadKeys(KeyFile),
    /// Replace a key file, atomically and durably. The answer is [`ToEnclave::Saved`].
    SaveKeys(KeyFile, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Send the records with these keys, or with `None` all of them, as [`ToEnclave::Cached`].
    LoadCache(Option<Vec<CacheKey>>),
    /// Store, replace or remove a cache record. There is no answer: a cache may lose anything.
    SetCache(CacheKey, #[serde(with = "serde_bytes")] Option<Vec<u8>>),
    /// Ask the quoting enclave to name itself, or to quote a report that was made for it. The
    /// answer is one [`ToEnclave::Quoted`].
    Quote(#[serde(with = "serde_bytes")] Option<Vec<u8>>),
    /// Something that the operator may want to know.
    Log(LogEvent),
    /// The enclave cannot go on, and the process should end.
    Fatal(Fatal),
}

/// A message from the host. None of it is trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToEnclave {
    /// The clocks, in microseconds. This opens every batch, and is all of one that a timer or
    /// [`ToHost::Wake`] caused.
    Time {
        /// Since a moment that is the same for all links.
        monotonic: u64,
        /// Since 1970.
        unix: u64,
    },
    /// The torrc options that concern the enclave, as names and values. Sent on
    /// [`LinkId::Control`], straight after the first [`ToEnclave::Time`] and at each reload.
    Settings(#[serde(deserialize_with = "bounded")] Vec<(String, String)>),
    /// Someone has connected to a port that the host listens on.
    Accepted {
        /// The new connection's id.
        conn: ConnId,
        /// Where it comes from.
        peer: SocketAddr,
        /// Where it came to.
        door: Door,
    },
    /// A connection that the enclave asked for is open.
    Connected(ConnId),
    /// This many more of the connection's bytes have left, and the enclave may send as many again.
    /// The host may save these up until they reach a quarter of the window. It keeps some back
    /// while a channel is congested, so that cells wait where the enclave can reorder them.
    Credit {
        /// The connection.
        conn: ConnId,
        /// Added to what was granted before.
        bytes: u32,
    },
    /// The connection has ended or could not be made, and the host has forgotten it.
    /// Everything that was read from it came before this message.
    Closed(ConnId, CloseReason),
    /// The outcome of [`ToHost::Resolve`].
    Resolved {
        /// As in the question.
        query: u64,
        /// What the resolver said.
        answer: Result<Answer, LookupError>,
    },
    /// A key file's contents, or `None` if there is no such file. The host stops by itself if
    /// the file exists and cannot be read.
    Keys(#[serde(with = "serde_bytes")] Option<Vec<u8>>),
    /// A key file is safely on disk. The host stops by itself if it cannot be written.
    Saved(KeyFile),
    /// One record of the cache, or `None` after the last that was asked for.
    Cached(Option<CacheRecord>),
    /// The outcome of [`ToHost::Quote`].
    Quoted(Quoted),
}

/// What a listening socket is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Door {
    /// An ORPort.
    Or,
    /// A DirPort.
    Directory,
    /// A DTLSPort, which has datagrams and no connections.
    Dtls,
    /// A SocksPort, by its place in the settings. These arrive on [`LinkId::Control`].
    Socks(u8),
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CloseReason {
    /// The peer closed it in an orderly way.
    Finished,
    /// Nothing listens at that address.
    Refused,
    /// The peer reset it.
    Reset,
    /// The peer did not answer in time.
    TimedOut,
    /// There is no route to the peer.
    Unreachable,
    /// The host is out of sockets or memory.
    Exhausted,
    /// Any other failure.
    Other,
}

/// A DNS question.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// The addresses of a name, taken as fully qualified.
    Addresses {
        /// The name, without a final dot.
        name: String,
        /// Whether to ask for AAAA records as well as A records.
        ipv6: bool,
    },
    /// The name of an address.
    Name(IpAddr),
}

/// A DNS answer, with its time to live in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The addresses of a name.
    Addresses(#[serde(deserialize_with = "bounded")] Vec<IpAddr>, u32),
    /// The name of an address, without a final dot.
    Name(String, u32),
}

/// Why a look-up gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LookupError {
    /// There is no such name or record.
    NotFound,
    /// The resolver failed, and might not another time.
    Transient,
}

/// One of the files that the enclave reads or writes. Most hold sealed records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KeyFile {
    /// What outlives an upgrade, sealed to the enclave's signer.
    Identity,
    /// What a new image makes anew, sealed to the enclave's measurement.
    Working,
    /// The bandwidth history and the quota's ledger, sealed to the signer.
    History,
    /// The onion keys that are to outlive an upgrade, sealed to the signer.
    Interim,
    /// The identity, encrypted for the holder of its recovery key.
    Recovery,
    /// An authority's voting keys, sealed to the measurement.
    Voting,
    /// An authority's knowledge of relays' keys and uptimes, sealed to the signer.
    RelayHistory,
    /// The public request to certify an authority's next voting key. It is never read.
    CertificateRequest,
    /// A bandwidth scanner's file, in clear. It is never written.
    Bandwidths,
    /// No file: what the host offers an enclave that has no identity, in clear.
    Seed,
    /// The key to a client's cache, sealed to the measurement.
    Client,
    /// A client's guards and circuit times, sealed to the signer.
    Guards,
    /// An onion service's key, by its place in the settings, sealed to the signer.
    Service(u8),
    /// That key, encrypted for the holder of its recovery key.
    ServiceRecovery(u8),
    /// No file: what the host offers in place of that key, in clear.
    ServiceSeed(u8),
}

/// The name of a cache record. It says nothing about the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CacheKey(pub [u8; 32]);

/// A cache record's name, and its encrypted contents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheRecord(pub CacheKey, #[serde(with = "serde_bytes")] pub Vec<u8>);

/// What the host has from the quoting enclave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quoted {
    /// Its TARGETINFO.
    Target(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A quote, and its collateral in JSON.
    Quote(#[serde(with = "serde_bytes")] Vec<u8>, String),
    /// Why there is neither.
    Failed(String),
}
