//! When each step of a round is due (dir-spec §1.4).

use crate::{DAY, Timing};

/// What an authority does in a round, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// Read the bandwidth file, and ask for the descriptors of peers that are not attested.
    Prepare,
    Vote,
    FetchVotes,
    Compute,
    FetchSignatures,
    Publish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub(crate) valid_after: u64,
    pub(crate) interval: u64,
    vote_delay: u64,
    distribution_delay: u64,
}

impl Schedule {
    /// The first round to end after `now`. Rounds are counted from midnight, plus `offset`.
    pub(crate) fn after(now: u64, timing: Timing, offset: u32) -> Self {
        let interval = u64::from(timing.interval.max(1));
        let mut delays = [timing.vote_delay, timing.distribution_delay].map(u64::from);
        if delays[0] + delays[1] > interval / 2 {
            delays = [interval / 4; 2];
        }
        let mut into_day = (now % DAY / interval + 1) * interval;
        // Where the intervals do not fill the day, a short last one joins the one before it.
        if into_day + interval / 2 > DAY {
            into_day = DAY;
        }
        let mut valid_after = now - now % DAY + into_day + u64::from(offset);
        if valid_after > now + interval {
            valid_after -= interval;
        }
        Self {
            valid_after,
            interval,
            vote_delay: delays[0],
            distribution_delay: delays[1],
        }
    }

    pub(crate) fn due(&self, step: Step) -> u64 {
        let (vote, distribution) = (self.vote_delay, self.distribution_delay);
        self.valid_after.saturating_sub(match step {
            Step::Prepare => distribution + vote + vote.min(60),
            Step::Vote => distribution + vote,
            Step::FetchVotes => distribution + vote / 2,
            Step::Compute => distribution,
            Step::FetchSignatures => distribution / 2,
            Step::Publish => 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hourly_round_has_the_times_of_the_specification() {
        let round = Schedule::after(400 * DAY, Timing::new(3600, 300), 0);
        let steps = [
            Step::Vote,
            Step::FetchVotes,
            Step::Compute,
            Step::FetchSignatures,
            Step::Publish,
        ];
        assert_eq!(
            steps.map(|step| round.due(step) - 400 * DAY),
            [3000, 3150, 3300, 3450, 3600]
        );
    }

    #[test]
    fn the_next_round_always_ends_in_the_future() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let (now, interval) = (400 * DAY + rng.u64(..DAY), rng.u32(5..=86_400));
            let offset = rng.u32(..=interval);
            let round = Schedule::after(now, Timing::new(interval, 2), offset);
            assert!((now + 1..=now + 2 * round.interval).contains(&round.valid_after));
        }
        let shifted =
            |now| Schedule::after(400 * DAY + now, Timing::new(10, 2), 3).valid_after % DAY;
        assert_eq!([2, 3, 12].map(shifted), [3, 13, 13]);
    }
}
