//! A channel to another worker. Its cells go in parcels, of which only a few are ever out.

use std::collections::{HashSet, VecDeque};
use std::mem;

use tor_cell::chancell::{ChanCmd, RawCellBody};

use super::{Channel, ChannelKey, Channels, Medium, Port, QueueKey, Slot, State};
use crate::circuit::CircuitKey;
use crate::context::Context;
use crate::workers::{Bundle, Note, Parcel};
use crate::{Command, ConnId};

/// The parcels that a worker may have out, shared among its corridors, and the least for each.
const WINDOW: usize = 32;
const LEAST_WINDOW: usize = 4;
/// No circuit is opened while so many notes wait.
const MOST_NOTES: usize = 1024;

pub(super) struct Corridor {
    pub(super) worker: usize,
    window: usize,
    /// One for each parcel that may yet be packed. The last is the likeliest to be in the cache.
    spare: VecDeque<Bundle>,
    /// Those that leave at the end of this turn.
    packed: VecDeque<Bundle>,
    /// The empty ones that go with the next parcel.
    owed: Vec<Bundle>,
    notes: Vec<(u32, Note)>,
    /// The circuits whose cells the other worker has been asked to hold.
    pub(super) held: HashSet<u32>,
}

impl Corridor {
    pub(super) fn trim(&mut self) {
        self.spare.iter_mut().for_each(|it| *it = Bundle::default());
        self.held.shrink_to_fit();
    }
}

impl Channel {
    #[inline]
    pub(super) fn corridor(&mut self) -> Option<&mut Corridor> {
        match &mut self.state {
            State::Corridor(corridor) => Some(corridor),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_corridor(&self) -> bool {
        matches!(self.state, State::Corridor(_))
    }

    /// Obeys [`Note::Hold`].
    pub(crate) fn hold(&mut self, id: u32, is_held: bool) {
        if let Some(&(queue, _)) = self.circuits.get(&id) {
            self.outbox.hold(queue, is_held);
        }
    }

    /// Takes the bundles of a parcel that has been read.
    pub(crate) fn unpacked(&mut self, parcel: Parcel) {
        let Some(corridor) = self.corridor() else {
            return;
        };
        for empty in parcel.empties {
            corridor.spare.push_front(empty);
        }
        // This core has it in its cache now, so another goes back in its place.
        if let Some(read) = parcel.cells {
            corridor.spare.push_back(read);
            corridor.owed.extend(corridor.spare.pop_front());
        }
    }

    /// Puts cells straight into a parcel, if one has room and no other cells wait for it.
    #[inline(never)]
    pub(super) fn pack_at_once(
        &mut self,
        queue: QueueKey,
        command: ChanCmd,
        bodies: &[RawCellBody],
    ) -> Option<()> {
        let State::Corridor(corridor) = &mut self.state else {
            return None;
        };
        let fits = |bundle: &Bundle| bundle.has_room_for(bodies.len());
        let has_room = corridor.packed.back().is_some_and(fits);
        if !has_room && !corridor.spare.back().is_some_and(fits) {
            return None;
        }
        let id = self.outbox.wave_through(queue, bodies.len())?;
        if !has_room {
            corridor.packed.extend(corridor.spare.pop_back());
        }
        corridor.packed.back_mut()?.add(id, command, bodies);
        Some(())
    }

    fn pack(&mut self, cx: &mut Context, woken: &mut Vec<CircuitKey>) {
        let State::Corridor(corridor) = &mut self.state else {
            return;
        };
        loop {
            let mut cells = corridor.packed.pop_front();
            if cells.is_none()
                && (!self.outbox.is_empty() || !corridor.notes.is_empty())
                && let Some(mut bundle) = corridor.spare.pop_back()
            {
                let copy = |cells: &[_]| bundle.add_cells(cells);
                self.outbox.pop(&mut cx.spares, Bundle::CELLS, woken, copy);
                cells = Some(bundle);
            }
            let notes = match cells {
                Some(_) => mem::take(&mut corridor.notes),
                // Empty bundles alone are worth waking a worker only when it may soon need them.
                None if 2 * corridor.owed.len() < corridor.window => return,
                None => Vec::new(),
            };
            let parcel = Parcel {
                from: cx.seat.index,
                notes,
                cells,
                empties: mem::take(&mut corridor.owed),
            };
            cx.command(Command::Pass(corridor.worker, parcel));
        }
    }
}

impl Channels {
    /// With a corridor to each other worker, and nothing else.
    pub(crate) fn new(cx: &mut Context) -> Self {
        let (mut channels, (own, count)) = (Self::default(), (cx.seat.index, cx.seat.count));
        for worker in 0..count {
            let corridor = (worker != own).then(|| {
                let window = (WINDOW / (count - 1)).max(LEAST_WINDOW);
                let state = State::Corridor(Box::new(Corridor {
                    worker,
                    window,
                    spare: (0..window).map(|_| Bundle::default()).collect(),
                    packed: VecDeque::new(),
                    owed: Vec::new(),
                    notes: Vec::new(),
                    held: HashSet::new(),
                }));
                // No socket has this number.
                let channel = Channel::with(cx, ConnId(0), ([0; 4], 0).into(), None, state);
                channels.table.insert(channel)
            });
            channels.corridors.push(corridor);
        }
        channels
    }

    pub(crate) fn corridor_to(&self, worker: usize) -> Option<ChannelKey> {
        *self.corridors.get(worker)?
    }

    /// Gives a circuit a place towards another worker, which has to be told by a note.
    pub(crate) fn attach_across(
        &mut self,
        cx: &mut Context,
        worker: usize,
        circuit: CircuitKey,
    ) -> Option<Port> {
        let key = self.corridor_to(worker)?;
        let has_room = self.table.get_mut(key)?.corridor()?.notes.len() < MOST_NOTES;
        has_room.then(|| self.attach(cx, key, circuit, None))?
    }

    pub(crate) fn send_note(&mut self, port: Port, note: Note) {
        if let Some((corridor, id)) = self.across(port) {
            corridor.notes.push((id, note));
        }
    }

    /// If the port is in a corridor, has the other worker hold its circuit's cells, or send them.
    #[inline]
    pub(crate) fn ask_to_hold(&mut self, port: Port, is_held: bool) {
        if let Some((corridor, id)) = self.across(port)
            && match is_held {
                true => corridor.held.insert(id),
                false => corridor.held.remove(&id),
            }
        {
            corridor.notes.push((id, Note::Hold(is_held)));
        }
    }

    #[inline]
    fn across(&mut self, port: Port) -> Option<(&mut Corridor, u32)> {
        let channel =
            (port.medium == Medium::Corridor).then(|| self.table.get_mut(port.channel))??;
        match channel.outbox.slot(port.queue)? {
            Slot::Id(id) => Some((channel.corridor()?, id)),
            Slot::Stream(_) => None,
        }
    }

    /// Sends what the corridors may, and adds to `woken` the circuits that were waiting for room.
    #[inline]
    pub(crate) fn pack_parcels(&mut self, cx: &mut Context, woken: &mut Vec<CircuitKey>) {
        for &key in self.corridors.iter().flatten() {
            if let Some(channel) = self.table.get_mut(key) {
                channel.pack(cx, woken);
            }
        }
    }
}
