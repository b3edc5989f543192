//! What a relay tells the program that runs it.

use std::net::SocketAddr;

use host_link::{ClientEvent, LogEvent, Severity};

use crate::log::Escaped;

/// Something that has happened to a [`Relay`](crate::Relay). None shows a cell, circuit or stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A line of the log, at the severity `notice`. Its words may change in any release.
    Notice(String),
    /// One at `warn` or `err`.
    Warning(String),
    /// It has verified a newer consensus, which lists so many relays.
    Consensus(usize),
    /// A client is this many percent of the way to carrying streams.
    Bootstrapped(u8),
    /// The authority with this nickname has taken its descriptor.
    Published(String),
    /// Its own test has found this ORPort reachable, or not.
    Reachable(SocketAddr, bool),
    /// Its descriptor has a new quote, with this TCB status.
    Attested(String),
    /// It has stopped taking circuits because of its quota, or has begun again.
    Hibernating(bool),
}

impl Event {
    pub(crate) fn of(event: &LogEvent) -> Option<Self> {
        Some(match event {
            LogEvent::Consensus {
                is_microdesc: true,
                relays,
                ..
            } => Self::Consensus(*relays),
            LogEvent::Client(ClientEvent::Progress(percent)) => Self::Bootstrapped(*percent),
            LogEvent::Published { authority } => Self::Published(authority.clone()),
            LogEvent::SelfTest {
                orport,
                is_reachable,
            } => Self::Reachable(*orport, *is_reachable),
            LogEvent::Attested { status, .. } => Self::Attested(status.clone()),
            LogEvent::Hibernating { .. } => Self::Hibernating(true),
            LogEvent::Awake => Self::Hibernating(false),
            _ => return None,
        })
    }

    pub(crate) fn logged(severity: Severity, text: &str) -> Option<Self> {
        match severity {
            Severity::Debug | Severity::Info => None,
            Severity::Notice => Some(Self::Notice(Escaped(text).to_string())),
            Severity::Warn | Severity::Err => Some(Self::Warning(Escaped(text).to_string())),
        }
    }
}
