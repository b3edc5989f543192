//! Everything that the enclave can tell the operator.
//!
//! These are typed so that what may leave the enclave can be reviewed in one place: none has
//! room for a cell, a circuit id, a key or a client's address.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{AuthorityEvent, ClientEvent, Status};

/// How much an event matters, under C tor's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Detail for developers.
    Debug,
    /// Routine work.
    Info,
    /// What an operator wants to see.
    Notice,
    /// Something is wrong, and the relay goes on.
    Warn,
    /// The relay stops.
    Err,
}

/// An event for the log. `Display` gives its text, which may quote a peer: escape it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogEvent {
    /// The relay has its keys.
    Identity {
        /// The relay's nickname.
        nickname: String,
        /// The RSA fingerprint, in upper-case hex.
        rsa: String,
        /// The Ed25519 identity, in unpadded base64.
        ed25519: String,
    },
    /// The stored working keys cannot be opened, as after an upgrade, and are made anew.
    WorkingKeysLost {
        /// Why not.
        cause: String,
    },
    /// The directory cache has been read.
    CacheLoaded {
        /// How many records were opened.
        documents: usize,
        /// How many were damaged, or were stored under earlier working keys.
        dropped: usize,
    },
    /// A document could not be encrypted for the cache.
    NotCached {
        /// Why not.
        cause: String,
    },
    /// An authority has taken the descriptor.
    Published {
        /// The authority's nickname.
        authority: String,
    },
    /// An authority has not taken the descriptor.
    PublishFailed {
        /// The authority's nickname.
        authority: String,
        /// What went wrong.
        cause: String,
        /// How long until the next try.
        retry_seconds: u64,
    },
    /// A download brought nothing usable.
    FetchFailed {
        /// The nickname of the authority that was asked.
        authority: String,
        /// What went wrong.
        cause: String,
        /// How many have failed in a row.
        failures: u32,
    },
    /// A newer consensus has been verified.
    Consensus {
        /// Whether it is the flavour that clients use.
        is_microdesc: bool,
        /// How many relays it lists.
        relays: usize,
        /// Whether the relay had none of this flavour.
        is_first: bool,
    },
    /// The link handshake with a relay that we dialled has failed.
    LinkFailed {
        /// Its ORPort, which the host has already seen.
        peer: SocketAddr,
        /// What was wrong.
        cause: String,
    },
    /// A DTLS session with a relay works.
    DtlsOpened {
        /// The other end of its channel, which the host has already seen.
        peer: SocketAddr,
    },
    /// A DTLS session with a relay is over.
    DtlsEnded {
        /// The other end of its channel.
        peer: SocketAddr,
        /// If not, its handshake has failed.
        had_opened: bool,
        /// What went wrong, unless the channel itself has closed.
        cause: Option<String>,
    },
    /// The queues reached their limit.
    MemoryShed {
        /// How many circuits and connections were closed to make room.
        closed: usize,
    },
    /// Connections, circuits and streams leave no room for more.
    MemoryFull,
    /// The stored history cannot be opened, and starts again.
    HistoryLost {
        /// Why not.
        cause: String,
    },
    /// What the limits have refused since the last such event, an hour or more ago.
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
    /// The resolver has stopped answering, or started again.
    Resolver {
        /// Which of the two.
        is_working: bool,
        /// How many look-ups have failed since the start.
        failures: u64,
    },
    /// The relay has learnt its own address, or has long failed to.
    OwnAddress(Option<IpAddr>),
    /// The self-test has succeeded, or has long been failing.
    SelfTest {
        /// Our ORPort.
        orport: SocketAddr,
        /// Which of the two.
        is_reachable: bool,
    },
    /// The relay takes no new circuits, because of its quota.
    Hibernating {
        /// Whether it has closed the open ones too.
        is_asleep: bool,
        /// How long until it may wake.
        minutes: u64,
    },
    /// Hibernation is over.
    Awake,
    /// The descriptor has a new quote.
    Attested {
        /// The platform's TCB status.
        status: String,
        /// How long the collateral lasts.
        hours: u64,
    },
    /// No new quote can be published.
    NotAttested {
        /// Why not.
        cause: String,
        /// Whether the last one is still published.
        keeps_last: bool,
    },
    /// The relay has moved to interim onion keys.
    Interim,
    /// The signing key that was certified offline needs renewing, or its renewal cannot be used.
    OfflineKey {
        /// What is wrong.
        cause: String,
    },
    /// New settings are in force.
    Reloaded,
    /// News of the relay's state, which is kept and not written out.
    Status(Status),
    /// Something that only a directory authority does.
    Authority(AuthorityEvent),
    /// Something that only a client or an onion service does.
    Client(ClientEvent),
}

