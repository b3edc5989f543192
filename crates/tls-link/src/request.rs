//! What a client asks for.

use serde::{Deserialize, Serialize};

use crate::Blob;

/// One step of one connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request<'a> {
    /// [`crate::VERSION`].
    pub version: u8,
    /// Sessions that are over, which costs them no request of their own.
    pub finished: Vec<u32>,
    /// Chosen by the client, and meaningless on any other's socket.
    pub session: u32,
    /// What to do.
    #[serde(borrow)]
    pub action: Action<'a>,
}

/// What to do with a session. A failure ends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action<'a> {
    /// Nothing.
    None,
    /// Starts a server's side, given the records with the ClientHello.
    Accept(#[serde(borrow)] Settings<'a>, Server<'a>, Blob<'a>),
    /// Starts a client's side.
    Connect {
        /// What to offer.
        settings: Settings<'a>,
        /// For SNI.
        name: Option<&'a str>,
        /// Connections that give the same bytes may resume each other's sessions.
        lineage: [u8; 32],
    },
    /// Takes records from the peer.
    Receive(Blob<'a>),
    /// Makes records of this plaintext.
    Send(Blob<'a>),
    /// Makes a `close_notify`.
    Shutdown,
    /// Ends a TLS 1.3 session whose handshake is over, with this fatal alert.
    Refuse(u8),
}

/// What either side may agree to. Each list is in order of preference.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings<'a> {
    /// Cipher suites, which also say what versions of TLS are allowed.
    pub suites: Vec<u16>,
    /// Groups for the key exchange.
    pub groups: Vec<u16>,
    /// For ALPN.
    #[serde(borrow)]
    pub protocols: Vec<Blob<'a>>,
    /// A server must have one.
    pub identity: Option<Identity<'a>>,
}

/// A certificate, and which of the enclave's keys goes with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity<'a> {
    /// The key's SubjectPublicKeyInfo.
    #[serde(borrow)]
    pub public_key: Blob<'a>,
    /// In DER, from the leaf up.
    pub chain: Vec<Blob<'a>>,
    /// An OCSP response to staple, or nothing.
    pub status: Blob<'a>,
}

/// What only a server decides.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Server<'a> {
    /// Whether its own order of suites counts, and not the client's.
    pub prefers_own_order: bool,
    /// Whether to ask for a certificate. The enclave checks only that the peer has its key.
    pub client_auth: ClientAuth,
    /// The names of the authorities to ask for, in DER.
    #[serde(borrow)]
    pub authorities: Vec<Blob<'a>>,
    /// Where sessions are kept.
    pub resumption: Resumption,
    /// For how many seconds.
    pub lifetime: u32,
    /// A session resumes only under the same context, key and `client_auth`.
    pub context: Blob<'a>,
}

/// Whether a server asks for a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum ClientAuth {
    #[default]
    None,
    Optional,
    Required,
}

/// Where a server's sessions are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resumption {
    /// Nowhere.
    None,
    /// By the peer, under the enclave's key.
    #[default]
    Tickets,
    /// In the enclave.
    Cache,
}
