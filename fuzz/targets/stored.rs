//! Sealed records, stored keys, C tor's key files, exit policies and authority lines.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = attest::Sealer::unprotected().open(attest::Tier::Signer, "identity", &[], bytes);
    let _ = attest::CacheCipher::new(&[0; 32]).decrypt(&[0; 32], bytes);
    let _ = attest::RecoveryKey::from_bytes(&[1; 32]).open(bytes);
    let _ = node::IdentityRecord::from_bytes(bytes);
    host_runner::keys::parse_any(bytes);
    relay_core::testing::fuzz::stored(bytes);
});
