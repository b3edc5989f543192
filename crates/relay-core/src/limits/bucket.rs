//! A token bucket. Its rate and burst are given at each use, so a change applies at once.

use std::time::Duration;

use crate::Now;

/// It starts full.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bucket {
    /// The tokens that were missing at `updated`. This can be more than the burst.
    spent: f64,
    updated: Duration,
}

impl Bucket {
    /// Adds what has accrued.
    pub(crate) fn refill(&mut self, now: Now, rate: f64) {
        self.spent = (self.spent - now.since(self.updated).as_secs_f64() * rate).max(0.0);
        // Workers share buckets, and their clocks differ a little.
        self.updated = self.updated.max(now.monotonic());
    }

    /// It is negative after an overdraft.
    pub(crate) fn level(&self, burst: f64) -> f64 {
        burst - self.spent
    }

    /// Forgets whatever is missing beyond `most`.
    pub(crate) fn forgive(&mut self, most: f64) {
        self.spent = self.spent.min(most);
    }

    pub(crate) fn spend(&mut self, tokens: f64) {
        self.spent += tokens;
    }

    /// When the level will be `wanted`.
    pub(crate) fn time_of(&self, wanted: f64, rate: f64, burst: f64) -> Duration {
        let wait = Duration::try_from_secs_f64((wanted - self.level(burst)) / rate);
        self.updated.saturating_add(wait.unwrap_or_default())
    }

    pub(crate) fn take_one(&mut self, now: Now, rate: u32, burst: u32) -> bool {
        self.refill(now, rate.into());
        let has_token = self.level(burst.into()) >= 1.0;
        self.spend(if has_token { 1.0 } else { 0.0 });
        has_token
    }
}
