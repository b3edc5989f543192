//! Runs a Sealion relay, in an enclave or not, and is its host: sockets, DNS, files and logs.
//!
//! The host is not trusted and knows nothing of Tor. It moves bytes for the `node` crate, over
//! the links that `host-link` describes. Apart from it, [`keys`], [`verify`] and [`audit`] are the
//! tools of an operator and of anyone who checks one.
//!
//! ```no_run
//! use std::path::Path;
//!
//! let config = host_runner::Config::load(Some(Path::new("torrc")), &[])?;
//! host_runner::run(config)?;
//! # Ok::<(), host_runner::Error>(())
//! ```
//!
//! The default feature `enclave` builds the enclave's image and embeds it. Without it, only
//! `EnclaveMode none` runs.

#![forbid(unsafe_code)]

pub mod audit;
mod config;
mod cpu;
mod dns;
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
mod storage;
#[doc(hidden)]
pub mod testnet;
mod text;
pub mod verify;

pub use config::Config;
#[doc(hidden)]
pub use config::torrc;
pub use error::Error;
pub use measurement::{Measurement, measure, sign};
pub use run::{Fingerprints, fingerprints, recover_services, run};
