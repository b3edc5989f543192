//! Spreads a window over its round trip.

use crate::{MAX_DATAGRAM, MILLISECOND, Micros, SECOND};

/// What may go at once, since no timer is finer.
const QUANTUM: Micros = 2 * MILLISECOND;
const LEAST_BURST: u64 = 4 * MAX_DATAGRAM as u64;

#[derive(Default)]
pub(super) struct Pacer {
    /// In bytes a second.
    rate: u64,
    /// The bytes that have gone ahead of that rate.
    debt: u64,
    since: Micros,
}

impl Pacer {
    /// Goes on at `rate`, which is asked for only if time has passed.
    #[inline]
    pub(super) fn advance(&mut self, now: Micros, rate: impl FnOnce() -> u64) {
        if now > self.since || self.rate == 0 {
            self.debt = self
                .debt
                .saturating_sub(self.rate.saturating_mul(now - self.since) / SECOND);
            (self.rate, self.since) = (rate().max(1), now);
        }
    }

    #[inline]
    pub(super) fn spend(&mut self, bytes: usize) {
        self.debt += bytes as u64;
    }

    /// The bytes by which a whole burst has been overdrawn.
    #[inline]
    pub(super) fn overdraft(&self) -> usize {
        self.debt.saturating_sub(self.burst()) as usize
    }

    /// What is left of a whole burst.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.burst().saturating_sub(self.debt) as usize
    }

    /// When half a burst may go.
    pub(super) fn resumes(&self) -> Micros {
        self.since + 1 + self.debt.saturating_sub(self.burst() / 2) * SECOND / self.rate.max(1)
    }

    #[inline]
    fn burst(&self) -> u64 {
        (self.rate / (SECOND / QUANTUM)).max(LEAST_BURST)
    }
}
