//! Circuit files of each format, and programs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| eval_formats::fuzz(bytes));
