//! A channel's queues, one for each circuit, and the choice of whose cell goes next.
//!
//! The circuit that has lately sent least goes first (Tang and Goldberg's EWMA), so a busy or
//! stalled circuit holds up no other. The queue of a circuit that has a DTLS stream only feeds
//! that stream, and the link does the choosing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use dtls_transport::{Link, StreamId};
use slotmap::SlotMap;
use tor_cell::chancell::{ChanCmd, RawCellBody};

use super::cells::{Cells, Spares};
use super::{STREAM_CELL_LEN, Slot};
use crate::circuit::CircuitKey;
use crate::context::Context;
use crate::link::{RawCell, copy_cell};

/// The cells that one circuit sends before the choice is made again.
const BURST: usize = 16;
/// A closing circuit's cells still go out ahead of its DESTROY if they are no more than this.
const LAST_WORDS: usize = 64;
/// Nor if so many cells wait for that already.
const MOST_URGENT: usize = 1024;
/// Activity is counted in this fraction of a cell, so that it can decay smoothly.
const CELL_WEIGHT: u64 = 1 << 16;

slotmap::new_key_type! {
    pub(super) struct QueueKey;
}

struct Queue {
    slot: Slot,
    circuit: CircuitKey,
    cells: Cells,
    activity: u64,
    /// The circuit has more to send, and wants to hear when the queue is this short.
    wake_at: Option<u32>,
    /// Whether it is among those that wait for their turn.
    is_listed: bool,
    /// Whether the worker at the other end has asked for no more.
    is_held: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// DESTROY and padding.
    urgent: Cells,
    queues: SlotMap<QueueKey, Queue>,
    /// The queues that are listed, by activity, among some that have closed.
    waiting: BinaryHeap<Reverse<(u64, QueueKey)>>,
    listed: usize,
    /// The queues whose streams may have room for their cells.
    ready: Vec<QueueKey>,
}

