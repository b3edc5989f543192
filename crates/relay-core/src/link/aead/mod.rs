//! The ciphers of TLS records, each from the library that is fastest on this CPU.

#[cfg(all(target_arch = "x86_64", unix))]
mod vector;

use graviola::aead::{AesGcm, ChaCha20Poly1305};

pub(super) const TAG: usize = 16;

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum Aead {
    Gcm(AesGcm),
    #[cfg(all(target_arch = "x86_64", unix))]
    VectorGcm(vector::Gcm),
    ChaCha(ChaCha20Poly1305),
}

impl Aead {
    /// `None` unless the key has 16 or 32 bytes.
    pub(crate) fn gcm(key: &[u8]) -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", unix))]
        if vector::is_fastest() {
            return vector::Gcm::new(key).map(Self::VectorGcm);
        }
        matches!(key.len(), 16 | 32).then(|| Self::Gcm(AesGcm::new(key)))
    }

    /// `None` unless the key has 32 bytes.
    pub(super) fn chacha(key: &[u8]) -> Option<Self> {
        Some(Self::ChaCha(ChaCha20Poly1305::new(key.try_into().ok()?)))
    }

    pub(super) fn is_gcm(&self) -> bool {
        !matches!(self, Self::ChaCha(_))
    }

    /// The same cipher under another key.
    pub(super) fn rekeyed(&self, key: &[u8]) -> Option<Self> {
        match self.is_gcm() {
            true => Self::gcm(key),
            false => Self::chacha(key),
        }
    }

    pub(super) fn open(
        &self,
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
        tag: &[u8; TAG],
    ) -> Option<()> {
        match self {
            Self::Gcm(cipher) => cipher.decrypt(nonce, associated, text, tag).ok(),
            #[cfg(all(target_arch = "x86_64", unix))]
            Self::VectorGcm(cipher) => cipher.open(nonce, associated, text, tag),
            Self::ChaCha(cipher) => cipher.decrypt(nonce, associated, text, tag).ok(),
        }
    }

    pub(crate) fn seal(&self, nonce: &[u8; 12], associated: &[u8], text: &mut [u8]) -> [u8; TAG] {
        let mut tag = [0; TAG];
        match self {
            Self::Gcm(cipher) => cipher.encrypt(nonce, associated, text, &mut tag),
            #[cfg(all(target_arch = "x86_64", unix))]
            Self::VectorGcm(cipher) => cipher.seal(nonce, associated, text, &mut tag),
            Self::ChaCha(cipher) => cipher.encrypt(nonce, associated, text, &mut tag),
        }
        tag
    }
}
