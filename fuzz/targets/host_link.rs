//! All that a hostile host can send the enclave.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| node::testing::fuzz_link(bytes));
