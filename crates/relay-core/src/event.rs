//! What goes into a [`Relay`](crate::Relay), and what comes out.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::directory::Ticket;
use crate::{Directory, Job, JobResult, Keys, Notice, Parcel, Referral, Reply, Report};

/// The time, on two clocks. The core reads no clock of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    monotonic: Duration,
    unix: Duration,
}

impl Now {
    /// Tor's formats count seconds in 32 bits. This leaves room for certificates' lifetimes.
    const LATEST: Duration = Duration::from_secs(u32::MAX as u64 - 2 * 366 * 86_400);
    /// Certificates are dated a little into the past, which must not lie before 1970.
    const EARLIEST: Duration = Duration::from_secs(366 * 86_400);

    /// `monotonic` counts from any fixed moment and never goes back; `wall` is the calendar.
    /// Absurd values are clamped, so that no later arithmetic can overflow.
    pub fn new(monotonic: Duration, wall: SystemTime) -> Self {
        let unix = wall.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            monotonic: monotonic.min(Self::LATEST),
            unix: unix.clamp(Self::EARLIEST, Self::LATEST),
        }
    }

    /// The monotonic clock, on which all time-outs are given.
    pub fn monotonic(self) -> Duration {
        self.monotonic
    }

    /// The calendar.
    pub fn wall(self) -> SystemTime {
        UNIX_EPOCH + self.unix
    }

    /// Whole seconds since 1970.
    pub(crate) fn unix(self) -> u64 {
        self.unix.as_secs()
    }

    /// How long ago the monotonic clock showed `earlier`.
    pub(crate) fn since(self, earlier: Duration) -> Duration {
        self.monotonic.saturating_sub(earlier)
    }
}

/// Names a TCP connection. The relay gives even numbers to those that it asks for, and you give
/// odd numbers to those that you accept. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

/// Names a DNS look-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(pub u64);

/// Names a [`Command::Load`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LoadId(pub(crate) Ticket);

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// A channel to another relay.
    Channel,
    /// A client's stream.
    Exit,
}

/// Something that has happened. Events that make no sense, such as bytes for a connection that
/// is closed, are ignored.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Someone at this address has connected to the ORPort.
    Accepted(ConnId, SocketAddr),
    /// Someone at this address has connected to the DirPort.
    AcceptedDirectory(ConnId, SocketAddr),
    /// A connection asked for by [`Command::Connect`] is open.
    Connected(ConnId),
    /// Bytes have arrived, no more than [`Command::Read`] allowed. They are overwritten.
    Received(ConnId, &'a mut [u8]),
    /// This many bytes from [`Relay::poll_transmit`](crate::Relay::poll_transmit) have left.
    /// At most [`SEND_WINDOW`](crate::SEND_WINDOW) are ever outstanding.
    Sent(ConnId, u32),
    /// Datagrams have come to [`Config::dtls_port`](crate::Config::dtls_port) from this address.
    /// They lie side by side, each of this size but for a shorter last, and are decrypted in place.
    Datagrams(SocketAddr, usize, &'a mut [u8]),
    /// A connection has ended, or could not be made.
    Closed(ConnId, CloseReason),
    /// What another worker has sent with [`Command::Pass`].
    Parcel(Parcel),
    /// The outcome of [`Command::Resolve`].
    Resolved(QueryId, Result<Answer, LookupError>),
    /// The outcome of [`Command::Run`].
    JobDone(JobResult),
    /// The outcome of [`Command::Load`]: those of the records that were found.
    Loaded(LoadId, Vec<Vec<u8>>),
    /// The outcome of [`Command::Refer`].
    Answered(Reply),
    /// So many bytes were read and written on the relay's behalf, as for its directory requests.
    /// They count towards [`Config::bandwidth`](crate::Config::bandwidth) and the quota.
    OwnTraffic(u64, u64),
    /// There are new documents to serve, and perhaps new consensus parameters.
    Directory(Directory),
    /// The working keys have been renewed.
    Keys(Keys),
    /// Only the time has changed: see [`Relay::poll_timeout`](crate::Relay::poll_timeout).
    Timeout,
}

/// Something that the relay needs done.
#[derive(Debug)]
#[non_exhaustive]
pub enum Command {
    /// Open a TCP connection.
    Connect(ConnId, SocketAddr, Purpose),
    /// Deliver up to this many more bytes of the connection. Until then, deliver none.
    Read(ConnId, u32),
    /// Send what is left and close, or stop connecting.
    Close(ConnId),
    /// Send these from the DTLS port, unfragmented. Drop any that cannot go at once.
    Send(Datagrams),
    /// Give this to the worker with that index, after those before it. Only a few are ever out.
    Pass(usize, Parcel),
    /// Look something up in the DNS.
    Resolve(QueryId, Question),
    /// Run slow work, on another thread if cells are not to wait for it.
    Run(Job),
    /// Read the records with these names, which [`DirectoryAction::Store`] gave. Always answer.
    ///
    /// [`DirectoryAction::Store`]: crate::DirectoryAction::Store
    Load(LoadId, Vec<Vec<u8>>),
    /// Have the authority answer this. Only a few are ever out.
    Refer(Referral),
    /// Keep this history in place of the last, for [`Relay::restore`](crate::Relay::restore).
    Store(Vec<u8>),
    /// Pass this to [`DirectoryAgent::set_report`](crate::DirectoryAgent::set_report).
    Report(Report),
    /// Tell the operator.
    Notify(Notice),
}

/// UDP datagrams for one peer, side by side, as a kernel's segmentation offload takes them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagrams {
    /// Where they go.
    pub peer: SocketAddr,
    /// The length of each, though the last may be shorter.
    pub size: usize,
    /// All of them: less than 60 KiB.
    pub bytes: Vec<u8>,
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    /// This machine is out of sockets or memory.
    Exhausted,
    /// Any other failure.
    Other,
}

/// A DNS question. Names are fully qualified, and have no final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Question {
    /// The IPv4 addresses of a name.
    Ipv4(String),
    /// The IPv4 and IPv6 addresses of a name.
    AnyIp(String),
    /// The name of an address.
    Name(IpAddr),
}

/// A DNS answer, with its time to live in seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The addresses of a name.
    Addresses(Vec<IpAddr>, u32),
    /// The name of an address.
    Name(String, u32),
}

/// Why a look-up gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LookupError {
    /// There is no such name or record.
    NotFound,
    /// The resolver failed, and might not another time.
    Transient,
}
