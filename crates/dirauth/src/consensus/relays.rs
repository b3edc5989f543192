//! Which relays a consensus lists, and what it says of each.
//!
//! Votes are in order of identity, so they are merged as they are read, one relay at a time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;

use super::header::Terms;
use super::tally::{commonest, commonest_by, median};
use super::weights::Totals;
use crate::Id;
use crate::document::{Entry, Header, Ipv6Port, Router, Time, Version, base64};

const FIRST_METHOD_WITHOUT_DATES: u32 = 33;
/// What stands in a microdescriptor consensus for every date, so that diffs are small: 2038-01-01.
const NO_DATE: u64 = 2_145_916_800;

/// An entry, and which vote it is from.
type Opinion<'a> = (usize, Entry<'a>);

/// Adds the relays to both flavours. Gives their number, and the bandwidth of each kind.
pub(super) fn write(terms: &Terms<'_>, texts: &mut [String; 2]) -> (usize, Totals) {
    let method = terms.method.to_string();
    let mut readers: Vec<_> = terms
        .votes
        .iter()
        .map(|vote| vote.entries(&method).peekable())
        .collect();
    let (judge, mut opinions) = (Judge::new(terms), Vec::new());
    let (mut count, mut totals) = (0, Totals::default());
    while let Some(identity) = readers
        .iter_mut()
        .filter_map(|reader| Some(reader.peek()?.router.identity))
        .min()
    {
        opinions.clear();
        for (voter, reader) in readers.iter_mut().enumerate() {
            opinions.extend(
                reader
                    .next_if(|entry| entry.router.identity == identity)
                    .map(|entry| (voter, entry)),
            );
        }
        count += usize::from(judge.write(&mut opinions, texts, &mut totals).is_some());
    }
    (count, totals)
}

struct Judge<'a> {
    terms: &'a Terms<'a>,
    /// For each flag, its bit in each vote, and how many votes know it.
    bits: Vec<(Vec<u64>, usize)>,
    /// Who owns each nickname that any vote calls Named or Unnamed, if anyone does.
    owners: HashMap<String, Option<Id>>,
    /// The most that a relay gets which too few have measured, if enough measure at all.
    unmeasured_cap: Option<u32>,
}

impl<'a> Judge<'a> {
    fn new(terms: &'a Terms<'a>) -> Self {
        let bits = terms.flags.iter().map(|flag| {
            let bits: Vec<_> = terms
                .votes
                .iter()
                .map(|vote| vote.header.bit_of(flag))
                .collect();
            let knowing = bits.iter().filter(|&&bit| bit != 0).count();
            (bits, knowing)
        });
        let measuring = terms
            .votes
            .iter()
            .filter(|vote| vote.has_measurements)
            .count();
        Self {
            terms,
            bits: bits.collect(),
            owners: owners(terms),
            unmeasured_cap: (measuring > 2).then(|| {
                terms
                    .parameter("maxunmeasuredbw", 20)
                    .cast_unsigned()
                    .max(1)
            }),
        }
    }

    /// `None` if the relay is left out.
    fn write(
        &self,
        opinions: &mut Vec<Opinion<'_>>,
        [full, micro]: &mut [String; 2],
        totals: &mut Totals,
    ) -> Option<()> {
        // Where most agree on the Ed25519 identity, those who name another are of another relay.
        let key = commonest(opinions.iter().filter_map(|(_, entry)| entry.ed25519));
        let key = key.filter(|(_, count)| self.terms.is_majority(*count));
        opinions.retain(|(_, entry)| {
            key.zip(entry.ed25519)
                .is_none_or(|((agreed, _), own)| agreed == own)
        });
        self.terms.is_majority(opinions.len()).then_some(())?;

        let entries = || opinions.iter().map(|(_, entry)| entry);
        let (chosen, _) = commonest_by(entries().map(|entry| &entry.router), |a, b| {
            preference(a).cmp(&preference(b))
        })?;
        let agreeing = || entries().filter(|entry| entry.router == *chosen);
        let mut router = Router {
            nickname: self.bound_name(opinions).unwrap_or(chosen.nickname),
            ..*chosen
        };
        let flags = self.flags(opinions, &router, key.is_some())?;
        let has = |flag| flags.contains(&flag);

        let ports = agreeing()
            .filter_map(|entry| entry.ipv6)
            .filter(|port| port.port() != 0 && !port.ip().is_unspecified());
        let ipv6 = commonest_by(ports, |a, b| (a.ip(), b.port()).cmp(&(b.ip(), a.port())));
        let ipv6 = ipv6.map_or(String::new(), |(port, _)| Ipv6Port(port).to_string());
        let mut shared = format!("s {}\n", flags.join(" "));
        if let Some((version, _)) =
            commonest_by(entries().filter_map(|entry| entry.version), |a, b| {
                Version::compare(a, b)
            })
        {
            let _ = writeln!(shared, "v {version}");
        }
        let _ = writeln!(
            shared,
            "pr {}",
            commonest(entries().map(|entry| entry.protocols))?.0
        );

        let of_three = |pick: fn(&Entry<'_>) -> Option<u32>| {
            median(entries().filter_map(pick)).filter(|_| entries().filter_map(pick).count() > 2)
        };
        let measured = of_three(|entry| entry.measured);
        let claimed = || {
            Some(
                median(entries().filter_map(|entry| entry.bandwidth))?
                    .min(self.unmeasured_cap.unwrap_or(u32::MAX)),
            )
        };
        if let Some(bandwidth) = measured.or_else(claimed).map(u32::cast_signed) {
            let fraction = of_three(|entry| entry.guard_fraction).filter(|_| has("Guard"));
            totals.add(
                bandwidth,
                has("Guard"),
                has("Exit") && !has("BadExit"),
                fraction,
            );
            let unmeasured = if measured.is_none() {
                " Unmeasured=1"
            } else {
                ""
            };
            let fraction = fraction.map_or(String::new(), |part| format!(" GuardFraction={part}"));
            let _ = writeln!(shared, "w Bandwidth={bandwidth}{unmeasured}{fraction}");
        }

        let _ = write!(full, "{router}{ipv6}{shared}");
        let of_descriptor = entries().filter(|entry| entry.router.digest == chosen.digest);
        let summary = commonest(of_descriptor.filter_map(|entry| entry.summary));
        if let Some((summary, _)) =
            summary.or_else(|| commonest(entries().filter_map(|entry| entry.summary)))
        {
            let _ = writeln!(full, "p {summary}");
        }
        let digest = commonest(agreeing().filter_map(|entry| entry.microdescriptor));
        if let Some((digest, _)) = digest.filter(|(digest, _)| *digest != [0; 32]) {
            if self.terms.method >= FIRST_METHOD_WITHOUT_DATES {
                router.published = NO_DATE;
            }
            let Router {
                nickname,
                address,
                orport,
                dirport,
                ..
            } = router;
            let (identity, time, digest) = (
                base64(&router.identity),
                Time(router.published),
                base64(&digest),
            );
            let _ = write!(
                micro,
                "r {nickname} {identity} {time} {address} {orport} {dirport}\n{ipv6}m {digest}\n{shared}"
            );
        }
        Some(())
    }

