//! The operator's enclave-signer key, and the signatures that it makes.

mod primes;
mod signature;

use std::{fmt, thread};

use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, RsaPrivateKey};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

pub use self::signature::Signature;
use crate::{Error, Image, Measurement};

/// SGX takes no other size or exponent.
const MODULUS_BITS: usize = 3072;
const EXPONENT: u32 = 3;

/// A key that signs enclaves. Whoever holds it can read what is sealed to the signer.
#[derive(Clone)]
pub struct SignerKey(RsaPrivateKey);

impl SignerKey {
    /// Makes a new key from the operating system's randomness, on two threads.
    pub fn generate() -> Self {
        let (p, q) = thread::scope(|scope| {
            let p = scope.spawn(primes::random_factor);
            let q = primes::random_factor();
            (p.join().expect("the search for a prime does not panic"), q)
        });
        Self(RsaPrivateKey::from_p_q(p, q, EXPONENT.into()).expect("the primes suit the exponent"))
    }

    /// Reads a key in PKCS #8 or PKCS #1 form, as `openssl genrsa -3 3072` writes it.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let key = RsaPrivateKey::from_pkcs8_pem(pem)
            .or_else(|error| RsaPrivateKey::from_pkcs1_pem(pem).map_err(|_| error))
            .map_err(|error| Error::BadSignerKey(error.to_string()))?;
        let (bits, exponent) = (key.n().bits(), key.e());
        if bits != MODULUS_BITS || *exponent != BigUint::from(EXPONENT) {
            return Err(Error::BadSignerKey(format!(
                "it has {bits} bits and exponent {exponent}"
            )));
        }
        Ok(Self(key))
    }

    /// The key in PKCS #8 form, not encrypted.
    pub fn to_pem(&self) -> Zeroizing<String> {
        self.0
            .to_pkcs8_pem(LineEnding::LF)
            .expect("a key with two primes can be encoded")
    }

    /// The name by which SGX knows this signer.
    pub fn mrsigner(&self) -> Measurement {
        Measurement(Sha256::digest(self.0.n().to_bytes_le()).into())
    }

    /// Signs `image` for production: the signature does not let it start in debug mode.
    pub fn sign(&self, image: &Image) -> Signature {
        Signature::new(&self.0, image.mrenclave())
    }
}

impl fmt::Debug for SignerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SignerKey({})", self.mrsigner())
    }
}
