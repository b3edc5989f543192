//! A copy of a secret that needs no particular CPU, for whoever holds the recovery key.
//!
//! A copy is its version, the recovery key and a key of its own, both public, and an envelope
//! under their shared secret.

use std::fmt;

use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

use crate::SealError;
use crate::envelope::{self, Key};

const VERSION: u8 = 1;

/// The secret that opens recovery copies. It belongs on another machine.
#[derive(Clone)]
pub struct RecoveryKey(StaticSecret);

/// What recovery copies are made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecoveryPublicKey(pub [u8; 32]);

impl RecoveryKey {
    /// Makes a new key.
    pub fn generate() -> Result<Self, SealError> {
        Ok(Self::from_bytes(&Zeroizing::new(envelope::random()?)))
    }

    /// Takes what [`RecoveryKey::as_bytes`] gave.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        Self((*bytes).into())
    }

    /// The secret.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// The public half.
    pub fn public(&self) -> RecoveryPublicKey {
        RecoveryPublicKey(PublicKey::from(&self.0).to_bytes())
    }

    /// Opens what [`RecoveryPublicKey::copy`] made.
    pub fn open(&self, copy: &[u8]) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let (start, rest) = copy.split_first_chunk::<33>().ok_or(SealError::Truncated)?;
        match (start, rest.first_chunk().ok_or(SealError::Truncated)?) {
            ([VERSION, ..], sender) => {
                let key = self.agree(sender, &[*sender, self.public().0])?;
                let opened = envelope::open(copy, 65, &key, b"");
                opened
                    .map(Zeroizing::new)
                    .map_err(|_| SealError::OtherRecoveryKey)
            }
            ([version, ..], _) => Err(SealError::UnknownVersion(*version)),
        }
    }

    fn agree(&self, other: &[u8; 32], both: &[[u8; 32]; 2]) -> Result<Key, SealError> {
        let shared = self.0.diffie_hellman(&(*other).into());
        let key = envelope::derive_key(
            shared.as_bytes(),
            "sealion recovery v1",
            both.as_flattened(),
        );
        shared
            .was_contributory()
            .then_some(key)
            .ok_or(SealError::OtherRecoveryKey)
    }
}

impl RecoveryPublicKey {
    /// Encrypts `secret`, which must be too long to guess, for this key's holder.
    ///
    /// The result is always the same, so that whoever has the secret can check a stored copy.
    pub fn copy(&self, secret: &[u8]) -> Result<Vec<u8>, SealError> {
        let sender = RecoveryKey::from_bytes(&envelope::derive_key(
            secret,
            "sealion recovery sender v1",
            &self.0,
        ));
        let key = sender.agree(&self.0, &[sender.public().0, self.0])?;
        let mut copy = [&[VERSION], &self.0[..], &sender.public().0].concat();
        // The key is for this one secret, so the nonce need not vary.
        envelope::append(&mut copy, &key, &[0; 24], b"", secret);
        Ok(copy)
    }

    /// The key that a copy says it is for.
    pub fn of_copy(copy: &[u8]) -> Option<Self> {
        copy.strip_prefix(&[VERSION])?
            .first_chunk()
            .copied()
            .map(Self)
    }
}

impl fmt::Debug for RecoveryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RecoveryKey").field(&self.public()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_opens_only_whole_and_under_its_own_key() {
        let [key, other] = [1, 2].map(|seed| RecoveryKey::from_bytes(&[seed; 32]));
        let copy = key.public().copy(b"identity").unwrap();
        assert_eq!(*key.open(&copy).unwrap(), b"identity");
        assert_eq!(other.open(&copy), Err(SealError::OtherRecoveryKey));
        assert_eq!(RecoveryPublicKey::of_copy(&copy), Some(key.public()));
        assert_ne!(
            key.public().copy(b"identitx").unwrap()[33..65],
            copy[33..65]
        );
        for at in 0..copy.len() {
            let mut changed = copy.clone();
            changed[at] ^= 0x80;
            assert!(key.open(&changed).is_err() && key.open(&copy[..at]).is_err());
        }
        // A point of low order would give a copy that anyone can open.
        assert!(RecoveryPublicKey([0; 32]).copy(b"identity").is_err());
    }
}
