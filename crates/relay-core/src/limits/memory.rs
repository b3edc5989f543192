//! One limit on everything that peers can make the relay hold.
//!
//! Counting each byte in and out would cost on every cell. Instead only growth is counted, which
//! gives an upper bound. When that reaches the limit, an audit finds the true figure.

use std::collections::VecDeque;

/// Generous sizes of what each thing holds besides its queues.
pub(crate) const HANDSHAKE: usize = 96 * 1024;
pub(crate) const CHANNEL: usize = 24 * 1024;
pub(crate) const CIRCUIT: usize = 4 * 1024;
pub(crate) const STREAM: usize = 1024;

/// What an audit counts for a buffer. One more item can double it, so that is paid for in advance.
pub(crate) fn reserved<T>(buffer: &VecDeque<T>) -> usize {
    buffer.capacity().max(2 * buffer.len()) * size_of::<T>()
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

    pub(crate) fn audited(&mut self, total: usize, fixed: usize) {
        (self.bound, self.fixed) = (total, fixed);
        self.crowded = fixed > self.limit / 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
