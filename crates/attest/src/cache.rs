//! Encryption of the directory cache, whose records are too many to seal one by one.

use std::fmt;

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::SealError;
use crate::envelope::{self, Key};

const VERSION: u8 = 1;

/// Hides the names and contents of records in a key-value store. Their sizes stay visible.
#[derive(Clone)]
pub struct CacheCipher {
    naming: Key,
    contents: Key,
}

impl CacheCipher {
    /// A cipher under a uniformly random `key`.
    pub fn new(key: &[u8; 32]) -> Self {
        Self {
            naming: envelope::derive_key(key, "sealion cache names v1", b""),
            contents: envelope::derive_key(key, "sealion cache contents v1", b""),
        }
    }

    /// The name to store `label` under: a keyed hash, which hides what the record is.
    pub fn name(&self, label: &[u8]) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(&*self.naming).expect("HMAC takes any key");
        mac.chain_update(label).finalize().into_bytes().into()
    }

    /// Encrypts a record so that it decrypts only under `name`.
    pub fn encrypt(&self, name: &[u8; 32], plaintext: &[u8]) -> Result<Vec<u8>, SealError> {
        let nonce = envelope::random()?;
        let mut record = vec![VERSION];
        envelope::append(&mut record, &self.contents, &nonce, name, plaintext);
        Ok(record)
    }

    /// Checks and decrypts what [`encrypt`](Self::encrypt) made.
    pub fn decrypt(&self, name: &[u8; 32], record: &[u8]) -> Result<Vec<u8>, SealError> {
        match record.first() {
            Some(&VERSION) => envelope::open(record, 1, &self.contents, name),
            Some(&other) => Err(SealError::UnknownVersion(other)),
            None => Err(SealError::Truncated),
        }
    }
}

impl fmt::Debug for CacheCipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheCipher").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_decrypts_only_whole_and_under_its_own_key_and_name() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (cipher, other) = (CacheCipher::new(&[1; 32]), CacheCipher::new(&[2; 32]));
        let name = cipher.name(b"consensus");
        assert_ne!(name, other.name(b"consensus"));
        for len in 0..200 {
            let plaintext: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            let mut record = cipher.encrypt(&name, &plaintext).unwrap();
            assert_ne!(record, cipher.encrypt(&name, &plaintext).unwrap());
            assert_eq!(cipher.decrypt(&name, &record), Ok(plaintext));
            assert_eq!(other.decrypt(&name, &record), Err(SealError::Unauthentic));
            let moved = cipher.decrypt(&cipher.name(b"certificates"), &record);
            assert_eq!(moved, Err(SealError::Unauthentic));
            let at = rng.usize(..record.len());
            assert!(cipher.decrypt(&name, &record[..at]).is_err());
            record[at] ^= rng.u8(1..);
            assert!(cipher.decrypt(&name, &record).is_err());
        }
    }

    #[test]
    fn format_version_1_stays_readable() {
        let cipher = CacheCipher::new(&[1; 32]);
        let name = cipher.name(b"consensus");
        assert_eq!(
            hex::encode(name),
            "042bd59b12c8c931db553bcfa42fee95b1d4d9d98cf65c1df2eddad4951ff99b"
        );
        let record = hex::decode(
            "01040404040404040404040404040404040404040404040404cf8cb6bd5ad4f3\
             dcb49682f61333b8d5694979938b01",
        );
        assert_eq!(cipher.decrypt(&name, &record.unwrap()).unwrap(), b"secret");
    }
}
