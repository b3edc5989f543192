//! The flags that depend on how a relay compares with the others (dir-spec §3.4.2).

use std::fmt;

use super::uptime::Reliability;
use crate::FlagRules;

/// In kilobytes a second, as all bandwidths here are: half of what a relay is meant to offer.
const HALF_OF_LEAST_RATE: f64 = 38.0;

/// A relay's figures.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Merits {
    pub(super) bandwidth: f64,
    /// As it claims.
    pub(super) uptime: f64,
    pub(super) reliability: Reliability,
    pub(super) is_good_exit: bool,
}

/// `Display` gives the arguments of `flag-thresholds`.
pub(super) struct Thresholds<'a> {
    rules: &'a FlagRules,
    stable_uptime: f64,
    stable_mtbf: f64,
    fast: f64,
    guard_wfu: f64,
    guard_time_known: f64,
    /// Among all, and among those that are no exits.
    guard_bandwidth: [f64; 2],
    has_history: bool,
}

impl<'a> Thresholds<'a> {
    /// `active` are the relays that count, and `fast_range` is in bytes a second.
    pub(super) fn new(
        rules: &'a FlagRules,
        active: &[Merits],
        fast_range: [u64; 2],
        has_history: bool,
    ) -> Self {
        let of = |pick: fn(&Merits) -> f64| Ranking::new(active.iter().map(pick));
        let bandwidths = of(|one| one.bandwidth);
        let slow = Some(bandwidths.at(0.125)).filter(|&slow| slow >= HALF_OF_LEAST_RATE);
        let [least, most] = fast_range.map(kilobytes);
        let guarantee = if rules.fast_guarantee == 0 {
            most
        } else {
            kilobytes(rules.fast_guarantee)
        };
        let time_known = of(|one| one.reliability.time_known)
            .at(0.125)
            .min(rules.guard_time_known_guarantee as f64);
        let familiar = active
            .iter()
            .map(|one| one.reliability)
            .filter(|one| one.time_known >= time_known);
        let others = Ranking::new(
            active
                .iter()
                .filter(|one| !one.is_good_exit)
                .map(|one| one.bandwidth),
        );
        Self {
            rules,
            stable_uptime: of(|one| one.uptime).median(),
            stable_mtbf: of(|one| one.reliability.mtbf).median(),
            fast: slow
                .unwrap_or(bandwidths.at(0.25))
                .max(least)
                .min(most)
                .min(guarantee),
            guard_wfu: Ranking::new(familiar.map(|one| one.wfu))
                .median()
                .min(rules.guard_uptime_guarantee),
            guard_time_known: time_known,
            guard_bandwidth: [bandwidths, others]
                .map(|ranking| ranking.at(rules.guard_bandwidth_rank)),
            has_history,
        }
    }

    pub(super) fn is_fast(&self, relay: &Merits) -> bool {
        relay.bandwidth >= self.fast
    }

    pub(super) fn is_stable(&self, relay: &Merits) -> bool {
        match self.has_history {
            true => {
                relay.reliability.mtbf
                    >= self
                        .stable_mtbf
                        .min(self.rules.stable_mtbf_guarantee as f64)
            }
            false => {
                relay.uptime
                    >= self
                        .stable_uptime
                        .min(self.rules.stable_uptime_guarantee as f64)
            }
        }
    }

    /// It also has to be a directory cache.
    pub(super) fn is_guard(&self, relay: &Merits) -> bool {
        let guarantee = Some(self.rules.guard_bandwidth_guarantee)
            .filter(|&bytes| bytes > 0)
            .map(kilobytes);
        self.is_fast(relay)
            && self.is_stable(relay)
            && self
                .guard_bandwidth
                .into_iter()
                .chain(guarantee)
                .any(|enough| relay.bandwidth >= enough)
            && relay.reliability.wfu >= self.guard_wfu
            && relay.reliability.time_known >= self.guard_time_known
    }
}

impl fmt::Display for Thresholds<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [with_exits, without] = self.guard_bandwidth.map(|kilobytes| 1000.0 * kilobytes);
        write!(
            f,
            "stable-uptime={:.0} stable-mtbf={:.0} ",
            self.stable_uptime, self.stable_mtbf
        )?;
        write!(
            f,
            "fast-speed={:.0} guard-wfu={:.3}% ",
            1000.0 * self.fast,
            100.0 * self.guard_wfu
        )?;
        write!(
            f,
            "guard-tk={:.0} guard-bw-inc-exits={with_exits:.0} ",
            self.guard_time_known
        )?;
        write!(
            f,
            "guard-bw-exc-exits={without:.0} enough-mtbf={}",
            u8::from(self.has_history)
        )
    }
}

fn kilobytes(bytes: u64) -> f64 {
    (bytes / 1000) as f64
}

/// Values in order. Of none, every rank is 0.
struct Ranking(Vec<f64>);

impl Ranking {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_unstable_by(f64::total_cmp);
        Self(values)
    }

    /// The value that this fraction of them lie below.
    fn at(&self, fraction: f64) -> f64 {
        let index = (self.0.len() as f64 * fraction) as usize;
        *self.0.get(index).or(self.0.last()).unwrap_or(&0.0)
    }

    fn median(&self) -> f64 {
        *self
            .0
            .get(self.0.len().saturating_sub(1) / 2)
            .unwrap_or(&0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, DAY};

    /// Eighty relays, each better than the last at everything. The best eight are exits.
    fn network(kilobytes: f64, seconds: f64) -> Vec<Merits> {
        let relay = |rank: u8| Merits {
            bandwidth: kilobytes * f64::from(rank),
            uptime: seconds * f64::from(81 - rank),
            reliability: Reliability {
                mtbf: seconds * f64::from(rank),
                wfu: 0.5 + f64::from(rank) / 200.0,
                time_known: seconds * f64::from(rank),
            },
            is_good_exit: rank > 72,
        };
        (1..=80).map(relay).collect()
    }

    /// How many are Fast, Stable and Guard.
    fn counts(relays: &[Merits], has_history: bool) -> [usize; 3] {
        let rules = Config::new([0; 20], Vec::new()).flags;
        let thresholds = Thresholds::new(&rules, relays, [4, i32::MAX as u64], has_history);
        [
            Thresholds::is_fast,
            Thresholds::is_stable,
            Thresholds::is_guard,
        ]
        .map(|has| {
            relays
                .iter()
                .filter(|relay| has(&thresholds, relay))
                .count()
        })
    }

    #[test]
    fn seven_eighths_are_fast_half_are_stable_and_the_top_quarter_are_guards() {
        assert_eq!(counts(&network(5.0, 100.0), true), [70, 41, 26]);
    }

    #[test]
    fn in_a_slow_network_only_three_quarters_are_fast() {
        assert_eq!(counts(&network(1.0, 100.0), true)[0], 60);
    }

    #[test]
    fn the_guarantees_hold_however_good_the_others_are() {
        assert_eq!(counts(&network(60.0, DAY as f64), true), [79, 76, 37]);
    }

    #[test]
    fn a_new_authority_goes_by_the_uptimes_that_relays_claim() {
        assert_eq!(counts(&network(5.0, 100.0), false), [70, 41, 0]);
    }
}
