//! From a SOCKS request to a stream or an answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tor_circmgr::isolation::{IsolationToken, StreamIsolation};
use tor_circmgr::{ClientDataTunnel, TargetPort};
use tor_error::{ErrorKind, HasKind};
use tor_hscrypto::pk::HsId;
use tor_netdir::NetDir;
use tor_proto::ClientTunnel;
use tor_proto::client::circuit::PathEntry;
use tor_proto::client::stream::{DataStream, IpVersionPreference, StreamParameters};
use tor_rtcompat::{SleepProvider, SleepProviderExt};
use tor_socksproto::{SocksAddr, SocksCmd, SocksRequest, SocksStatus, SocksVersion};

use super::failure::Failure;
use super::isolation::Group;
use super::{Client, SocksPort, lock};

/// How long a circuit, or a stream on one, gets before another is tried.
const PATIENCE: Duration = Duration::from_secs(15);
const TRIES: usize = 3;

pub(super) enum Opened {
    /// With a handle that keeps its circuit open.
    Stream(Box<DataStream>, Box<dyn Send + Sync>),
    Answer(SocksAddr),
}

/// What is asked of an exit.
enum Wish {
    Connect(String, u16, IpVersionPreference),
    Address(String, IpVersionPreference),
    Name(IpAddr),
}

enum Destination {
    Onion(HsId),
    Exit(Wish),
}

impl Client {
    pub(super) async fn open(
        &self,
        request: &SocksRequest,
        flags: &SocksPort,
        group: &Group,
    ) -> Result<Opened, Failure> {
        let (runtime, config) = (&self.0.runtime, &self.0.config);
        let destination = destination(request, flags, config.refuses)?;
        if let Some(obstacle) = self.0.directory.obstacle() {
            return Err(Failure::not_allowed(obstacle));
        }
        // What to say if time runs out at this stage.
        let mut late = Failure::NO_DIRECTORY;
        let attempt = async {
            self.netdir().await;
            match destination {
                Destination::Exit(wish) => {
                    let isolation = group.isolation(IsolationToken::no_isolation())?;
                    self.through_exit(&wish, &isolation, &mut late).await
                }
                Destination::Onion(service) => {
                    late = Failure::TIMED_OUT;
                    self.to_onion(service, request.port(), group).await
                }
            }
        };
        let outcome = runtime.timeout(config.timeout, attempt).await;
        outcome.unwrap_or(Err(late))
    }

    async fn through_exit(
        &self,
        wish: &Wish,
        isolation: &StreamIsolation,
        late: &mut Failure,
    ) -> Result<Opened, Failure> {
        let port = match *wish {
            Wish::Connect(_, port, IpVersionPreference::Ipv6Only) => Some(TargetPort::ipv6(port)),
            Wish::Connect(_, port, _) => Some(TargetPort::ipv4(port)),
            _ => None,
        };
        let mut kind = ErrorKind::TorNetworkTimeout;
        for tried in 1..=TRIES {
            *late = Failure::NO_CIRCUIT;
            let circuit = Arc::new(self.exit_circuit(port.as_slice(), isolation).await?);
            *late = Failure::TIMED_OUT;
            self.introduce_to((*circuit).as_ref());
            let outcome = self
                .0
                .runtime
                .timeout(self.patience(tried), ask_exit(&circuit, wish))
                .await;
            kind = match outcome.unwrap_or(Err(ErrorKind::TorNetworkTimeout)) {
                Ok(opened) => return Ok(opened),
                Err(kind) => kind,
            };
            // Another exit would say the same, and a page could make us build circuits at will.
            use ErrorKind::{
                RemoteConnectionRefused, RemoteHostNotFound, RemoteHostResolutionFailed,
                RemoteNetworkFailed,
            };
            if matches!(
                kind,
                RemoteConnectionRefused
                    | RemoteHostNotFound
                    | RemoteHostResolutionFailed
                    | RemoteNetworkFailed
            ) {
                break;
            }
            self.0.managers.circuits.retire_circ(&circuit.unique_id());
        }
        Err(Failure::of_stream(kind))
    }

    async fn exit_circuit(
        &self,
        ports: &[TargetPort],
        isolation: &StreamIsolation,
    ) -> Result<ClientDataTunnel, Failure> {
        let managers = &self.0.managers;
        let mut failures = 0;
        while failures < TRIES {
            let netdir = self.netdir().await;
            let launch = managers.circuits.get_or_launch_exit(
                netdir.as_ref().into(),
                ports,
                isolation.clone(),
            );
            match self.0.runtime.timeout(PATIENCE, launch).await {
                Ok(Ok(circuit)) if self.may_use(circuit.as_ref(), &netdir) => return Ok(circuit),
                Ok(Ok(circuit)) => {
                    managers.circuits.retire_circ(&circuit.unique_id());
                    continue;
                }
                Ok(Err(error)) if error.kind() == ErrorKind::NoPath => {
                    return Err(Failure::of_stream(error.kind()));
                }
                Ok(Err(_)) => self.0.runtime.sleep(Duration::from_secs(1)).await,
                Err(_) => {}
            }
            failures += 1;
            // The network may be back, and Arti would leave the guards alone for minutes.
            managers.guards.mark_all_guards_retriable();
        }
        Err(Failure::NO_CIRCUIT)
    }

