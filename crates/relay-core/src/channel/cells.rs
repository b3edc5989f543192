//! Cells that wait, each in a block of its own that is used again.

use std::collections::VecDeque;
use std::time::Duration;

use tor_cell::chancell::{ChanCmd, RawCellBody};

use crate::context::Context;
use crate::limits::memory;
use crate::link::{CELL_LEN, RawCell, copy_cell};

/// The spare blocks that outlive an audit: one batch's worth.
const KEPT: usize = 512;
/// Closing the gap in a queue is quicker unless that is so many times longer than the gap.
const MOVED_WHOLE: usize = 32;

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
    /// Brings them up to `count`, and gives the size of the new ones.
    #[cold]
    fn make(&mut self, count: usize) -> usize {
        let (cell, since, missing) = ([0; CELL_LEN], 0, count - self.0.len());
        self.0
            .resize_with(count, || Box::new(Queued { cell, since }));
        missing * size_of::<Queued>()
    }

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

    #[inline]
    pub(super) fn push(
        &mut self,
        cx: &mut Context,
        circuit_id: u32,
        command: ChanCmd,
        bodies: &[RawCellBody],
    ) {
        if cx.spares.0.len() < bodies.len() {
            cx.budget.queue(cx.spares.make(bodies.len()));
        }
        let (spares, now) = (&mut cx.spares.0, cx.now.monotonic().as_secs() as u32);
        let first = spares.len() - bodies.len();
        for (queued, from) in spares[first..].iter_mut().zip(bodies) {
            let Queued { cell, since } = &mut **queued;
            let [a, b, c, d, kind, body @ ..] = cell;
            *since = now;
            [*a, *b, *c, *d] = circuit_id.to_be_bytes();
            *kind = command.into();
            copy_cell(body, from);
        }
        let capacity = self.0.capacity();
        self.0.extend(spares.drain(first..));
        if self.0.capacity() > capacity {
            cx.budget.queue(self.0.capacity() * size_of::<usize>());
        }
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
        if self.0.len() > MOVED_WHOLE * count {
            spares.0.extend(self.0.drain(..count));
        } else {
            // A vector's items move in one copy, and a ring's one by one.
            let mut all = Vec::from(std::mem::take(&mut self.0));
            spares.0.extend(all.drain(..count));
            self.0 = all.into();
        }
        count
    }

    /// Moves up to `limit` of the oldest to `out`, and says how many.
    #[inline]
    pub(super) fn take(&mut self, spares: &mut Spares, limit: usize, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.resize(start + self.len().min(limit) * CELL_LEN, 0);
        let mut places = out[start..].as_chunks_mut::<CELL_LEN>().0.iter_mut();
        let (front, back) = self.0.as_slices();
        for part in [front, back] {
            for (queued, place) in part.iter().zip(&mut places) {
                copy_cell(place, &queued.cell);
            }
        }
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
