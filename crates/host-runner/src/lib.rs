//! Runs a Sealion relay, in an enclave or not, and is its host: sockets, DNS, files and logs.
//!
//! The host is not trusted and knows nothing of Tor. It moves bytes for the `node` crate, over
//! the links that `host-link` describes. Apart from it, [`keys`], [`verify`] and [`audit`] are the
//! tools of an operator and of anyone who checks one.
//!
//! ```no_run
//! use host_runner::{Config, ConfigSource};
//!
//! let config = Config::load(&ConfigSource::file("torrc"))?;
//! host_runner::run(config)?;
//! # Ok::<(), host_runner::Error>(())
//! ```
//!
//! The default feature `enclave` builds the enclave's image and embeds it. Without it, only
//! `EnclaveMode none` runs.

pub mod audit;
mod bridge;
mod config;
mod control;
mod cpu;
mod dns;
pub mod doctor;
#[cfg_attr(not(feature = "enclave"), path = "no_enclave.rs")]
mod enclave;
mod error;
mod host;
pub mod keys;
mod link;
mod log;
mod measurement;
mod metrics;
#[cfg(feature = "enclave")]
mod quotes;
mod run;
mod service;
mod standing;
mod storage;
#[doc(hidden)]
pub mod testnet;
mod text;
pub mod verify;

pub use config::{Config, ConfigSource, Listing};
#[doc(hidden)]
pub use config::{reference, torrc};
pub use control::hash_password;
pub use error::Error;
pub use measurement::{Measurement, check_upgrade, measure, sign};
pub use run::{Fingerprints, fingerprints, recover_services, run};
#[doc(hidden)]
pub use service::detach;

/// For the fuzzer: reads `bytes` as all that an operator, a controller or a transport can write.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    config::fuzz(bytes);
    control::fuzz(bytes);
    bridge::fuzz(bytes);
}
