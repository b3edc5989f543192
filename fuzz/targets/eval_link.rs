//! The frames from the host to the enclave of `sealion-eval`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(eval_core::testing::fuzz_link(bytes)));
