//! dimpl's cryptography, with graviola's AES-GCM: under LVI hardening it is twice as fast.

use std::fmt;

use aes::Aes128Enc;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use dimpl::CryptoError;
use dimpl::CryptoOperation::{CreateCipher, Decrypt};
use dimpl::crypto::{
    Aad, Buf, Cipher, CryptoProvider, Dtls13CipherSuite, HashAlgorithm, Nonce,
    SupportedDtls13CipherSuite, TmpBuf, rust_crypto,
};
use graviola::aead::AesGcm;

const KEY_LEN: usize = 16;
pub(crate) const TAG_LEN: usize = 16;

pub(crate) fn fast() -> CryptoProvider {
    CryptoProvider {
        dtls13_cipher_suites: &[&Aes128GcmSha256],
        ..rust_crypto::default_provider()
    }
}

#[derive(Debug)]
struct Aes128GcmSha256;

impl SupportedDtls13CipherSuite for Aes128GcmSha256 {
    fn suite(&self) -> Dtls13CipherSuite {
        Dtls13CipherSuite::AES_128_GCM_SHA256
    }

    fn hash_algorithm(&self) -> HashAlgorithm {
        HashAlgorithm::SHA256
    }

    fn key_len(&self) -> usize {
        KEY_LEN
    }

    fn iv_len(&self) -> usize {
        12
    }

    fn tag_len(&self) -> usize {
        TAG_LEN
    }

    fn create_cipher(&self, key: &[u8]) -> Result<Box<dyn Cipher>, CryptoError> {
        match key.len() {
            KEY_LEN => Ok(Box::new(Key(AesGcm::new(key)))),
            _ => Err(CryptoError::OperationFailed(CreateCipher)),
        }
    }

    fn encrypt_sn(&self, key: &[u8], sample: &[u8; 16]) -> [u8; 16] {
        let mut mask = (*sample).into();
        if let Ok(cipher) = Aes128Enc::new_from_slice(key) {
            cipher.encrypt_block(&mut mask);
        }
        mask.into()
    }
}

struct Key(AesGcm);

impl Cipher for Key {
    fn encrypt(&mut self, text: &mut Buf, aad: Aad, nonce: Nonce) -> Result<(), CryptoError> {
        let mut tag = [0; TAG_LEN];
        self.0.encrypt(&nonce.0, &aad, text, &mut tag);
        text.extend_from_slice(&tag);
        Ok(())
    }

    fn decrypt(&mut self, text: &mut TmpBuf, aad: Aad, nonce: Nonce) -> Result<(), CryptoError> {
        let parts = text.as_mut().split_last_chunk_mut::<TAG_LEN>();
        let opened = parts.and_then(|(body, tag)| self.0.decrypt(&nonce.0, &aad, body, tag).ok());
        opened.ok_or(CryptoError::OperationFailed(Decrypt))?;
        text.truncate(text.len() - TAG_LEN);
        Ok(())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
