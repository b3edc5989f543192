//! All that a consensus says ahead of its relays.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::METHODS;
use super::tally::{commonest, median};
use crate::Vote;
use crate::document::{Header, Lifetime, PROTOCOL_KEYWORDS, Protocols, Version};
use crate::randomness::{ROUNDS, Values};

const FIRST_METHOD_WITHOUT_PACKAGES: u32 = 34;

/// What the votes agree on. `Display` gives the header, after its first line.
pub(super) struct Terms<'a> {
    /// By identity.
    pub(super) votes: &'a [&'a Vote],
    pub(super) authorities: usize,
    pub(super) method: u32,
    pub(super) lifetime: Lifetime,
    pub(super) flags: Vec<&'a str>,
    parameters: BTreeMap<&'a str, i32>,
    /// Whether an earlier round, which failed, had this one's place in the shared randomness.
    pub(super) is_second_try: bool,
}

impl<'a> Terms<'a> {
    pub(super) fn agree(votes: &'a [&'a Vote], authorities: usize) -> Self {
        let headers = || votes.iter().map(|vote| &*vote.header);
        let has_support = |method: &&u32| {
            headers().filter(|one| one.methods.contains(method)).count() > votes.len() * 2 / 3
        };
        let method = headers()
            .flat_map(|one| &one.methods)
            .filter(has_support)
            .max();
        let time = |pick: fn(Lifetime) -> u64| {
            median(headers().map(|one| pick(one.lifetime))).unwrap_or(0)
        };
        let flags = headers()
            .flat_map(|one| &one.flags)
            .map(String::as_str)
            .chain(["NoEdConsensus"]);

        let mut opinions = BTreeMap::<&str, Vec<i32>>::new();
        for (name, value) in headers().flat_map(|one| &one.parameters) {
            opinions.entry(name).or_default().push(*value);
        }
        let parameters = opinions
            .into_iter()
            .filter(|(_, values)| values.len() > authorities / 2 || values.len() >= 3);
        Self {
            votes,
            authorities,
            is_second_try: false,
            method: *method
                .filter(|method| METHODS.contains(method))
                .unwrap_or(METHODS.end()),
            lifetime: Lifetime {
                valid_after: time(|one| one.valid_after),
                fresh_until: time(|one| one.fresh_until),
                valid_until: time(|one| one.valid_until),
            },
            flags: flags.collect::<BTreeSet<_>>().into_iter().collect(),
            parameters: parameters
                .filter_map(|(name, values)| Some((name, median(values)?)))
                .collect(),
        }
    }

    pub(super) fn parameter(&self, name: &str, default: i32) -> i32 {
        *self.parameters.get(name).unwrap_or(&default)
    }

    pub(super) fn is_majority(&self, count: usize) -> bool {
        count > self.authorities / 2
    }

    fn headers(&self) -> impl Iterator<Item = &'a Header> + Clone + use<'a> {
        self.votes.iter().map(|vote| &*vote.header)
    }

    /// Those in more than half of the votes that have any list.
    fn versions(&self, kind: usize) -> String {
        let lists = self
            .headers()
            .filter_map(|one| one.versions[kind].as_deref());
        let distinct = |list: &'a str| {
            list.split(',')
                .map(str::trim)
                .filter(|word| !word.is_empty())
                .collect::<BTreeSet<_>>()
        };
        let mut all: Vec<_> = lists.clone().flat_map(distinct).collect();
        all.sort_by(|a, b| Version::compare(a, b));
        let half = lists.count() / 2;
        let agreed = all.chunk_by(|a, b| a == b).filter(|run| run.len() > half);
        agreed.map(|run| run[0]).collect::<Vec<_>>().join(",")
    }

    /// For each name and version that three list, the line that most of those have.
    fn packages(&self) -> BTreeSet<&'a str> {
        let mut opinions = BTreeMap::<_, Vec<&str>>::new();
        for header in self
            .headers()
            .filter(|_| self.method < FIRST_METHOD_WITHOUT_PACKAGES)
        {
            let own = header
                .packages
                .iter()
                .filter_map(|line| Some((package_name(line)?, line)));
            for (name, line) in own.collect::<BTreeMap<_, _>>() {
                opinions.entry(name).or_default().push(line);
            }
        }
        let agreed = opinions.into_values().filter_map(|lines| {
            let listed = lines.len();
            commonest(lines).filter(|(_, count)| listed >= 3 && *count > listed / 2)
        });
        agreed.map(|(line, _)| line).collect()
    }

    /// A new value needs more agreement than one that is carried over.
    fn random_values(&self) -> Values {
        let Lifetime {
            valid_after,
            fresh_until,
            ..
        } = self.lifetime;
        let is_new = !self.is_second_try
            && (valid_after / fresh_until.saturating_sub(valid_after).max(1))
                .is_multiple_of(ROUNDS);
        let demanded = self.parameters.get("AuthDirNumSRVAgreements");
        let demanded = demanded.map_or(self.authorities * 2 / 3, |count| *count.max(&0) as usize);
        Values([0, 1].map(|which| {
            let values = self.headers().filter_map(|one| one.values.0[which]);
            let (bytes, count) = commonest(values.clone().map(|value| value.bytes))?;
            let is_agreed = self.is_majority(count) && (!is_new || count >= demanded);
            values
                .into_iter()
                .find(|value| is_agreed && value.bytes == bytes)
        }))
    }

    fn write_sources(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sources = Vec::new();
        for vote in self.votes {
            let Header {
                nickname,
                location,
                contact,
                ..
            } = &*vote.header;
            let [identity, digest] = [vote.identity(), vote.digest].map(hex::encode_upper);
            let text = format!(
                "dir-source {nickname} {identity} {location}\ncontact {contact}\nvote-digest {digest}\n"
            );
            sources.push((identity, text));
            if let Some(identity) = vote.header.legacy_identity.map(hex::encode_upper) {
                let text = format!("dir-source {nickname}-legacy {identity} {location}\n");
                sources.push((identity, text));
            }
        }
        sources.sort();
        sources.iter().try_for_each(|(_, text)| f.write_str(text))
    }
}

