//! The encrypted tail of every record: a random nonce, then XChaCha20-Poly1305's output.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::SealError;

pub(crate) type Key = Zeroizing<[u8; 32]>;
pub(crate) type Nonce = [u8; 24];

const TAG_LEN: usize = 16;

/// In an enclave `getrandom` executes RDRAND, so the host has no say in the result.
pub(crate) fn random<const N: usize>() -> Result<[u8; N], SealError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| SealError::NoEntropy(error.to_string()))?;
    Ok(bytes)
}

pub(crate) fn derive_key(secret: &[u8], purpose: &str, context: &[u8]) -> Key {
    let mut key = Key::default();
    Hkdf::<Sha256>::new(Some(purpose.as_bytes()), secret)
        .expand(context, &mut *key)
        .expect("HKDF can give 32 bytes");
    key
}

/// Appends the envelope to `record`, whose bytes so far it authenticates along with `name`.
pub(crate) fn append(record: &mut Vec<u8>, key: &Key, nonce: &Nonce, name: &[u8], msg: &[u8]) {
    let aad = &[record.as_slice(), name].concat();
    let ciphertext = XChaCha20Poly1305::new((&**key).into())
        .encrypt(nonce.into(), Payload { msg, aad })
        .expect("the cipher's limit is 256 GiB");
    record.extend_from_slice(nonce);
    record.extend_from_slice(&ciphertext);
}

/// Opens the envelope that follows a header of `header_len` bytes.
pub(crate) fn open(
    record: &[u8],
    header_len: usize,
    key: &Key,
    name: &[u8],
) -> Result<Vec<u8>, SealError> {
    let (header, envelope) = record
        .split_at_checked(header_len)
        .ok_or(SealError::Truncated)?;
    let (nonce, msg): (&Nonce, _) = envelope.split_first_chunk().ok_or(SealError::Truncated)?;
    if msg.len() < TAG_LEN {
        return Err(SealError::Truncated);
    }
    let aad = &[header, name].concat();
    XChaCha20Poly1305::new((&**key).into())
        .decrypt(nonce.into(), Payload { msg, aad })
        .map_err(|_| SealError::Unauthentic)
}
