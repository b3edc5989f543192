//! The cell path, with neighbours that have DTLS sessions.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| relay_core::testing::fuzz::streams(bytes));
