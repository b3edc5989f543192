//! What a client is told. None of it is a key.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Blob;

/// The outcome of a [`crate::Request`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply<'a> {
    /// To send to the peer.
    #[serde(borrow)]
    pub records: Blob<'a>,
    /// What the peer has sent.
    pub plaintext: Blob<'a>,
    /// What else has happened.
    pub news: News,
}

/// Changes in a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct News {
    /// The peer's certificates, given once. Whether to trust them is for the client to judge,
    /// before it uses anything else in this reply.
    pub peer_chain: Option<Vec<Vec<u8>>>,
    /// Given once, when the handshake is over.
    pub agreed: Option<Agreed>,
    /// Whether the peer has sent `close_notify`.
    pub is_closed: bool,
    /// Why the session has ended. The records may hold an alert.
    pub failure: Option<Failure>,
}

/// The results of a handshake.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Agreed {
    pub version: u16,
    pub suite: u16,
    pub group: Option<u16>,
    pub protocol: Vec<u8>,
    pub is_resumed: bool,
}

/// Why a session has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// For a program.
    pub cause: Cause,
    /// For a person.
    pub text: String,
}

/// Whose fault a [`Failure`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The daemon is away or full, or cannot read the request.
    Daemon,
    /// The enclave has not the key. The daemon looks for new ones when a client connects.
    NoKey,
    /// The peer has sent this fatal alert.
    Alert(u8),
    /// The peer has no version in common with us.
    Version,
    /// The peer has no suite, group or signature scheme in common with us.
    Incompatible,
    /// The peer has given no certificate.
    NoCertificate,
    /// The peer's certificate cannot be read, or has not signed the handshake.
    Signature,
    /// A record is not authentic.
    Decryption,
    /// The peer has broken the protocol in another way.
    Protocol,
}

impl Failure {
    /// One that is not the peer's.
    pub fn daemon(text: impl fmt::Display) -> Self {
        Self {
            cause: Cause::Daemon,
            text: text.to_string(),
        }
    }
}

impl Cause {
    /// Whether it is for the operator to mend, and not the peer.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Daemon | Self::NoKey)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}
