//! Keys as bytes. `docs/storage.md` gives the format.

use std::sync::Arc;

use ::rsa::pkcs1::EncodeRsaPrivateKey;
use tor_bytes::Reader;
use tor_llcrypto::pk::{ed25519, rsa};
use zeroize::Zeroizing;

use super::{Identity, IdentityKeys, KeyError, LinkKeys, OnionKeys, SigningKey, WorkingKeys};

const VERSION: u8 = 1;

impl Identity {
    /// The secret keys in a versioned format, not encrypted.
    pub fn to_bytes(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let mut out = Output::new();
        out.rsa(&self.0.rsa)?;
        out.bytes(&Zeroizing::new(self.0.ed25519.to_secret_key_bytes())[..]);
        Ok(out.0)
    }

    /// Reads what [`Identity::to_bytes`] gave, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        read_all(bytes, |input| {
            Some(Self(Arc::new(IdentityKeys {
                rsa: take_rsa(input)?,
                ed25519: ed25519::ExpandedKeypair::from_secret_key_bytes(input.extract().ok()?)?,
            })))
        })
    }
}

impl WorkingKeys {
    /// The secret keys in a versioned format, not encrypted.
    pub fn to_bytes(&self) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        let mut out = Output::new();
        out.bytes(&self.signing.made.to_be_bytes());
        out.bytes(self.signing.key.as_bytes());
        out.bytes(&self.link.made.to_be_bytes());
        out.bytes(self.link.authentication.as_bytes());
        out.counted(&self.link.tls_certificate);
        out.counted(&self.link.tls_pkcs8);
        for onion in std::iter::once(&self.onion).chain(&self.previous_onion) {
            out.bytes(&onion.made.to_be_bytes());
            out.bytes(onion.ntor.as_bytes());
            out.rsa(&onion.tap)?;
        }
        Ok(out.0)
    }

    /// Reads what [`WorkingKeys::to_bytes`] gave, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        read_all(bytes, |input| {
            Some(Self {
                signing: Arc::new(SigningKey {
                    made: take_time(input)?,
                    key: ed25519::Keypair::from_bytes(&input.extract().ok()?),
                }),
                link: Arc::new(LinkKeys {
                    made: take_time(input)?,
                    authentication: ed25519::Keypair::from_bytes(&input.extract().ok()?),
                    tls_certificate: take_counted(input)?.to_vec(),
                    tls_pkcs8: take_counted(input)?.to_vec().into(),
                }),
                onion: take_onion(input)?,
                previous_onion: match input.remaining() {
                    0 => None,
                    _ => Some(take_onion(input)?),
                },
            })
        })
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

    fn rsa(&mut self, key: &rsa::KeyPair) -> Result<(), KeyError> {
        let der = key.as_key().to_pkcs1_der().map_err(KeyError::crypto)?;
        self.counted(der.as_bytes());
        Ok(())
    }
}

fn read_all<T>(
    bytes: &[u8],
    read: impl FnOnce(&mut Reader<'_>) -> Option<T>,
) -> Result<T, KeyError> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => {
            let mut input = Reader::from_slice(rest);
            let keys = read(&mut input).filter(|_| input.remaining() == 0);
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

fn take_rsa(input: &mut Reader<'_>) -> Option<rsa::KeyPair> {
    rsa::KeyPair::from_der(take_counted(input)?).filter(|key| key.to_public_key().bits() == 1024)
}

fn take_onion(input: &mut Reader<'_>) -> Option<Arc<OnionKeys>> {
    let made = take_time(input)?;
    let ntor: [u8; 32] = input.extract().ok()?;
    Some(OnionKeys::new(made, ntor.into(), take_rsa(input)?))
}
