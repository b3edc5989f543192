//! The cell path of a relay with several workers.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| relay_core::testing::fuzz::workers(bytes));
