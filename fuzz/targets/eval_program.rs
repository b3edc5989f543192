//! The language that the enclave compiles.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| eval_circuit::language::fuzz(bytes));