    /// A relay may have lost its attestation since the circuit was built.
    fn may_use(&self, circuit: &ClientTunnel, netdir: &NetDir) -> bool {
        let is_attested = |hop: &PathEntry| {
            let relay = hop
                .as_chan_target()
                .and_then(|target| netdir.by_ids(target));
            relay.is_some_and(|relay| relay.low_level_details().is_flagged_fast())
        };
        !self.0.config.needs_quotes
            || circuit
                .all_paths()
                .iter()
                .all(|path| path.iter().all(is_attested))
    }

    /// A service can vanish with no word of it coming, and Arti would keep to its dead circuit
    /// and introduction points. So silence is answered with a new descriptor and a new circuit.
    async fn to_onion(&self, service: HsId, port: u16, group: &Group) -> Result<Opened, Failure> {
        let (runtime, managers) = (&self.0.runtime, &self.0.managers);
        for tried in 1..=TRIES {
            let patience = self.patience(tried);
            let (netdir, era) = (self.netdir().await, lock(&self.0.eras).of(&service));
            let launch = managers.onions.get_or_launch_tunnel(
                &netdir,
                service,
                Default::default(),
                group.isolation(era)?,
            );
            if let Ok(circuit) = runtime.timeout(2 * patience, launch).await {
                let circuit = circuit
                    .map_err(|error| Failure::of_onion(&error))
                    .inspect_err(|failure| {
                        if *failure == Failure::NO_CIRCUIT {
                            managers.guards.mark_all_guards_retriable();
                        }
                    })?;
                self.introduce_to((*circuit).as_ref());
                let mut parameters = StreamParameters::new();
                parameters.suppress_hostname().suppress_begin_flags();
                let begin = circuit.begin_stream("", port, Some(parameters));
                if let Ok(stream) = runtime.timeout(patience, begin).await {
                    let stream = stream.map_err(|error| Failure::of_stream(error.kind()))?;
                    return Ok(Opened::Stream(stream.into(), Box::new(circuit)));
                }
            }
            lock(&self.0.eras).end(service, era);
        }
        Err(Failure::TIMED_OUT)
    }

    /// The last try gets all the time that is left.
    fn patience(&self, tried: usize) -> Duration {
        if tried < TRIES {
            PATIENCE
        } else {
            self.0.config.timeout
        }
    }
}

async fn ask_exit(circuit: &Arc<ClientDataTunnel>, wish: &Wish) -> Result<Opened, ErrorKind> {
    let kind = |error: tor_circmgr::Error| error.kind();
    let answer = match wish {
        Wish::Connect(host, port, families) => {
            let mut parameters = StreamParameters::new();
            parameters.ip_version(*families);
            let stream = circuit.begin_stream(host, *port, Some(parameters)).await;
            return Ok(Opened::Stream(
                stream.map_err(kind)?.into(),
                Box::new(circuit.clone()),
            ));
        }
        Wish::Address(name, families) => {
            use IpVersionPreference::{Ipv4Only, Ipv6Only, Ipv6Preferred};
            let wants_ipv6 = matches!(families, Ipv6Only | Ipv6Preferred);
            let found = circuit.resolve(name).await.map_err(kind)?.into_iter();
            let usable = found.filter(|ip| {
                ip.is_ipv6() == wants_ipv6 || !matches!(families, Ipv4Only | Ipv6Only)
            });
            usable
                .min_by_key(|ip| ip.is_ipv6() != wants_ipv6)
                .map(SocksAddr::Ip)
        }
        Wish::Name(address) => {
            let mut names = circuit
                .resolve_ptr(*address)
                .await
                .map_err(kind)?
                .into_iter();
            names
                .find_map(|name| name.try_into().ok())
                .map(SocksAddr::Hostname)
        }
    };
    answer
        .map(Opened::Answer)
        .ok_or(ErrorKind::RemoteHostNotFound)
}

