//! A torrc and its options, a controller's commands, and what a transport says.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| host_runner::fuzz(bytes));
