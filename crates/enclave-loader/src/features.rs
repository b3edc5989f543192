//! The CPU features that an image is compiled for, and that a machine must therefore have.
//!
//! CPUID faults in an enclave, so libraries there use only what the compiler promises them.

macro_rules! image_features {
    ($($name:tt),*) => {
        pub(crate) const IMAGE_FEATURES: &[&str] = &[$($name),*];

        #[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
        pub(crate) fn missing() -> Vec<&'static str> {
            let present = [$(std::arch::is_x86_feature_detected!($name)),*];
            IMAGE_FEATURES.iter().zip(present).filter(|(_, has)| !has).map(|(&name, _)| name).collect()
        }
    };
}

image_features!(
    "aes",
    "pclmulqdq",
    "ssse3",
    "sse4.1",
    "avx",
    "avx2",
    "bmi1",
    "bmi2",
    "adx",
    "rdrand",
    "rdseed"
);

/// An image's arguments: the vector instructions that this CPU has. It assumes the first, and uses
/// the others only if it is told to. See its stand-in for `cpufeatures`.
#[cfg(all(feature = "run", target_arch = "x86_64", target_os = "linux"))]
pub(crate) fn extras() -> Vec<&'static str> {
    let all = [
        ("avx2", is_x86_feature_detected!("avx2")),
        ("sha", is_x86_feature_detected!("sha")),
        ("vaes", is_x86_feature_detected!("vaes")),
    ];
    let present = all.into_iter().filter(|(_, has)| *has);
    present.map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_enclave_insists_on_exactly_these_features() {
        let required: Vec<_> = include_str!("../../../enclave/link/src/lib.rs")
            .split("target_feature = \"")
            .skip(1)
            .filter_map(|rest| rest.split('"').next())
            .collect();
        assert_eq!(required, IMAGE_FEATURES);
    }
}
