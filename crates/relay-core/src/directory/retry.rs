//! When to try a request again.

use std::time::Duration;

use rand::RngExt;

use crate::Now;

/// A request that is repeated, with growing and random pauses, until it works.
#[derive(Clone, Default)]
pub(super) struct Retry {
    /// `None` while nothing is wanted or the request is under way.
    pub(super) due: Option<Duration>,
    pub(super) failures: u32,
}

impl Retry {
    pub(super) fn start_in(&mut self, now: Now, delay: Duration) {
        *self = Self {
            due: Some(now.monotonic() + delay),
            failures: 0,
        };
    }

    /// Says whether to send the request now.
    pub(super) fn take_if_due(&mut self, now: Now) -> bool {
        self.due.take_if(|due| *due <= now.monotonic()).is_some()
    }

    /// Gives the pause before the next try.
    pub(super) fn fail(&mut self, now: Now, is_test_network: bool) -> Duration {
        let (first, longest) = if is_test_network {
            (500, 3000)
        } else {
            (4000, 1_200_000)
        };
        let ceiling = u64::min(first << self.failures.min(16), longest);
        let pause = Duration::from_millis(rand::rng().random_range(ceiling / 2..=ceiling));
        self.failures = self.failures.saturating_add(1);
        self.due = Some(now.monotonic() + pause);
        pause
    }
}
