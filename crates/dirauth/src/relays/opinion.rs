//! What our vote says of the relays (dir-spec §3.4.1).

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;
use std::sync::Arc;

use super::flags::{Merits, Thresholds};
use super::{Relay, Relays, TEST_PERIOD};
use crate::consensus::METHODS;
use crate::document::{Descriptor, FIRST_METHOD_WITH_FAMILY_IDS, Ipv6Port, Marks, base64};
use crate::{Config, HOUR, Id, RelaySet, Vote};

/// The most that a relay is believed to carry on its own word, in bytes a second.
const MOST_BELIEVED: u32 = 10_000_000;
const STALE_AGE: u64 = 18 * HOUR;
/// Leaves room for a vote's header and signature.
const LONGEST_ENTRIES: usize = Vote::LONGEST - (256 << 10);

/// What the judgement depends on, besides the relays.
pub(crate) struct Circumstances<'a> {
    pub(crate) now: u64,
    pub(crate) config: &'a Config,
    /// How long this authority has been up.
    pub(crate) awake: u64,
    pub(crate) measured: Option<&'a HashMap<Id, u32>>,
    /// The consensus's bounds on the threshold for Fast, in bytes a second.
    pub(crate) fast_range: [u64; 2],
}

pub(crate) struct Opinion {
    /// `known-flags` and `flag-thresholds`.
    pub(crate) header: String,
    pub(crate) entries: String,
    pub(crate) count: usize,
    /// Those that may get into the consensus, and so have to be served for longer.
    pub(crate) running: Vec<Arc<Descriptor>>,
}

struct Candidate<'a> {
    relay: &'a Relay,
    marks: Marks,
    is_authority: bool,
    is_running: bool,
    is_sybil: bool,
    is_attested: bool,
    /// In kilobytes a second.
    measured: Option<u32>,
    /// The same, or else an earlier file's.
    remembered: Option<u32>,
    merits: Merits,
}

impl Circumstances<'_> {
    fn knows_running(&self) -> bool {
        self.awake > self.config.flags.time_to_learn_reachability
    }

    /// In order. The second of each pair says whether this authority votes on it.
    fn known_flags(&self) -> [(&'static str, bool); 14] {
        let rules = &self.config.flags;
        [
            ("Authority", true),
            ("BadExit", rules.lists_bad_exits),
            ("Enclave", self.config.trust.checks_quotes),
            ("Exit", true),
            ("Fast", true),
            ("Guard", true),
            ("HSDir", true),
            ("MiddleOnly", rules.lists_middle_only),
            ("Running", self.knows_running()),
            ("Stable", true),
            ("StaleDesc", true),
            ("Sybil", true),
            ("V2Dir", true),
            ("Valid", true),
        ]
    }
}

impl Relays {
    pub(crate) fn opinion(&mut self, at: &Circumstances<'_>) -> Opinion {
        let (config, rules) = (at.config, &at.config.flags);
        let admitted = self.held.values().filter(|relay| relay.is_admitted(config));
        let mut all: Vec<_> = admitted.map(|relay| Candidate::new(at, relay)).collect();
        // The best keep their places wherever there are too many.
        all.sort_by_key(|one| {
            Reverse((
                one.is_authority,
                one.is_running,
                one.remembered
                    .unwrap_or(one.relay.descriptor.bandwidth() / 1000),
            ))
        });
        beyond(
            &mut all,
            config.relays_per_address,
            |one| Some(one.relay.descriptor.router.address),
            |one| one.is_sybil = true,
        );
        beyond(
            &mut all,
            config.relays_per_address,
            |one| one.relay.descriptor.ipv6.map(|port| *port.ip()),
            |one| one.is_sybil = true,
        );
        beyond(
            &mut all,
            config.relays_per_cpu,
            |one| one.relay.standing.proof().map(|proof| proof.cpu),
            |one| one.is_attested = false,
        );
        all.retain(|one| one.is_attested || !config.trust.only_attested_relays);

        let cap = u32::try_from(config.enclave_bandwidth_cap).unwrap_or(u32::MAX);
        for one in all
            .iter_mut()
            .filter(|one| one.is_attested && cap > 0 && one.remembered.is_none())
        {
            one.measured = Some(one.relay.descriptor.bandwidth().min(cap) / 1000);
            one.remembered = one.measured;
        }
        let ignores_claims = all.iter().filter(|one| one.remembered.is_some()).count()
            > rules.enough_measured as usize;
        for one in &mut all {
            let identity = &one.relay.descriptor.router.identity;
            self.history
                .update(identity, |uptime| one.record(at, uptime));
            one.merits.reliability = self.history.figures(at.now, identity);
            one.merits.bandwidth = one
                .remembered
                .or((!ignores_claims).then(|| one.claimed()))
                .unwrap_or(0)
                .into();
        }
        let (least_counted, least_fast) = match config.is_test_network {
            true => (rules.testing_least_counted / 1000, rules.testing_least_fast),
            false => (4, at.fast_range[0]),
        };
        let counts = |one: &&Candidate<'_>| {
            one.is_active()
                && !one.is_sybil
                && one.merits.bandwidth >= least_counted as f64
                && (one.remembered.is_some() || !ignores_claims)
        };
        let active: Vec<_> = all.iter().filter(counts).map(|one| one.merits).collect();
        let thresholds = Thresholds::new(
            rules,
            &active,
            [least_fast, at.fast_range[1].max(least_fast)],
            self.history.is_long_enough(),
        );

