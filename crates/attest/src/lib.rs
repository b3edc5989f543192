//! Shows which code an enclave runs, and protects what it stores on a host that it does not trust.
//!
//! # Quotes
//!
//! [`Quote::appraise`] checks every signature and date from Intel's root to the enclave, and says
//! what they show. A [`Policy`] then decides whether that is good enough. Neither reads a clock.
//!
//! ```
//! use attest::{Policy, TestPlatform};
//!
//! let now = std::time::SystemTime::now();
//! let platform = TestPlatform::new(now);
//! let quote = platform.quote(&attest::test_report([7; 32], [0; 64], false))?;
//! let appraisal = quote.appraise(&platform.collateral()?, now)?;
//!
//! let mut policy = Policy::new(vec![[7; 32]]);
//! assert!(policy.judge(&appraisal).is_err());
//! policy.is_test_network = true;
//! policy.judge(&appraisal)?;
//! # Ok::<(), attest::Refusal>(())
//! ```
//!
//! A relay's quote vouches for its [`Claims`], and a TLS server's for its key: see [`ra_tls`].
//!
//! # Sealing
//!
//! A [`Sealer`] turns a secret into a record that only the same enclave can open, or, with
//! [`Tier::Signer`], a later one from the same signer. A [`CacheCipher`] encrypts bulk data under
//! a key that is itself kept in such a record.
//!
//! ```
//! use attest::{Sealer, Tier};
//!
//! let sealer = Sealer::unprotected(); // `Sealer::enclave()` inside an enclave
//! let record = sealer.seal(Tier::Signer, "identity", b"", b"secret")?;
//! assert_eq!(*sealer.open(Tier::Signer, "identity", b"", &record)?, b"secret");
//! assert!(sealer.open(Tier::Signer, "onion key", b"", &record).is_err());
//! # Ok::<(), attest::SealError>(())
//! ```
//!
//! Nothing here stops the host from deleting a record or handing back an older one.

#![forbid(unsafe_code)]

mod cache;
mod claims;
mod envelope;
mod error;
mod quote;
pub mod ra_tls;
mod recovery;
mod reporter;
mod seal;
mod signer;
mod test_platform;

pub use cache::CacheCipher;
pub use claims::{Claims, ConsensusMark, Role, Trust, WorkingKey};
pub use error::SealError;
pub use quote::{
    Appraisal, Collateral, CollateralPart, Collaterals, Policy, Quote, Refusal, TcbStatus,
};
pub use recovery::{RecoveryKey, RecoveryPublicKey};
pub use reporter::Reporter;
pub use seal::{Sealer, Tier};
pub use test_platform::{TestPlatform, test_report};
pub use zeroize::Zeroizing;
