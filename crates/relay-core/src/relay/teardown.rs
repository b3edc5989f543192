//! Closing circuits and channels, and all that hangs on them.

use tor_cell::chancell::msg::DestroyReason;

use super::Relay;
use crate::Notice;
use crate::channel::{ChannelKey, Ending, Side};
use crate::circuit::CircuitKey;
use crate::exit::EdgeKey;
use crate::link::LinkError;

impl Relay {
    /// Closes a circuit, telling each neighbour but the one on the side that `began` it.
    pub(super) fn close_circuit(
        &mut self,
        key: CircuitKey,
        reason: DestroyReason,
        began: Option<Side>,
    ) {
        let Some(mut circuit) = self.circuits.remove(key) else {
            return;
        };
        self.guests -= usize::from(circuit.previous.is_in_corridor());
        // The next hop is given no reason, which could carry a mark (tor-spec §5.4).
        let sides = [
            (Side::Previous, Some(circuit.previous), reason),
            (Side::Next, circuit.next(), DestroyReason::NONE),
        ];
        for (side, port, reason) in sides {
            if let Some(port) = port {
                self.channels
                    .detach(&mut self.cx, port, (began != Some(side)).then_some(reason));
            }
        }
        circuit.stop_padding(&mut self.cx, key);
        if let Some(other) = self.meetings.forget(key, circuit.role) {
            self.close_circuit(other, DestroyReason::DESTROYED, None);
        }
        if let Some(edge) = circuit.edge {
            // Whatever made us close one leg may have left the set's order broken.
            let is_orderly = began.is_some() && !circuit.has_cells_in_flight();
            self.leave_edge(edge, key, is_orderly, reason);
        }
    }

    /// An edge ends with its circuit, unless other legs of its conflux set can go on.
    fn leave_edge(
        &mut self,
        key: EdgeKey,
        circuit: CircuitKey,
        is_orderly: bool,
        reason: DestroyReason,
    ) {
        if let Some(edge) = self.edges.get_mut(key)
            && let Some(set) = &mut edge.conflux
            && set.unlink(circuit)
            && is_orderly
            && let Some(other) = set.any_circuit()
        {
            edge.circuit = other;
            return self.wake(other);
        }
        let Some(mut edge) = self.edges.remove(key) else {
            return;
        };
        if let Some(set) = edge.conflux.take() {
            self.conflux_sets.remove(&set.nonce);
            set.circuits()
                .for_each(|leg| self.close_circuit(leg, reason, None));
        }
        edge.release(&mut self.cx);
    }

    pub(super) fn close_channel(&mut self, key: ChannelKey, fault: Option<LinkError>) {
        if self
            .channels
            .get_mut(key)
            .is_some_and(|channel| channel.is_corridor())
        {
            return;
        }
        self.end_upgrade(key, Ending::WithChannel);
        let Some(channel) = self.channels.remove(&mut self.cx, key) else {
            return;
        };
        self.cx.sockets.close(channel.conn);
        let is_open = channel.peer().is_some() && fault != Some(LinkError::UnquotedKey);
        let reason = match fault {
            _ if is_open => DestroyReason::CHANNEL_CLOSED,
            Some(LinkError::WrongIdentity | LinkError::UnquotedKey) => DestroyReason::OR_IDENTITY,
            _ => DestroyReason::CONNECTFAILED,
        };
        for attachment in channel.attachments() {
            self.close_circuit(attachment.circuit, reason, Some(attachment.side));
        }
        if let Some(fault) = fault.filter(|_| !is_open && channel.wanted.is_some()) {
            let (peer, cause) = (channel.address, fault.to_string());
            self.cx.notify(Notice::LinkFailed { peer, cause });
        }
    }
}
