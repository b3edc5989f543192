//! Counts the bandwidth that the descriptor reports (dir-spec §2.1.1, "bandwidth").
//!
//! Only bytes that passed TLS's authentication count as read, so junk or replayed records from
//! the host add nothing.

use crate::Now;

/// The seconds for which a rate must be sustained.
const SPAN: usize = 10;
/// The days for which a peak is remembered.
const DAYS: usize = 5;
const DAY: u64 = 86_400;

/// How much the relay has been seen to carry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Bytes a second: the lesser of the two directions' peaks.
    pub(crate) observed: u64,
}

#[derive(Default)]
pub(crate) struct Meter {
    second: u64,
    pub(crate) read: Direction,
    pub(crate) written: Direction,
}

#[derive(Default)]
pub(crate) struct Direction {
    current: u64,
    seconds: [u64; SPAN],
    daily_peaks: [u64; DAYS],
}

impl Meter {
    pub(crate) fn advance(&mut self, now: Now) {
        let second = now.monotonic().as_secs();
        if second > self.second {
            self.read.advance(self.second, second);
            self.written.advance(self.second, second);
            self.second = second;
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            observed: self.read.peak().min(self.written.peak()),
        }
    }
}

impl Direction {
    pub(crate) fn count(&mut self, bytes: usize) {
        self.current = self.current.saturating_add(bytes as u64);
    }

    fn advance(&mut self, from: u64, to: u64) {
        self.seconds[from as usize % SPAN] = std::mem::take(&mut self.current);
        let peak = &mut self.daily_peaks[(from / DAY) as usize % DAYS];
        *peak = (*peak).max(self.seconds.iter().map(|bytes| bytes / SPAN as u64).sum());
        for silent in (from + 1..to).take(SPAN) {
            self.seconds[silent as usize % SPAN] = 0;
        }
        for day in (from / DAY + 1..=to / DAY).take(DAYS) {
            self.daily_peaks[day as usize % DAYS] = 0;
        }
    }

    fn peak(&self) -> u64 {
        self.daily_peaks.into_iter().max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn the_lesser_sustained_peak_is_reported_for_five_days() {
        let mut meter = Meter::default();
        for second in 1..=20 {
            meter.read.count(if second == 7 { 14_000 } else { 4000 });
            meter.written.count(9000);
            meter.advance(at(second));
        }
        assert_eq!(meter.usage().observed, 5000);
        meter.advance(at(4 * DAY));
        assert_eq!(meter.usage().observed, 5000);
        meter.advance(at(5 * DAY));
        assert_eq!(meter.usage().observed, 0);
    }
}
