//! What `libssl.so.3` reads itself: records, the ClientHello and cipher lists.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tls_client::fuzz(bytes));
