//! The frames inside a DTLS session, from a peer that has the keys.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dtls_transport::testing::fuzz_packets(bytes));
