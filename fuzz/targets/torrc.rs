//! The torrc lexer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(host_runner::torrc::parse(bytes)));
