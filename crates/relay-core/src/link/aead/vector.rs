//! ring's AES-GCM, for CPUs that have vector AES but not AVX-512, where graviola's takes nearly
//! twice as long. It cannot serve in the enclave, because ring has C in it and runs CPUID.

use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::TAG;

pub(super) fn is_fastest() -> bool {
    is_x86_feature_detected!("vaes")
        && is_x86_feature_detected!("vpclmulqdq")
        && !is_x86_feature_detected!("avx512f")
}

pub(crate) struct Gcm(LessSafeKey);

impl Gcm {
    pub(super) fn new(key: &[u8]) -> Option<Self> {
        expand(key).map(Self)
    }

    pub(super) fn open(
        &self,
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
        tag: &[u8; TAG],
    ) -> Option<()> {
        let (nonce, associated) = (Nonce::assume_unique_for_key(*nonce), Aad::from(associated));
        let opened =
            (self.0).open_in_place_separate_tag(nonce, associated, (*tag).into(), text, 0..);
        opened.ok().map(drop)
    }

    pub(super) fn seal(
        &self,
        nonce: &[u8; 12],
        associated: &[u8],
        text: &mut [u8],
        tag: &mut [u8; TAG],
    ) {
        let (nonce, associated) = (Nonce::assume_unique_for_key(*nonce), Aad::from(associated));
        let sealed = self.0.seal_in_place_separate_tag(nonce, associated, text);
        tag.copy_from_slice(sealed.expect("a record is under 64 GiB").as_ref());
    }
}

/// ring wipes no key, so one made of zeros overwrites it.
impl Drop for Gcm {
    fn drop(&mut self) {
        if let Some(blank) = expand(&[0; 32]) {
            self.0 = blank;
            zeroize::optimization_barrier(&self.0);
        }
    }
}

fn expand(key: &[u8]) -> Option<LessSafeKey> {
    let algorithm = match key.len() {
        16 => &AES_128_GCM,
        _ => &AES_256_GCM,
    };
    UnboundKey::new(algorithm, key).ok().map(LessSafeKey::new)
}

#[cfg(test)]
mod tests {
    use graviola::aead::AesGcm;

    use super::super::Aead;
    use super::Gcm;

    /// Any one CPU uses only one of the two in the other tests.
    #[test]
    fn ring_and_graviola_make_the_same_records_and_refuse_changed_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..600).chain([16_384, 16_385]) {
            let mut bytes = |len| (0..len).map(|_| random.u8(..)).collect::<Vec<_>>();
            let (key, plain) = (bytes([16, 32][len % 2]), bytes(len));
            let (nonce, header) = (bytes(12).try_into().unwrap(), bytes(5));
            let both = [
                Aead::Gcm(AesGcm::new(&key)),
                Aead::VectorGcm(Gcm::new(&key).unwrap()),
            ];
            let [first, second] = both.each_ref().map(|cipher| {
                let mut text = plain.clone();
                let tag = cipher.seal(&nonce, &header, &mut text);
                [&header[..], &text, &tag].concat()
            });
            assert_eq!(first, second);

            let mut changed = second;
            changed[random.usize(..first.len())] ^= 1 << random.u8(..8);
            for cipher in &both {
                let open = |mut record: Vec<u8>| {
                    let (header, rest) = record.split_at_mut(5);
                    let (text, tag) = rest.split_last_chunk_mut().unwrap();
                    cipher.open(&nonce, header, text, tag)?;
                    Some(text.to_vec())
                };
                assert_eq!(open(first.clone()).as_ref(), Some(&plain));
                assert_eq!(open(changed.clone()), None);
            }
        }
    }
}