fn destination(
    request: &SocksRequest,
    flags: &SocksPort,
    refuses: fn(IpAddr) -> bool,
) -> Result<Destination, Failure> {
    use IpVersionPreference::{Ipv4Only, Ipv4Preferred, Ipv6Only, Ipv6Preferred};
    let require =
        |is_allowed: bool, cause| is_allowed.then_some(()).ok_or(Failure::not_allowed(cause));
    let host = request.addr().to_string().to_ascii_lowercase();
    let host = host.trim_start_matches('[').trim_end_matches([']', '.']);
    let mut labels = host.rsplit('.');
    if let (Some(top @ ("onion" | "exit")), name) = (labels.next(), labels.next().unwrap_or("")) {
        require(top == "onion", "a name cannot choose its exit")?;
        require(
            request.command() == SocksCmd::CONNECT,
            "an onion address cannot be resolved",
        )?;
        require(flags.onion_traffic, "this SocksPort has NoOnionTraffic")?;
        return format!("{name}.onion")
            .parse()
            .map(Destination::Onion)
            .map_err(|_| Failure::BAD_ONION);
    }
    let has_ipv6 = flags.ipv6_traffic
        && (request.version() == SocksVersion::V5 || request.command() == SocksCmd::CONNECT);
    let literal = host.parse::<IpAddr>().ok();
    let families = match (literal, flags.ipv4_traffic, has_ipv6) {
        (Some(IpAddr::V4(_)), true, _) | (None, true, false) => Ipv4Only,
        (Some(IpAddr::V6(_)), _, true) | (None, false, true) => Ipv6Only,
        (None, true, true) if flags.prefer_ipv6 => Ipv6Preferred,
        (None, true, true) => Ipv4Preferred,
        _ => {
            return Err(Failure::not_allowed(
                "this SocksPort's flags refuse that kind of address",
            ));
        }
    };
    require(!literal.is_some_and(refuses), "the address is private")?;
    require(
        literal.is_some() || flags.dns_request,
        "this SocksPort has NoDNSRequest",
    )?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    Ok(Destination::Exit(match (request.command(), literal) {
        (SocksCmd::RESOLVE_PTR, Some(address)) => Wish::Name(address),
        (command, None)
            if command == SocksCmd::RESOLVE_PTR
                || host.is_empty()
                || !host.bytes().all(is_plain) =>
        {
            return Err(Failure::new(
                SocksStatus::GENERAL_FAILURE,
                "its destination is malformed",
            ));
        }
        (SocksCmd::RESOLVE, _) => Wish::Address(host.into(), families),
        _ => Wish::Connect(host.into(), request.port(), families),
    }))
}

#[cfg(test)]
mod tests {
    use tor_socksproto::SocksAuth;

    use super::*;

    const ONION: &str = "2gzyxa5ihm7nsggfxnu52rck2vv4rvmdlkiu3zzui5du4xyclen53wid.onion";

    fn route(command: SocksCmd, host: &str, flags: SocksPort) -> String {
        let address = SocksAddr::Hostname(host.to_owned().try_into().unwrap());
        let request = SocksRequest::new(SocksVersion::V5, command, address, 80, SocksAuth::NoAuth);
        match destination(&request.unwrap(), &flags, |address| address.is_loopback()) {
            Ok(Destination::Onion(_)) => "onion".into(),
            Ok(Destination::Exit(_)) => "exit".into(),
            Err(failure) => format!("{:x}", u8::from(failure.status(true))),
        }
    }

    #[test]
    fn no_spelling_of_an_onion_address_reaches_an_exit() {
        let usual = SocksPort::default();
        for host in [
            ONION.to_uppercase(),
            format!("www.{ONION}."),
            format!("[{ONION}]"),
        ] {
            assert_eq!(route(SocksCmd::CONNECT, &host, usual), "onion");
            assert_eq!(route(SocksCmd::RESOLVE, &host, usual), "2");
        }
        for host in ["onion", "short.onion", &ONION.replace("2g", "3g")] {
            assert_eq!(route(SocksCmd::CONNECT, host, usual), "f6");
        }
    }

    #[test]
    fn private_and_malformed_destinations_and_those_against_the_flags_are_refused() {
        let usual = SocksPort::default();
        let cases = [
            ("a.test", usual, "exit"),
            ("[2001:db8::1]", usual, "exit"),
            ("127.0.0.1", usual, "2"),
            ("a.test.relay.exit", usual, "2"),
            ("a b:1", usual, "1"),
            ("", usual, "1"),
            (
                "192.0.2.1",
                SocksPort {
                    ipv4_traffic: false,
                    ..usual
                },
                "2",
            ),
            (
                "a.test",
                SocksPort {
                    dns_request: false,
                    ..usual
                },
                "2",
            ),
            (
                ONION,
                SocksPort {
                    onion_traffic: false,
                    ..usual
                },
                "2",
            ),
        ];
        for (host, flags, expected) in cases {
            assert_eq!(route(SocksCmd::CONNECT, host, flags), expected, "{host}");
        }
    }
}