impl LogEvent {
    /// The address in it that shows whom the relay has talked to, which `SafeLogging` hides.
    pub fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::LinkFailed { peer, .. }
            | Self::DtlsOpened { peer }
            | Self::DtlsEnded { peer, .. } => Some(*peer),
            _ => None,
        }
    }

    /// The level at which the event is logged.
    pub fn severity(&self) -> Severity {
        match self {
            // A few failures are usual while the authorities finish a vote.
            Self::FetchFailed { failures, .. } if *failures >= 8 && failures.is_power_of_two() => {
                Severity::Warn
            }
            Self::PublishFailed { .. }
            | Self::MemoryShed { .. }
            | Self::MemoryFull
            | Self::NotAttested { .. }
            | Self::OfflineKey { .. }
            | Self::HistoryLost { .. }
            | Self::NotCached { .. }
            | Self::Resolver {
                is_working: false, ..
            }
            | Self::OwnAddress(None)
            | Self::SelfTest {
                is_reachable: false,
                ..
            } => Severity::Warn,
            Self::FetchFailed { .. }
            | Self::LinkFailed { .. }
            | Self::DtlsOpened { .. }
            | Self::DtlsEnded { .. }
            | Self::Consensus {
                is_first: false, ..
            } => Severity::Info,
            Self::Status(_) => Severity::Debug,
            Self::Authority(event) => event.severity(),
            Self::Client(event) => event.severity(),
            _ => Severity::Notice,
        }
    }
}

