//! Keys as bytes. `docs/storage.md` gives the format.

use std::sync::Arc;

use ::rsa::pkcs1::EncodeRsaPrivateKey;
use tor_bytes::Reader;
use tor_llcrypto::pk::{ed25519, rsa};
use zeroize::Zeroizing;

use super::{Identity, KeyError, LinkKeys, OnionKeys, SigningKey, WorkingKeys};

/// Version 1 has no offline identities, no next signing key and no interim keys.
const VERSION: u8 = 2;

impl Identity {
    /// The secret keys in a versioned format, not encrypted.
    pub fn to_bytes(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let mut out = Output::new();
        out.rsa(&self.0.rsa)?;
        match &self.0.master {
            Some(master) => out.bytes(&Zeroizing::new(master.to_secret_key_bytes())[..]),
            None => out.bytes(self.0.ed25519.as_bytes()),
        }
        Ok(out.0)
    }

    /// Reads what [`Identity::to_bytes`] gave, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        read_all(bytes, |input, version| {
            let rsa = take_counted(input)?;
            match input.remaining() {
                32 if version > 1 => Self::import_offline(rsa, &input.extract().ok()?).ok(),
                _ => Self::import(rsa, &Zeroizing::new(input.extract().ok()?)).ok(),
            }
        })
    }
}

impl WorkingKeys {
    /// The secret keys in a versioned format, not encrypted.
    pub fn to_bytes(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let mut out = Output::new();
        out.bytes(&self.signing.made.to_be_bytes());
        out.bytes(self.signing.key.as_bytes());
        out.bytes(self.signing.next.as_bytes());
        out.bytes(&self.link.made.to_be_bytes());
        out.bytes(self.link.authentication.as_bytes());
        out.counted(&self.link.tls_certificate);
        out.counted(&self.link.tls_pkcs8);
        for onion in std::iter::once(&self.onion).chain(&self.previous_onion) {
            out.onion(onion)?;
        }
        Ok(out.0)
    }

    /// Reads what [`WorkingKeys::to_bytes`] gave, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        read_all(bytes, |input, version| {
            let (made, seed) = (take_time(input)?, Zeroizing::new(input.extract().ok()?));
            Some(Self {
                signing: match version {
                    1 => SigningKey::new(made, &seed),
                    _ => Arc::new(SigningKey {
                        made,
                        key: ed25519::Keypair::from_bytes(&seed),
                        next: ed25519::Keypair::from_bytes(&input.extract().ok()?),
                    }),
                },
                link: Arc::new(LinkKeys {
                    made: take_time(input)?,
                    authentication: ed25519::Keypair::from_bytes(&input.extract().ok()?),
                    tls_certificate: take_counted(input)?.to_vec(),
                    tls_pkcs8: take_counted(input)?.to_vec().into(),
                }),
                onion: take_onion(input, version)?,
                previous_onion: match input.remaining() {
                    0 => None,
                    _ => Some(take_onion(input, version)?),
                },
            })
        })
    }

    /// The onion keys by themselves, not encrypted, if they are [interim](Self::set_interim).
    pub fn interim_keys(&self) -> Result<Option<Zeroizing<Vec<u8>>>, KeyError> {
        let mut out = Output::new();
        out.onion(&self.onion)?;
        Ok(self.onion.is_interim.then_some(out.0))
    }

    /// Takes up what [`WorkingKeys::interim_keys`] gave before an upgrade. They stay interim.
    pub fn restore_interim_keys(&mut self, bytes: &[u8]) -> Result<(), KeyError> {
        self.onion = read_all(bytes, |input, version| {
            take_onion(input, version).filter(|keys| keys.is_interim)
        })?;
        Ok(())
    }
}

struct Output(Zeroizing<Vec<u8>>);

impl Output {
    fn new() -> Self {
        // Room for everything, so that growing leaves no copy of a secret behind.
        let mut bytes = Vec::with_capacity(8192);
        bytes.push(VERSION);
        Self(bytes.into())
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn counted(&mut self, bytes: &[u8]) {
        self.bytes(&(bytes.len() as u16).to_be_bytes());
        self.bytes(bytes);
    }

    fn onion(&mut self, keys: &OnionKeys) -> Result<(), KeyError> {
        self.bytes(&keys.made.to_be_bytes());
        self.bytes(&[keys.is_interim.into()]);
        self.bytes(keys.ntor.as_bytes());
        self.rsa(&keys.tap)
    }

    fn rsa(&mut self, key: &rsa::KeyPair) -> Result<(), KeyError> {
        let der = key.as_key().to_pkcs1_der().map_err(KeyError::crypto)?;
        self.counted(der.as_bytes());
        Ok(())
    }
}

fn read_all<T>(
    bytes: &[u8],
    read: impl FnOnce(&mut Reader<'_>, u8) -> Option<T>,
) -> Result<T, KeyError> {
    match bytes.split_first() {
        Some((&version @ 1..=VERSION, rest)) => {
            let mut input = Reader::from_slice(rest);
            let keys = read(&mut input, version).filter(|_| input.remaining() == 0);
            keys.ok_or(KeyError::Damaged)
        }
        Some((&version, _)) if version > VERSION => Err(KeyError::Version(version)),
        _ => Err(KeyError::Damaged),
    }
}

fn take_time(input: &mut Reader<'_>) -> Option<u64> {
    input
        .take_u64()
        .ok()
        .filter(|&time| time <= u32::MAX.into())
}

fn take_counted<'a>(input: &mut Reader<'a>) -> Option<&'a [u8]> {
    let len = input.take_u16().ok()?;
    input.take(len.into()).ok()
}

pub(super) fn rsa_key(der: &[u8]) -> Option<rsa::KeyPair> {
    let is_tors = |key: rsa::PublicKey| key.bits() == 1024 && key.exponent_is(65_537);
    rsa::KeyPair::from_der(der).filter(|key| is_tors(key.to_public_key()))
}

fn take_onion(input: &mut Reader<'_>, version: u8) -> Option<Arc<OnionKeys>> {
    let made = take_time(input)?;
    let is_interim = version > 1 && input.take_u8().ok()? != 0;
    let ntor: [u8; 32] = input.extract().ok()?;
    Some(OnionKeys::new(
        made,
        is_interim,
        ntor.into(),
        rsa_key(take_counted(input)?)?,
    ))
}
