//! The part of `sealion-eval` that runs in the enclave: the parties' TLS sessions, and their jobs.
//!
//! [`run`] serves one blocking link, on which the host speaks the messages of [`link`]. Inside TLS,
//! parties speak those of [`protocol`]. `docs/eval.md` has the design and the limits.

#![forbid(unsafe_code)]

pub mod frame;
mod jobs;
pub mod link;
pub mod protocol;
mod server;
mod session;
#[cfg(feature = "testing")]
pub mod testing;
mod tls;

pub use self::server::{Platform, run};
