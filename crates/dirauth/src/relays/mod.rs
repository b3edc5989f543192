//! The relays that an authority knows: admitting them, testing them and judging them.

mod admission;
mod agenda;
mod attestation;
mod flags;
mod history;
mod opinion;
mod uptime;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

pub(crate) use self::admission::{Admitted, check_marks};
use self::agenda::Agenda;
pub(crate) use self::attestation::{Examiner, Proof, Standing};
pub(crate) use self::history::History;
pub(crate) use self::opinion::{Circumstances, Opinion};
use crate::document::{Bandwidths, Descriptor};
use crate::{Config, DAY, HOUR, Id};

/// Three times today's network.
const MAX_RELAYS: usize = 30_000;
/// A descriptor is voted on until it is this old.
const MAX_AGE: u64 = DAY;
/// From one reachability test of a relay to the next, and how long a success counts.
pub(crate) const TEST_PERIOD: u64 = 1280;
const REACHED_FOR: u64 = 45 * 60;

pub(crate) struct Relay {
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) extra_info: Option<Arc<str>>,
    pub(crate) standing: Standing,
    /// When it last proved its identities, by IPv4 and by IPv6.
    reached: [Option<u64>; 2],
    /// A scanner's last figure, and until when it counts for flags although later files lack it.
    measured: Option<(u32, u64)>,
}

#[derive(Default)]
pub(crate) struct Relays {
    held: BTreeMap<Id, Relay>,
    bytes: usize,
    pub(crate) history: History,
    /// When each is next tested for reachability. Those that are thought to be up have the first
    /// agenda to themselves, so that no number of silent addresses can delay their tests.
    pub(crate) tests: [Agenda; 2],
    /// When each one's quote is next looked at.
    pub(crate) examinations: Agenda,
    /// Those that have gone, and whose records have still to be removed.
    pub(crate) dropped: Vec<Id>,
}

impl Relay {
    /// Whether it is voted on and served. The others are kept for the reason why not.
    pub(crate) fn is_admitted(&self, config: &Config) -> bool {
        !config.trust.only_attested_relays || self.standing.proof().is_some()
    }

    fn is_reached(&self, now: u64, by_ipv6: bool) -> bool {
        self.reached[usize::from(by_ipv6)].is_some_and(|time| now < time + REACHED_FOR)
    }

    fn is_running(&self, now: u64, config: &Config) -> bool {
        let descriptor = &self.descriptor;
        // Its clock may be behind ours, so a test just after it went to sleep proves nothing.
        let has_woken =
            self.reached[0].is_some_and(|time| time >= descriptor.router.published + HOUR);
        let needs_ipv6 = config.has_ipv6 && descriptor.ipv6.is_some();
        if descriptor.is_hibernating && !has_woken {
            false
        } else if config.is_own(&descriptor.router.identity) || !config.tests_reachability {
            true
        } else {
            self.is_reached(now, false) && (!needs_ipv6 || self.is_reached(now, true))
        }
    }

    fn footprint(&self) -> usize {
        self.descriptor.footprint() + self.extra_info.as_ref().map_or(0, |text| text.len())
    }
}

impl Relays {
    pub(crate) fn get(&self, identity: &Id) -> Option<&Relay> {
        self.held.get(identity)
    }

