//! The operator's choices.

use std::net::{IpAddr, SocketAddrV4};

use crate::{Authority, ExitPolicy};

/// How a relay behaves. Start from [`Config::new`] and set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// One to 19 ASCII letters and digits.
    pub nickname: String,
    /// How to reach the operator: one line of at most 1,024 bytes, published in the descriptor.
    pub contact: Option<String>,
    /// The ORPort, as the world sees it.
    pub address: SocketAddrV4,
    /// Whom to publish to, and whose signatures make a consensus.
    pub authorities: Vec<Authority>,
    /// Where streams may go. By default nowhere.
    pub exit_policy: ExitPolicy,
    /// Whether circuits may be extended to loopback and private addresses.
    pub extend_to_private_addresses: bool,
    /// Whether this is a private test network, where failed requests are repeated within seconds.
    pub testing_network: bool,
    /// The bytes that connections, circuits and their queues may hold in all. At this limit the
    /// ones with the oldest queued data are closed. By default 512 MiB.
    pub memory_limit: usize,
}

/// A value that a [`Config`] cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// See [`Config::nickname`].
    #[error("a nickname is 1 to 19 ASCII letters and digits")]
    Nickname,
    /// See [`Config::contact`].
    #[error("the contact must be one line of at most 1024 bytes, with no control characters")]
    Contact,
    /// See [`Config::address`].
    #[error("the published address needs a real IPv4 address and a port other than 0")]
    Address,
    /// See [`Config::authorities`].
    #[error("at least one directory authority is needed")]
    NoAuthority,
    /// A `DirAuthority` line cannot be used.
    #[error("{0}")]
    Authority(String),
    /// An exit policy cannot be used.
    #[error("{0}")]
    Policy(String),
}

impl Config {
    /// A relay that is no exit. The authorities are never implied: see [`Authority::public`].
    pub fn new(address: SocketAddrV4, authorities: Vec<Authority>) -> Self {
        Self {
            nickname: "Unnamed".into(),
            contact: None,
            address,
            authorities,
            exit_policy: ExitPolicy::default(),
            extend_to_private_addresses: false,
            testing_network: false,
            memory_limit: 512 << 20,
        }
    }

    /// Says what is wrong, if anything is.
    pub fn check(&self) -> Result<(), ConfigError> {
        let is_one_line = |text: &String| text.len() <= 1024 && !text.contains(char::is_control);
        if !is_nickname(&self.nickname) {
            Err(ConfigError::Nickname)
        } else if !self.contact.iter().all(is_one_line) {
            Err(ConfigError::Contact)
        } else if self.address.ip().is_unspecified() || self.address.port() == 0 {
            Err(ConfigError::Address)
        } else if self.authorities.is_empty() {
            Err(ConfigError::NoAuthority)
        } else {
            Ok(())
        }
    }

    /// The addresses that the relay claims as its own.
    pub(crate) fn own_addresses(&self) -> Vec<IpAddr> {
        vec![IpAddr::V4(*self.address.ip())]
    }
}

pub(crate) fn is_nickname(name: &str) -> bool {
    (1..=19).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
