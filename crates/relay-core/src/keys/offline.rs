//! A signing key that was made and certified where the master key is kept.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use tor_cert::{CertType, Ed25519Cert};
use tor_checkable::{SelfSigned, TimeBound};
use tor_llcrypto::pk::ed25519::{Ed25519Identity, ExpandedKeypair};

use super::KeyError;

/// A signing key with its certificate. The operator knows it, so no quote vouches for it.
#[derive(Clone)]
pub struct OfflineKey {
    pub(super) key: Arc<ExpandedKeypair>,
    pub(super) certificate: Vec<u8>,
    pub(super) master: Ed25519Identity,
    expires: SystemTime,
}

impl OfflineKey {
    /// Takes an expanded Ed25519 key and a well-signed certificate for it.
    pub fn new(secret: &[u8; 64], certificate: &[u8]) -> Result<Self, KeyError> {
        let read = || {
            let key = ExpandedKeypair::from_secret_key_bytes(*secret)?;
            let signed = Ed25519Cert::decode(certificate)
                .ok()?
                .should_have_signing_key()
                .ok()?;
            let signed = signed.check_signature().ok()?.dangerously_assume_timely();
            let is_for_key = signed.subject_key().as_ed25519() == Some(&key.public().into());
            let master = *signed
                .signing_key()
                .filter(|_| is_for_key && signed.cert_type() == CertType::IDENTITY_V_SIGNING)?;
            Some(Self {
                key: Arc::new(key),
                certificate: certificate.into(),
                master,
                expires: signed.expiry(),
            })
        };
        read().ok_or(KeyError::Offline("is damaged, or is for another key"))
    }

    /// The master key that has certified it.
    pub fn master(&self) -> [u8; 32] {
        self.master.into()
    }

    /// When the certificate ends.
    pub fn expires(&self) -> SystemTime {
        self.expires
    }
}

impl PartialEq for OfflineKey {
    fn eq(&self, other: &Self) -> bool {
        self.certificate == other.certificate
    }
}

impl fmt::Debug for OfflineKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OfflineKey")
            .field("expires", &self.expires)
            .finish_non_exhaustive()
    }
}
