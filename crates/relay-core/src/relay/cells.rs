//! A cell's way in: from its TLS record to its circuit, and on to a stream.

use slotmap::SlotMap;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::chancell::{ChanCmd, RawCellBody};
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::msg::ConfluxLink;

use super::{Relay, Tray};
use crate::channel::{Attachment, ChannelKey, Inbound, STREAM_CELL_LEN, Slot};
use crate::circuit::{
    Circuit, CircuitKey, Created, Message, Onionskin, Received, Source, Verdict, answer_fast,
    decode_cell,
};
use crate::exit::{Conflux, Edge, EdgeKey};
use crate::job::Work;
use crate::limits::{Direction, memory};
use crate::link::{CELL_LEN, Cell, LinkError, copy_cell};
use crate::onion::Role;

/// The handshakes that one channel may have waiting, so that its flood leaves room for others'.
const MAX_HANDSHAKES: usize = 256;
/// Of cells from a stream or a parcel.
pub(super) const LONGEST_RUN: usize = 32;

impl Relay {
    /// `plaintext` is what the handshake decrypted beyond its own end, and comes first.
    pub(super) fn read_channel(
        &mut self,
        key: ChannelKey,
        plaintext: &mut [u8],
        ciphertext: &mut [u8],
    ) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        let Some(mut inbound) = channel.lend_inbound() else {
            return channel.continue_handshake(&mut self.cx, key, ciphertext);
        };
        channel.count(Direction::Read, ciphertext.len());
        let Inbound { records, cells } = &mut *inbound;
        let held = records.held();
        let mut tray = self.tray.take().unwrap_or_default();
        let mut read = |plaintext: &mut [u8]| {
            let (relay, tray) = (&mut *self, &mut *tray);
            cells.feed(
                plaintext,
                #[inline(always)]
                move |cell| {
                    if cell.command != ChanCmd::RELAY {
                        relay.empty_tray(key, tray);
                        return relay.cell(key, cell);
                    } else if tray.add(cell.circuit_id, cell.body) {
                        relay.empty_tray(key, tray);
                    }
                    Ok(())
                },
            )
        };
        let outcome = read(plaintext).and_then(|()| records.feed(ciphertext, read));
        self.empty_tray(key, &mut tray);
        self.tray = Some(tray);
        self.cx.budget.queue(records.held().saturating_sub(held));
        match (outcome, self.channels.get_mut(key)) {
            (Ok(()), Some(channel)) => channel.return_inbound(&mut self.cx, key, inbound),
            (outcome, _) => self.close_channel(key, outcome.err()),
        }
    }

    #[inline(never)]
    fn empty_tray(&mut self, key: ChannelKey, tray: &mut Tray) {
        tray.empty(|id, bodies| self.run_from_channel(key, id, ChanCmd::RELAY, bodies));
    }

    #[inline]
    fn run_from_channel(
        &mut self,
        key: ChannelKey,
        circuit_id: u32,
        command: ChanCmd,
        bodies: &mut [RawCellBody],
    ) {
        let channel = self.channels.get_mut(key);
        // With no such circuit, the cells have crossed our DESTROY.
        if let Some(attachment) = channel.and_then(|channel| channel.find(circuit_id)) {
            match self.take_run(attachment, command, bodies) {
                Ok(()) => self.cx.meter.count_read(bodies.len() * CELL_LEN),
                Err(reason) => self.close_circuit(attachment.circuit, reason, None),
            }
        }
    }

    /// Takes a cell other than RELAY.
    #[inline(never)]
    fn cell(&mut self, key: ChannelKey, cell: Cell<'_>) -> Result<(), LinkError> {
        let channel = self.channels.get_mut(key).ok_or(LinkError::Closed)?;
        match cell.command {
            ChanCmd::RELAY_EARLY | ChanCmd::CREATED | ChanCmd::CREATED_FAST | ChanCmd::CREATED2 => {
                let bodies = std::slice::from_mut(cell.body);
                self.run_from_channel(key, cell.circuit_id, cell.command, bodies);
            }
            ChanCmd::DESTROY => {
                if let Some(Attachment { circuit, side }) = channel.find(cell.circuit_id) {
                    self.close_circuit(circuit, DestroyReason::DESTROYED, Some(side));
                }
            }
            ChanCmd::CREATE | ChanCmd::CREATE_FAST | ChanCmd::CREATE2 => {
                let id = cell.circuit_id;
                if id != 0
                    && channel.find(id).is_none()
                    && let Err(reason) = self.create(key, Slot::Id(id), cell)
                    && let Some(channel) = self.channels.get_mut(key)
                {
                    channel.send_now(&mut self.cx, id, ChanCmd::DESTROY, reason.into());
                }
            }
            ChanCmd::PADDING_NEGOTIATE => channel.negotiate_padding(&mut self.cx, key, cell.body),
            ChanCmd::PADDING => {
                if let Err(ending) = channel.heed_padding(&mut self.cx, key, cell.body) {
                    self.end_upgrade(key, ending);
                }
            }
            // Commands from the future are dropped (tor-spec §3).
            _ => {}
        }
        Ok(())
    }

    /// Takes cells from a circuit's DTLS stream.
    #[inline]
    pub(super) fn take_cells(
        &mut self,
        attachment: Attachment,
        cells: &[[u8; STREAM_CELL_LEN]],
    ) -> Verdict {
        let mut bodies = std::mem::take(&mut self.bodies);
        bodies.resize(LONGEST_RUN, [0; _]);
        let verdict = (cells.chunks(LONGEST_RUN))
            .flat_map(|cells| cells.chunk_by(|one, next| one[0] == next[0]))
            .try_for_each(|run| {
                for (body, [_, from @ ..]) in bodies.iter_mut().zip(run) {
                    copy_cell(body, from);
                }
                self.take_run(attachment, run[0][0].into(), &mut bodies[..run.len()])
            });
        self.bodies = bodies;
        verdict
    }

    /// Takes cells of one circuit that have one command.
    pub(super) fn take_run(
        &mut self,
        attachment @ Attachment { circuit, side }: Attachment,
        command: ChanCmd,
        bodies: &mut [RawCellBody],
    ) -> Verdict {
        let passed = match self.circuits.get_mut(circuit) {
            Some(circuit) if command == ChanCmd::RELAY => {
                circuit.pass_on(&mut self.cx, &mut self.channels, side, bodies)?
            }
            _ => 0,
        };
        match &mut bodies[passed..] {
            [] => Ok(()),
            rest => self.take_each(attachment, command, rest),
        }
    }

    /// Takes those that are not simply passed on. A stream gets a row of DATA in one piece.
    #[inline(never)]
    fn take_each(
        &mut self,
        Attachment { circuit: key, side }: Attachment,
        command: ChanCmd,
        bodies: &mut [RawCellBody],
    ) -> Verdict {
        let mut bodies = bodies.iter_mut();
        while let Some(body) = bodies.next() {
            let circuit = self.circuits.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
            let cell = Cell {
                circuit_id: 0,
                command,
                body,
            };
            let mut received = circuit.receive(&mut self.cx, &mut self.channels, side, cell)?;
            while let Received::Message(first) = received
                && (first.command, command) == (RelayCmd::DATA, ChanCmd::RELAY)
                && bodies.len() > 0
            {
                let circuit = self.circuits.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
                let mut data = std::mem::take(&mut self.data);
                data.start(first, bodies.len());
                let next =
                    circuit.receive_more(&mut self.cx, &mut self.channels, &mut data, &mut bodies);
                let verdict = self.message(key, data.message());
                self.data = data;
                received = verdict.and(next)?;
            }
            match received {
                Received::Nothing => {}
                Received::Message(message) => self.message(key, message)?,
                Received::Crossing(other, body) => {
                    let other = self
                        .circuits
                        .get_mut(other)
                        .ok_or(DestroyReason::INTERNAL)?;
                    other.pass_back(&mut self.cx, &mut self.channels, body)?;
                }
            }
        }
        Ok(())
    }

    /// Handles a message that is meant for this hop.
    pub(super) fn message(&mut self, key: CircuitKey, message: Message<'_>) -> Verdict {
        let venue = self.venue_elsewhere(&message);
        let circuit = self.circuits.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
        if let Some(worker) = venue.filter(|_| circuit.is_unused()) {
            return circuit.move_to(&mut self.cx, &mut self.channels, (key, worker), message);
        }
        match (message.command, message.stream) {
            (command, stream) if !command.accepts_streamid_val(stream) => {
                Err(DestroyReason::PROTOCOL)
            }
            (_, Some(_)) if !matches!(circuit.role, Role::Plain | Role::Linked) => {
                Err(DestroyReason::PROTOCOL)
            }
            (_, Some(_)) => {
                let edge = edge_of(&mut self.edges, key, circuit);
                let verdict = self.with_edge(edge, |edge, cx| edge.receive(cx, key, message).err());
                verdict.map_or(Ok(()), Err)
            }
            (RelayCmd::SENDME, None) => {
                self.wake(key);
                Ok(())
            }
            (RelayCmd::EXTEND2, None) => {
                circuit.extend(&mut self.cx, &mut self.channels, key, message)
            }
            (RelayCmd::TRUNCATE, None) => {
                circuit.truncate(&mut self.cx, &mut self.channels)?;
                self.resume_feeders(key);
                Ok(())
            }
            (RelayCmd::PADDING_NEGOTIATE, None) => {
                circuit.negotiate_padding(&mut self.cx, &mut self.channels, key, message)
            }
            (RelayCmd::CONFLUX_LINK, None) => self.link_leg(key, message),
            (RelayCmd::CONFLUX_LINKED_ACK | RelayCmd::CONFLUX_SWITCH, None) => {
                let set = circuit
                    .edge
                    .and_then(|edge| self.edges.get_mut(edge)?.conflux.as_mut());
                set.ok_or(DestroyReason::PROTOCOL)?
                    .control(self.cx.now, key, message)?;
                self.wake(key);
                Ok(())
            }
            (RelayCmd::ESTABLISH_INTRO, None) => {
                self.venue().apply_as_introduction_point(key, message)
            }
            (RelayCmd::INTRODUCE1, None) => self.venue().introduce(key, message),
            (RelayCmd::ESTABLISH_RENDEZVOUS, None) => self.venue().await_rendezvous(key, message),
            (RelayCmd::RENDEZVOUS1, None) => self.venue().rendezvous(key, message),
            // The client would wait in vain for TAP.
            (RelayCmd::EXTEND, None) => Err(DestroyReason::PROTOCOL),
            // DROP, and commands from the future (tor-spec §6.1).
            _ => Ok(()),
        }
    }

    /// Makes a circuit a leg of the conflux set that it names, which may be new.
    fn link_leg(&mut self, key: CircuitKey, message: Message<'_>) -> Verdict {
        let request: ConfluxLink = message.decode()?;
        let may_link = |circuit: &&mut Circuit| {
            circuit.is_unused() && circuit.has_congestion_control() && !circuit.is_first_hop()
        };
        let circuit = self
            .circuits
            .get_mut(key)
            .filter(may_link)
            .filter(|_| self.cx.params.conflux == 1);
        // The nonce follows the version. `tor-cell` does not show its bytes.
        let nonce = message.body.get(1..).and_then(<[u8]>::first_chunk);
        let (circuit, &nonce) = circuit.zip(nonce).ok_or(DestroyReason::PROTOCOL)?;

        let edge_key = *self
            .conflux_sets
            .entry(nonce)
            .or_insert_with(|| edge_of(&mut self.edges, key, circuit));
        let edge = self
            .edges
            .get_mut(edge_key)
            .ok_or(DestroyReason::INTERNAL)?;
        let set = edge
            .conflux
            .get_or_insert_with(|| Box::new(Conflux::new(nonce)));
        let answer = set.link(self.cx.now, key, request.payload())?;
        (circuit.edge, circuit.role) = (Some(edge_key), Role::Linked);
        circuit.send(&mut self.cx, &mut self.channels, None, answer)
    }

    pub(super) fn create(&mut self, key: ChannelKey, slot: Slot, cell: Cell<'_>) -> Verdict {
        let channel = self.channels.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
        // A bridge dials as a client, and an answer would show the relay there what it is.
        let passes_for_client = self.cx.config.is_bridge && channel.wanted.is_some();
        if passes_for_client
            || matches!(slot, Slot::Id(id) if !channel.is_peers_id(id))
            || cell.command == ChanCmd::CREATE
        {
            return Err(DestroyReason::PROTOCOL);
        }
        let (address, cx) = (channel.address.ip(), &mut self.cx);
        let proven = channel.peer().and_then(|peer| peer.id);
        let source = proven.map_or(Source::Client(address), |id| {
            Source::Relay(id.rsa, id.ed25519)
        });
        if !cx.is_open_to_more() {
            return Err(DestroyReason::HIBERNATING);
        }
        let mut commons = cx.seat.commons();
        if channel.is_limited
            && !commons
                .clients
                .may_create_circuit(cx.now, &cx.params, address)
        {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        let needs_job = cell.command == ChanCmd::CREATE2;
        let is_too_busy =
            needs_job && (channel.handshakes_out >= MAX_HANDSHAKES || !cx.has_time_for_job());
        if needs_job {
            commons.overload.count_handshake(cx.now, is_too_busy);
        }
        drop(commons);
        let is_refused = is_too_busy || !cx.budget.admit(memory::CIRCUIT);
        let kind = match (needs_job, cell.body[1]) {
            (false, _) => 0,
            (true, ..=2) => 1,
            (true, _) => 2,
        };
        cx.counts.handshakes[kind][usize::from(is_refused)] += 1;
        if is_refused {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        if channel.wanted.is_none() && proven.is_some() {
            self.reached_from(address);
        }
        let mut insert = |cx: &mut _| {
            self.circuits.try_insert_with_key(|circuit| {
                let port = self.channels.attach(cx, key, circuit, Some(slot));
                port.map(|port| Circuit::new(cx, port, source))
                    .ok_or(DestroyReason::INTERNAL)
            })
        };
        if needs_job {
            let onionskin = Onionskin::new(&self.cx, decode_cell(cell.body)?);
            let circuit = insert(&mut self.cx)?;
            self.cx.run(Work::Create(key, circuit, onionskin));
            self.channels
                .get_mut(key)
                .into_iter()
                .for_each(|channel| channel.handshakes_out += 1);
        } else {
            let created = answer_fast(&mut self.cx, &decode_cell(cell.body)?);
            let circuit = insert(&mut self.cx)?;
            self.establish(circuit, Some(created));
        }
        Ok(())
    }

    /// Takes the outcome of a circuit's handshake.
    pub(super) fn establish(&mut self, key: CircuitKey, created: Option<Created>) {
        if let Some(circuit) = self.circuits.get_mut(key)
            && let Err(reason) = created
                .ok_or(DestroyReason::PROTOCOL)
                .and_then(|created| circuit.establish(&mut self.cx, &mut self.channels, created))
        {
            self.close_circuit(key, reason, None);
        }
    }
}

/// A circuit's edge, which is made when it is first needed.
#[inline]
fn edge_of(edges: &mut SlotMap<EdgeKey, Edge>, key: CircuitKey, circuit: &mut Circuit) -> EdgeKey {
    let edge = circuit
        .edge
        .unwrap_or_else(|| edges.insert_with_key(|edge| Edge::new(edge, key, circuit)));
    *circuit.edge.insert(edge)
}
