//! Inputs and programmings as text, against plain readers.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| eval_circuit::secret::fuzz(bytes));
