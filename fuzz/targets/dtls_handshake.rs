//! The DTLS handshake and its changes of keys, from a peer that has the offer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = dtls_transport::testing::fuzz_handshake(bytes);
});
