//! What a vote says of one relay (dir-spec §3.4.1).

use std::fmt;
use std::iter::Peekable;
use std::net::{Ipv4Addr, SocketAddrV6};

use super::{Item, Items, Time, base64, unbase64};
use crate::{Error, Id, Result};

/// The `r` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Router<N> {
    pub(crate) nickname: N,
    pub(crate) identity: Id,
    /// That of the descriptor.
    pub(crate) digest: Id,
    pub(crate) published: u64,
    pub(crate) address: Ipv4Addr,
    pub(crate) orport: u16,
    pub(crate) dirport: u16,
}

impl<N: AsRef<str>> fmt::Display for Router<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (identity, digest) = (base64(&self.identity), base64(&self.digest));
        write!(
            f,
            "r {} {identity} {digest} {} ",
            self.nickname.as_ref(),
            Time(self.published)
        )?;
        writeln!(f, "{} {} {}", self.address, self.orport, self.dirport)
    }
}

/// An `a` line, as C tor writes it.
pub(crate) struct Ipv6Port(pub(crate) SocketAddrV6);

impl fmt::Display for Ipv6Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, port) = (self.0.ip(), self.0.port());
        match (address.segments(), address.to_ipv4()) {
            ([0, 0, 0, 0, 0, 0, 1..=0xffff, 1..=0xffff], Some(within)) => {
                writeln!(f, "a [::{within}]:{port}")
            }
            _ => writeln!(f, "a [{address}]:{port}"),
        }
    }
}

pub(crate) struct Entry<'a> {
    pub(crate) router: Router<&'a str>,
    pub(crate) ipv6: Option<SocketAddrV6>,
    /// A bit for each of its vote's known flags.
    pub(crate) flags: u64,
    pub(crate) version: Option<&'a str>,
    pub(crate) protocols: &'a str,
    pub(crate) bandwidth: Option<u32>,
    pub(crate) measured: Option<u32>,
    pub(crate) guard_fraction: Option<u32>,
    pub(crate) summary: Option<&'a str>,
    /// `None` if the voter does not say, and zeros if it says that there is none.
    pub(crate) ed25519: Option<[u8; 32]>,
    /// Under the method that was asked for.
    pub(crate) microdescriptor: Option<[u8; 32]>,
}

impl<'a> Entry<'a> {
    /// Reads the `r` item and all up to the next one.
    pub(super) fn read(
        first: Item<'a>,
        rest: &mut Peekable<Items<'a>>,
        known_flags: &[String],
        method: &str,
    ) -> Result<Self> {
        let mut entry = Self::start(&first).ok_or_else(|| first.malformed())?;
        let mut seen = [0; ONCE.len()];
        while let Some(item) = rest.next_if(|item| item.keyword != "r") {
            if let Some(at) = ONCE.iter().position(|keyword| *keyword == item.keyword) {
                seen[at] += 1;
            }
            entry
                .add(&item, known_flags, method)
                .ok_or_else(|| item.malformed())?;
        }
        match seen {
            [1, 1, 0 | 1, 0 | 1, 0 | 1] => Ok(entry),
            _ => Err(Error(format!(
                "a line is missing or repeated for {}",
                entry.router.nickname
            ))),
        }
    }

    fn start(item: &Item<'a>) -> Option<Self> {
        let [
            nickname,
            identity,
            digest,
            day,
            clock,
            address,
            orport,
            dirport,
        ] = item.words().ok()?;
        is_nickname(nickname).then_some(Self {
            router: Router {
                nickname,
                identity: unbase64(identity)?,
                digest: unbase64(digest)?,
                published: Time::parse(day, clock)?,
                address: address.parse().ok()?,
                orport: orport.parse().ok()?,
                dirport: dirport.parse().ok()?,
            },
            ipv6: None,
            flags: 0,
            version: None,
            protocols: "",
            bandwidth: None,
            measured: None,
            guard_fraction: None,
            summary: None,
            ed25519: None,
            microdescriptor: None,
        })
    }

    fn add(&mut self, item: &Item<'a>, known_flags: &[String], method: &str) -> Option<()> {
        match item.keyword {
            "a" => self.ipv6 = self.ipv6.or(item.value().ok()),
            "s" => {
                for flag in item.arguments() {
                    self.flags |= 1 << known_flags.iter().position(|known| known == flag)?;
                }
            }
            "v" => self.version = Some(item.text).filter(|text| !text.is_empty()),
            "pr" => self.protocols = item.text,
            "w" => {
                for (name, value) in item.arguments().filter_map(|word| word.split_once('=')) {
                    match name {
                        "Bandwidth" => self.bandwidth = Some(value.parse().ok()?),
                        "Measured" => self.measured = Some(value.parse().ok()?),
                        "GuardFraction" => {
                            self.guard_fraction =
                                Some(value.parse().ok().filter(|&part| part <= 100)?)
                        }
                        _ => {}
                    }
                }
            }
            "p" => {
                matches!(item.text.get(..7), Some("accept " | "reject ")).then_some(())?;
                self.summary = Some(item.text);
            }
            "id" => match item.words().ok()? {
                ["ed25519", "none"] => self.ed25519 = Some([0; 32]),
                ["ed25519", key] => self.ed25519 = Some(unbase64(key)?),
                _ => {}
            },
            "m" => {
                let mut words = item.arguments();
                if words
                    .next()
                    .is_some_and(|methods| methods.split(',').any(|one| one == method))
                {
                    self.microdescriptor = words
                        .find_map(|word| word.strip_prefix("sha256="))
                        .and_then(unbase64);
                }
            }
            _ => {}
        }
        Some(())
    }
}

/// The lines that may not repeat. The first two are required.
const ONCE: [&str; 5] = ["s", "pr", "v", "w", "p"];

pub(super) fn is_nickname(name: &str) -> bool {
    (1..=19).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
