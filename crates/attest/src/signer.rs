//! A P-256 key, as `rcgen` and Intel's formats each want it.

use p256::ecdsa::signature::Signer as _;
use p256::ecdsa::{Signature, SigningKey};

use crate::Refusal;

/// Its signatures are deterministic (RFC 6979).
pub(crate) struct Signer {
    key: SigningKey,
    /// In SEC 1's uncompressed form.
    pub(crate) point: Vec<u8>,
}

impl Signer {
    pub(crate) fn new(secret: &[u8; 32]) -> Result<Self, Refusal> {
        let key = SigningKey::from_slice(secret)
            .map_err(|_| Refusal::Carrier("the secret is not a P-256 key".into()))?;
        Ok(Self {
            point: key.verifying_key().to_sec1_point(false).as_bytes().into(),
            key,
        })
    }

    /// Both halves, side by side.
    pub(crate) fn sign_raw(&self, message: &[u8]) -> Vec<u8> {
        let signature: Signature = self.key.sign(message);
        signature.to_bytes().to_vec()
    }
}

impl rcgen::PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        &self.point
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature: Signature = self.key.sign(message);
        Ok(signature.to_der().as_bytes().into())
    }
}

pub(crate) fn not_made(error: rcgen::Error) -> Refusal {
    Refusal::Carrier(format!("the certificate cannot be made: {error}"))
}
