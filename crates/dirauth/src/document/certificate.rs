//! An identity's word for a voting key (dir-spec §3.1).

use std::sync::Arc;
use std::time::SystemTime;

use digest::Digest;
use tor_checkable::{SelfSigned, TimeBound};
use tor_llcrypto::d::Sha256;
use tor_netdoc::doc::authcert::AuthCert;

use super::Fields;
use crate::{Error, Id, Result};

/// A well-signed certificate. Its dates have still to be checked.
#[derive(Clone, Debug)]
pub struct Certificate {
    parsed: Arc<AuthCert>,
    pub(crate) text: Arc<str>,
    pub(crate) key_fingerprint: Id,
    /// As in claims.
    pub(crate) key_digest: [u8; 32],
}

impl Certificate {
    /// Reads one certificate, and checks both of its signatures.
    pub fn parse(text: &str) -> Result<Self> {
        let text = format!("{}\n", text.trim());
        let fields = Fields::of(&text)?;
        fields.check_dates("dir-key-published")?;
        fields.check_dates("dir-key-expires")?;
        let parsed = AuthCert::parse(&text)
            .map_err(|error| Error(format!("the certificate is malformed: {error}")))?
            .check_signature()
            .map_err(|_| Error::new("the certificate is wrongly signed"))?
            .dangerously_assume_timely();
        Ok(Self {
            key_fingerprint: parsed.key_ids().sk_fingerprint.to_bytes(),
            key_digest: Sha256::digest(parsed.signing_key().to_der()).into(),
            parsed: parsed.into(),
            text: text.into(),
        })
    }

    /// The fingerprint of the identity key, which `DirAuthority` lines call `v3ident`.
    pub fn identity(&self) -> [u8; 20] {
        self.parsed.id_fingerprint().to_bytes()
    }

    /// When it ends.
    pub fn expires(&self) -> SystemTime {
        self.parsed.expires()
    }

    /// The document.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn has_signed(&self, digest: &[u8], signature: &[u8]) -> bool {
        self.parsed.signing_key().verify(digest, signature).is_ok()
    }
}
