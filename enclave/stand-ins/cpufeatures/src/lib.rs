//! CPUID faults in an enclave, so the true crate finds only what the compiler was promised. Many
//! CPUs with SGX lack SHA-NI and vector AES, and the others are much faster with them. So this one
//! also takes the host's word for those. A lie stops the enclave or slows it, as a host can anyway.

#![no_std]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_SHA: AtomicBool = AtomicBool::new(false);
static HAS_VAES: AtomicBool = AtomicBool::new(false);

/// Lets the ciphers and hashes use a feature from here on, if it is one of the two.
pub fn allow(feature: &str) {
    if let Some(flag) = flag(feature) {
        flag.store(true, Relaxed);
    }
}

#[doc(hidden)]
#[inline(always)]
pub fn is_allowed(feature: &str) -> bool {
    flag(feature).is_some_and(|flag| flag.load(Relaxed))
}

#[inline(always)]
fn flag(feature: &str) -> Option<&'static AtomicBool> {
    match feature {
        "sha" => Some(&HAS_SHA),
        "vaes" => Some(&HAS_VAES),
        _ => None,
    }
}

/// Makes a module whose `get` says whether the CPU has all of these features.
#[macro_export]
macro_rules! new {
    ($module:ident, $($feature:tt),+ $(,)?) => {
        #[allow(dead_code)]
        mod $module {
            #[derive(Clone, Copy, Debug)]
            pub struct InitToken;

            impl InitToken {
                #[inline(always)]
                pub fn init() -> Self {
                    Self
                }

                #[inline(always)]
                pub fn init_get() -> (Self, bool) {
                    init_get()
                }

                #[inline(always)]
                pub fn get(&self) -> bool {
                    get()
                }
            }

            #[inline(always)]
            pub fn init() -> InitToken {
                InitToken
            }

            #[inline(always)]
            pub fn init_get() -> (InitToken, bool) {
                (InitToken, get())
            }

            #[inline(always)]
            pub fn get() -> bool {
                $((cfg!(target_feature = $feature) || $crate::is_allowed($feature)))&&+
            }
        }
    };
}
