//! The names and addresses that clients ask for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// What a client names in BEGIN or RESOLVE.
#[derive(Debug, PartialEq)]
pub(super) enum Host {
    Address(IpAddr),
    /// In lower case, without a final dot.
    Name(String),
    /// A name under `in-addr.arpa` or `ip6.arpa`.
    Reverse(IpAddr),
}

impl Host {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.to_ascii_lowercase();
        let bare = text
            .strip_prefix('[')
            .and_then(|text| text.strip_suffix(']'));
        if let Ok(address) = bare.unwrap_or(&text).parse() {
            return Some(Self::Address(address));
        }
        let name = text.strip_suffix('.').unwrap_or(&text);
        if let Some(reversed) = name.strip_suffix(".in-addr.arpa") {
            let bits = reversed.parse::<Ipv4Addr>().ok()?.to_bits();
            return Some(Self::Reverse(Ipv4Addr::from_bits(bits.swap_bytes()).into()));
        }
        if let Some(reversed) = name.strip_suffix(".ip6.arpa") {
            let mut digits = reversed.rsplit('.').map(|digit| match *digit.as_bytes() {
                [digit] => char::from(digit).to_digit(16),
                _ => None,
            });
            let bits =
                (0..32).try_fold(0, |bits, _| Some(bits << 4 | u128::from(digits.next()??)))?;
            return digits
                .next()
                .is_none()
                .then(|| Self::Reverse(Ipv6Addr::from_bits(bits).into()));
        }
        // RFC 7686: an onion address that leaks this far must not reach the DNS as well.
        (is_host_name(name) && !name.ends_with(".onion")).then(|| Self::Name(name.into()))
    }
}

pub(super) fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        (1..=63).contains(&label.len()) && label.bytes().all(is_plain)
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// An IPv4 address dressed as IPv6 counts as IPv4, or it would slip past the policy.
pub(crate) fn first_of_each_family(found: &[IpAddr]) -> impl Iterator<Item = IpAddr> {
    [IpAddr::is_ipv4, IpAddr::is_ipv6]
        .into_iter()
        .filter_map(|is_family| found.iter().map(IpAddr::to_canonical).find(is_family))
}

#[cfg(test)]
mod tests {
    use tor_cell::relaycell::msg::Resolve;

    use super::*;

    #[test]
    fn reverse_names_are_read_as_tor_cell_writes_them() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let address: IpAddr = match rng.bool() {
                true => Ipv4Addr::from_bits(rng.u32(..)).into(),
                false => Ipv6Addr::from_bits(rng.u128(..)).into(),
            };
            let query = Resolve::new_reverse(&address);
            assert_eq!(Host::parse(query.query()), Some(Host::Reverse(address)));
            assert_eq!(
                Host::parse(address.to_string().as_bytes()),
                Some(Host::Address(address))
            );
        }
    }

    #[test]
    fn only_plain_names_reach_the_resolver() {
        assert_eq!(
            Host::parse(b"WWW.Example.test."),
            Some(Host::Name("www.example.test".into()))
        );
        let long = "a".repeat(64);
        for bad in [
            "",
            ".",
            "a..b",
            "a b",
            "a\nb",
            "é.test",
            "x.onion",
            "1.in-addr.arpa",
            "0.ip6.arpa",
            &long,
        ] {
            assert_eq!(Host::parse(bad.as_bytes()), None, "{bad:?}");
        }
    }
}
