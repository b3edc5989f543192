//! Parties' requests and the host's answers, in any order, past TLS.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    eval_core::testing::fuzz_jobs(bytes);
});
