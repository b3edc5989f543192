//! CPUID faults in an enclave, so the true crate finds only what the compiler was promised. Many
//! CPUs with SGX lack SHA-NI, and on the others SHA-1 is several times as fast with it. So this one
//! also takes the host's word for that. A lie stops the enclave or slows it, as a host can anyway.

#![no_std]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_SHA: AtomicBool = AtomicBool::new(false);

/// Lets the hashes use SHA-NI from here on.
pub fn allow_sha() {
    HAS_SHA.store(true, Relaxed);
}

#[doc(hidden)]
#[inline]
pub fn is_allowed(feature: &str) -> bool {
    feature == "sha" && HAS_SHA.load(Relaxed)
}

/// Makes a module whose `get` says whether the CPU has all of these features.
#[macro_export]
macro_rules! new {
    ($module:ident, $($feature:tt),+ $(,)?) => {
        mod $module {
            #[derive(Clone, Copy, Debug)]
            pub struct InitToken;

            impl InitToken {
                #[inline]
                pub fn get(&self) -> bool {
                    get()
                }
            }

            #[inline]
            pub fn init() -> InitToken {
                InitToken
            }

            #[inline]
            pub fn get() -> bool {
                $((cfg!(target_feature = $feature) || $crate::is_allowed($feature)))&&+
            }
        }
    };
}
