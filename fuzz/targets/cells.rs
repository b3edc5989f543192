//! The cell path, from TLS records to exit streams.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| relay_core::testing::fuzz::cells(bytes));
