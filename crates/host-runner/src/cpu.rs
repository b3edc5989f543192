//! Checks the processor before any code runs that would crash on it.

use crate::error::Error;

/// The enclave's image is compiled for these, and graviola panics without them in any mode.
pub(crate) fn check() -> Result<(), Error> {
    let missing: Vec<_> = features()
        .into_iter()
        .filter_map(|(name, present)| (!present).then_some(name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "This CPU lacks {}, which Sealion's cryptography needs. Use a newer machine, or in a \
         virtual one pass the host's CPU model through.",
        missing.join(", ")
    )))
}

#[cfg(target_arch = "x86_64")]
fn features() -> Vec<(&'static str, bool)> {
    macro_rules! detect {
        ($($name:tt),*) => { vec![$(($name, is_x86_feature_detected!($name))),*] };
    }
    detect!(
        "aes",
        "pclmulqdq",
        "ssse3",
        "sse4.1",
        "avx",
        "avx2",
        "bmi1",
        "bmi2",
        "adx"
    )
}

#[cfg(target_arch = "aarch64")]
fn features() -> Vec<(&'static str, bool)> {
    macro_rules! detect {
        ($($name:tt),*) => { vec![$(($name, std::arch::is_aarch64_feature_detected!($name))),*] };
    }
    detect!("neon", "aes", "pmull", "sha2")
}