    pub(crate) fn admitted<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = &'a Relay> {
        self.held.values().filter(|relay| relay.is_admitted(config))
    }

    pub(crate) fn set_standing(&mut self, now: u64, identity: &Id, standing: Standing) {
        if let Some(relay) = self.held.get_mut(identity) {
            // It may have been passed over for a test, while it was not admitted.
            let needs_test = standing.proof().is_some() && !relay.is_reached(now, false);
            relay.standing = standing;
            if needs_test {
                self.test_at(now, *identity, now);
            }
        }
    }

    pub(crate) fn test_at(&mut self, now: u64, identity: Id, time: u64) {
        if let Some(relay) = self.held.get(&identity) {
            let is_up = relay.is_reached(now, false) || self.history.run_length(now, &identity) > 0;
            self.tests[usize::from(is_up)].remove(&identity);
            self.tests[usize::from(!is_up)].set(identity, time);
        }
    }

    /// The relay has proved its identities at this ORPort, which it may since have left.
    pub(crate) fn reached(&mut self, now: u64, identity: &Id, orport: SocketAddr, penalty: u64) {
        let Some(relay) = self.held.get_mut(identity) else {
            return;
        };
        match orport {
            SocketAddr::V4(port) if port == relay.descriptor.orport() => {
                relay.reached[0] = Some(now);
                self.history.reached(now, identity, port, penalty);
                // Varied, so that the tests spread out after a start.
                self.test_at(
                    now,
                    *identity,
                    now + rand::random_range(TEST_PERIOD * 3 / 4..=TEST_PERIOD),
                );
            }
            SocketAddr::V6(port) if Some(port) == relay.descriptor.ipv6 => {
                relay.reached[1] = Some(now)
            }
            _ => {}
        }
    }

    pub(crate) fn remember(&mut self, file: &Bandwidths) {
        for (identity, relay) in &mut self.held {
            relay.measured = file
                .measured
                .get(identity)
                .map(|speed| (*speed, file.expires))
                .or(relay.measured);
        }
    }

    /// Drops those whose descriptors are too old, or are now refused.
    pub(crate) fn review(&mut self, now: u64, config: &Config) {
        let is_out = |relay: &Relay| admission::check(now, config, &relay.descriptor).is_err();
        let out: Vec<_> = self
            .held
            .iter()
            .filter(|(_, relay)| is_out(relay))
            .map(|(identity, _)| *identity)
            .collect();
        out.iter().for_each(|identity| self.remove(now, identity));
    }

    fn remove(&mut self, now: u64, identity: &Id) {
        if let Some(relay) = self.held.remove(identity) {
            self.bytes -= relay.footprint();
            self.tests
                .iter_mut()
                .for_each(|agenda| agenda.remove(identity));
            self.examinations.remove(identity);
            self.history.update(identity, |uptime| uptime.go_down(now));
            self.dropped.push(*identity);
        }
    }

    /// Anyone can make up relays, so those give way that are not running, or are too many at their
    /// address. A little more than is needed goes, so that a flood costs no search for each upload.
    fn make_room(&mut self, now: u64, config: &Config, keep: &Id, bytes: usize) -> bool {
        let fits = |relays: &Self, share: usize| {
            relays.held.len() < MAX_RELAYS / 100 * share
                && relays.bytes + bytes <= config.memory_limit / 100 * share
        };
        if !fits(self, 100) {
            let mut running: Vec<_> = self
                .admitted(config)
                .filter(|relay| relay.is_running(now, config))
                .map(|relay| &relay.descriptor.router)
                .collect();
            running.sort_by_cached_key(|router| {
                (
                    router.address,
                    Reverse(self.history.run_length(now, &router.identity)),
                )
            });
            let limit = Some(config.relays_per_address as usize)
                .filter(|&limit| limit > 0)
                .unwrap_or(usize::MAX);
            let useful = running
                .chunk_by(|a, b| a.address == b.address)
                .flat_map(|beside| beside.iter().take(limit));
            let useful: HashSet<_> = useful
                .map(|router| router.identity)
                .chain([*keep])
                .collect();
            let idle = self.held.keys().filter(|identity| {
                !useful.contains(*identity) && config.authority_of(identity).is_none()
            });
            let mut idle: Vec<_> = idle
                .map(|identity| (self.history.rank(identity), *identity))
                .collect();
            idle.sort_unstable();
            for (_, identity) in idle {
                if !fits(self, 98) {
                    self.remove(now, &identity);
                }
            }
        }
        fits(self, 100) || config.authority_of(keep).is_some()
    }
}
