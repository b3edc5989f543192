//! Sealed records, stored keys, exit policies and authority lines.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = attest::Sealer::unprotected().open(attest::Tier::Signer, "identity", &[], bytes);
    let _ = attest::CacheCipher::new(&[0; 32]).decrypt(&[0; 32], bytes);
    relay_core::testing::fuzz::stored(bytes);
});
