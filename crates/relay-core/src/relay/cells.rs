//! A cell's way in: from its TLS record to its circuit, and on to a stream.

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;

use super::Relay;
use crate::channel::{Attachment, ChannelKey, Inbound};
use crate::circuit::{
    Circuit, CircuitKey, Created, Message, Onionskin, Verdict, answer_fast, decode_cell,
};
use crate::exit::Edge;
use crate::job::Work;
use crate::link::{Cell, LinkError};
use crate::memory;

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
        let Inbound { records, cells } = &mut *inbound;
        let mut read = |plaintext: &mut [u8]| {
            self.cx.meter.read.count(plaintext.len());
            cells.feed(plaintext, |cell| self.cell(key, cell))
        };
        let outcome = read(plaintext).and_then(|()| records.feed(ciphertext, read));
        match (outcome, self.channels.get_mut(key)) {
            (Ok(()), Some(channel)) => channel.return_inbound(&mut self.cx, inbound),
            (outcome, _) => self.close_channel(key, outcome.err()),
        }
    }

    #[inline]
    fn cell(&mut self, key: ChannelKey, cell: Cell<'_>) -> Result<(), LinkError> {
        let channel = self.channels.get_mut(key).ok_or(LinkError::Closed)?;
        match cell.command {
            ChanCmd::RELAY
            | ChanCmd::RELAY_EARLY
            | ChanCmd::CREATED
            | ChanCmd::CREATED_FAST
            | ChanCmd::CREATED2 => {
                // With no such circuit, the cell has crossed our DESTROY.
                if let Some(attachment) = channel.find(cell.circuit_id)
                    && let Err(reason) = self.circuit_cell(attachment, cell)
                {
                    self.close_circuit(attachment.circuit, reason, None);
                }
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
                    && let Err(reason) = self.create(key, cell)
                    && let Some(channel) = self.channels.get_mut(key)
                {
                    channel.send_now(&mut self.cx, id, ChanCmd::DESTROY, reason.into());
                }
            }
            ChanCmd::PADDING_NEGOTIATE => channel.negotiate_padding(&mut self.cx, key, cell.body),
            // Padding, and commands from the future, are dropped (tor-spec §3).
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn circuit_cell(
        &mut self,
        Attachment { circuit: key, side }: Attachment,
        cell: Cell<'_>,
    ) -> Verdict {
        let circuit = self.circuits.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
        match circuit.receive(&mut self.cx, &mut self.channels, side, cell)? {
            Some(message) => self.message(key, message),
            None => Ok(()),
        }
    }

    /// Handles a message that is meant for this hop.
    fn message(&mut self, key: CircuitKey, message: Message<'_>) -> Verdict {
        let circuit = self.circuits.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
        match (message.command, message.stream) {
            (command, stream) if !command.accepts_streamid_val(stream) => {
                Err(DestroyReason::PROTOCOL)
            }
            (_, Some(stream)) => {
                let new = || {
                    self.edges
                        .insert_with_key(|edge| Edge::new(edge, key, circuit))
                };
                let edge = circuit.edge.unwrap_or_else(new);
                circuit.edge = Some(edge);
                let verdict =
                    self.with_edge(edge, |edge, cx| edge.receive(cx, stream, message).err());
                verdict.map_or(Ok(()), Err)
            }
            (RelayCmd::SENDME, None) => {
                self.wake(key);
                Ok(())
            }
            (RelayCmd::EXTEND2, None) => {
                circuit.extend(&mut self.cx, &mut self.channels, key, message)
            }
            (RelayCmd::TRUNCATE, None) => circuit.truncate(&mut self.cx, &mut self.channels),
            // The client would wait in vain: for TAP, or for a role that we do not advertise.
            (
                RelayCmd::EXTEND
                | RelayCmd::ESTABLISH_INTRO
                | RelayCmd::ESTABLISH_RENDEZVOUS
                | RelayCmd::INTRODUCE1
                | RelayCmd::RENDEZVOUS1
                | RelayCmd::CONFLUX_LINK,
                None,
            ) => Err(DestroyReason::PROTOCOL),
            // DROP, and commands from the future (tor-spec §6.1).
            _ => Ok(()),
        }
    }

    fn create(&mut self, key: ChannelKey, cell: Cell<'_>) -> Verdict {
        let channel = self.channels.get_mut(key).ok_or(DestroyReason::INTERNAL)?;
        if !channel.is_peers_id(cell.circuit_id) || cell.command == ChanCmd::CREATE {
            return Err(DestroyReason::PROTOCOL);
        }
        let is_first_hop = channel.peer().is_some_and(|peer| peer.id.is_none());
        let needs_job = cell.command == ChanCmd::CREATE2;
        if (needs_job && !self.cx.has_time_for_job()) || !self.cx.budget.admit(memory::CIRCUIT) {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        let mut insert = |cx: &mut _| {
            self.circuits.try_insert_with_key(|circuit| {
                let port = self
                    .channels
                    .attach(cx, key, circuit, Some(cell.circuit_id));
                port.map(|port| Circuit::new(cx, port, is_first_hop))
                    .ok_or(DestroyReason::INTERNAL)
            })
        };
        if needs_job {
            let onionskin = Onionskin::new(&self.cx, decode_cell(cell.body)?);
            let circuit = insert(&mut self.cx)?;
            self.cx.run(Work::Create(circuit, onionskin));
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
