//! What an authority makes of an exit policy: its summary, and the Exit flag (dir-spec §3.8.2).

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use tor_netdoc::types::policy::{AddrPolicy, IpPattern, RuleKind};

/// Refusing exactly one of these does not count against a port.
const PRIVATE: [([u8; 4], u8); 6] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 168, 0, 0], 16),
];
/// A port is open if no more addresses than this are refused on it.
const TOLERATED: u64 = 1 << 25;
/// The most that a summary's list of ports may take.
const LONGEST_LIST: usize = 993;

pub(crate) const CLOSED: &str = "reject 1-65535";

/// The IPv4 rules of a policy.
pub(super) struct Ipv4Policy(Vec<Rule>);

struct Rule {
    accepts: bool,
    address: Ipv4Addr,
    prefix: u8,
    ports: RangeInclusive<u16>,
}

impl Ipv4Policy {
    pub(super) fn new(policy: &AddrPolicy) -> Self {
        let rules = policy.rules().filter_map(|(kind, pattern)| {
            let (IpAddr::V4(address), prefix) = (match pattern.addrs {
                IpPattern::All => (Ipv4Addr::UNSPECIFIED.into(), 0),
                IpPattern::Net(net) => (net.addr(), net.prefix_len()),
            }) else {
                return None;
            };
            Some(Rule {
                accepts: kind == RuleKind::Accept,
                address,
                prefix,
                ports: pattern.ports.to_range(),
            })
        });
        Self(rules.collect())
    }

    /// The open ports or the closed ones, whichever is shorter to write.
    pub(super) fn summary(&self) -> String {
        let edges = self
            .0
            .iter()
            .flat_map(|rule| [Some(*rule.ports.start()), rule.ports.end().checked_add(1)]);
        let starts: BTreeSet<u16> = edges.flatten().chain([1]).collect();
        let mut runs: Vec<_> = starts
            .into_iter()
            .map(|port| (port, self.is_open(port)))
            .collect();
        runs.dedup_by_key(|(_, is_open)| *is_open);
        let ends = runs
            .iter()
            .skip(1)
            .map(|(next, _)| next - 1)
            .chain([u16::MAX]);
        let mut lists = [Vec::new(), Vec::new()];
        for (&(start, is_open), end) in runs.iter().zip(ends) {
            lists[usize::from(is_open)].push(match start == end {
                true => start.to_string(),
                false => format!("{start}-{end}"),
            });
        }
        let [closed, open] = lists.map(|list| list.join(","));
        if open.is_empty() {
            CLOSED.into()
        } else if closed.len().min(open.len()) > LONGEST_LIST {
            let cut = open[..=LONGEST_LIST].rfind(',').unwrap_or(0);
            format!("accept {}", &open[..cut])
        } else if (1..open.len()).contains(&closed.len()) {
            format!("reject {closed}")
        } else {
            format!("accept {open}")
        }
    }

    fn is_open(&self, port: u16) -> bool {
        let mut refused = 0;
        for rule in self.on(port) {
            if rule.accepts && rule.prefix == 0 {
                return refused <= TOLERATED;
            } else if !rule.accepts && !PRIVATE.contains(&(rule.address.octets(), rule.prefix)) {
                refused += 1 << (32 - rule.prefix);
            }
        }
        false
    }

    /// Whether ports 80 and 443 are each open to a whole /8.
    pub(super) fn earns_exit_flag(&self, counts_private: bool) -> bool {
        let is_open = |port, block: u8| {
            let touches = |rule: &&Rule| {
                (rule.address.octets()[0] ^ block).leading_zeros() >= rule.prefix.min(8).into()
            };
            let decisive = self
                .on(port)
                .filter(touches)
                .find(|rule| !rule.accepts || rule.prefix <= 8);
            decisive.is_some_and(|rule| rule.accepts)
        };
        let blocks =
            (0..=u8::MAX).filter(|&block| counts_private || !is_private([block, 0, 0, 0].into()));
        [80, 443]
            .into_iter()
            .all(|port| blocks.clone().any(|block| is_open(port, block)))
    }

    fn on(&self, port: u16) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(move |rule| rule.ports.contains(&port))
    }
}

/// Whether no public relay can be there.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            let is_shared = first == 100 && second >> 6 == 1;
            address.is_private()
                || address.is_link_local()
                || is_shared
                || matches!(first, 0 | 127 | 224..)
        }
        IpAddr::V6(address) => matches!(address.segments()[0], 0 | 0xfc00..),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(text: &str) -> Ipv4Policy {
        let mut policy = AddrPolicy::new();
        for (action, pattern) in text.split(", ").filter_map(|rule| rule.split_once(' ')) {
            let kind = if action == "accept" {
                RuleKind::Accept
            } else {
                RuleKind::Reject
            };
            policy.push(kind, pattern.parse().unwrap());
        }
        Ipv4Policy::new(&policy)
    }

    #[test]
    fn summaries_and_the_exit_flag_follow_the_specification() {
        for (text, summary, is_exit) in [
            ("reject *:*", CLOSED, false),
            ("accept *:*", "accept 1-65535", true),
            (
                "reject *:25, reject *:119-120, accept *:*",
                "reject 25,119-120",
                true,
            ),
            (
                "accept *:80, accept *:443, reject *:*",
                "accept 80,443",
                true,
            ),
            ("accept *:80-442, reject *:*", "accept 80-442", false),
            (
                "reject 10.0.0.0/8:*, reject 8.0.0.0/7:*, accept *:*",
                "accept 1-65535",
                true,
            ),
            (
                "reject 8.0.0.0/7:22, reject 1.1.1.1:22, accept *:*",
                "reject 22",
                true,
            ),
            ("accept 8.0.0.0/8:*, reject *:*", CLOSED, true),
            ("accept 8.0.0.0/9:*, reject *:*", CLOSED, false),
            (
                "reject 8.1.1.1:80, accept 8.0.0.0/8:*, reject *:*",
                CLOSED,
                false,
            ),
            ("accept 10.0.0.0/8:*, reject *:*", CLOSED, false),
            ("accept [::]/0:*, reject *:*", CLOSED, false),
        ] {
            let policy = policy(text);
            assert_eq!(
                (&*policy.summary(), policy.earns_exit_flag(false)),
                (summary, is_exit),
                "{text}"
            );
        }
    }

    #[test]
    fn a_long_summary_is_cut_at_a_whole_port() {
        let rules: String = (0..600)
            .map(|n| format!("accept *:{}, ", 1000 + 2 * n))
            .collect();
        let summary = policy(&rules).summary();
        assert!(summary.starts_with("accept 1000,1002,") && summary.ends_with(",1392,1394"));
    }
}
