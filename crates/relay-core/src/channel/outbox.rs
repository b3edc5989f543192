//! A channel's queues, one for each circuit, and the choice of whose cell goes next.
//!
//! The circuit that has lately sent least goes first (Tang and Goldberg's EWMA), so a busy or
//! stalled circuit holds up no other. The queue of a circuit that has a DTLS stream only feeds
//! that stream, and the link does the choosing.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use dtls_transport::{Link, StreamId};
use slotmap::SlotMap;
use tor_cell::chancell::{ChanCmd, RawCellBody};

use super::{STREAM_CELL_LEN, Slot};
use crate::Now;
use crate::circuit::CircuitKey;
use crate::limits::memory;
use crate::link::{CELL_LEN, RawCell};

/// The cells that one circuit sends before the choice is made again.
const BURST: usize = 16;
/// A closing circuit's cells still go out ahead of its DESTROY if they are no more than this.
const LAST_WORDS: usize = 64;
/// Activity is counted in this fraction of a cell, so that it can decay smoothly.
const CELL_WEIGHT: u64 = 1 << 16;

slotmap::new_key_type! {
    pub(super) struct QueueKey;
}

/// What one cell takes in a queue.
pub(super) const QUEUED_LEN: usize = size_of::<Queued>();

struct Queued {
    cell: RawCell,
    /// The monotonic clock, in seconds.
    since: u32,
}

struct Queue {
    slot: Slot,
    circuit: CircuitKey,
    cells: VecDeque<Queued>,
    activity: u64,
    /// The circuit has more to send, and wants to hear when the queue is this short.
    wake_at: Option<usize>,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// DESTROY and padding.
    urgent: VecDeque<Queued>,
    queues: SlotMap<QueueKey, Queue>,
    /// The queues for TLS that are not empty, by activity.
    waiting: BTreeSet<(u64, QueueKey)>,
    /// The queues whose streams may have room for their cells.
    ready: Vec<QueueKey>,
}

