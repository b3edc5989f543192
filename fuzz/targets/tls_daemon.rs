//! What reaches the enclave of `sealion-tls`: frames, requests, commands and changed handshakes.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tls_core::testing::fuzz(bytes));
