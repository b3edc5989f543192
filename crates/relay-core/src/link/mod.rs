//! From a TCP connection's bytes to an authenticated stream of cells (tor-spec §2 to §4).
//!
//! rustls runs the TLS handshake and carries Tor's own, all inside jobs. It then hands its keys to
//! [`record`], which works on records where they lie; rustls would copy each one twice.

mod aead;
mod certs;
mod framing;
mod handshake;
mod negotiation;
mod record;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod rehearsal;
#[cfg(test)]
mod tests;
mod tls;

use digest::Digest;
use tor_llcrypto::d::Sha256;
use tor_llcrypto::pk::ed25519::Ed25519Identity;
use tor_llcrypto::pk::rsa::{self, RsaIdentity};

#[cfg(any(test, feature = "testing"))]
pub(crate) use aead::Aead;
pub(crate) use framing::{CELL_LEN, Cell, CellReader, RawCell, copy_cell, encode_fixed};
pub(crate) use handshake::{Handshake, Link, Progress, Step, StepOutcome};
pub(crate) use negotiation::Peer;
#[cfg(any(test, feature = "testing"))]
pub(crate) use record::keyed_for_tests;
pub(crate) use record::{RECORD_CELLS, RECORD_OVERHEAD, RecordReader, RecordWriter};
pub(crate) use tls::ServerTls;
pub use tls::client_config;

/// Both identities of a relay, and the signing key by which it has proven them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RelayId {
    pub(crate) rsa: RsaIdentity,
    pub(crate) ed25519: Ed25519Identity,
    pub(crate) signing: Ed25519Identity,
    /// The RSA key's SHA-256 digest, by which AUTHENTICATE names it.
    rsa_sha256: [u8; 32],
}

impl RelayId {
    pub(crate) fn new(
        rsa: &rsa::PublicKey,
        ed25519: Ed25519Identity,
        signing: Ed25519Identity,
    ) -> Self {
        Self {
            rsa: rsa.to_rsa_identity(),
            ed25519,
            signing,
            rsa_sha256: Sha256::digest(rsa.to_der()).into(),
        }
    }
}

/// The identities that a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WantedId {
    pub(crate) rsa: RsaIdentity,
    pub(crate) ed25519: Option<Ed25519Identity>,
}

impl WantedId {
    pub(crate) fn is_met_by(&self, id: &RelayId) -> bool {
        self.rsa == id.rsa && self.ed25519.is_none_or(|wanted| wanted == id.ed25519)
    }

    /// Whether either identity is that of `id`.
    pub(crate) fn overlaps(&self, id: &RelayId) -> bool {
        self.rsa == id.rsa || self.ed25519 == Some(id.ed25519)
    }
}

/// What the peer did that ends the connection.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("TLS failed: {0}")]
    Tls(#[from] rustls::Error),
    #[error("it sent a bad TLS record")]
    BadRecord,
    #[error("it closed the TLS session")]
    Closed,
    #[error("it sent too much before the end of the handshake")]
    TooLong,
    #[error("it speaks neither link protocol 4 nor 5")]
    NoCommonVersion,
    #[error("it sent a malformed {0} cell")]
    Malformed(tor_cell::chancell::ChanCmd),
    #[error("it sent a {0} cell out of turn")]
    Unexpected(tor_cell::chancell::ChanCmd),
    #[error("its {0} certificate is {1}")]
    Certificate(tor_cert::CertType, &'static str),
    #[error("it is not the relay that was asked for")]
    WrongIdentity,
    #[error("its signing key is not the one that its quote names")]
    UnquotedKey,
    #[error("it offers no authentication method that we speak")]
    NoCommonMethod,
    #[error("its AUTHENTICATE cell does not prove its identity")]
    BadAuthentication,
}