impl Outbox {
    /// Whether nothing waits for TLS.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.urgent.is_empty()
    }

    #[inline]
    pub(super) fn has_cells_for_streams(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn open(&mut self, slot: Slot, circuit: CircuitKey) -> QueueKey {
        self.queues.insert(Queue {
            slot,
            circuit,
            cells: VecDeque::new(),
            activity: 0,
            wake_at: None,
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
        self.waiting.remove(&(queue.activity, key));
        match (queue.slot, link, flush && queue.cells.len() <= LAST_WORDS) {
            (Slot::Id(_), _, true) => self.urgent.extend(queue.cells),
            (Slot::Stream(stream), Some(link), true) => {
                write(&mut queue.cells, LAST_WORDS, link, stream);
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

    /// Gives the streams as many cells as they have room for, and says how many.
    pub(super) fn feed(&mut self, link: &mut Link, woken: &mut Vec<CircuitKey>) -> usize {
        let mut moved = 0;
        for key in self.ready.drain(..) {
            if let Some(queue) = self.queues.get_mut(key)
                && let Slot::Stream(stream) = queue.slot
            {
                let room = link.room(stream) / STREAM_CELL_LEN;
                moved += write(&mut queue.cells, room, link, stream);
                woken.extend(queue.wakes());
            }
        }
        moved
    }

    /// Adds a cell and lends its body, unless the queue already holds `limit`.
    #[inline]
    pub(super) fn push(
        &mut self,
        now: Now,
        key: QueueKey,
        command: ChanCmd,
        limit: usize,
    ) -> Option<&mut RawCellBody> {
        let queue = self
            .queues
            .get_mut(key)
            .filter(|queue| queue.cells.len() < limit)?;
        let circuit_id = match (queue.slot, queue.cells.is_empty()) {
            (Slot::Id(id), false) => id,
            (Slot::Id(id), true) => {
                self.waiting.insert((queue.activity, key));
                id
            }
            (Slot::Stream(_), is_first) => {
                self.ready.extend(is_first.then_some(key));
                0
            }
        };
        append(&mut queue.cells, now, circuit_id, command)
    }

    pub(super) fn push_urgent(&mut self, now: Now, id: u32, command: ChanCmd, body: &RawCellBody) {
        if let Some(place) = append(&mut self.urgent, now, id, command) {
            *place = *body;
        }
    }

    pub(super) fn room(&mut self, key: QueueKey, high_water: usize) -> usize {
        let Some(queue) = self.queues.get_mut(key) else {
            return 0;
        };
        let room = high_water.saturating_sub(queue.cells.len());
        if room == 0 {
            queue.wake_at = Some(high_water / 2);
        }
        room
    }

    /// Moves up to `limit` cells to `out`, and says how many of them were of open circuits.
    pub(super) fn pop(
        &mut self,
        limit: usize,
        out: &mut Vec<u8>,
        woken: &mut Vec<CircuitKey>,
    ) -> usize {
        let urgent = take(&mut self.urgent, limit, out);
        let mut moved = urgent;
        while moved < limit
            && let Some((_, key)) = self.waiting.pop_first()
            && let Some(queue) = self.queues.get_mut(key)
        {
            let burst = if self.waiting.is_empty() {
                limit
            } else {
                BURST
            };
            let taken = take(&mut queue.cells, burst.min(limit - moved), out);
            moved += taken;
            queue.activity = queue.activity.saturating_add(taken as u64 * CELL_WEIGHT);
            if !queue.cells.is_empty() {
                self.waiting.insert((queue.activity, key));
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
            if !queue.cells.is_empty() && matches!(queue.slot, Slot::Id(_)) {
                self.waiting.insert((queue.activity, key));
            }
        }
    }

    /// Frees unused buffers. Gives the size of the table of queues, which cannot shrink.
    pub(super) fn trim(&mut self) -> usize {
        let queues = self.queues.values_mut().map(|queue| &mut queue.cells);
        for cells in queues.chain([&mut self.urgent]) {
            cells.shrink_to(2 * cells.len());
        }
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
                let since = Duration::from_secs(cells.front()?.since.into());
                Some((circuit, memory::reserved(cells), since))
            })
    }
}

impl Queue {
    /// Its circuit, if that has been waiting for the room that there now is.
    #[inline]
    fn wakes(&mut self) -> Option<CircuitKey> {
        let length = self.wake_at.take_if(|length| self.cells.len() <= *length);
        length.map(|_| self.circuit)
    }
}

#[inline]
fn append(
    cells: &mut VecDeque<Queued>,
    now: Now,
    circuit_id: u32,
    command: ChanCmd,
) -> Option<&mut RawCellBody> {
    cells.push_back(Queued {
        cell: [0; CELL_LEN],
        since: now.monotonic().as_secs() as u32,
    });
    let [a, b, c, d, kind, body @ ..] = &mut cells.back_mut()?.cell;
    [*a, *b, *c, *d] = circuit_id.to_be_bytes();
    *kind = command.into();
    Some(body)
}

fn take(cells: &mut VecDeque<Queued>, limit: usize, out: &mut Vec<u8>) -> usize {
    let count = cells.len().min(limit);
    if count > 0 {
        cells
            .range(..count)
            .for_each(|queued| out.extend_from_slice(&queued.cell));
        cells.drain(..count);
    }
    count
}

/// On a stream, a cell needs no circuit id.
fn write(cells: &mut VecDeque<Queued>, limit: usize, link: &mut Link, stream: StreamId) -> usize {
    let count = cells.len().min(limit);
    let pieces = cells.range(..count);
    link.write_each(
        stream,
        pieces.map(|queued| &queued.cell[CELL_LEN - STREAM_CELL_LEN..]),
    );
    cells.drain(..count);
    count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    fn fill(outbox: &mut Outbox, queue: QueueKey, cells: usize) {
        for _ in 0..cells {
            outbox
                .push(at(0), queue, ChanCmd::RELAY, usize::MAX)
                .unwrap();
        }
    }

    fn pop_ids(outbox: &mut Outbox, limit: usize) -> Vec<u8> {
        let mut out = Vec::new();
        outbox.pop(limit, &mut out, &mut Vec::new());
        out.chunks(CELL_LEN).map(|cell| cell[3]).collect()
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
}