impl fmt::Display for Terms<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "vote-status consensus\nconsensus-method {}\n{}",
            self.method, self.lifetime
        )?;
        let [vote, distribution] =
            [0, 1].map(|which| median(self.headers().map(|one| one.delays[which])).unwrap_or(0));
        writeln!(f, "voting-delay {vote} {distribution}")?;
        writeln!(
            f,
            "client-versions {}\nserver-versions {}",
            self.versions(0),
            self.versions(1)
        )?;
        self.packages()
            .iter()
            .try_for_each(|line| writeln!(f, "package {line}"))?;
        writeln!(f, "known-flags {}", self.flags.join(" "))?;
        for (at, keyword) in PROTOCOL_KEYWORDS.iter().enumerate() {
            let threshold = match keyword.starts_with("required") {
                true => (2 * self.authorities).div_ceil(3),
                false => self.authorities.div_ceil(2),
            };
            let lists = self
                .headers()
                .filter_map(|one| Protocols::parse(one.protocols[at].as_deref()?));
            writeln!(f, "{keyword} {}", Protocols::agreed(lists, threshold))?;
        }
        // With the equals sign, `a1=` comes before `a=`.
        let words: BTreeSet<_> = self
            .parameters
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        if !words.is_empty() {
            writeln!(f, "params {}", Vec::from_iter(words).join(" "))?;
        }
        write!(f, "{}", self.random_values())?;
        self.write_sources(f)
    }
}

/// The name and version in a well-formed `package` line.
fn package_name(line: &str) -> Option<(&str, &str)> {
    let is_digest = |word: &&str| {
        word.split_once('=').is_some_and(|(name, value)| {
            !name.is_empty() && !value.is_empty() && !value.contains('=')
        })
    };
    let words: Vec<_> = line.split(' ').collect();
    let [name, version, _url, digests @ ..] = &words[..] else {
        return None;
    };
    (!words.contains(&"") && !digests.is_empty() && digests.iter().all(is_digest))
        .then_some((name, version))
}
