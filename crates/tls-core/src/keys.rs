//! The private keys, and their sealed form.
//!
//! A record holds the format's version, 0 for a key that was made here or 1 for an imported one,
//! and then a P-256 scalar or the imported DER.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use attest::{Sealer, Tier, Zeroizing};
use graviola::key_agreement::p256::StaticPrivateKey;
use graviola::signing::ecdsa;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use tls_link::Key;

use crate::shared::lock;

const RECORD_NAME: &str = "tls key";
const FORMAT: u8 = 1;
const MADE: u8 = 0;
const IMPORTED: u8 = 1;
const MAX_KEYS: usize = 1024;
const MAX_DER: usize = 8 << 10;

pub(crate) struct Keys {
    sealer: Sealer,
    by_public_key: Mutex<BTreeMap<Vec<u8>, Arc<PrivateKey>>>,
}

pub(crate) struct PrivateKey {
    pub(crate) signing: Arc<dyn SigningKey>,
    /// Only a key that was made here has it.
    pub(crate) scalar: Option<Zeroizing<[u8; 32]>>,
}

impl Keys {
    pub(crate) fn new(sealer: Sealer) -> Self {
        Self {
            sealer,
            by_public_key: Mutex::default(),
        }
    }

    pub(crate) fn get(&self, public_key: &[u8]) -> Result<Arc<PrivateKey>, String> {
        let found = lock(&self.by_public_key).get(public_key).cloned();
        found.ok_or_else(|| "the enclave has no key for this certificate".into())
    }

    pub(crate) fn generate(&self) -> Result<Key, String> {
        let key = StaticPrivateKey::new_random().map_err(|_| "there are no random numbers")?;
        let scalar = Zeroizing::new(key.as_bytes());
        self.add(
            &Zeroizing::new([&[FORMAT, MADE], &scalar[..]].concat()),
            true,
        )
    }

    pub(crate) fn import(&self, der: &[u8]) -> Result<Key, String> {
        self.add(&Zeroizing::new([&[FORMAT, IMPORTED], der].concat()), true)
    }

    pub(crate) fn load(&self, record: &[u8]) -> Result<Key, String> {
        let opened = self.sealer.open(Tier::Signer, RECORD_NAME, &[], record);
        let contents = opened.map_err(|error| error.to_string())?;
        self.add(&contents, self.sealer.is_outdated(Tier::Signer, record))
    }

    fn add(&self, contents: &[u8], should_seal: bool) -> Result<Key, String> {
        let key = match contents {
            [FORMAT, MADE, scalar @ ..] => made(scalar),
            [FORMAT, IMPORTED, der @ ..] => signing_key(der).map(|signing| PrivateKey {
                signing,
                scalar: None,
            }),
            _ => return Err("the key was stored by a later version".into()),
        };
        let unusable = "the key is not ECDSA on P-256 or P-384, or RSA of 2,048 to 8,192 bits";
        let key = key.ok_or(unusable)?;
        let public_key = key.signing.public_key().ok_or(unusable)?.to_vec();
        let sealed =
            should_seal.then(|| self.sealer.seal(Tier::Signer, RECORD_NAME, &[], contents));
        let added = Key {
            is_imported: key.scalar.is_none(),
            sealed: sealed.transpose().map_err(|error| error.to_string())?,
            public_key: public_key.clone(),
        };
        let mut keys = lock(&self.by_public_key);
        if keys.len() == MAX_KEYS && !keys.contains_key(&public_key) {
            return Err(format!("the enclave has {MAX_KEYS} keys already"));
        }
        // A damaged import could claim another key's public half, and must not take its place.
        keys.entry(public_key).or_insert_with(|| key.into());
        Ok(added)
    }
}

fn made(scalar: &[u8]) -> Option<PrivateKey> {
    let private_key = StaticPrivateKey::from_bytes(scalar).ok()?;
    let mut der = Zeroizing::new([0; 256]);
    let key = ecdsa::SigningKey::<ecdsa::P256> { private_key };
    Some(PrivateKey {
        signing: signing_key(key.to_pkcs8_der(&mut *der).ok()?)?,
        scalar: Some(Zeroizing::new(scalar.try_into().ok()?)),
    })
}

fn signing_key(der: &[u8]) -> Option<Arc<dyn SigningKey>> {
    let der = PrivateKeyDer::try_from(der)
        .ok()
        .filter(|_| der.len() <= MAX_DER)?;
    let provider = rustls_graviola::default_provider().key_provider;
    let key = provider.load_private_key(der.clone_key()).ok()?;
    (key.algorithm() != rustls::SignatureAlgorithm::ED25519).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_format_opens_and_keeps_its_origin() {
        let sealer = Sealer::unprotected();
        let load = |contents: &[u8]| {
            let record = sealer.seal(Tier::Signer, "tls key", &[], contents).unwrap();
            Keys::new(sealer.clone()).load(&record)
        };
        let mut one = [0; 34];
        (one[0], one[33]) = (1, 1);
        let key = load(&one).unwrap();
        // The start of P-256's generator.
        assert_eq!(key.public_key[26..31], [4, 0x6b, 0x17, 0xd1, 0xf2]);
        assert!(!key.is_imported && key.sealed.is_none());
        one[0] = 2;
        assert!(load(&one).unwrap_err().contains("later version"));

        let outside = ecdsa::SigningKey::<ecdsa::P384>::generate().unwrap();
        let mut der = [0; 256];
        let der = outside.to_pkcs8_der(&mut der).unwrap();
        let record = Keys::new(sealer.clone()).import(der).unwrap().sealed;
        assert!(
            Keys::new(sealer)
                .load(&record.unwrap())
                .unwrap()
                .is_imported
        );
    }
}