        let (mut room, mut entries) = (LONGEST_ENTRIES, Vec::new());
        for one in &all {
            let entry = one.entry(
                at,
                one.flags(
                    at,
                    &thresholds,
                    self.history
                        .run_length(at.now, &one.relay.descriptor.router.identity),
                ),
            );
            let Some(left) = room.checked_sub(entry.len()) else {
                break;
            };
            room = left;
            entries.push((one.relay.descriptor.router.identity, entry));
        }
        entries.sort_unstable();
        let known = at
            .known_flags()
            .into_iter()
            .filter_map(|(flag, is_known)| is_known.then_some(flag));
        let running = all.iter().filter(|one| one.is_running && !one.is_sybil);
        Opinion {
            header: format!(
                "known-flags {}\nflag-thresholds {thresholds} ignoring-advertised-bws={}\n",
                known.collect::<Vec<_>>().join(" "),
                u8::from(ignores_claims),
            ),
            count: entries.len(),
            entries: entries.into_iter().map(|(_, entry)| entry).collect(),
            running: running.map(|one| one.relay.descriptor.clone()).collect(),
        }
    }
}

/// Marks each candidate that comes after `limit` others with the same key.
fn beyond<'a, K: Eq + Hash>(
    all: &mut [Candidate<'a>],
    limit: u32,
    key: fn(&Candidate<'a>) -> Option<K>,
    mark: fn(&mut Candidate<'a>),
) {
    let mut counts = HashMap::new();
    for one in all.iter_mut().filter(|_| limit > 0) {
        if let Some(count) = key(one).map(|key| counts.entry(key).or_insert(0)) {
            *count += 1;
            if *count > limit {
                mark(one);
            }
        }
    }
}

impl<'a> Candidate<'a> {
    fn new(at: &Circumstances<'_>, relay: &'a Relay) -> Self {
        let (config, descriptor) = (at.config, &relay.descriptor);
        let marks = config
            .approvals
            .marks(&descriptor.router, &descriptor.ed25519);
        let measured = at
            .measured
            .and_then(|file| file.get(&descriptor.router.identity))
            .copied();
        Self {
            relay,
            marks,
            measured,
            remembered: measured.or(relay
                .measured
                .filter(|(_, until)| at.now <= *until)
                .map(|(speed, _)| speed)),
            is_authority: config.authority_of(&descriptor.router.identity).is_some(),
            is_running: relay.is_running(at.now, config),
            is_sybil: false,
            is_attested: relay.standing.proof().is_some(),
            merits: Merits {
                uptime: (descriptor.uptime + at.now.saturating_sub(descriptor.router.published))
                    as f64,
                is_good_exit: descriptor.is_exit[usize::from(config.allows_private_addresses)]
                    && !marks.has(Marks::BAD_EXIT),
                ..Merits::default()
            },
        }
    }

    fn claimed(&self) -> u32 {
        self.relay.descriptor.bandwidth().min(MOST_BELIEVED) / 1000
    }

    fn is_active(&self) -> bool {
        self.is_running && !self.marks.has(Marks::INVALID) && !self.relay.descriptor.is_hibernating
    }

    /// A relay went down, for all we know, at the first test after the last that it passed.
    fn record(&self, at: &Circumstances<'_>, uptime: &mut super::uptime::Uptime) {
        if self.is_sybil {
            uptime.go_down(at.now);
            uptime.up = 0.0;
        } else if self.is_running {
            uptime.go_up(at.now);
        } else if at.knows_running() {
            uptime.go_down(
                self.relay.reached[0].map_or(at.now, |time| at.now.min(time + TEST_PERIOD)),
            );
        }
    }

    /// In the order of [`Circumstances::known_flags`].
    fn flags(
        &self,
        at: &Circumstances<'_>,
        thresholds: &Thresholds<'_>,
        run_length: u64,
    ) -> [bool; 14] {
        let (config, rules, descriptor) = (at.config, &at.config.flags, &self.relay.descriptor);
        let (is_fast, is_stable) = (
            thresholds.is_fast(&self.merits),
            thresholds.is_stable(&self.merits),
        );
        let is_middle_only = rules.lists_middle_only && self.marks.has(Marks::MIDDLE_ONLY);
        let may = |mark| !is_middle_only && !self.marks.has(mark);
        // Our own count of its uptime matters only once we have been up for long enough to have one.
        let seen_up = if at.awake > rules.hsdir_uptime.saturating_add(rules.hsdir_uptime / 10) {
            run_length
        } else {
            u64::MAX
        };
        let is_hsdir = descriptor.offers_hsdir
            && is_fast
            && is_stable
            && self.is_active()
            && seen_up.min(self.merits.uptime as u64) >= rules.hsdir_uptime;
        let decide = |(chosen, is_strict): &(RelaySet, bool), is_earned: bool| {
            chosen.contains(&descriptor.router) || (is_earned && !is_strict)
        };
        let honest = |has: bool| has && !self.is_sybil;
        [
            honest(self.is_authority),
            is_middle_only || self.marks.has(Marks::BAD_EXIT),
            self.is_attested,
            honest(decide(
                &rules.exits,
                !is_middle_only && descriptor.is_exit[usize::from(config.allows_private_addresses)],
            )),
            honest(is_fast),
            honest(decide(
                &rules.guards,
                rules.named_guards.contains(&descriptor.router)
                    || (may(Marks::NO_GUARD)
                        && descriptor.is_cache
                        && thresholds.is_guard(&self.merits)),
            )),
            honest(decide(
                &rules.hsdirs,
                may(Marks::NO_HSDIR) && descriptor.is_cache && is_hsdir,
            )),
            is_middle_only,
            honest(self.is_running),
            honest(is_stable),
            descriptor.router.published + STALE_AGE < at.now,
            self.is_sybil,
            honest(may(Marks::NO_V2DIR) && descriptor.is_cache),
            honest(!self.marks.has(Marks::INVALID)),
        ]
    }

    fn entry(&self, at: &Circumstances<'_>, flags: [bool; 14]) -> String {
        let descriptor = &self.relay.descriptor;
        let mut out = descriptor.router.to_string();
        let has_ipv6 =
            self.relay.is_reached(at.now, true) || at.config.is_own(&descriptor.router.identity);
        if let Some(port) = descriptor.ipv6.filter(|_| at.config.has_ipv6 && has_ipv6) {
            out += &Ipv6Port(port).to_string();
        }
        out.push('s');
        for ((flag, _), _) in at
            .known_flags()
            .into_iter()
            .zip(flags)
            .filter(|((_, is_known), has)| *is_known && *has)
        {
            out.extend([" ", flag]);
        }
        if let Some(version) = &descriptor.version {
            out.extend(["\nv ", version]);
        }
        let _ = write!(
            out,
            "\npr {}\nw Bandwidth={}",
            descriptor.protocols,
            self.claimed()
        );
        if let Some(measured) = self.measured {
            // An authority is spared clients' traffic by being left unmeasured.
            let _ = write!(
                out,
                " Measured{}={measured}",
                if self.is_authority {
                    "ButAuthority"
                } else {
                    ""
                }
            );
        }
        let (key, figures) = (base64(&descriptor.ed25519), self.merits.reliability);
        let _ = writeln!(out, "\np {}\nid ed25519 {key}", descriptor.summary);
        let _ = writeln!(
            out,
            "stats wfu={:.6} tk={:.0} mtbf={:.0}",
            figures.wfu, figures.time_known, figures.mtbf
        );
        let digest = |method: &u32| {
            descriptor.microdescriptors[usize::from(*method >= FIRST_METHOD_WITH_FAMILY_IDS)].digest
        };
        for methods in Vec::from_iter(METHODS).chunk_by(|a, b| digest(a) == digest(b)) {
            let list: Vec<_> = methods.iter().map(u32::to_string).collect();
            let _ = writeln!(
                out,
                "m {} sha256={}",
                list.join(","),
                base64(&digest(&methods[0]))
            );
        }
        out
    }
}
