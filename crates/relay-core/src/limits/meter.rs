//! Counts the bandwidth that the descriptor and extra-info report (dir-spec §2.1).
//!
//! Only cells of open circuits count, and the stream data in them. They have passed TLS's
//! authentication, so junk or replayed bytes from the host add nothing.

use crate::Now;

/// The seconds for which a rate must be sustained.
const SPAN: usize = 10;
/// Today, and the whole days that are reported.
const DAYS: usize = 6;
const DAY: u64 = 86_400;

/// Daily figures, for reading and for writing. Nothing finer is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct History {
    /// Days since 1970.
    pub(crate) today: u64,
    /// Today comes last.
    pub(crate) days: Vec<[Day; 2]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Day {
    pub(crate) total: u64,
    /// In bytes a second.
    pub(crate) peak: u64,
}

/// Bytes read, and bytes written.
#[derive(Default)]
pub(crate) struct Tally([u64; 2]);

impl Tally {
    #[inline]
    pub(crate) fn count_read(&mut self, bytes: usize) {
        self.0[0] = self.0[0].saturating_add(bytes as u64);
    }

    #[inline]
    pub(crate) fn count_written(&mut self, bytes: usize) {
        self.0[1] = self.0[1].saturating_add(bytes as u64);
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    second: u64,
    /// Bytes in the current second, and in each of the last few.
    current: [u64; 2],
    recent: [[u64; SPAN]; 2],
    pub(crate) history: History,
}

impl Meter {
    pub(crate) fn add(&mut self, tally: Tally) {
        self.current = [0, 1].map(|side| self.current[side].saturating_add(tally.0[side]));
    }

    pub(crate) fn advance(&mut self, now: Now) {
        let second = now.monotonic().as_secs();
        if second == self.second && !self.history.days.is_empty() {
            return;
        }
        for side in 0..2 {
            let (bytes, recent) = (
                std::mem::take(&mut self.current[side]),
                &mut self.recent[side],
            );
            recent[self.second as usize % SPAN] = bytes;
            if let Some(day) = self.history.days.last_mut().map(|day| &mut day[side]) {
                day.total = day.total.saturating_add(bytes);
                day.peak = day
                    .peak
                    .max(recent.iter().map(|bytes| bytes / SPAN as u64).sum());
            }
            (self.second + 1..second)
                .take(SPAN)
                .for_each(|silent| recent[silent as usize % SPAN] = 0);
        }
        self.second = second;
        self.history.turn_to(now);
    }
}

impl History {
    pub(crate) const MAX_DAYS: usize = DAYS;

    pub(crate) fn turn_to(&mut self, now: Now) {
        let today = now.unix() / DAY;
        let new_days = if self.days.is_empty() {
            1
        } else {
            today.saturating_sub(self.today)
        };
        self.days
            .extend((0..new_days).take(DAYS).map(|_| [Day::default(); 2]));
        self.days.drain(..self.days.len().saturating_sub(DAYS));
        self.today = today;
    }

    /// Bytes a second: the lesser of the two directions' peaks in the last five days.
    pub(crate) fn observed(&self) -> u64 {
        let peak = |side: usize| {
            self.days
                .iter()
                .rev()
                .take(DAYS - 1)
                .map(|day| day[side].peak)
                .max()
        };
        peak(0).min(peak(1)).unwrap_or(0)
    }

    /// When the last whole day ended, and the totals up to it in whole kilobytes, oldest first.
    pub(crate) fn totals(&self, side: usize) -> (u64, Vec<u64>) {
        let whole = self.days.split_last().map_or(&[][..], |(_, whole)| whole);
        (
            self.today * DAY,
            whole.iter().map(|day| day[side].total & !1023).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn the_lesser_sustained_peak_is_reported_for_five_days() {
        let mut meter = Meter::default();
        meter.advance(at(0));
        for second in 1..=20 {
            meter.add(Tally([if second == 7 { 14_000 } else { 4000 }, 9000]));
            meter.advance(at(second));
        }
        assert_eq!(
            (meter.history.observed(), meter.history.totals(0).1),
            (5000, vec![])
        );
        meter.advance(at(4 * DAY));
        assert_eq!(
            (meter.history.observed(), meter.history.totals(0).1),
            (5000, vec![89_088, 0, 0, 0])
        );
        meter.advance(at(5 * DAY));
        assert_eq!(meter.history.observed(), 0);
    }
}
