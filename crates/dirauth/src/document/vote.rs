//! One authority's view of the network (dir-spec §3.4.1).

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use digest::Digest;
use tor_llcrypto::d::Sha1;

use super::{Certificate, Entry, Fields, Items, Protocols, Time};
use crate::randomness::{Commitment, Values};
use crate::{Error, Id, Result, require, system_time};

const SIGNATURE: &str = "\ndirectory-signature ";
const LONGEST_HEADER: usize = 128 << 10;

/// In the order of a consensus.
pub(crate) const PROTOCOL_KEYWORDS: [&str; 4] = [
    "recommended-client-protocols",
    "recommended-relay-protocols",
    "required-client-protocols",
    "required-relay-protocols",
];

/// A well-formed vote, signed by the key that its own certificate names. Clones are cheap.
#[derive(Clone)]
pub struct Vote {
    pub(crate) text: Arc<str>,
    pub(crate) header: Arc<Header>,
    /// SHA-1 of the signed part.
    pub(crate) digest: Id,
    pub(crate) has_measurements: bool,
    /// Where the relays are in the text. They are read again when needed, which spares memory.
    entries: Range<usize>,
}

pub(crate) struct Header {
    pub(crate) methods: BTreeSet<u32>,
    pub(crate) lifetime: Lifetime,
    pub(crate) delays: [u32; 2],
    /// For clients and for relays.
    pub(crate) versions: [Option<String>; 2],
    pub(crate) packages: Vec<String>,
    pub(crate) protocols: [Option<String>; 4],
    pub(crate) flags: Vec<String>,
    pub(crate) parameters: BTreeMap<String, i32>,
    pub(crate) nickname: String,
    /// The rest of `dir-source`, after the identity.
    pub(crate) location: String,
    pub(crate) contact: String,
    pub(crate) legacy_identity: Option<Id>,
    pub(crate) commitment: Option<Commitment>,
    pub(crate) values: Values,
    pub(crate) certificate: Certificate,
    end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub(crate) valid_after: u64,
    pub(crate) fresh_until: u64,
    pub(crate) valid_until: u64,
}

impl Vote {
    /// The most bytes that a vote may have, as in C tor.
    pub const LONGEST: usize = (16 << 20) - 1;

    /// Reads one vote, and checks its signature and its certificate's.
    pub fn parse(text: &str) -> Result<Self> {
        Self::verify(text, Header::read(text)?)
    }

    /// The voting identity of its author.
    pub fn identity(&self) -> [u8; 20] {
        self.header.certificate.identity()
    }

    /// When the consensus that it is for becomes valid.
    pub fn valid_after(&self) -> SystemTime {
        system_time(self.header.lifetime.valid_after)
    }

    /// The second half of [`Vote::parse`], whose cost grows with the length.
    pub(crate) fn verify(text: &str, header: Header) -> Result<Self> {
        let start = text
            .find(SIGNATURE)
            .ok_or_else(|| Error::new("it is not signed"))?;
        let digest: Id = Sha1::digest(&text[..start + SIGNATURE.len()]).into();
        let footer = Fields::of(&text[start..])?;
        // Anyone can change what follows the signed part, and it is kept with the vote.
        let is_bare = footer.0.len() == 1
            && text.len() - start < 2048
            && text.ends_with("-----END SIGNATURE-----\n");
        require(is_bare, "something follows its signature")?;
        let item = footer.one("directory-signature")?;
        let names: Vec<_> = item.arguments().take(4).collect();
        let (&[identity, _] | &["sha1", identity, _]) = &names[..] else {
            return Err(item.malformed());
        };
        let is_signed = item.unhex(identity)? == header.certificate.identity()
            && header.certificate.has_signed(&digest, &item.object()?);
        require(is_signed, "its signature is bad")?;
        Self::assemble(text, header, digest)
    }

    /// Checks everything but the signature.
    pub(crate) fn assemble(text: &str, header: Header, digest: Id) -> Result<Self> {
        let after_header = header.end - 1;
        let len = text[after_header..]
            .find("\ndirectory-footer\n")
            .or(text[after_header..].find(SIGNATURE));
        let mut vote = Self {
            entries: header.end..header.end + len.ok_or_else(|| Error::new("it has no footer"))?,
            text: text.into(),
            header: header.into(),
            digest,
            has_measurements: false,
        };
        let (mut last, mut keys, mut protocols) = (None, HashSet::new(), HashSet::new());
        let mut has_measurements = false;
        for entry in vote.read_entries("") {
            let entry = entry?;
            let identity = Some(entry.router.identity);
            require(
                std::mem::replace(&mut last, identity) < identity,
                "its relays are out of order",
            )?;
            let is_unique = entry
                .ed25519
                .is_none_or(|key| key == [0; 32] || keys.insert(key));
            require(is_unique, "two of its relays have one Ed25519 identity")?;
            let is_readable = !protocols.insert(entry.protocols) || is_list(entry.protocols);
            require(is_readable, "a relay's pr line is malformed")?;
            has_measurements |= entry.measured.is_some();
        }
        vote.has_measurements = has_measurements;
        Ok(vote)
    }

    /// The relays by identity, with their microdescriptors under this consensus method.
    pub(crate) fn entries<'a>(&'a self, method: &'a str) -> impl Iterator<Item = Entry<'a>> {
        self.read_entries(method).map_while(Result::ok)
    }

    fn read_entries<'a>(&'a self, method: &'a str) -> impl Iterator<Item = Result<Entry<'a>>> {
        let mut items = Items::of(&self.text[self.entries.clone()]).peekable();
        std::iter::from_fn(move || {
            Some(Entry::read(
                items.next()?,
                &mut items,
                &self.header.flags,
                method,
            ))
        })
    }
}

