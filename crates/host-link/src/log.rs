//! Everything that the enclave can tell the operator.
//!
//! These are typed so that what may leave the enclave can be reviewed in one place: none has
//! room for a cell, a circuit id, a key or a client's address.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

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
    /// An authority has taken the descriptor.
    Published {
        /// The authority.
        authority: SocketAddr,
    },
}

impl LogEvent {
    /// The level at which the event is logged.
    pub fn severity(&self) -> Severity {
        Severity::Notice
    }
}

impl fmt::Display for LogEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity { nickname, rsa, .. } => {
                write!(f, "This relay's fingerprint is '{nickname} {rsa}'.")
            }
            Self::Published { authority } => {
                write!(f, "The authority at {authority} has taken our descriptor.")
            }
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
         signer key and CPU that made it, or restore the keys folder from a backup."
    )]
    Identity(String),
    /// The host broke the link's rules.
    #[error("The enclave stopped because of its host: {0}.")]
    Host(String),
    /// A bug. Only its place is told, since a panic's message could hold a secret.
    #[error("Bug: the enclave panicked at {0}. Please report this.")]
    Panic(String),
}
