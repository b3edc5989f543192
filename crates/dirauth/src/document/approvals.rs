//! The operator's word on particular relays: `approved-routers`, and lists in the torrc.

use std::collections::HashMap;
use std::ops::BitOr;
use std::str::FromStr;

use tor_netdoc::types::policy::AddrPortPattern;

use super::entry::is_nickname;
use super::{Router, unbase64};
use crate::{Error, Id, Result};

/// What is held against a relay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(u8);

impl Marks {
    pub(crate) const REJECT: Self = Self(1);
    pub(crate) const INVALID: Self = Self(2);
    pub(crate) const BAD_EXIT: Self = Self(4);
    pub(crate) const MIDDLE_ONLY: Self = Self(8);
    pub(crate) const NO_GUARD: Self = Self(16);
    pub(crate) const NO_HSDIR: Self = Self(32);
    pub(crate) const NO_V2DIR: Self = Self(64);

    /// In the order of their bits.
    const NAMES: [&str; 7] = [
        "reject",
        "invalid",
        "badexit",
        "middleonly",
        "stripguard",
        "striphsdir",
        "stripv2dir",
    ];

    pub(crate) fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }

    fn named(name: &str) -> Result<Self> {
        let at = Self::NAMES
            .iter()
            .position(|known| known.eq_ignore_ascii_case(name));
        at.map(|at| Self(1 << at)).ok_or_else(|| {
            Error(format!(
                "the mark must be one of !{}",
                Self::NAMES.join(", !")
            ))
        })
    }
}

impl BitOr for Marks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Relays to refuse or to deny flags. Parse the text of an `approved-routers` file.
#[derive(Clone, Debug, Default)]
pub struct Approvals {
    /// By either identity.
    by_key: HashMap<Vec<u8>, Marks>,
    by_address: Vec<(Marks, RelaySet)>,
}

impl Approvals {
    /// Gives a set of relays a mark of that file's: `reject`, `invalid`, `badexit`, `middleonly`,
    /// `stripguard`, `striphsdir` or `stripv2dir`.
    pub fn add(&mut self, mark: &str, relays: RelaySet) -> Result<()> {
        self.by_address.push((Marks::named(mark)?, relays));
        Ok(())
    }

    pub(crate) fn marks(&self, router: &Router<impl AsRef<str>>, ed25519: &[u8; 32]) -> Marks {
        let keys = [&router.identity[..], ed25519].map(|key| self.by_key.get(key));
        let sets = self
            .by_address
            .iter()
            .filter(|(_, set)| set.contains(router));
        let all = keys
            .into_iter()
            .flatten()
            .chain(sets.map(|(marks, _)| marks));
        all.fold(Marks::default(), |sum, marks| sum | *marks)
    }

    fn add_line(&mut self, line: &str) -> Result<()> {
        let mut words = line.split('#').next().unwrap_or("").split_whitespace();
        let Some(first) = words.next() else {
            return Ok(());
        };
        // A nickname in the mark's place once approved the relay. It now means nothing.
        let mark = match first.strip_prefix('!') {
            None if is_nickname(first) && Marks::named(first).is_err() => Marks::default(),
            None => return Err(Error::new("a line must start with a mark, such as !reject")),
            Some(name) => Marks::named(name)?,
        };
        let key: String = words.collect();
        let key = (fingerprint(&key).map(Vec::from))
            .or_else(|| unbase64::<32>(&key).map(Vec::from))
            .ok_or_else(|| {
                Error::new(
                    "a fingerprint of 40 hex digits, or an Ed25519 key in base64, must follow",
                )
            })?;
        let marks = self.by_key.entry(key).or_default();
        *marks = *marks | mark;
        Ok(())
    }
}

impl FromStr for Approvals {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut approvals = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let added = match line.contains('\r') {
                true => Err(Error::new("a line must end in LF or CRLF")),
                false => approvals.add_line(line),
            };
            added.map_err(|cause| Error(format!("line {number}: {cause}")))?;
        }
        Ok(approvals)
    }
}

/// Nicknames, fingerprints and address patterns, parsed from a list with commas. `*` is everyone.
#[derive(Clone, Debug, Default)]
pub struct RelaySet(Vec<Member>);

#[derive(Clone, Debug)]
enum Member {
    Nickname(String),
    Identity(Id),
    /// It is matched against the IPv4 ORPort.
    Address(AddrPortPattern),
}

impl RelaySet {
    pub(crate) fn contains(&self, router: &Router<impl AsRef<str>>) -> bool {
        self.0.iter().any(|member| match member {
            Member::Nickname(name) => name.eq_ignore_ascii_case(router.nickname.as_ref()),
            Member::Identity(identity) => *identity == router.identity,
            Member::Address(pattern) => pattern.matches(&router.address.into(), router.orport),
        })
    }
}

impl FromStr for RelaySet {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let member = |word: &str| {
            let pattern = || word.parse().or_else(|_| format!("{word}:*").parse()).ok();
            (fingerprint(word).map(Member::Identity))
                .or_else(|| is_nickname(word).then(|| Member::Nickname(word.into())))
                .or_else(|| pattern().filter(|_| !word.starts_with('[')).map(Member::Address))
                .ok_or_else(|| Error(format!("{word:.60} is not a nickname, a fingerprint or an IPv4 pattern such as 192.0.2.0/24")))
        };
        let words = list
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty());
        words.map(member).collect::<Result<_>>().map(Self)
    }
}

fn fingerprint(word: &str) -> Option<Id> {
    hex::FromHex::from_hex(word.strip_prefix('$').unwrap_or(word)).ok()
}
