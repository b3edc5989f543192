//! Where the relay listens, and what it publishes as its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::NonZeroU16;

use host_link::Door;
use relay_core::unstable::is_private;

use super::options::Options;
use super::{ClientSettings, SettingsError};

/// A socket for the host to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    /// Where.
    pub address: SocketAddr,
    /// What for.
    pub door: Door,
    /// Whether it is the IPv6 half of a bare port number, which a machine may not have.
    pub is_optional: bool,
}

pub(super) struct Ports {
    pub(super) listeners: Vec<Listener>,
    pub(super) ipv4: SocketAddrV4,
    pub(super) ipv6: Option<SocketAddrV6>,
    pub(super) host_name: Option<String>,
    /// The one that is advertised, if any is open.
    pub(super) dirport: Option<u16>,
    pub(super) dtls_port: Option<NonZeroU16>,
}

#[derive(Clone, Copy)]
struct Port {
    listener: Listener,
    listens: bool,
    is_advertised: bool,
}

impl Ports {
    pub(super) fn read(
        options: &Options<'_>,
        testing: bool,
        client: Option<&ClientSettings>,
    ) -> Result<Self, SettingsError> {
        let orports = merged(options.all("ORPort", |value| parse_port(value, Door::Or))?);
        let dirports = merged(options.all("DirPort", |value| parse_port(value, Door::Directory))?);
        let dtls_ports = merged(options.all("DTLSPort", |value| parse_port(value, Door::Dtls))?);
        if let Some(client) = client {
            if !dtls_ports.is_empty() {
                return Err(options.blame("DTLSPort", "it is for relays, and this is a client"));
            }
            return match orports.is_empty() && dirports.is_empty() {
                true => Ok(Self::of_client(client)),
                false => Err(options.blame(
                    if client.ports.is_empty() { "HiddenServiceDir" } else { "SocksPort" },
                    "a relay cannot also be a client or an onion service. Run a second Sealion for that",
                )),
            };
        }
        let given = options.all("Address", |value| parse_address(value, testing))?;
        let published = |is_ipv6: bool| {
            let port = orports
                .iter()
                .find(|port| port.is_advertised && port.listener.address.is_ipv6() == is_ipv6)?;
            let mut address = port.listener.address;
            match given.iter().flatten().rfind(|ip| ip.is_ipv6() == is_ipv6) {
                Some(&ip) => address.set_ip(ip),
                // Behind NAT, or under a name, the true address has to be found out.
                None if (!is_ipv6 && given.iter().any(Result::is_err))
                    || (!testing && is_private(address.ip())) =>
                {
                    address.set_ip(if is_ipv6 {
                        Ipv6Addr::UNSPECIFIED.into()
                    } else {
                        Ipv4Addr::UNSPECIFIED.into()
                    });
                }
                None => {}
            }
            Some(address)
        };
        let (Some(SocketAddr::V4(ipv4)), true) =
            (published(false), orports.iter().any(|port| port.listens))
        else {
            return Err(options.blame(
                "ORPort",
                "a relay needs an ORPort that it listens on, and an IPv4 one that it advertises. \
                 A client needs a SocksPort or a HiddenServiceDir",
            ));
        };
        let ipv6 = match published(true) {
            Some(SocketAddr::V6(address)) => Some(address),
            _ => None,
        };
        let may_search = options.flag("AddressDisableIPv6")? != Some(true);
        let ipv6 = ipv6.filter(|address| may_search || !address.ip().is_unspecified());
        let open = orports
            .iter()
            .chain(&dirports)
            .chain(&dtls_ports)
            .filter(|port| port.listens);
        Ok(Self {
            listeners: open.map(|port| port.listener).collect(),
            ipv4,
            ipv6,
            dirport: (dirports
                .iter()
                .find(|port| port.is_advertised && port.listener.address.is_ipv4()))
            .filter(|_| dirports.iter().any(|port| port.listens))
            .map(|port| port.listener.address.port()),
            dtls_port: dtls_port(&dtls_ports).map_err(|cause| options.blame("DTLSPort", cause))?,
            host_name: given.into_iter().filter_map(Result::err).next_back(),
        })
    }