    /// `None` unless they include Running and Valid.
    fn flags(
        &self,
        opinions: &[Opinion<'_>],
        router: &Router<&str>,
        has_agreed_key: bool,
    ) -> Option<Vec<&'a str>> {
        let owner = || self.owners.get(&router.nickname.to_ascii_lowercase());
        let is_earned = |(flag, (bits, knowing)): &(&&str, &(Vec<u64>, usize))| match **flag {
            "Named" => owner() == Some(&Some(router.identity)),
            "Unnamed" => owner().is_some_and(|owner| *owner != Some(router.identity)),
            "NoEdConsensus" => !has_agreed_key,
            _ => {
                opinions
                    .iter()
                    .filter(|(voter, entry)| entry.flags & bits[*voter] != 0)
                    .count()
                    > knowing / 2
            }
        };
        let all = self.terms.flags.iter().zip(&self.bits);
        let mut flags: Vec<_> = all.filter(is_earned).map(|(flag, _)| *flag).collect();
        if flags.contains(&"MiddleOnly") {
            flags.retain(|flag| !["BadExit", "Exit", "Guard", "HSDir", "V2Dir"].contains(flag));
            flags.extend(self.terms.flags.iter().find(|flag| **flag == "BadExit"));
            flags.sort_unstable();
        }
        (flags.contains(&"Running") && flags.contains(&"Valid")).then_some(flags)
    }

    /// The nickname under which votes call the relay Named, if they use only one.
    fn bound_name<'e>(&self, opinions: &[Opinion<'e>]) -> Option<&'e str> {
        let (bits, _) = &self.bits[self.terms.flags.binary_search(&"Named").ok()?];
        let mut names = opinions
            .iter()
            .filter(|(voter, entry)| entry.flags & bits[*voter] != 0)
            .map(|(_, entry)| entry.router.nickname);
        names
            .next()
            .filter(|first| names.all(|other| other == *first))
    }
}

/// Between descriptors with as many votes: the newest, and then the first in C tor's order.
fn preference<'a>(router: &Router<&'a str>) -> impl Ord + use<'a> {
    (
        router.published,
        Reverse(router.digest),
        router.nickname,
        Reverse(router.address),
        router.orport,
        router.dirport,
    )
}

/// No authority has voted on names for years, but every method still counts such votes.
fn owners(terms: &Terms<'_>) -> HashMap<String, Option<Id>> {
    let mut owners = HashMap::new();
    for flag in ["Named", "Unnamed"] {
        let knows = |header: &Header| header.bit_of(flag) != 0;
        for vote in terms.votes.iter().filter(|vote| knows(&vote.header)) {
            let bit = vote.header.bit_of(flag);
            for Entry { router, .. } in vote.entries("").filter(|entry| entry.flags & bit != 0) {
                let (is_named, claimant) = (flag == "Named", Some(router.identity));
                let owner = owners
                    .entry(router.nickname.to_ascii_lowercase())
                    .or_insert(claimant.filter(|_| is_named));
                if (*owner == claimant) != is_named {
                    *owner = None;
                }
            }
        }
    }
    owners
}
