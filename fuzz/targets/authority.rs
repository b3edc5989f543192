//! Votes, signatures, descriptors, bandwidth files, requests and all that an authority stores.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dirauth::testing::fuzz(bytes));
