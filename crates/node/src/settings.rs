//! The torrc options that concern the enclave.
//!
//! The host runs this same parser first, so that it can name the file and line of an error.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use relay_core::{Authority, Config, ConfigError, ExitPolicy};

/// The options that [`Settings::parse`] reads, as C tor spells them.
pub const OPTIONS: &[&str] = &[
    "Address",
    "AssumeReachable",
    "ContactInfo",
    "DirAuthority",
    "ExitPolicy",
    "ExitPolicyRejectPrivate",
    "ExitRelay",
    "ExtendAllowPrivateAddresses",
    "IPv6Exit",
    "Nickname",
    "ORPort",
    "TestingTorNetwork",
];

const MAX_OPTIONS: usize = 2000;
const MAX_AUTHORITIES: usize = 64;

/// Options that have been checked.
#[derive(Debug)]
pub struct Settings {
    config: Config,
    listen: Vec<SocketAddr>,
}

/// An option that cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub struct SettingsError {
    /// Which of the options, unless the fault is that one is missing.
    pub index: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl Settings {
    /// Reads names from [`OPTIONS`] with their values.
    pub fn parse(options: &[(String, String)]) -> Result<Self, SettingsError> {
        let options = Options::new(options)?;
        let testing = options.flag("TestingTorNetwork")?.unwrap_or(false);
        options.flag("AssumeReachable")?;
        let (listen, address) = options.or_ports()?;

        let mut config = Config::new(address, options.authorities(testing)?);
        config.testing_network = testing;
        config.extend_to_private_addresses = options
            .flag("ExtendAllowPrivateAddresses")?
            .unwrap_or(testing);
        config.exit_policy = options.exit_policy(testing, *address.ip())?;
        config.contact = options.last("ContactInfo", |text| Ok(text.to_owned()))?;
        if let Some(nickname) = options.last("Nickname", |text| Ok(text.to_owned()))? {
            config.nickname = nickname;
        }
        config.check().map_err(|error| {
            let name = match error {
                ConfigError::Nickname => "Nickname",
                ConfigError::Contact => "ContactInfo",
                _ => "Address",
            };
            options.blame(name, error)
        })?;
        Ok(Self { config, listen })
    }

    /// Where the host is to accept connections for the relay.
    pub fn listen_addresses(&self) -> &[SocketAddr] {
        &self.listen
    }

    /// Whether `TestingTorNetwork` is set.
    pub fn testing_network(&self) -> bool {
        self.config.testing_network
    }

    pub(crate) fn nickname(&self) -> &str {
        &self.config.nickname
    }

    /// Queues get half of a fixed heap. The rest is for the directory, and for fragmentation.
    pub(crate) fn config(&self, heap: Option<usize>) -> Config {
        let mut config = self.config.clone();
        config.memory_limit = heap.map_or(config.memory_limit, |heap| heap / 2);
        config
    }

    /// The settings that decide whom the enclave trusts. The working keys are sealed under them,
    /// so that a host cannot start the same image with others and still use those keys.
    pub(crate) fn claims(&self) -> Vec<u8> {
        let mut authorities: Vec<_> = self
            .config
            .authorities
            .iter()
            .map(Authority::voting_identity)
            .collect();
        authorities.sort_unstable();
        [
            &[u8::from(self.config.testing_network)],
            authorities.as_flattened(),
        ]
        .concat()
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for SettingsError {}

struct Options<'a>(&'a [(String, String)]);

impl<'a> Options<'a> {
    fn new(options: &'a [(String, String)]) -> Result<Self, SettingsError> {
        if options.len() > MAX_OPTIONS {
            let cause = format!("there are more than {MAX_OPTIONS} options");
            return Err(SettingsError {
                index: Some(MAX_OPTIONS),
                cause,
            });
        }
        match options
            .iter()
            .position(|(name, _)| !OPTIONS.contains(&name.as_str()))
        {
            None => Ok(Self(options)),
            index => Err(SettingsError {
                index,
                cause: "there is no such option".into(),
            }),
        }
    }

    /// Reads every value of an option.
    fn all<T>(
        &self,
        name: &str,
        read: impl Fn(&'a str) -> Result<T, String>,
    ) -> Result<Vec<T>, SettingsError> {
        let found = self
            .0
            .iter()
            .enumerate()
            .filter(|(_, (other, _))| other == name);
        found
            .map(|(index, (_, value))| {
                read(value).map_err(|cause| SettingsError {
                    index: Some(index),
                    cause,
                })
            })
            .collect()
    }

    fn last<T>(
        &self,
        name: &str,
        read: impl Fn(&'a str) -> Result<T, String>,
    ) -> Result<Option<T>, SettingsError> {
        Ok(self.all(name, read)?.pop())
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, SettingsError> {
        self.last(name, |value| {
            boolean(value).ok_or("the value must be 0 or 1".into())
        })
    }

    /// An error at the option's last line.
    fn blame(&self, name: &str, cause: impl ToString) -> SettingsError {
        let index = self.0.iter().rposition(|(other, _)| other == name);
        SettingsError {
            index,
            cause: cause.to_string(),
        }
    }

    /// The addresses to listen on, and the one to publish.
    fn or_ports(&self) -> Result<(Vec<SocketAddr>, SocketAddrV4), SettingsError> {
        let ports: Vec<_> = self
            .all("ORPort", OrPort::parse)?
            .into_iter()
            .filter(|port| port.address.port() != 0)
            .collect();
        let listen: Vec<_> = ports
            .iter()
            .filter(|port| port.listens)
            .map(|port| port.address)
            .collect();
        let published = ports.iter().find_map(|port| match port.address {
            SocketAddr::V4(address) if port.is_advertised => Some(address),
            _ => None,
        });
        let (Some(published), false) = (published, listen.is_empty()) else {
            return Err(self.blame(
                "ORPort",
                "a relay needs an ORPort that it listens on, and an IPv4 one that it advertises",
            ));
        };
        let read = |value: &str| {
            value
                .parse()
                .map_err(|_| "the value must be an IPv4 address".into())
        };
        let ip = self.last("Address", read)?.unwrap_or(*published.ip());
        if ip == Ipv4Addr::UNSPECIFIED {
            return Err(self.blame(
                "Address",
                "set Address to the IPv4 address at which others reach this relay",
            ));
        }
        Ok((listen, SocketAddrV4::new(ip, published.port())))
    }

    fn authorities(&self, testing: bool) -> Result<Vec<Authority>, SettingsError> {
        let given = self.all("DirAuthority", |line| {
            line.parse().map_err(|error: ConfigError| error.to_string())
        })?;
        match given.len() {
            0 if testing => Err(self.blame(
                "TestingTorNetwork",
                "a test network needs DirAuthority lines of its own",
            )),
            0 => Ok(Authority::public()),
            1..=MAX_AUTHORITIES => Ok(given),
            _ => Err(self.blame(
                "DirAuthority",
                format!("there are more than {MAX_AUTHORITIES} authorities"),
            )),
        }
    }

    /// The operator's rules, between those that C tor puts before and after them.
    fn exit_policy(&self, testing: bool, own: Ipv4Addr) -> Result<ExitPolicy, SettingsError> {
        let check = |rules| {
            str::parse::<ExitPolicy>(rules)
                .map(|_| rules)
                .map_err(|error| error.to_string())
        };
        let given = self.all("ExitPolicy", check)?;
        let ipv6 = self.flag("IPv6Exit")?.unwrap_or(false);
        let reject_private = self.flag("ExitPolicyRejectPrivate")?.unwrap_or(!testing);
        let is_exit = self.last("ExitRelay", |value| match boolean(value) {
            None if value.eq_ignore_ascii_case("auto") => Ok(None),
            None => Err("the value must be 0, 1 or auto".into()),
            chosen => Ok(chosen),
        })?;
        if !is_exit.flatten().unwrap_or(ipv6 || !given.is_empty()) {
            return Ok(ExitPolicy::default());
        }
        let private = format!("reject private:*, reject {own}:*");
        let before = [
            (!ipv6).then_some("reject *6:*"),
            reject_private.then_some(&private),
        ];
        let rules: Vec<_> = before
            .into_iter()
            .flatten()
            .chain(given)
            .chain([ExitPolicy::DEFAULT_RULES])
            .collect();
        rules
            .join(",")
            .parse()
            .map_err(|error| self.blame("ExitPolicy", error))
    }
}

fn boolean(value: &str) -> Option<bool> {
    match value {
        "0" => Some(false),
        "1" => Some(true),
        _ => None,
    }
}

struct OrPort {
    address: SocketAddr,
    listens: bool,
    is_advertised: bool,
}

impl OrPort {
    fn parse(value: &str) -> Result<Self, String> {
        let mut words = value.split_ascii_whitespace();
        let place = words.next().unwrap_or("");
        let address = (place
            .parse()
            .map(|port| (Ipv4Addr::UNSPECIFIED, port).into()))
        .or_else(|_| place.parse())
        .map_err(|_| "the value must be a port up to 65535, or an IP address and a port")?;
        let mut port = Self {
            address,
            listens: true,
            is_advertised: true,
        };
        for flag in words {
            match &*flag.to_ascii_lowercase() {
                "nolisten" => port.listens = false,
                "noadvertise" => port.is_advertised = false,
                "ipv4only" if address.is_ipv4() => {}
                _ => return Err(format!("the flag {flag:?} is not supported here")),
            }
        }
        if address.is_ipv6() && port.is_advertised {
            return Err("an IPv6 ORPort cannot be advertised: add NoAdvertise".into());
        }
        Ok(port)
    }
}
