//! One limit on everything that peers can make the relay hold.
//!
//! Counting each byte in and out would cost on every cell. Instead only growth is counted, which
//! gives an upper bound. When that reaches the limit, an audit finds the true figure.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Now;

/// Generous sizes of what each thing holds besides its queues.
pub(crate) const HANDSHAKE: usize = 96 * 1024;
pub(crate) const CHANNEL: usize = 8 * 1024;
pub(crate) const SESSION: usize = 48 * 1024;
pub(crate) const CIRCUIT: usize = 2 * 1024;
pub(crate) const STREAM: usize = 1024;

/// What an audit counts for a buffer. One more item can double it, so that is paid for in advance.
pub(crate) fn reserved<T>(buffer: &VecDeque<T>) -> usize {
    buffer.capacity().max(2 * buffer.len()) * size_of::<T>()
}

/// Roughly since when the oldest bytes in a buffer have waited, although it may never be empty.
#[derive(Default)]
pub(crate) struct Age {
    pub(crate) since: Duration,
    /// How many of the bytes that were there at that time have yet to leave.
    left: usize,
}

impl Age {
    /// Bytes are added to the `held` that are there.
    #[inline]
    pub(crate) fn adding(&mut self, now: Now, held: usize) {
        if held == 0 {
            (self.since, self.left) = (now.monotonic(), 0);
        }
    }

    /// `bytes` have left, and `held` stay. A trickle does not make a buffer young again.
    #[inline]
    pub(crate) fn took(&mut self, now: Now, bytes: usize, held: usize) {
        match self.left.checked_sub(bytes) {
            Some(left @ 1..) => self.left = left,
            _ => (self.since, self.left) = (now.monotonic(), held),
        }
    }
}

pub(crate) struct Budget {
    limit: usize,
    /// The last audit's total, and all growth since.
    bound: usize,
    /// The same for the part that closing stalled circuits would not free.
    fixed: usize,
    /// Whether that part was too large at the last audit.
    crowded: bool,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            bound: 0,
            fixed: 0,
            crowded: false,
        }
    }

    pub(crate) fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Counts queued bytes. A growing buffer reserves up to twice what it holds.
    pub(crate) fn queue(&mut self, bytes: usize) {
        self.bound = self.bound.saturating_add(2 * bytes);
    }

    /// Counts a new connection, circuit or stream, unless there is no room for it.
    pub(crate) fn admit(&mut self, size: usize) -> bool {
        if self.crowded {
            return false;
        }
        self.bound = self.bound.saturating_add(size);
        self.fixed = self.fixed.saturating_add(size);
        true
    }

    pub(crate) fn needs_audit(&self) -> bool {
        self.bound > self.limit || (!self.crowded && self.fixed > self.limit / 8 * 5)
    }

    /// What an audit brings the total down to. The gap spaces audits out.
    pub(crate) fn target(&self) -> usize {
        self.limit / 8 * 7
    }

    /// Whether connections, circuits and streams by themselves leave no room for more.
    pub(crate) fn is_crowded_by(&self, fixed: usize) -> bool {
        fixed > self.limit / 2
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.crowded
    }

    pub(crate) fn audited(&mut self, total: usize, fixed: usize) {
        (self.bound, self.fixed) = (total, fixed);
        self.crowded = self.is_crowded_by(fixed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_that_flows_is_young_and_one_that_trickles_is_not() {
        for (each_second, oldest) in [(500, 98), (1, 1)] {
            let mut age = Age::default();
            (1..100).for_each(|second| age.took(crate::testing::at(second), each_second, 1000));
            assert!(age.since.as_secs().abs_diff(oldest) <= 1);
        }
    }

    #[test]
    fn the_bound_holds_whenever_the_last_audit_was() {
        for audited_at in 4..200 {
            let (mut buffer, mut budget) = (VecDeque::from(vec![0u64; audited_at]), Budget::new(0));
            budget.audited(reserved(&buffer), 0);
            for _ in 0..500 {
                buffer.push_back(0);
                budget.queue(8);
                assert!(budget.bound >= 8 * buffer.capacity());
            }
        }
    }
}
