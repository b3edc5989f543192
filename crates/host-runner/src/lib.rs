//! Runs a Sealion relay, in an enclave or not, and is its host: sockets, DNS, files and logs.
//!
//! The host is not trusted and knows nothing of Tor. It moves bytes for the `node` crate, over
//! the links that `host-link` describes. Apart from it, [`keys`], [`verify`] and [`audit`] are the
//! tools of an operator and of anyone who checks one.
//!
//! A program starts a [`Relay`] on its own runtime. This one joins the public network:
//!
//! ```no_run
//! use host_runner::{Config, EnclaveMode, Relay};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::builder()
//!     .nickname("QuietHeron")
//!     .or_port("0.0.0.0:9001".parse()?)
//!     .enclave_mode(EnclaveMode::None)
//!     .build()?;
//! let relay = Relay::builder(config).on_event(|event| println!("{event:?}")).start().await?;
//! tokio::signal::ctrl_c().await?;
//! relay.drain().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`testnet::Network`] is a private network to try one in. [`Config::load`] reads a torrc, and
//! [`run`] is the `sealion` command's own way to run one.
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
mod embedded;
#[cfg_attr(not(feature = "enclave"), path = "no_enclave.rs")]
mod enclave;
mod error;
mod host;
pub mod keys;
mod launch;
mod lifetime;
mod link;
mod log;
mod measurement;
mod metrics;
mod names;
#[cfg(feature = "enclave")]
mod quotes;
mod run;
mod service;
mod standing;
mod storage;
pub mod testnet;
mod text;
pub mod verify;

pub use config::{Config, ConfigBuilder, ConfigSource, EnclaveMode, EnclaveSize, Listing};
#[doc(hidden)]
pub use config::{reference, torrc};
pub use control::hash_password;
pub use embedded::{Event, Relay, RelayBuilder, Status};
pub use error::Error;
pub use measurement::{Measurement, check_upgrade, measure, sign};
pub use names::{Fingerprints, fingerprints, recover_services};
pub use relay_core::{Answer, LookupError, Question};
pub use run::run;
#[doc(hidden)]
pub use service::detach;
pub use storage::{MemoryStorage, Storage};

/// For the fuzzer: reads `bytes` as all that an operator, a controller or a transport can write.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    config::fuzz(bytes);
    control::fuzz(bytes);
    bridge::fuzz(bytes);
}
