//! Cells that wait, each in a block of its own that is used again.

use std::collections::VecDeque;
use std::time::Duration;

use tor_cell::chancell::{ChanCmd, RawCellBody};

use crate::context::Context;
use crate::limits::memory;
use crate::link::{CELL_LEN, RawCell};

/// The spare blocks that outlive an audit: one batch's worth.
const KEPT: usize = 512;

struct Queued {
    cell: RawCell,
    /// The monotonic clock, in seconds.
    since: u32,
}

/// A worker's blocks that hold no cell. The last one used is the next, so it is likely in the
/// CPU's cache, and a circuit with nothing waiting has none.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "they move between queues")]
pub(crate) struct Spares(Vec<Box<Queued>>);

impl Spares {
    /// Frees most of them, and gives what the rest count for.
    pub(crate) fn trim(&mut self) -> usize {
        self.0.truncate(KEPT);
        self.0.shrink_to(2 * KEPT);
        2 * self.0.len() * size_of::<Queued>()
    }
}

#[derive(Default)]
pub(super) struct Cells(VecDeque<Box<Queued>>);

impl Cells {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a cell and lends its body, **all of which has to be written**: it has an older cell's.
    #[inline]
    pub(super) fn push(
        &mut self,
        cx: &mut Context,
        circuit_id: u32,
        command: ChanCmd,
    ) -> &mut RawCellBody {
        let mut queued = cx.spares.0.pop().unwrap_or_else(|| {
            cx.budget.queue(size_of::<Queued>());
            let (cell, since) = ([0; CELL_LEN], 0);
            Box::new(Queued { cell, since })
        });
        if self.0.len() == self.0.capacity() {
            cx.budget.queue(self.0.len().max(2) * size_of::<usize>());
        }
        queued.since = cx.now.monotonic().as_secs() as u32;
        let [a, b, c, d, kind, body @ ..] = &mut self.0.push_back_mut(queued).cell;
        [*a, *b, *c, *d] = circuit_id.to_be_bytes();
        *kind = command.into();
        body
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Up to `limit` of the oldest.
    #[inline]
    pub(super) fn peek(&self, limit: usize) -> impl ExactSizeIterator<Item = &RawCell> + Clone {
        self.0.iter().take(limit).map(|queued| &queued.cell)
    }

    /// Drops up to `limit` of the oldest, and says how many.
    #[inline]
    pub(super) fn discard(&mut self, spares: &mut Spares, limit: usize) -> usize {
        let count = self.0.len().min(limit);
        spares.0.extend(self.0.drain(..count));
        count
    }

    /// Moves up to `limit` of the oldest to `out`, and says how many.
    #[inline]
    pub(super) fn take(&mut self, spares: &mut Spares, limit: usize, out: &mut Vec<u8>) -> usize {
        self.peek(limit)
            .for_each(|cell| out.extend_from_slice(cell));
        self.discard(spares, limit)
    }

    pub(super) fn trim(&mut self) {
        self.0.shrink_to(2 * self.0.len());
    }

    /// What they count for, and when the oldest came. Twice their size allows for a broken-up heap.
    pub(super) fn backlog(&self) -> Option<(usize, Duration)> {
        let since = Duration::from_secs(self.0.front()?.since.into());
        let blocks = 2 * self.0.len() * size_of::<Queued>();
        Some((blocks + memory::reserved(&self.0), since))
    }
}
