//! Quotes, collateral, claims, RA-TLS certificates and descriptors that carry a quote.

#![no_main]

use std::sync::LazyLock;

use attest::{Claims, Collateral, Quote, TestPlatform, ra_tls, test_report};
use relay_core::{QuotedRelay, testing};

/// A true quote, its collateral and a descriptor.
static SAMPLES: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let quote =
        TestPlatform::new(testing::at(0).wall()).quote(&test_report([7; 32], [0; 64], false));
    let (descriptor, collateral) =
        testing::quoted_descriptor(&testing::keys(0), [7; 32], false, |_| ());
    [
        quote.unwrap().as_bytes().into(),
        collateral.into(),
        descriptor.into(),
    ]
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (
        Quote::from_bytes(bytes),
        Collateral::from_json(bytes),
        Claims::from_bytes(bytes),
        ra_tls::quote_in(bytes),
    );
    // Random bytes never get as far as a signature, so they also serve as edits to the samples.
    let mut samples = SAMPLES.clone();
    for &[which, high, low, byte] in bytes.as_chunks().0 {
        let sample = &mut samples[usize::from(which) % 3];
        let at = usize::from(u16::from_be_bytes([high, low])) % sample.len();
        sample[at] = byte;
    }
    let ([quote, collateral, descriptor], now) = (samples, testing::at(0).wall());
    let _ = QuotedRelay::from_descriptor(&String::from_utf8_lossy(&descriptor), now);
    if let (Ok(quote), Ok(collateral)) = (
        Quote::from_bytes(&quote),
        Collateral::from_json(&collateral),
    ) {
        let _ = quote.collateral_names();
        if let Ok(found) = quote.appraise(&collateral, now) {
            assert_eq!((found.measurement, found.report_data), ([7; 32], [0; 64]));
        }
    }
});
