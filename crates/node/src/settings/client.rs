//! The options of a client and its onion services.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use attest::Trust;
use origin::SocksPort;
use relay_core::Config;

use super::options::Options;
use super::{SettingsError, units};

pub(super) const OPTIONS: [&str; 7] = [
    "AttestedRelaysOnly",
    "HiddenServiceDir",
    "HiddenServicePort",
    "HiddenServiceVersion",
    "RemoteAttestServer",
    "SocksPort",
    "SocksTimeout",
];
/// SocksPorts, and likewise services.
const MOST: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientSettings {
    pub(crate) ports: Vec<(SocketAddr, SocksPort)>,
    pub(crate) services: Vec<Service>,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Service {
    folder: String,
    pub(crate) ports: Vec<(u16, SocketAddr)>,
}

impl ClientSettings {
    /// `None` if there is neither a SocksPort nor a service.
    pub(super) fn read(options: &Options<'_>) -> Result<Option<Self>, SettingsError> {
        let ports: Vec<_> = options
            .all("SocksPort", socks_port)?
            .into_iter()
            .flatten()
            .collect();
        let services = services(options)?;
        let timeout = options.last("SocksTimeout", |value| match units::seconds(value)? {
            seconds @ 1..=3600 => Ok(Duration::from_secs(seconds)),
            _ => Err("the value must be from 1 second to 1 hour".into()),
        })?;
        for (name, count) in [
            ("SocksPort", ports.len()),
            ("HiddenServiceDir", services.len()),
        ] {
            if count > MOST {
                return Err(options.blame(name, format!("there can be at most {MOST}")));
            }
        }
        let timeout = timeout.unwrap_or(Duration::from_secs(120));
        Ok((ports.len() + services.len() > 0).then_some(Self {
            ports,
            services,
            timeout,
        }))
    }
}

/// Leaves in `config.trust` what this role acts on, since all of that goes into its claims.
pub(super) fn read_trust(
    options: &Options<'_>,
    config: &mut Config,
    is_client: bool,
    is_authority: bool,
) -> Result<(), SettingsError> {
    let (trust, names) = (
        &mut config.trust,
        ["AttestedRelaysOnly", "RemoteAttestServer"],
    );
    let demands = [options.flag(names[0])?, options.flag(names[1])?].map(|flag| flag == Some(true));
    if is_client {
        [trust.checks_quotes, trust.only_attested_clients] = demands;
    } else if let Some(index) = demands.iter().position(|is_set| *is_set) {
        return Err(options.blame(
            names[index],
            "it is for a client, which has a SocksPort or a HiddenServiceDir",
        ));
    } else if trust.only_attested_clients && config.is_bridge {
        return Err(options.blame(
            "ClientSGXOnly",
            "a bridge shows no quote, and so cannot have it",
        ));
    } else if trust.only_attested_clients && options.flag("PrepareUpgrade")? == Some(true) {
        return Err(options.blame(
            "PrepareUpgrade",
            "interim keys have no quote, and ClientSGXOnly needs one to get the directory",
        ));
    } else if trust.only_attested_clients && is_authority && !trust.only_attested_authorities {
        return Err(options.blame(
            "ClientSGXOnly",
            "an authority needs AuthoritySGXOnly 1 with it, since a vote lists the relays",
        ));
    }
    if !trust.checks_quotes && !trust.only_attested_clients {
        trust.measurements.clear();
    }
    match trust.measurements.len() {
        ..=Trust::MAX_MEASUREMENTS => Ok(()),
        _ => Err(options.blame(
            "TrustedMeasurement",
            format!("there can be at most {}", Trust::MAX_MEASUREMENTS),
        )),
    }
}

/// A bare port is on IPv4's loopback address.
fn place(text: &str) -> Result<SocketAddr, String> {
    let bare = text
        .parse::<u16>()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into());
    bare.or(text.replacen("localhost:", "127.0.0.1:", 1).parse())
        .map_err(|_| match text.starts_with("unix:") {
            true => "Unix sockets are not supported".into(),
            false => "it needs a port up to 65535, or an IP address and a port".into(),
        })
}

