//! The few parts of a `resolv.conf` that an exit uses.
//!
//! As in C tor, a name server may have a port, which general-purpose parsers refuse.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

const DNS_PORT: u16 = 53;
const LONGEST_FILE: u64 = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NameServers {
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) timeout: Duration,
    pub(super) attempts: usize,
}

impl NameServers {
    /// An error is a cause that names the file.
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Self::parse(&String::from_utf8_lossy(&bytes))
            .ok_or_else(|| format!("{} has no line like `nameserver ADDRESS`", path.display()))
    }

    /// Skips what it does not understand, as the C library does.
    fn parse(text: &str) -> Option<Self> {
        let mut servers = Self {
            addresses: Vec::new(),
            timeout: Duration::from_secs(5),
            attempts: 2,
        };
        for line in text.trim_start_matches('\u{feff}').lines() {
            let mut words = line.split(['#', ';']).next()?.split_whitespace();
            match words.next() {
                Some("nameserver") => servers.addresses.extend(words.next().and_then(address)),
                Some("options") => words.for_each(|option| servers.set_option(option)),
                _ => {}
            }
        }
        (!servers.addresses.is_empty()).then_some(servers)
    }

    /// The ranges are those of resolv.conf(5).
    fn set_option(&mut self, option: &str) {
        match option
            .split_once(':')
            .map(|(name, n)| (name, n.parse::<u16>()))
        {
            Some(("timeout", Ok(n))) => self.timeout = Duration::from_secs(n.clamp(1, 30).into()),
            Some(("attempts", Ok(n))) => self.attempts = n.clamp(1, 5).into(),
            _ => {}
        }
    }
}

fn address(word: &str) -> Option<SocketAddr> {
    let without_port = |_| word.parse().map(|ip| SocketAddr::new(ip, DNS_PORT));
    word.parse().or_else(without_port).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_servers_ports_and_options() {
        let text = "# made by hand\r\nsearch lan\r\nnameserver\t127.0.0.2#first\r\n\
                    nameserver [::1]:5353\nnameserver nonsense\noptions ndots:2 timeout:99 attempts:3";
        let expected = NameServers {
            addresses: vec![
                "127.0.0.2:53".parse().unwrap(),
                "[::1]:5353".parse().unwrap(),
            ],
            timeout: Duration::from_secs(30),
            attempts: 3,
        };
        assert_eq!(NameServers::parse(text), Some(expected));
    }

    #[test]
    fn a_file_without_servers_is_of_no_use() {
        assert_eq!(NameServers::parse("; nameserver 127.0.0.2\n"), None);
    }
}