impl fmt::Display for LogEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity { nickname, rsa, .. } => {
                write!(f, "This relay's fingerprint is '{nickname} {rsa}'.")
            }
            Self::WorkingKeysLost { cause } => write!(
                f,
                "Making new working keys, as is usual after an upgrade, a microcode update or a \
                 change of authorities. The identity is kept. The old ones are not used: {cause}."
            ),
            Self::CacheLoaded { documents, dropped } => write!(
                f,
                "Loaded {documents} directory documents from the cache, and dropped {dropped}."
            ),
            Self::NotCached { cause } => write!(f, "A document is left out of the cache: {cause}."),
            Self::Published { authority } => {
                write!(f, "The authority {authority} has taken our descriptor.")
            }
            Self::PublishFailed {
                authority,
                cause,
                retry_seconds,
            } => write!(
                f,
                "Could not publish our descriptor to {authority}: {cause}. \
                 Trying again in {retry_seconds} s."
            ),
            Self::FetchFailed {
                authority,
                cause,
                failures,
            } => write!(
                f,
                "A directory download from {authority} failed ({failures} in a row): {cause}."
            ),
            Self::Consensus {
                is_microdesc,
                relays,
                ..
            } => {
                let flavor = if *is_microdesc {
                    "microdescriptor"
                } else {
                    "full"
                };
                write!(f, "Verified a {flavor} consensus of {relays} relays.")
            }
            Self::DtlsOpened { peer } => {
                write!(f, "New circuits with the relay at {peer} use DTLS.")
            }
            Self::DtlsEnded {
                peer,
                had_opened,
                cause,
            } => write!(
                f,
                "DTLS with the relay at {peer} {}: {}.",
                if *had_opened {
                    "has ended"
                } else {
                    "did not start"
                },
                cause.as_deref().unwrap_or("the channel has closed")
            ),
            Self::LinkFailed { peer, cause } => {
                write!(
                    f,
                    "Could not open a channel to the relay at {peer}: {cause}."
                )
            }
            Self::MemoryShed { closed } => write!(
                f,
                "Queues have reached their memory limit. Closed the {closed} circuits and \
                 connections with the oldest data."
            ),
            Self::MemoryFull => f.write_str(
                "Connections and circuits fill their half of the memory limit, so new ones are \
                 refused. Raise EnclaveSize or MaxMemInQueues.",
            ),
            Self::HistoryLost { cause } => write!(
                f,
                "Cannot open keys/history.sealed: {cause}. The bandwidth history and the count \
                 against AccountingMax start again from nothing."
            ),
            Self::Refused {
                connections,
                circuits,
                streams,
                handshakes,
            } => write!(
                f,
                "Denial-of-service limits have refused {connections} connections, {circuits} \
                 circuits, {streams} streams and {handshakes} handshakes."
            ),
            Self::Resolver {
                is_working: false,
                failures,
            } => write!(
                f,
                "The DNS resolver is not answering, so exit streams fail. Check the servers in \
                 resolv.conf. Failed look-ups so far: {failures}."
            ),
            Self::Resolver { failures, .. } => write!(
                f,
                "The DNS resolver is answering again. Failed look-ups so far: {failures}."
            ),
            Self::OwnAddress(Some(address)) => write!(f, "This relay's address is {address}."),
            Self::OwnAddress(None) => f.write_str(
                "Cannot find out this relay's public IPv4 address, so it is not published. \
                 Check the network, or set Address.",
            ),
            Self::SelfTest {
                orport,
                is_reachable: true,
            } => write!(
                f,
                "Self-testing indicates your ORPort {orport} is reachable from the outside."
            ),
            Self::SelfTest { orport, .. } => write!(
                f,
                "No other relay has reached the ORPort {orport}, so it is not published. Check \
                 the address, the firewall and any port forwarding."
            ),
            Self::Hibernating {
                is_asleep: false, ..
            } => f.write_str(
                "AccountingMax is nearly used up. Taking no new connections or circuits.",
            ),
            Self::Hibernating { minutes, .. } => write!(
                f,
                "Hibernating for at least {minutes} minutes, to keep within AccountingMax."
            ),
            Self::Awake => f.write_str("Hibernation is over."),
            Self::Attested { status, hours } => write!(
                f,
                "Publishing a quote. The TCB status is {status}, and the collateral lasts for \
                 {hours} more hours."
            ),
            Self::NotAttested {
                cause,
                keeps_last: true,
            } => write!(
                f,
                "Cannot renew the quote, and keeping the last one: {cause}."
            ),
            Self::NotAttested { cause, .. } => write!(
                f,
                "Relaying without a quote, and so claiming nothing: {cause}."
            ),
            Self::Interim => f.write_str(
                "Using interim onion keys, with no quote. Upgrade in a day, when clients have \
                 them, and then remove PrepareUpgrade.",
            ),
            Self::OfflineKey { cause } => write!(
                f,
                "The signing key needs attention: {cause}. Run `sealion --keygen` where the \
                 master key is, copy the two ed25519_signing files here, and reload."
            ),
            Self::Status(_) => f.write_str("The enclave has told its status."),
            Self::Authority(event) => event.fmt(f),
            Self::Client(event) => event.fmt(f),
            Self::Reloaded => f.write_str("The new configuration is in force."),
        }
    }
}

/// Why the enclave stops.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fatal {
    /// The settings did not pass the enclave's own check.
    #[error("The enclave refused its settings: {0}.")]
    Settings(String),
    /// The stored identity cannot be used.
    #[error(
        "Cannot open the stored identity: {0}. Nothing was changed. Start with the EnclaveMode, \
         signer key and CPU that made it, restore the keys folder from a backup, or run \
         `sealion --recover RECOVERY_KEY_FILE` with this torrc."
    )]
    Identity(String),
    /// The key of the onion service at this place in the settings cannot be used.
    #[error(
        "Cannot open the key of onion service {number}: {1}. Nothing was changed. Start with the \
         EnclaveMode, signer key and CPU that made it, or run `sealion --recover \
         RECOVERY_KEY_FILE` with this torrc.",
        number = u16::from(*.0) + 1
    )]
    Service(u8, String),
    /// The signing key that was certified offline cannot be used.
    #[error(
        "The master key is offline, and the signing key's certificate {0}. Run `sealion --keygen` \
         where the master key is, and copy the two ed25519_signing files into the keys folder."
    )]
    OfflineKey(String),
    /// Keys cannot be made, certified or sealed.
    #[error("The enclave cannot make or seal its keys: {0}.")]
    Keys(String),
    /// The host broke the link's rules.
    #[error("The enclave stopped because of its host: {0}.")]
    Host(String),
    /// A bug. Only its place is told, since a panic's message could hold a secret.
    #[error("Bug: the enclave panicked at {0}. Please report this.")]
    Panic(String),
}