impl fmt::Debug for Vote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vote")
            .field("nickname", &self.header.nickname)
            .finish_non_exhaustive()
    }
}

impl Header {
    pub(crate) fn read(text: &str) -> Result<Self> {
        require(text.len() <= Vote::LONGEST, "it has 16 MiB or more")?;
        let fields = Fields::of_header(&text[..text.floor_char_boundary(LONGEST_HEADER)])?;
        let is_vote = text.starts_with("network-status-version 3\n")
            && fields.text("vote-status")? == Some("vote");
        require(is_vote, "it is not a vote")?;
        let end = fields.0.last().map_or(0, |item| item.end);
        require(
            text[..end].ends_with('\n') && end + 100 < LONGEST_HEADER,
            "its header is cut short or too long",
        )?;
        fields.one("published")?.time()?;

        let certificate = fields.one("dir-key-certificate-version")?.start
            ..fields.one("dir-key-certification")?.end;
        let certificate = Certificate::parse(text.get(certificate).unwrap_or(""))?;
        let source = fields.one("dir-source")?;
        let [nickname, identity, host, address, dirport, orport] = source.words()?;
        require(
            source.unhex(identity)? == certificate.identity(),
            "its certificate is another authority's",
        )?;
        let address: Ipv4Addr = source.parse(address)?;
        let (dirport, orport): (u16, u16) = (source.parse(dirport)?, source.parse(orport)?);

        let flags: Vec<_> = fields
            .one("known-flags")?
            .arguments()
            .map(str::to_owned)
            .collect();
        require(
            flags.len() <= 64 && flags.is_sorted_by(|a, b| a < b),
            "its known flags are too many, or out of order",
        )?;
        let owned = |keyword| Ok::<_, Error>(fields.text(keyword)?.map(str::to_owned));
        let [a, b, c, d] = PROTOCOL_KEYWORDS.map(owned);
        let protocols = [a?, b?, c?, d?];
        require(
            protocols.iter().flatten().all(|list| is_list(list)),
            "a list of protocols is malformed",
        )?;

        let participates = fields.has("shared-rand-participate");
        let mut commitments = fields
            .all("shared-rand-commit")
            .filter_map(Commitment::read);
        let own = commitments.find(|(author, _)| participates && *author == certificate.identity());
        Ok(Self {
            methods: fields
                .one("consensus-methods")?
                .arguments()
                .filter_map(|word| word.parse().ok())
                .collect(),
            lifetime: Lifetime::read(&fields)?,
            delays: Self::delays(&fields)?,
            versions: [owned("client-versions")?, owned("server-versions")?],
            packages: fields.all("package").map(|item| item.text.into()).collect(),
            protocols,
            flags,
            parameters: Self::parameters(&fields)?,
            nickname: nickname.into(),
            location: format!("{host} {address} {dirport} {orport}"),
            contact: fields.one("contact")?.text.into(),
            legacy_identity: fields
                .maybe("legacy-dir-key")?
                .and_then(|item| item.hex().ok())
                .filter(|id| *id != [0; 20]),
            commitment: own.map(|(_, commitment)| commitment),
            values: if participates {
                Values::read(&fields)
            } else {
                Values::default()
            },
            certificate,
            end,
        })
    }

    pub(crate) fn delays(fields: &Fields<'_>) -> Result<[u32; 2]> {
        let item = fields.one("voting-delay")?;
        let delays = item.words()?.map(|word| word.parse().unwrap_or(0));
        let is_sane = delays.iter().all(|delay| (2..1 << 31).contains(delay));
        is_sane.then_some(delays).ok_or_else(|| item.malformed())
    }

    pub(crate) fn parameters(fields: &Fields<'_>) -> Result<BTreeMap<String, i32>> {
        let mut parameters = BTreeMap::new();
        if let Some(item) = fields.maybe("params")? {
            require(
                item.arguments().is_sorted(),
                "its parameters are out of order",
            )?;
            for word in item.arguments() {
                let (name, value) = word.split_once('=').ok_or_else(|| item.malformed())?;
                let is_new = parameters.insert(name.into(), item.parse(value)?).is_none();
                require(is_new, "one of its parameters repeats")?;
            }
        }
        Ok(parameters)
    }

    /// The bit of a flag in this vote's entries, or 0.
    pub(crate) fn bit_of(&self, flag: &str) -> u64 {
        self.flags
            .iter()
            .position(|known| known == flag)
            .map_or(0, |at| 1 << at)
    }
}

impl Lifetime {
    pub(crate) fn read(fields: &Fields<'_>) -> Result<Self> {
        let time = |keyword| fields.one(keyword)?.time();
        let lifetime = Self {
            valid_after: time("valid-after")?,
            fresh_until: time("fresh-until")?,
            valid_until: time("valid-until")?,
        };
        require(lifetime.lasts(10), "its times are too close together")?;
        Ok(lifetime)
    }

    /// Whether it is fresh for this many seconds, and valid for twice as many.
    pub(crate) fn lasts(&self, interval: u64) -> bool {
        self.valid_after + interval <= self.fresh_until
            && self.valid_after + 2 * interval <= self.valid_until
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "valid-after {}", Time(self.valid_after))?;
        writeln!(f, "fresh-until {}", Time(self.fresh_until))?;
        writeln!(f, "valid-until {}", Time(self.valid_until))
    }
}

fn is_list(protocols: &str) -> bool {
    protocols.len() <= 20_000 && Protocols::parse(protocols).is_some()
}
