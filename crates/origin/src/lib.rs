//! Circuits that start here, on Arti's own crates: directory requests, self-tests, the SOCKS
//! [`Client`] and its onion services.
//!
//! `tor-proto` wants tasks, timers and sockets. [`Origin`] gives it those without doing any I/O:
//! it is told the time and what the sockets did, runs every task that can go on, and says what
//! it needs done. So it runs behind the host link, and in virtual time in tests.
//!
//! This crate shows Arti's types, and is not part of Sealion's stable interface.

#![forbid(unsafe_code)]

mod channel;
mod client;
mod directory;
mod link_check;
mod netinfo;
mod pump;
mod reactor;
mod runtime;
mod self_test;
mod service;
mod socket;
mod tls;

pub use channel::{Error, circuit_parameters, identify, open_channel, probe, start_circuit};
pub use client::{Client, ClientConfig, ClientNotice, Listing, SocksPort, Vouched, fuzz};
pub use directory::{Credentials, DirectoryClient, Terms};
pub use reactor::{Command, Origin};
pub use runtime::HostRuntime;
pub use self_test::test_orport;
pub use service::{ServiceConfig, ServiceKey};
pub use socket::Socket;
