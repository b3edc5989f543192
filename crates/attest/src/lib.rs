//! Protects what Sealion stores on a host that it does not trust.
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
mod envelope;
mod error;
mod seal;

pub use cache::CacheCipher;
pub use error::SealError;
pub use seal::{Sealer, Tier};
pub use zeroize::Zeroizing;