    fn of_client(client: &ClientSettings) -> Self {
        let listener = |(number, &(address, _))| Listener {
            address,
            door: Door::Socks(number),
            is_optional: false,
        };
        Self {
            listeners: (0..).zip(&client.ports).map(listener).collect(),
            // The configuration wants one, and a client never reads it.
            ipv4: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 1),
            ipv6: None,
            host_name: None,
            dirport: None,
            dtls_port: None,
        }
    }
}

/// The one that peers are told of.
fn dtls_port(ports: &[Port]) -> Result<Option<NonZeroU16>, &'static str> {
    let mut numbers = ports
        .iter()
        .filter(|port| port.is_advertised)
        .map(|port| port.listener.address.port());
    let sockets = [false, true].map(|is_ipv6| {
        ports
            .iter()
            .filter(|port| port.listens && port.listener.address.is_ipv6() == is_ipv6)
            .count()
    });
    match numbers.next() {
        None if ports.is_empty() => Ok(None),
        _ if sockets.iter().any(|&count| count > 1) => {
            Err("it can listen on only one address of each family")
        }
        Some(first) if sockets != [0, 0] && numbers.all(|other| other == first) => {
            Ok(NonZeroU16::new(first))
        }
        _ => Err("it needs a port that it listens on, and one port number that it advertises"),
    }
}

/// A line with an address goes before a bare port, and takes its place if the port is the same.
fn merged(lines: Vec<Vec<Port>>) -> Vec<Port> {
    let (bare, mut ports): (Vec<_>, Vec<_>) = lines
        .concat()
        .into_iter()
        .partition(|port| port.listener.address.ip().is_unspecified());
    for port in bare {
        let key = |port: &Port| {
            (
                port.listener.address.is_ipv6(),
                port.listener.address.port(),
            )
        };
        let same = || ports.iter().filter(|other| key(other) == key(&port));
        let listens = port.listens && !same().any(|other| other.listens);
        ports.push(Port { listens, ..port });
    }
    ports
}

/// An address, or else a name to look it up under.
fn parse_address(value: &str, testing: bool) -> Result<Result<IpAddr, String>, String> {
    let bare = value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let name = value.strip_suffix('.').unwrap_or(value);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_name = name.len() <= 253
        && name.split('.').all(is_label)
        && name.ends_with(|last: char| last.is_ascii_alphabetic());
    match bare.unwrap_or(value).parse() {
        Ok(address) if !testing && is_private(address) => {
            Err("this address is private. Give the public one, or leave Address out".into())
        }
        Ok(address) => Ok(Ok(address)),
        Err(_) if is_name => Ok(Err(name.to_ascii_lowercase())),
        Err(_) => Err("the value must be an IPv4 address, an IPv6 address or a host name".into()),
    }
}

/// A bare port number stands for both families, and 0 for none.
fn parse_port(value: &str, door: Door) -> Result<Vec<Port>, String> {
    let mut words = value.split_ascii_whitespace();
    let place = words.next().unwrap_or("");
    let mut addresses: Vec<SocketAddr> = match (place.parse::<u16>(), place.parse()) {
        (Ok(port), _) => vec![
            (Ipv4Addr::UNSPECIFIED, port).into(),
            (Ipv6Addr::UNSPECIFIED, port).into(),
        ],
        (_, Ok(address)) => vec![address],
        _ => {
            return Err("the value must be a port up to 65535, or an IP address and a port".into());
        }
    };
    let (mut listens, mut is_advertised) = (true, true);
    for flag in words {
        match &*flag.to_ascii_lowercase() {
            "nolisten" => listens = false,
            "noadvertise" => is_advertised = false,
            "ipv4only" => addresses.retain(SocketAddr::is_ipv4),
            "ipv6only" => addresses.retain(SocketAddr::is_ipv6),
            _ => return Err(format!("the flag {flag:?} is not supported here")),
        }
        if addresses.is_empty() {
            return Err(format!("the flag {flag:?} leaves it no address"));
        }
    }
    let port = |(index, address)| Port {
        listener: Listener {
            address,
            door,
            is_optional: index > 0,
        },
        listens,
        is_advertised,
    };
    Ok(addresses
        .into_iter()
        .filter(|address| address.port() != 0)
        .enumerate()
        .map(port)
        .collect())
}
