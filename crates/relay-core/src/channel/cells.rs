//! Cells that wait, in blocks that are used again.
//!
//! Blocks come to lie scattered, so each costs a miss in the TLB, and several fences against LVI.
//! A busy circuit's cells therefore share blocks, while a quiet one's take no more than they need.

use std::collections::VecDeque;
use std::time::Duration;

use tor_cell::chancell::{ChanCmd, RawCellBody};

use crate::context::Context;
use crate::limits::memory;
use crate::link::{CELL_LEN, RawCell, copy_cell};

/// The cells that a small block holds, and a large one.
const SIZES: [usize; 2] = [1, 8];
/// A queue that is to be this long takes large blocks.
const BUSY: usize = 4;
/// The cells' worth of spare blocks of each size that outlive an audit: one batch.
const KEPT: usize = 512;

struct Block {
    places: Box<[RawCell]>,
    /// The places that are in use, of which there is at least one.
    start: u8,
    end: u8,
    /// When its first cell came, in seconds of the monotonic clock.
    since: u32,
}

impl Block {
    #[inline]
    fn cells(&self) -> &[RawCell] {
        &self.places[self.start.into()..self.end.into()]
    }

    /// Takes as many off the front of `bodies` as fit.
    #[inline(always)]
    fn fill(&mut self, header: [u8; 5], bodies: &mut &[RawCellBody]) {
        let free = &mut self.places[self.end.into()..];
        let count = free.len().min(bodies.len());
        for ([a, b, c, d, e, body @ ..], from) in free.iter_mut().zip(*bodies) {
            [*a, *b, *c, *d, *e] = header;
            copy_cell(body, from);
        }
        self.end += count as u8;
        *bodies = &bodies[count..];
    }
}

/// A worker's blocks of each size that hold no cell. The last one used is the next, so it is likely
/// in the CPU's cache, and a circuit with nothing waiting has none.
#[derive(Default)]
pub(crate) struct Spares([Vec<Box<[RawCell]>>; 2]);

impl Spares {
    /// Frees most of them, and gives what the rest count for.
    pub(crate) fn trim(&mut self) -> usize {
        let each = self.0.iter_mut().zip(SIZES).map(|(spares, size)| {
            spares.truncate(KEPT / size);
            spares.shrink_to(2 * KEPT / size);
            2 * spares.len() * size * CELL_LEN
        });
        each.sum()
    }
}

#[derive(Default)]
pub(super) struct Cells {
    blocks: VecDeque<Block>,
    len: u32,
    /// In all the blocks, whether in use or not.
    places: u32,
}

impl Cells {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        cx: &mut Context,
        circuit_id: u32,
        command: ChanCmd,
        mut bodies: &[RawCellBody],
    ) {
        let [a, b, c, d] = circuit_id.to_be_bytes();
        let header = [a, b, c, d, command.into()];
        self.len += bodies.len() as u32;
        if let Some(last) = self.blocks.back_mut() {
            last.fill(header, &mut bodies);
        }
        let class = usize::from(self.len() >= BUSY);
        while !bodies.is_empty() {
            let places = cx.spares.0[class].pop().unwrap_or_else(|| {
                cx.budget.queue(SIZES[class] * CELL_LEN);
                vec![[0; _]; SIZES[class]].into()
            });
            self.places += places.len() as u32;
            let mut block = Block {
                places,
                start: 0,
                end: 0,
                since: cx.now.monotonic().as_secs() as u32,
            };
            block.fill(header, &mut bodies);
            if self.blocks.len() == self.blocks.capacity() {
                cx.budget
                    .queue(2 * self.blocks.len().max(2) * size_of::<Block>());
            }
            self.blocks.push_back(block);
        }
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.blocks.append(&mut other.blocks);
        self.len += other.len;
        self.places += other.places;
    }

    /// Gives `each` up to `limit` of the oldest, a few at a time, drops them, and says how many.
    #[inline]
    pub(super) fn take(
        &mut self,
        spares: &mut Spares,
        limit: usize,
        mut each: impl FnMut(&[RawCell]),
    ) -> usize {
        let count = self.len().min(limit);
        let mut left = count;
        while left > 0
            && let Some(mut block) = self.blocks.pop_front()
        {
            let cells = block.cells();
            let taken = cells.len().min(left);
            each(&cells[..taken]);
            left -= taken;
            if taken < cells.len() {
                block.start += taken as u8;
                self.blocks.push_front(block);
            } else {
                self.places -= block.places.len() as u32;
                spares.0[usize::from(block.places.len() > SIZES[0])].push(block.places);
            }
        }
        self.len -= count as u32;
        count
    }

    pub(super) fn trim(&mut self) {
        self.blocks.shrink_to(2 * self.blocks.len());
    }

    /// What they count for, and when the oldest came. Twice their size allows for a broken-up heap.
    pub(super) fn backlog(&self) -> Option<(usize, Duration)> {
        let since = Duration::from_secs(self.blocks.front()?.since.into());
        let blocks = 2 * self.places as usize * CELL_LEN;
        Some((blocks + memory::reserved(&self.blocks), since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, config, keys};

    #[test]
    fn cells_come_out_in_order_and_waste_less_than_two_blocks() {
        let (mut rng, cx) = (
            fastrand::Rng::with_seed(2),
            &mut Context::new(config(0), keys(0), at(0)),
        );
        let (mut cells, mut expected) = (Cells::default(), VecDeque::new());
        for id in 0..3000_u32 {
            let most = rng.choice([2, 5, 40]).unwrap();
            let bodies = Vec::from_iter((0..rng.usize(..most)).map(|_| [rng.u8(..); _]));
            cells.push(cx, id, ChanCmd::RELAY, &bodies);
            let header = [&id.to_be_bytes()[..], &[ChanCmd::RELAY.into()]].concat();
            expected.extend(bodies.iter().map(|body| [&header[..], body].concat()));

            let (limit, mut out) = (rng.usize(..most + 2), Vec::new());
            let count = cells.take(&mut cx.spares, limit, |run| out.extend_from_slice(run));
            assert_eq!((count, out.len()), (limit.min(expected.len()), count));
            assert!(expected.drain(..count).eq(out));
            assert_eq!(cells.len(), expected.len());
            let held: usize = cells.blocks.iter().map(|block| block.places.len()).sum();
            assert_eq!(cells.places as usize, held);
            assert!(held < cells.len() + 2 * SIZES[1]);
        }
    }
}
