//! The key that an operator's relays share, to prove that they are one family (proposal 321).

use std::fmt;
use std::sync::Arc;

use base64ct::{Base64Unpadded, Encoding};
use tor_cert::{CertType, CertifiedKey};
use tor_llcrypto::pk::ed25519::{Ed25519Identity, ExpandedKeypair};

use super::{KeyError, ed25519_certificate};

const FILE_HEADER: &[u8; 32] = b"== ed25519v1-secret: fmly-id ==\0";

/// A family's secret key.
#[derive(Clone)]
pub struct FamilyKey(Arc<ExpandedKeypair>);

impl FamilyKey {
    /// Reads a `.secret_family_key` file, as `tor --keygen-family` writes it.
    pub fn from_bytes(file: &[u8]) -> Result<Self, KeyError> {
        let secret = file
            .strip_prefix(FILE_HEADER)
            .and_then(|rest| rest.try_into().ok());
        let key = secret.and_then(ExpandedKeypair::from_secret_key_bytes);
        key.map(|key| Self(Arc::new(key))).ok_or(KeyError::Damaged)
    }

    /// The family's name, as the `FamilyId` option has it.
    pub fn id(&self) -> String {
        Base64Unpadded::encode_string(self.0.public().as_bytes())
    }

    pub(crate) fn certify(
        &self,
        member: Ed25519Identity,
        expires: u64,
    ) -> Result<Vec<u8>, KeyError> {
        ed25519_certificate(
            CertType::FAMILY_V_IDENTITY,
            CertifiedKey::Ed25519(member),
            &*self.0,
            expires,
        )
    }
}

impl fmt::Debug for FamilyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FamilyKey").field(&self.id()).finish()
    }
}
