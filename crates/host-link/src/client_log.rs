//! Everything that a client can tell its user. None names a relay or a stream's destination.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Severity;

/// `Display` gives the text, which may quote a peer: escape it. A service goes by its place in
/// the settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientEvent {
    /// A service's address.
    Address(u8, String),
    /// Every key is open and stored.
    KeysReady,
    /// Why the stored guards cannot be opened.
    GuardsLost(String),
    /// How far the start has come, in percent.
    Progress(u8),
    /// Why a download brought nothing, and how many have failed in a row.
    FetchFailed(String, u32),
    /// Why a verified directory cannot be used.
    Unusable(String),
    /// How many relays are attested, and why one that has a quote is not.
    Attested(usize, Option<String>),
    /// A guard's link is not the one that its quote names.
    GuardRefused,
    /// Why a SOCKS request has failed.
    RequestFailed(String),
    /// A service's descriptor is at this many of its directories.
    Published(u8, usize),
    /// What a service cannot do for now.
    ServiceFailing(u8, String),
    /// Why the client has no new quote, unless it has one.
    Quoted(Option<String>),
}

impl ClientEvent {
    pub(crate) fn severity(&self) -> Severity {
        match self {
            Self::FetchFailed(_, failures) if *failures < 4 || !failures.is_power_of_two() => {
                Severity::Info
            }
            Self::KeysReady => Severity::Info,
            Self::GuardsLost(_)
            | Self::FetchFailed(..)
            | Self::Unusable(_)
            | Self::GuardRefused
            | Self::ServiceFailing(..)
            | Self::Quoted(Some(_)) => Severity::Warn,
            _ => Severity::Notice,
        }
    }
}

impl fmt::Display for ClientEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |service: &u8| u16::from(*service) + 1;
        match self {
            Self::Address(service, address) => {
                write!(f, "Onion service {} is {address}.", number(service))
            }
            Self::KeysReady => f.write_str("The client's keys are ready."),
            Self::GuardsLost(cause) => write!(
                f,
                "Cannot open keys/guards.sealed: {cause}. Choosing new guards."
            ),
            // C tor's tags, which scripts look for.
            Self::Progress(percent) => {
                let phase = match percent {
                    0..25 => "(starting): Starting",
                    25..50 => "(requesting_status): Asking for networkstatus consensus",
                    50..75 => "(loading_descriptors): Loading relay descriptors",
                    75..100 => "(enough_dirinfo): Loaded enough directory info to build circuits",
                    _ => "(done): Done",
                };
                write!(f, "Bootstrapped {percent}% {phase}")
            }
            Self::FetchFailed(cause, failures) => {
                write!(
                    f,
                    "A directory download failed ({failures} in a row): {cause}."
                )
            }
            Self::Unusable(cause) => write!(f, "Building no circuits: {cause}."),
            Self::Attested(relays, None) => write!(f, "Verified the quotes of {relays} relays."),
            Self::Attested(relays, Some(cause)) => {
                write!(
                    f,
                    "Verified the quotes of {relays} relays. Another is refused: {cause}."
                )
            }
            Self::GuardRefused => f.write_str(
                "Refused a guard: its link is not signed by the key in its quote, so whoever \
                 answered is not its enclave.",
            ),
            Self::RequestFailed(cause) => write!(f, "A SOCKS request failed: {cause}."),
            Self::Published(service, directories) => write!(
                f,
                "Onion service {} has published its descriptor to {directories} directories.",
                number(service)
            ),
            Self::ServiceFailing(service, cause) => {
                write!(f, "Onion service {} {cause}.", number(service))
            }
            Self::Quoted(None) => {
                f.write_str("This client has a quote to show to enclaves that it has verified.")
            }
            Self::Quoted(Some(cause)) => {
                write!(f, "Cannot get a quote for RemoteAttestServer: {cause}.")
            }
        }
    }
}
