//! Exit policies, in the syntax of C tor's `ExitPolicy` option.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::ConfigError;

/// A descriptor must stay under the authorities' limit of 20,000 bytes.
const MAX_RULES: usize = 400;

const REDUCED_PORTS: &str = "20-23 43 53 79-81 88 110 143 194 220 389 443 464 465 531 543-544 554 \
    563 587 636 706 749 873 902-904 981 989-995 1194 1220 1293 1500 1533 1677 1723 1755 1863 \
    2082-2083 2086-2087 2095-2096 2102-2104 3128 3389 3690 4321 4643 5050 5190 5222-5223 5228 5900 \
    6660-6669 6679 6697 8000 8008 8074 8080 8082 8087-8088 8232-8233 8332-8333 8443 8888 9418 9999 \
    10000 11371 18080-18081 18089 19294 19638 50002 64738";

const ALL_PORTS: RangeInclusive<u16> = 1..=u16::MAX;
const ALL_IPV4: IpNet = v4([0, 0, 0, 0], 0);
const ALL_IPV6: IpNet = v6(0, 0);
/// What `private` stands for.
const PRIVATE: [IpNet; 12] = [
    v4([0, 0, 0, 0], 8),
    v4([169, 254, 0, 0], 16),
    v4([127, 0, 0, 0], 8),
    v4([192, 168, 0, 0], 16),
    v4([10, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([100, 64, 0, 0], 10),
    v6(0, 8),
    v6(0xfc00, 7),
    v6(0xfe80, 10),
    v6(0xfec0, 10),
    v6(0xff00, 8),
];

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix))
}

const fn v6(first: u16, prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(
        Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0),
        prefix,
    ))
}

/// Whether an address is one of those that `private` stands for in a policy.
pub fn is_private(address: IpAddr) -> bool {
    PRIVATE
        .iter()
        .any(|net| net.contains(&address.to_canonical()))
}

/// Where streams may go. The first rule that matches decides, and with none a stream is refused.
///
/// ```
/// let policy: relay_core::ExitPolicy = "reject private:*, accept *4:80-443".parse()?;
/// assert!(policy.allows("192.0.2.1:443".parse()?));
/// assert!(!policy.allows("10.0.0.1:443".parse()?));
/// assert!(!policy.allows("192.0.2.1:25".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExitPolicy {
    rules: Vec<Rule>,
    /// The ports that are open to some address, for IPv4 and for IPv6.
    open_ports: [Vec<RangeInclusive<u16>>; 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    accepts: bool,
    net: IpNet,
    ports: RangeInclusive<u16>,
}

impl ExitPolicy {
    /// The rules that C tor adds to the end of an exit's policy.
    pub const DEFAULT_RULES: &str = "reject *:25, reject *:119, reject *:135-139, reject *:445, \
        reject *:563, reject *:1214, reject *:4661-4666, reject *:6346-6429, reject *:6699, \
        reject *:6881-6999, accept *:*";

    /// The rules that take their place under C tor's `ReducedExitPolicy`.
    pub fn reduced_rules() -> String {
        let accepted = REDUCED_PORTS
            .split(' ')
            .map(|ports| format!("accept *:{ports}, "));
        accepted.chain(["reject *:*".into()]).collect()
    }

    /// This policy, with `addresses` refused ahead of all else.
    pub(crate) fn rejecting(&self, addresses: &[IpAddr]) -> Self {
        let rejection = |&address: &IpAddr| Rule {
            accepts: false,
            net: address.into(),
            ports: ALL_PORTS,
        };
        Self {
            rules: addresses
                .iter()
                .map(rejection)
                .chain(self.rules.iter().cloned())
                .collect(),
            open_ports: self.open_ports.clone(),
        }
    }

    /// Whether a stream may go to `destination`.
    pub fn allows(&self, destination: SocketAddr) -> bool {
        let (ip, port) = (destination.ip().to_canonical(), destination.port());
        let matches = |rule: &&Rule| rule.net.contains(&ip) && rule.ports.contains(&port);
        self.rules
            .iter()
            .find(matches)
            .is_some_and(|rule| rule.accepts)
    }

    pub(crate) fn is_exit(&self) -> bool {
        self.open_ports.iter().any(|ports| !ports.is_empty())
    }

    pub(crate) fn allows_ipv6(&self) -> bool {
        !self.open_ports[1].is_empty()
    }

    /// Whether any address is allowed at `port`.
    pub(crate) fn may_allow(&self, port: u16) -> bool {
        self.open_ports
            .iter()
            .flatten()
            .any(|ports| ports.contains(&port))
    }

