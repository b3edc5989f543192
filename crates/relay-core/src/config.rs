//! The operator's choices.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::NonZeroU16;
use std::sync::Arc;

use tor_llcrypto::pk::rsa::RsaIdentity;

use crate::report::FoundAddresses;
use crate::{Accounting, Authority, AuthorityRole, ExitPolicy, FamilyKey, RateLimit};

/// Any more would not fit in a descriptor.
const MAX_FAMILY: usize = 360;
const MAX_FAMILY_KEYS: usize = 8;
/// C tor's least, below which a relay is of no use to the network.
const LEAST_RATE: u64 = 75 * 1024;

/// How a relay behaves. Start from [`Config::new`] and set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// One to 19 ASCII letters and digits.
    pub nickname: String,
    /// How to reach the operator: one line of at most 1,024 bytes, published in the descriptor.
    pub contact: Option<String>,
    /// The ORPort, as the world sees it. If the IP address is 0.0.0.0, the relay finds it out.
    pub address: SocketAddrV4,
    /// The same for IPv6, if the relay has such an ORPort. It is published once it is reachable.
    pub ipv6_address: Option<SocketAddrV6>,
    /// The UDP port at those addresses, which turns DTLS on towards relays that have it too.
    pub dtls_port: Option<NonZeroU16>,
    /// A name to look those addresses up under. Without one, the authorities are asked.
    pub host_name: Option<String>,
    /// Whether to publish without first testing that other relays can connect.
    pub assume_reachable: bool,
    /// Whether it is about to stop, and so takes no new connection or circuit.
    pub is_draining: bool,
    /// Whether to upload the descriptor. By default true.
    pub publishes: bool,
    /// A bridge passes for a client with other relays, publishes nothing, and is no exit.
    pub is_bridge: bool,
    /// The operator's other relays, each as `$FINGERPRINT` or a nickname. At most 360.
    pub family: Vec<String>,
    /// The keys of the families that the relay belongs to. At most 8.
    pub family_keys: Vec<FamilyKey>,
    /// Whom to publish to, and whose signatures make a consensus.
    pub authorities: Vec<Authority>,
    /// Set if the relay is itself an authority.
    pub authority: Option<AuthorityRole>,
    /// For its claims. With `only_attested_clients`, it gives the list of relays to nobody else.
    pub trust: attest::Trust,
    /// Where streams may go. By default nowhere.
    pub exit_policy: ExitPolicy,
    /// Whether streams to the relay's own addresses are refused as well. By default true.
    pub rejects_own_addresses: bool,
    /// Whether a new policy closes the open streams that it refuses.
    pub reevaluates_exit_policy: bool,
    /// The HTML that a request for `/` gets from the directory cache.
    pub front_page: Option<Arc<str>>,
    /// The limit on all traffic, with that of [`Event::OwnTraffic`](crate::Event::OwnTraffic).
    pub bandwidth: Option<RateLimit>,
    /// The limit on the traffic of others.
    pub relay_bandwidth: Option<RateLimit>,
    /// The limit on each channel from a client, or from a relay that is not listed.
    pub client_bandwidth: Option<RateLimit>,
    /// The most bytes a second that the descriptor offers.
    pub max_advertised_bandwidth: Option<u64>,
    /// The quota after which the relay hibernates.
    pub accounting: Option<Accounting>,
    /// Consensus parameters that the operator overrides, such as `DoSConnectionEnabled`.
    pub parameters: BTreeMap<String, i32>,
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
    #[error("the published address needs a port other than 0")]
    Address,
    /// See [`Config::authorities`].
    #[error("at least one directory authority is needed")]
    NoAuthority,
    /// See [`Config::family`] and [`Config::family_keys`].
    #[error(
        "a family is at most {MAX_FAMILY} fingerprints or nicknames, and {MAX_FAMILY_KEYS} keys"
    )]
    Family,
    /// The authorities would refuse the relay's descriptor for its length.
    #[error("the exit policy, the family and the contact make a descriptor of over 20000 bytes")]
    DescriptorLength,
    /// See [`RateLimit`].
    #[error("a rate must be at least {LEAST_RATE} bytes a second, and its burst no less")]
    Bandwidth,
    /// See [`AccountingStart`](crate::AccountingStart).
    #[error("the start must be `day HH:MM`, `week 1-7 HH:MM` or `month 1-28 HH:MM`")]
    AccountingStart,
    /// A `DirAuthority` line cannot be used.
    #[error("{0}")]
    Authority(String),
    /// No certificate can be made for DTLS.
    #[error("{0}")]
    Dtls(String),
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
            ipv6_address: None,
            dtls_port: None,
            host_name: None,
            assume_reachable: false,
            is_draining: false,
            publishes: true,
            is_bridge: false,
            family: Vec::new(),
            family_keys: Vec::new(),
            authorities,
            authority: None,
            trust: attest::Trust::default(),
            exit_policy: ExitPolicy::default(),
            rejects_own_addresses: true,
            reevaluates_exit_policy: false,
            front_page: None,
            bandwidth: None,
            relay_bandwidth: None,
            client_bandwidth: None,
            max_advertised_bandwidth: None,
            accounting: None,
            parameters: BTreeMap::new(),
            extend_to_private_addresses: false,
            testing_network: false,
            memory_limit: 512 << 20,
        }
    }

    /// Says what is wrong, if anything is.
    pub fn check(&self) -> Result<(), ConfigError> {
        let is_one_line = |text: &String| text.len() <= 1024 && !text.contains(char::is_control);
        let is_relay = |name: &String| {
            name.strip_prefix('$')
                .map_or(is_nickname(name), |id| RsaIdentity::from_hex(id).is_some())
        };
        let mut limits = self.bandwidth.iter().chain(&self.relay_bandwidth);
        if !is_nickname(&self.nickname) {
            Err(ConfigError::Nickname)
        } else if !self.contact.iter().all(is_one_line) {
            Err(ConfigError::Contact)
        } else if self.orports().any(|orport| orport.port() == 0) {
            Err(ConfigError::Address)
        } else if self.authorities.is_empty() {
            Err(ConfigError::NoAuthority)
        } else if self.family.len() > MAX_FAMILY
            || self.family_keys.len() > MAX_FAMILY_KEYS
            || !self.family.iter().all(is_relay)
        {
            Err(ConfigError::Family)
        } else if !self.is_bridge && !crate::directory::fits_descriptor(self) {
            Err(ConfigError::DescriptorLength)
        } else if limits.any(|limit| limit.rate < LEAST_RATE || limit.burst < limit.rate) {
            Err(ConfigError::Bandwidth)
        } else {
            Ok(())
        }
    }

    /// IPv4 first. An address that is still unknown is unspecified.
    pub(crate) fn orports(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        std::iter::once(self.address.into()).chain(self.ipv6_address.map(Into::into))
    }

    /// The addresses that the relay claims as its own.
    pub(crate) fn own_addresses(&self) -> Vec<IpAddr> {
        self.orports()
            .map(|orport| orport.ip())
            .filter(|ip| !ip.is_unspecified())
            .collect()
    }

    /// What is in force once the addresses that were left open have been `found`.
    pub(crate) fn completed(&self, found: FoundAddresses) -> Self {
        let mut config = self.clone();
        if let Some(ip) = found.ipv4.filter(|_| config.address.ip().is_unspecified()) {
            config.address.set_ip(ip);
        }
        if let (Some(address), Some(ip)) = (&mut config.ipv6_address, found.ipv6)
            && address.ip().is_unspecified()
        {
            address.set_ip(ip);
        }
        // The first authorities of a network have nobody to test them.
        config.assume_reachable |= config.authority.is_some();
        if config.is_bridge {
            // Each of these would give a bridge away.
            (config.publishes, config.exit_policy) = (false, ExitPolicy::default());
            (config.family, config.family_keys, config.dtls_port) = Default::default();
        } else if config.rejects_own_addresses {
            config.exit_policy = config.exit_policy.rejecting(&config.own_addresses());
        }
        config
    }
}

pub(crate) fn is_nickname(name: &str) -> bool {
    (1..=19).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
