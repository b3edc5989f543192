//! Which connection reads next, and how much.
//!
//! Long reads are cheap: they take fewer system calls and split fewer TLS records. So that a lone
//! cell does not wait behind them, quiet connections have a queue of their own.

use std::collections::VecDeque;

use host_link::ConnId;

/// What all the waiting connections may read between them, in a turn each. It is a few
/// milliseconds of work.
const ROUND: usize = 2 << 20;
/// The least that one may read in its turn, however many are waiting. To read as much makes it busy.
pub(super) const SMALLEST_SHARE: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Turns {
    quiet: VecDeque<ConnId>,
    busy: VecDeque<ConnId>,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.quiet.is_empty() && self.busy.is_empty()
    }

    pub(super) fn push(&mut self, id: ConnId, is_busy: bool) {
        match is_busy {
            true => self.busy.push_back(id),
            false => self.quiet.push_back(id),
        }
    }

    /// Quiet connections come first until the batch is half full, and then busy ones do.
    pub(super) fn pop(&mut self, is_half_full: bool) -> Option<ConnId> {
        let (first, second) = match is_half_full {
            true => (&mut self.busy, &mut self.quiet),
            false => (&mut self.quiet, &mut self.busy),
        };
        first.pop_front().or_else(|| second.pop_front())
    }

    /// How much the connection that was last popped may read.
    pub(super) fn share(&self) -> usize {
        (ROUND / (self.quiet.len() + self.busy.len() + 1)).max(SMALLEST_SHARE)
    }
}