fn socks_port(value: &str) -> Result<Option<(SocketAddr, SocksPort)>, String> {
    let (mut words, mut flags) = (value.split_ascii_whitespace(), SocksPort::default());
    let address = place(words.next().unwrap_or(""))?;
    for word in words {
        let lower = word.to_ascii_lowercase();
        let (name, is_on) = lower
            .strip_prefix("no")
            .map_or((&*lower, true), |name| (name, false));
        *match name {
            "isolateclientaddr" => &mut flags.isolate_client_addr,
            "isolatesocksauth" => &mut flags.isolate_socks_auth,
            "isolateclientprotocol" => &mut flags.isolate_client_protocol,
            "isolatedestaddr" => &mut flags.isolate_dest_addr,
            "isolatedestport" => &mut flags.isolate_dest_port,
            "extendederrors" => &mut flags.extended_errors,
            "ipv4traffic" => &mut flags.ipv4_traffic,
            "ipv6traffic" => &mut flags.ipv6_traffic,
            "preferipv6" => &mut flags.prefer_ipv6,
            "dnsrequest" => &mut flags.dns_request,
            "oniontraffic" => &mut flags.onion_traffic,
            "oniontrafficonly" if is_on => {
                (flags.ipv4_traffic, flags.ipv6_traffic, flags.dns_request) = (false, false, false);
                &mut flags.onion_traffic
            }
            _ => return Err(format!("the flag {word:?} is not supported here")),
        } = is_on;
    }
    Ok((address.port() != 0).then_some((address, flags)))
}

fn services(options: &Options<'_>) -> Result<Vec<Service>, SettingsError> {
    let mut all = Vec::<Service>::new();
    let lacks_port = |all: &[Service]| all.last().is_some_and(|last| last.ports.is_empty());
    options.each(|name, value| {
        let folder = value.trim_end_matches('/');
        match name {
            "HiddenServiceDir" if lacks_port(&all) => {
                return Err("the service before it has no HiddenServicePort".into());
            }
            "HiddenServiceDir" if all.iter().any(|other| other.folder == folder) => {
                return Err("another service has that folder".into());
            }
            "HiddenServiceDir" => all.push(Service {
                folder: folder.into(),
                ports: Vec::new(),
            }),
            "HiddenServicePort" => all
                .last_mut()
                .ok_or("it has to come after a HiddenServiceDir")?
                .ports
                .push(service_port(value)?),
            "HiddenServiceVersion" if value != "3" => return Err("the only version is 3".into()),
            _ => {}
        }
        Ok(())
    })?;
    match lacks_port(&all) {
        true => Err(options.blame("HiddenServiceDir", "it needs a HiddenServicePort after it")),
        false => Ok(all),
    }
}

fn service_port(value: &str) -> Result<(u16, SocketAddr), String> {
    let words: Vec<_> = value.split_ascii_whitespace().collect();
    let ([port] | [port, _]) = words[..] else {
        return Err("the value must be a port, and then where its streams go".into());
    };
    let (number, target) = (port.parse().unwrap_or(0), words[words.len() - 1]);
    let target = match target.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => (address, number).into(),
        Err(_) => place(target)?,
    };
    (number > 0 && target.port() > 0)
        .then_some((number, target))
        .ok_or("a port must be from 1 to 65535".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_services_target_is_read_in_each_of_c_tors_forms() {
        for (value, target) in [
            ("80", "127.0.0.1:80"),
            ("80 8080", "127.0.0.1:8080"),
            ("80\tlocalhost:81", "127.0.0.1:81"),
            ("80 192.0.2.1", "192.0.2.1:80"),
            ("80 [::1]", "[::1]:80"),
            ("80 [::1]:81", "[::1]:81"),
        ] {
            assert_eq!(service_port(value), Ok((80, target.parse().unwrap())));
        }
        for bad in [
            "",
            "0",
            "80 0",
            "x 80",
            "80 81 82",
            "80 unix:/run/web",
            "65536",
        ] {
            assert!(service_port(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_a_relay_takes_a_new_memory_limit_while_it_runs() {
        let change = |port: &str| {
            let [old, new] = ["64 MB", "32 MB"].map(|limit| {
                let options = [(port, "9050"), ("MaxMemInQueues", limit)];
                crate::Settings::parse(&options.map(|(name, value)| (name.into(), value.into())))
            });
            old.unwrap().needs_restart(&new.unwrap())
        };
        assert_eq!(change("SocksPort"), Some("a client's MaxMemInQueues"));
        assert_eq!(change("ORPort"), None);
    }

    #[test]
    fn a_socks_port_is_on_loopback_unless_it_says_otherwise() {
        let (address, flags) = socks_port("9050 isolatedestaddr NoIsolateSOCKSAuth")
            .unwrap()
            .unwrap();
        let expected = SocksPort {
            isolate_dest_addr: true,
            isolate_socks_auth: false,
            ..SocksPort::default()
        };
        assert_eq!((&*address.to_string(), flags), ("127.0.0.1:9050", expected));
        assert_eq!(socks_port("0"), Ok(None));
    }
}