impl Outbox {
    /// Whether nothing waits, other than for a stream.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.listed == 0 && self.urgent.is_empty()
    }

    #[inline]
    pub(super) fn has_cells_for_streams(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn open(&mut self, slot: Slot, circuit: CircuitKey) -> QueueKey {
        self.queues.insert(Queue {
            slot,
            circuit,
            cells: Cells::default(),
            activity: 0,
            wake_at: None,
            is_listed: false,
            is_held: false,
        })
    }

    /// Drops a queue, and its stream if it has one on `link`. With `flush`, a short queue's cells
    /// are still sent.
    pub(super) fn close(
        &mut self,
        key: QueueKey,
        flush: bool,
        link: Option<&mut Link>,
    ) -> Option<Slot> {
        let mut queue = self.queues.remove(key)?;
        self.listed -= usize::from(queue.is_listed);
        match (queue.slot, link, flush && queue.cells.len() <= LAST_WORDS) {
            (Slot::Id(_), _, true) if self.urgent.len() < MOST_URGENT => {
                self.urgent.append(queue.cells)
            }
            (Slot::Stream(stream), Some(link), true) => {
                let spares = &mut Spares::default();
                write(&mut queue.cells, spares, LAST_WORDS, link, stream);
                link.close(stream);
            }
            (Slot::Stream(stream), Some(link), false) => link.reset(stream),
            _ => {}
        }
        Some(queue.slot)
    }

    pub(super) fn slot(&self, key: QueueKey) -> Option<Slot> {
        self.queues.get(key).map(|queue| queue.slot)
    }

    /// The queue's stream has room again.
    pub(super) fn resume(&mut self, key: QueueKey) {
        self.ready.push(key);
    }

    /// Keeps a queue's cells back, or lets them go again.
    pub(super) fn hold(&mut self, key: QueueKey, is_held: bool) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.is_held = is_held;
            if !queue.cells.is_empty() {
                self.listed += queue.list(key, &mut self.waiting);
            }
        }
    }

    /// Gives the streams as many cells as they have room for, and says how many.
    pub(super) fn feed(
        &mut self,
        spares: &mut Spares,
        link: &mut Link,
        woken: &mut Vec<CircuitKey>,
    ) -> usize {
        let mut moved = 0;
        for key in self.ready.drain(..) {
            if let Some(queue) = self.queues.get_mut(key)
                && let Slot::Stream(stream) = queue.slot
            {
                let room = link.room(stream) / STREAM_CELL_LEN;
                moved += write(&mut queue.cells, spares, room, link, stream);
                woken.extend(queue.wakes());
            }
        }
        moved
    }

    /// Adds none if the queue would then hold more than `limit`.
    #[inline]
    pub(super) fn push(
        &mut self,
        cx: &mut Context,
        key: QueueKey,
        (command, bodies): (ChanCmd, &[RawCellBody]),
        limit: usize,
    ) -> Option<()> {
        let queue = self
            .queues
            .get_mut(key)
            .filter(|queue| queue.cells.len() + bodies.len() <= limit)?;
        let circuit_id = match queue.slot {
            Slot::Id(id) => {
                self.listed += queue.list(key, &mut self.waiting);
                id
            }
            Slot::Stream(_) => {
                self.ready.extend(queue.cells.is_empty().then_some(key));
                0
            }
        };
        queue.cells.push(cx, circuit_id, command, bodies);
        Some(())
    }

    /// Counts cells as sent without queueing them, if nothing would go before them. Gives their id.
    #[inline]
    pub(super) fn wave_through(&mut self, key: QueueKey, cells: usize) -> Option<u32> {
        let is_clear = self.is_empty();
        let queue = self.queues.get_mut(key)?;
        let (Slot::Id(id), true) = (queue.slot, is_clear && !queue.is_held) else {
            return None;
        };
        queue.count_sent(cells);
        Some(id)
    }

    pub(super) fn push_urgent(
        &mut self,
        cx: &mut Context,
        id: u32,
        command: ChanCmd,
        body: &RawCellBody,
    ) {
        self.urgent
            .push(cx, id, command, std::slice::from_ref(body));
    }

    #[inline]
    pub(super) fn room(&mut self, key: QueueKey, high_water: u32) -> usize {
        let Some(queue) = self.queues.get_mut(key) else {
            return 0;
        };
        let room = (high_water as usize).saturating_sub(queue.cells.len());
        if room == 0 {
            queue.wake_at = Some(high_water / 2);
        }
        room
    }

    /// Gives `copy` up to `limit` cells, and says how many of them were of open circuits.
    pub(super) fn pop(
        &mut self,
        spares: &mut Spares,
        limit: usize,
        woken: &mut Vec<CircuitKey>,
        mut copy: impl FnMut(&[RawCell]),
    ) -> usize {
        let urgent = self.urgent.take(spares, limit, &mut copy);
        let mut moved = urgent;
        while moved < limit
            && let Some(Reverse((_, key))) = self.waiting.pop()
        {
            let Some(queue) = self.queues.get_mut(key) else {
                continue;
            };
            (queue.is_listed, self.listed) = (false, self.listed - 1);
            let burst = match self.listed {
                _ if queue.is_held => 0,
                0 => limit,
                _ => BURST,
            };
            let taken = queue
                .cells
                .take(spares, burst.min(limit - moved), &mut copy);
            moved += taken;
            queue.count_sent(taken);
            if !queue.cells.is_empty() {
                self.listed += queue.list(key, &mut self.waiting);
            }
            woken.extend(queue.wakes());
        }
        moved - urgent
    }

    /// Multiplies every circuit's activity by `factor`.
    pub(super) fn decay(&mut self, factor: f64) {
        self.waiting.clear();
        for (key, queue) in &mut self.queues {
            queue.activity = (queue.activity as f64 * factor) as u64;
            if queue.is_listed {
                self.waiting.push(Reverse((queue.activity, key)));
            }
        }
    }

    /// Frees unused buffers. Gives the size of the table of queues, which cannot shrink.
    pub(super) fn trim(&mut self) -> usize {
        let queues = self.queues.values_mut().map(|queue| &mut queue.cells);
        queues.chain([&mut self.urgent]).for_each(Cells::trim);
        self.waiting
            .retain(|Reverse((_, key))| self.queues.contains_key(*key));
        self.waiting.shrink_to(2 * self.listed + 4);
        self.ready.retain(|key| self.queues.contains_key(*key));
        self.ready.shrink_to_fit();
        self.queues.capacity() * (size_of::<Queue>() + size_of::<QueueKey>())
    }

    pub(super) fn backlog(&self) -> impl Iterator<Item = (Option<CircuitKey>, usize, Duration)> {
        let queues = self
            .queues
            .values()
            .map(|queue| (Some(queue.circuit), &queue.cells));
        queues
            .chain([(None, &self.urgent)])
            .filter_map(|(circuit, cells)| {
                let (bytes, since) = cells.backlog()?;
                Some((circuit, bytes, since))
            })
    }
}

