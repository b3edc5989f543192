//! Directory requests, responses and cache records.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| relay_core::testing::fuzz::directory(bytes));
