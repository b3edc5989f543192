//! A Tor relay as a state machine that does no I/O.
//!
//! This is the part of Sealion that runs in the enclave. It opens no socket, reads no clock and
//! starts no thread, so the same code serves an ordinary program, a simulation in virtual time
//! and a fuzzer. Only randomness is taken from the platform.
//!
//! There are two machines:
//!
//! - [`Relay`] is everything that a cell passes through: TLS, channels, circuits, exit streams,
//!   onion service roles and the serving of directory requests. [`Event`]s go in; bytes and
//!   [`Command`]s come out.
//! - [`DirectoryAgent`] publishes the relay's descriptor, and fetches and verifies the
//!   [`Directory`] that the relay serves. It is slow, so it belongs on another thread.
//!
//! # Driving a relay
//!
//! ```
//! use std::time::{Duration, SystemTime};
//! use relay_core::{Command, Config, ConnId, Event, Identity, Keys, Now, Relay, WorkingKeys};
//!
//! let now = Now::new(Duration::ZERO, SystemTime::now());
//! let keys = Keys::new(&Identity::generate()?, &WorkingKeys::generate(now)?, now)?;
//! let authority = format!("orport=5000 v3ident={0} 127.0.0.1:7000 {0}", "AB".repeat(20));
//! let config = Config::new("127.0.0.1:9001".parse()?, vec![authority.parse()?]);
//! let mut relay = Relay::new(config, keys, now)?;
//!
//! // Someone connects, and speaks no TLS.
//! let conn = ConnId(1);
//! relay.handle(now, Event::Accepted(conn, "127.0.0.1:40000".parse()?));
//! let mut commands = std::iter::from_fn(|| relay.poll_command());
//! assert!(commands.any(|command| matches!(command, Command::Read(ConnId(1), _))));
//! relay.handle(now, Event::Received(conn, &mut b"GET / HTTP/1.0\r\n\r\n".to_owned()));
//!
//! let (mut bytes, mut closed) = (Vec::new(), None);
//! loop {
//!     while let Some(_conn) = relay.poll_transmit(&mut bytes) {
//!         bytes.clear(); // Write them, and report it with `Event::Sent`.
//!     }
//!     match relay.poll_command() {
//!         Some(Command::Run(job)) => relay.handle(now, Event::JobDone(job.run())),
//!         Some(Command::Close(conn)) => closed = Some(conn),
//!         Some(_) => {}
//!         None => break, // Wait for an event, until `relay.poll_timeout()`.
//!     }
//! }
//! assert_eq!(closed, Some(conn));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Flow control
//!
//! Each connection has credit in both directions, so that a slow one holds up no other. Deliver
//! no more than [`Command::Read`] has allowed, and report bytes that have left with
//! [`Event::Sent`].
//!
//! # The CPU
//!
//! A relay uses one thread, and [`Relay::workers`] makes one that uses several.
//!
//! TLS uses graviola, which on x86-64 needs AES-NI, PCLMULQDQ, AVX2, BMI and ADX. On x86-64 Unix,
//! records use ring where that is faster, so a build there needs a C compiler.

#![forbid(unsafe_code)]

mod channel;
mod circuit;
mod config;
mod context;
mod directory;
mod event;
mod exit;
mod job;
mod keys;
mod limits;
mod link;
mod notice;
mod onion;
mod params;
mod relay;
mod report;
mod sockets;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;
mod workers;

pub use config::{Config, ConfigError};
pub use directory::{
    Authority, AuthorityRole, Directory, DirectoryAction, DirectoryAgent, Evidence, Flavor,
    QuotedRelay, Referral, Reply, RequestId, SelfTest, Server,
};
pub use event::{
    Answer, CloseReason, Command, ConnId, Datagrams, Event, LoadId, LookupError, Now, Purpose,
    QueryId, Question,
};
pub use exit::ExitPolicy;
pub use job::{Job, JobResult};
pub use keys::{FamilyKey, Identity, KeyError, Keys, OfflineKey, WorkingKeys};
pub use limits::{Accounting, AccountingRule, AccountingStart, HistoryError, RateLimit};
pub use notice::Notice;
pub use relay::{QuotaUse, Relay, Statistics};
pub use report::Report;
pub use workers::{MAX_WORKERS, Parcel};

/// The most bytes that a connection has outstanding: handed out, and not reported as sent.
pub const SEND_WINDOW: u32 = 128 * 1024;

/// For Sealion's own crates. It shows other crates' types, and may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::directory::ClientDirectory;
    #[cfg(any(test, feature = "testing"))]
    pub use crate::directory::admission::accepts_anything;
    pub use crate::directory::admission::{
        Passport, check_server, is_private as needs_proof, policy, question,
    };
    pub use crate::directory::entries::{all_entries, entry_of};
    pub use crate::directory::http::{body_within, get, post, split_request};
    pub use crate::exit::is_private;
    pub use crate::link::client_config as tls_client_config;
}