    /// The descriptor's keywords and arguments (dir-spec §2.1.1).
    pub(crate) fn descriptor_items(&self) -> Vec<(&'static str, String)> {
        let mut items = Vec::new();
        let last = Rule {
            accepts: false,
            net: ALL_IPV4,
            ports: ALL_PORTS,
        };
        let rules = if self.open_ports[0].is_empty() {
            &[][..]
        } else {
            &self.rules
        };
        for rule in rules
            .iter()
            .filter(|rule| rule.net.addr().is_ipv4())
            .chain([&last])
        {
            let net = match rule.net.prefix_len() {
                0 => "*".into(),
                32 => rule.net.addr().to_string(),
                _ => rule.net.to_string(),
            };
            let ports = if rule.ports == ALL_PORTS {
                "*".into()
            } else {
                show(&rule.ports)
            };
            items.push((
                if rule.accepts { "accept" } else { "reject" },
                format!("{net}:{ports}"),
            ));
            if rule.net == ALL_IPV4 && rule.ports == ALL_PORTS {
                break;
            }
        }
        // This summary is of the ports that are open to most addresses.
        let ipv6 = accepted_ports(&self.rules, |rule| rule.net == ALL_IPV6);
        if !ipv6.is_empty() {
            let list: Vec<_> = ipv6.iter().map(show).collect();
            items.push(("ipv6-policy", format!("accept {}", list.join(","))));
        }
        items
    }
}

impl FromStr for ExitPolicy {
    type Err = ConfigError;

    /// Reads rules of the form `accept|reject[6] ADDRESS[/MASK][:PORTS]`, separated by commas.
    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let mut rules = Vec::new();
        for rule in text
            .split(',')
            .map(str::trim)
            .filter(|rule| !rule.is_empty())
        {
            let explain = |cause| ConfigError::Policy(format!("in the rule {rule:?}, {cause}"));
            rules.extend(parse_rule(rule).map_err(explain)?);
            if rules.iter().filter(|rule| rule.net != ALL_IPV6).count() > MAX_RULES
                || rules.len() > 2 * MAX_RULES
            {
                return Err(ConfigError::Policy(format!(
                    "there are more than {MAX_RULES} rules"
                )));
            }
        }
        let open_ports = [ALL_IPV4, ALL_IPV6].map(|all| {
            accepted_ports(&rules, |rule| {
                all.contains(&rule.net) && (rule.accepts || rule.net == all)
            })
        });
        Ok(Self { rules, open_ports })
    }
}

fn parse_rule(text: &str) -> Result<Vec<Rule>, &'static str> {
    let text = text.to_ascii_lowercase();
    let (verb, pattern) = text
        .split_once([' ', '\t'])
        .ok_or("an address must follow the first word")?;
    let (accepts, only_ipv6) = match verb {
        "accept" | "accept6" => (true, verb.ends_with('6')),
        "reject" | "reject6" => (false, verb.ends_with('6')),
        _ => return Err("the first word must be accept, reject, accept6 or reject6"),
    };
    let pattern = pattern.trim();
    let (address, ports) = match pattern.rsplit_once(':') {
        Some((address, ports)) if !ports.contains(']') => (address, parse_ports(ports)),
        _ => (pattern, Some(ALL_PORTS)),
    };
    let ports = ports.ok_or("the port must be *, a number up to 65535 or a rising range")?;
    let nets = match address {
        "*" if only_ipv6 => vec![ALL_IPV6],
        "*" => vec![ALL_IPV4, ALL_IPV6],
        "*4" => vec![ALL_IPV4],
        "*6" => vec![ALL_IPV6],
        "private" => PRIVATE.to_vec(),
        _ => vec![parse_net(address).ok_or(
            "the address must be *, *4, *6, private, 192.0.2.0/24 or [2001:db8::]/32, or the like",
        )?],
    };
    if only_ipv6 && nets.iter().all(|net| net.addr().is_ipv4()) {
        return Err("accept6 and reject6 take no IPv4 address");
    }
    Ok(nets
        .into_iter()
        .map(|net| Rule {
            accepts,
            net,
            ports: ports.clone(),
        })
        .collect())
}

fn parse_ports(text: &str) -> Option<RangeInclusive<u16>> {
    if text == "*" {
        return Some(ALL_PORTS);
    }
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let ports = low.parse::<u16>().ok()?.max(1)..=high.parse().ok()?;
    (!ports.is_empty()).then_some(ports)
}

fn parse_net(text: &str) -> Option<IpNet> {
    let (address, mask) = text
        .split_once('/')
        .map_or((text, None), |(a, mask)| (a, Some(mask)));
    let address: IpAddr = match address.strip_prefix('[') {
        Some(inside) => inside.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.into(),
        None => address.parse::<Ipv4Addr>().ok()?.into(),
    };
    let net = match mask {
        None => address.into(),
        Some(mask) if mask.contains('.') => {
            IpNet::with_netmask(address, mask.parse().ok()?).ok()?
        }
        Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok()?,
    };
    Some(net.trunc())
}

