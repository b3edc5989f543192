//! The round-trip time (RFC 6298).

use super::receipts::MAX_ACK_DELAY;
use crate::{MILLISECOND, Micros, SECOND};

/// A route's least time is remembered for between one and two of these.
const MEMORY: Micros = 60 * SECOND;
/// A longer one is taken for this.
const LONGEST: Micros = 4 * SECOND;

pub(super) struct RoundTrip {
    /// With the time for which the peer held its ACK back, which the others lack.
    pub(super) latest: Micros,
    pub(super) smoothed: Micros,
    variation: Micros,
    /// In this span of [`MEMORY`], and the one before.
    least: [Micros; 2],
    span_ends: Micros,
}

impl Default for RoundTrip {
    fn default() -> Self {
        Self {
            latest: 0,
            smoothed: 200 * MILLISECOND,
            variation: 100 * MILLISECOND,
            least: [Micros::MAX; 2],
            span_ends: 0,
        }
    }
}

impl RoundTrip {
    /// Gives the sample that it has taken.
    pub(super) fn update(&mut self, now: Micros, elapsed: Micros, held: Micros) -> Micros {
        self.latest = elapsed.min(LONGEST);
        let sample = self
            .latest
            .saturating_sub(held.min(2 * MAX_ACK_DELAY))
            .max(1);
        if self.span_ends == 0 {
            (self.smoothed, self.variation) = (sample, sample / 2);
        }
        if now >= self.span_ends {
            (self.least, self.span_ends) = ([sample, self.least[0]], now + MEMORY);
        }
        self.least[0] = self.least[0].min(sample);
        self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (7 * self.smoothed + sample) / 8;
        sample
    }

    pub(super) fn least(&self) -> Micros {
        self.least[0].min(self.least[1]).min(self.smoothed)
    }

    /// How long an ACK can take before it is missed.
    pub(super) fn patience(&self) -> Micros {
        self.smoothed + (4 * self.variation).max(5 * MILLISECOND) + MAX_ACK_DELAY
    }
}
