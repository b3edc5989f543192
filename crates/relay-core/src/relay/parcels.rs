//! A cell's way to and from the other workers.

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::chancell::{ChanCmd, RawCellBody};
use tor_cell::relaycell::RelayCmd;

use super::Relay;
use super::cells::LONGEST_RUN;
use crate::channel::{Attachment, ChannelKey, Port, Side, Slot};
use crate::circuit::{Circuit, CircuitKey, Message};
use crate::context::Context;
use crate::workers::{Move, Note, Onward, Parcel};

impl Relay {
    /// Says whether that has given any circuit room for more.
    #[inline]
    pub(super) fn send_parcels(&mut self) -> bool {
        self.channels.pack_parcels(&mut self.cx, &mut self.woken);
        let has_woken = !self.woken.is_empty();
        self.wake_all();
        has_woken
    }

    pub(super) fn read_parcel(&mut self, mut parcel: Parcel) -> Option<()> {
        let corridor = self.channels.corridor_to(parcel.from)?;
        for (id, note) in parcel.notes.drain(..) {
            match note {
                Note::Extend(onward) => _ = self.open_passage(corridor, id, &onward),
                Note::Move(moved) => _ = self.take_in(corridor, id, *moved),
                Note::Hold(is_held) => self.channels.get_mut(corridor)?.hold(id, is_held),
            }
        }
        if let Some(cells) = &mut parcel.cells {
            cells.empty(|id, command, bodies| _ = self.read_run(corridor, id, command, bodies));
        }
        self.channels.get_mut(corridor)?.unpacked(parcel);
        Some(())
    }

    /// Takes cells of one circuit, and asks for a pause if they have filled its onward queue.
    #[inline]
    fn read_run(
        &mut self,
        corridor: ChannelKey,
        circuit_id: u32,
        command: ChanCmd,
        bodies: &mut [RawCellBody],
    ) -> Option<()> {
        let attachment @ Attachment { circuit, side } =
            self.channels.get_mut(corridor)?.find(circuit_id)?;
        let ending = if command == ChanCmd::DESTROY {
            Some(match bodies.first()?[0].into() {
                // The client is told what it would have been by one worker.
                DestroyReason::NONE => (DestroyReason::DESTROYED, Some(side)),
                reason => (reason, Some(side)),
            })
        } else {
            let mut runs = bodies.chunks_mut(LONGEST_RUN);
            let verdict = runs.try_for_each(|run| self.take_run(attachment, command, run));
            verdict.err().map(|reason| (reason, None))
        };
        if let Some((reason, began)) = ending {
            self.close_circuit(circuit, reason, began);
            return None;
        }
        if self.channels.room(&self.cx, self.onward(circuit, side)?) == 0 {
            let circuit = self.circuits.get(circuit)?;
            let port = match side {
                Side::Previous => circuit.previous,
                Side::Next => circuit.next()?,
            };
            self.channels.ask_to_hold(port, true);
        }
        Some(())
    }

    fn open_passage(&mut self, corridor: ChannelKey, id: u32, onward: &Onward) -> Option<()> {
        let key = self.add_guest(corridor, id, |cx, port| {
            Circuit::new(cx, port, onward.source)
        })?;
        let (cx, channels) = (&mut self.cx, &mut self.channels);
        let channel = channels.find_or_dial(cx, onward.wanted, &onward.addresses);
        match channel.and_then(|channel| channels.attach(cx, channel, key, None)) {
            Some(next) => self.circuits[key].lead_to(next, onward.is_attested),
            None => self.close_circuit(key, DestroyReason::RESOURCELIMIT, None),
        }
        Some(())
    }

    fn take_in(&mut self, corridor: ChannelKey, id: u32, moved: Move) -> Option<()> {
        let mut circuit = moved.circuit;
        let key = self.add_guest(corridor, id, |_, port| {
            circuit.previous = port;
            circuit
        })?;
        let message = Message {
            command: moved.command,
            stream: None,
            body: &moved.body,
            is_early: false,
            cells: 1,
        };
        let reason = self.message(key, message).err()?;
        self.close_circuit(key, reason, None);
        Some(())
    }

    fn add_guest(
        &mut self,
        corridor: ChannelKey,
        id: u32,
        make: impl FnOnce(&Context, Port) -> Circuit,
    ) -> Option<CircuitKey> {
        let cx = &mut self.cx;
        let key = self.circuits.try_insert_with_key(|key| {
            let port = self.channels.attach(cx, corridor, key, Some(Slot::Id(id)));
            port.map(|port| make(cx, port)).ok_or(())
        });
        self.guests += usize::from(key.is_ok());
        key.ok()
    }

    /// The other worker at which a message is to be handled, if it is one by which circuits meet.
    #[inline]
    pub(super) fn venue_elsewhere(&self, message: &Message<'_>) -> Option<usize> {
        let name = match message.command {
            RelayCmd::CONFLUX_LINK => 1..33,
            RelayCmd::ESTABLISH_INTRO => 3..35,
            RelayCmd::INTRODUCE1 => 23..55,
            RelayCmd::ESTABLISH_RENDEZVOUS | RelayCmd::RENDEZVOUS1 => 0..20,
            _ => return None,
        };
        let seat = &self.cx.seat;
        let venue = seat.venue(message.body.get(name)?);
        (venue != seat.index && message.stream.is_none()).then_some(venue)
    }
}