/// The ports at which the first of the rules that `count` accepts.
fn accepted_ports(rules: &[Rule], count: impl Fn(&Rule) -> bool) -> Vec<RangeInclusive<u16>> {
    let rules: Vec<_> = rules.iter().filter(|rule| count(rule)).collect();
    let edges = |rule: &&Rule| [Some(*rule.ports.start()), rule.ports.end().checked_add(1)];
    let mut starts: Vec<u16> = rules.iter().flat_map(edges).flatten().collect();
    starts.sort_unstable();
    starts.dedup();
    let mut accepted: Vec<RangeInclusive<u16>> = Vec::new();
    for (index, &start) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map_or(u16::MAX, |next| next - 1);
        if rules
            .iter()
            .find(|rule| rule.ports.contains(&start))
            .is_some_and(|rule| rule.accepts)
        {
            let joined = accepted.pop_if(|before| *before.end() == start - 1);
            accepted.push(joined.map_or(start, |before| *before.start())..=end);
        }
    }
    accepted
}

fn show(ports: &RangeInclusive<u16>) -> String {
    match (ports.start(), ports.end()) {
        (low, high) if low == high => low.to_string(),
        (low, high) => format!("{low}-{high}"),
    }
}

#[cfg(test)]
mod tests {
    use tor_netdoc::types::policy::{AddrPolicy, RuleKind};

    use super::*;

    fn published(text: &str) -> Vec<String> {
        let items = text.parse::<ExitPolicy>().unwrap().descriptor_items();
        items
            .iter()
            .map(|(keyword, rest)| format!("{keyword} {rest}"))
            .collect()
    }

    #[test]
    fn the_descriptor_stops_at_the_first_rule_that_matches_everything() {
        assert_eq!(published(""), ["reject *:*"]);
        assert_eq!(
            published("reject private:*, reject *:*, accept *:80"),
            ["reject *:*"]
        );
        assert_eq!(
            published("REJECT 192.0.2.9/255.255.255.0, reject6 *:25, accept *:*, reject *:80"),
            [
                "reject 192.0.2.0/24:*",
                "accept *:*",
                "ipv6-policy accept 1-24,26-65535"
            ],
        );
    }

    #[test]
    fn an_ipv4_address_dressed_as_ipv6_meets_the_ipv4_rules() {
        let policy: ExitPolicy = "reject 192.0.2.1, accept *:*".parse().unwrap();
        assert!(!policy.allows("[::ffff:192.0.2.1]:80".parse().unwrap()));
        assert!(policy.allows("[2001:db8::1]:80".parse().unwrap()));
    }

    #[test]
    fn a_bad_rule_is_named_with_its_cause() {
        for (rule, cause) in [
            ("allow *:80", "first word"),
            ("accept", "must follow"),
            ("accept *:70000", "port"),
            ("accept *:90-80", "port"),
            ("accept *:0", "port"),
            ("accept example.test:80", "address"),
            ("accept 192.0.2.0/33:80", "address"),
            ("accept6 192.0.2.1:80", "no IPv4"),
        ] {
            let error = format!("accept *:22, {rule}")
                .parse::<ExitPolicy>()
                .unwrap_err()
                .to_string();
            assert!(error.contains(rule) && error.contains(cause), "{error}");
        }
        assert!(
            "reject *:1,"
                .repeat(MAX_RULES + 1)
                .parse::<ExitPolicy>()
                .is_err()
        );
    }

    #[test]
    fn arti_reads_the_published_policy_as_we_apply_it() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let mut rule = || {
                let (verb, low) = (rng.choice(["accept", "reject"]).unwrap(), rng.u16(1..20));
                let net = format!("192.0.2.{}/{}", rng.u8(..16), rng.u8(28..=32));
                let net = rng.choice(["*", "*4", "*6", "private", &net]).unwrap();
                format!("{verb} {net}:{low}-{},", low + rng.u16(..6))
            };
            let ours: ExitPolicy = [(); 6].map(|()| rule()).concat().parse().unwrap();
            let mut theirs = AddrPolicy::new();
            for (keyword, pattern) in ours.descriptor_items() {
                match keyword {
                    "accept" => theirs.push(RuleKind::Accept, pattern.parse().unwrap()),
                    "reject" => theirs.push(RuleKind::Reject, pattern.parse().unwrap()),
                    _ => {}
                }
            }
            for _ in 0..50 {
                let ip = [[192, 0, 2, rng.u8(..20)], [10, 0, 0, 1]][rng.usize(..2)];
                let target = SocketAddr::from((ip, rng.u16(1..28)));
                let allowed = theirs.allows_sockaddr(&target) == Some(RuleKind::Accept);
                assert_eq!(ours.allows(target), allowed, "{target} under {ours:?}");
                assert!(!allowed || ours.may_allow(target.port()));
            }
        }
    }
}