impl Queue {
    /// Has it wait for its turn, unless it does already or is held. Says how many that adds.
    #[inline]
    fn list(&mut self, key: QueueKey, waiting: &mut BinaryHeap<Reverse<(u64, QueueKey)>>) -> usize {
        if self.is_listed || self.is_held {
            return 0;
        }
        self.is_listed = true;
        waiting.push(Reverse((self.activity, key)));
        1
    }

    #[inline]
    fn count_sent(&mut self, cells: usize) {
        self.activity = self.activity.saturating_add(cells as u64 * CELL_WEIGHT);
    }

    /// Its circuit, if that has been waiting for the room that there now is.
    #[inline]
    fn wakes(&mut self) -> Option<CircuitKey> {
        let has_room = |length: &mut u32| self.cells.len() <= *length as usize;
        self.wake_at.take_if(has_room).map(|_| self.circuit)
    }
}

/// Moves up to `limit` cells to a stream, where they need no circuit id, and says how many.
fn write(
    cells: &mut Cells,
    spares: &mut Spares,
    limit: usize,
    link: &mut Link,
    stream: StreamId,
) -> usize {
    let (total, mut batch) = (limit.min(cells.len()), [[0; STREAM_CELL_LEN]; BURST]);
    for done in (0..total).step_by(BURST) {
        let mut places = batch.iter_mut();
        let count = cells.take(spares, BURST.min(total - done), |run| {
            for ([_, _, _, _, cell @ ..], place) in run.iter().zip(&mut places) {
                copy_cell(place, cell);
            }
        });
        link.write(stream, batch[..count].as_flattened());
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, config, keys};

    fn fill(outbox: &mut Outbox, queue: QueueKey, cells: usize) {
        let cx = &mut Context::new(config(0), keys(0), at(0));
        let run = (ChanCmd::RELAY, &vec![[0; _]; cells][..]);
        outbox.push(cx, queue, run, usize::MAX).unwrap();
    }

    fn pop_ids(outbox: &mut Outbox, limit: usize) -> Vec<u8> {
        let mut ids = Vec::new();
        let note = |cells: &[RawCell]| ids.extend(cells.iter().map(|cell| cell[3]));
        outbox.pop(&mut Spares::default(), limit, &mut Vec::new(), note);
        ids
    }

    #[test]
    fn a_quiet_circuit_goes_before_a_busy_one_until_that_is_forgotten() {
        let mut outbox = Outbox::default();
        let [busy, quiet] = [1, 2].map(|id| outbox.open(Slot::Id(id), CircuitKey::default()));
        fill(&mut outbox, busy, 500);
        assert_eq!(pop_ids(&mut outbox, 100), [1; 100]);
        fill(&mut outbox, quiet, 2);
        assert_eq!(pop_ids(&mut outbox, 3), [2, 2, 1]);

        outbox.decay(0.0);
        fill(&mut outbox, quiet, 1);
        assert_eq!(pop_ids(&mut outbox, 1), [1]);
    }

    #[test]
    fn cells_that_are_waved_through_overtake_none_and_count_as_sent() {
        let mut outbox = Outbox::default();
        let [busy, quiet] = [1, 2].map(|id| outbox.open(Slot::Id(id), CircuitKey::default()));
        assert_eq!(outbox.wave_through(busy, 100), Some(1));
        fill(&mut outbox, quiet, 1);
        assert_eq!(outbox.wave_through(busy, 1), None);
        fill(&mut outbox, busy, 1);
        assert_eq!(pop_ids(&mut outbox, 9), [2, 1]);

        outbox.hold(busy, true);
        assert_eq!(outbox.wave_through(busy, 1), None);
        assert_eq!(outbox.wave_through(quiet, 1), Some(2));
    }

    #[test]
    fn a_queue_that_is_held_or_closed_is_passed_over() {
        let mut outbox = Outbox::default();
        let queues = [1, 2, 3].map(|id| outbox.open(Slot::Id(id), CircuitKey::default()));
        queues.iter().for_each(|&queue| fill(&mut outbox, queue, 2));
        outbox.hold(queues[0], true);
        outbox.close(queues[1], false, None);
        assert_eq!(pop_ids(&mut outbox, 9), [3, 3]);
        assert!(outbox.is_empty());
        outbox.hold(queues[0], false);
        assert_eq!(pop_ids(&mut outbox, 9), [1, 1]);
    }
}
