//! The state machine: takes each event to the part that it concerns.

mod cells;
#[cfg(test)]
mod tests;
mod upkeep;

use std::fmt;
use std::time::Duration;

use slotmap::SlotMap;
use tor_cell::chancell::msg::DestroyReason;

use crate::channel::{ChannelKey, Channels, Side};
use crate::circuit::{Circuit, CircuitKey};
use crate::context::Context;
use crate::exit::{Edge, EdgeKey};
use crate::job::Outcome;
use crate::link::{LinkError, Progress, StepOutcome};
use crate::sockets::Owner;
use crate::{CloseReason, Command, Config, ConfigError, ConnId, Event, Keys, Notice, Now, Usage};

/// A Tor relay that does no I/O and reads no clock. See the [crate's page](crate) for its use.
pub struct Relay {
    cx: Context,
    channels: Channels,
    circuits: SlotMap<CircuitKey, Circuit>,
    edges: SlotMap<EdgeKey, Edge>,
    /// The edges that may have something to send.
    to_flush: Vec<EdgeKey>,
    /// Scratch space for the circuits whose queues have drained.
    woken: Vec<CircuitKey>,
    last_sweep: Duration,
    reported: Usage,
}

impl Relay {
    /// Makes a relay with no connections and no directory.
    pub fn new(config: Config, keys: Keys, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        Ok(Self {
            cx: Context::new(config, keys, now),
            channels: Channels::default(),
            circuits: SlotMap::default(),
            edges: SlotMap::default(),
            to_flush: Vec::new(),
            woken: Vec::new(),
            last_sweep: now.monotonic(),
            reported: Usage::default(),
        })
    }

    /// Takes one event. Give it all that are ready before polling: cells then share records.
    pub fn handle(&mut self, now: Now, event: Event<'_>) {
        self.advance_to(now);
        match event {
            Event::Accepted(conn, peer) => drop(self.channels.accept(&mut self.cx, conn, peer)),
            Event::Connected(conn) => self.connected(conn),
            Event::Received(conn, bytes) => self.received(conn, bytes),
            Event::Sent(conn, bytes) => self.cx.sockets.sent(conn, bytes),
            Event::Closed(conn, why) => self.closed(conn, why),
            Event::Resolved(query, answer) => {
                if let Some((edge, stream)) = self.cx.resolver.take(query) {
                    self.with_edge(edge, |edge, cx| edge.resolved(cx, stream, answer));
                }
            }
            Event::JobDone(result) => self.job_done(*result.0),
            Event::Directory(directory) => {
                self.cx.params = directory.params().clone();
                self.cx.directory = directory;
            }
            Event::Keys(keys) => self.cx.keys = keys,
            Event::Timeout => {}
        }
        self.enforce_memory_limit();
    }

    /// Appends one connection's outgoing bytes to `out`, and names it. Call this until it gives
    /// `None`, and then [`Relay::poll_command`], which may close a connection after its bytes.
    pub fn poll_transmit(&mut self, out: &mut Vec<u8>) -> Option<ConnId> {
        let start = out.len();
        loop {
            self.flush_edges();
            let conn = self.cx.sockets.next_scheduled()?;
            self.transmit(conn, out);
            if out.len() > start {
                return Some(conn);
            }
        }
    }

    /// The next thing to do, other than sending bytes.
    pub fn poll_command(&mut self) -> Option<Command> {
        self.cx.sockets.commands.pop_front()
    }

    fn connected(&mut self, conn: ConnId) {
        match self.cx.sockets.connected(conn) {
            Some(Owner::Channel(key)) => {
                if let Some(channel) = self.channels.get_mut(key) {
                    channel.continue_handshake(&mut self.cx, key, &[]);
                }
            }
            Some(Owner::Stream(edge, id)) => {
                self.with_edge(edge, |edge, cx| edge.connected(cx, id))
            }
            Some(Owner::Nobody) | None => {}
        }
    }

    fn received(&mut self, conn: ConnId, bytes: &mut [u8]) {
        match self.cx.sockets.received(conn, bytes.len()) {
            Some((Owner::Channel(key), true)) => self.read_channel(key, &mut [], bytes),
            Some((Owner::Stream(edge, id), true)) => {
                self.with_edge(edge, |edge, cx| edge.received(cx, id, bytes));
            }
            Some((owner, false)) => {
                self.cx.sockets.abort(conn);
                self.disconnected(owner, CloseReason::Other);
            }
            Some((Owner::Nobody, true)) | None => {}
        }
    }

    fn closed(&mut self, conn: ConnId, why: CloseReason) {
        if let Some(owner) = self.cx.sockets.closed(conn) {
            self.disconnected(owner, why);
        }
    }

    fn disconnected(&mut self, owner: Owner, why: CloseReason) {
        match owner {
            Owner::Channel(key) => self.close_channel(key, None),
            Owner::Stream(edge, id) => {
                self.with_edge(edge, |edge, cx| edge.disconnected(cx, id, why))
            }
            Owner::Nobody => {}
        }
    }

    fn job_done(&mut self, outcome: Outcome) {
        self.cx.jobs_out = self.cx.jobs_out.saturating_sub(1);
        match outcome {
            Outcome::Link(key, step) => self.handshake_stepped(key, step),
            Outcome::Create(key, created) => self.establish(key, created.map(|created| *created)),
            Outcome::Serve(edge, id, response) => {
                self.with_edge(edge, |edge, cx| edge.served(cx, id, response));
            }
        }
    }

    fn handshake_stepped(&mut self, key: ChannelKey, step: StepOutcome) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        self.cx
            .sockets
            .write(self.cx.now, channel.conn, &step.output);
        match step.progress {
            Ok(Progress::Unfinished(handshake)) => {
                channel.resume_handshake(&mut self.cx, key, handshake)
            }
            Ok(Progress::Open(link)) => {
                if let Some((mut plaintext, mut ciphertext)) =
                    self.channels.open(&mut self.cx, key, *link)
                {
                    self.read_channel(key, &mut plaintext, &mut ciphertext);
                }
            }
            Err(error) => self.close_channel(key, Some(error)),
        }
    }

    fn transmit(&mut self, conn: ConnId, out: &mut Vec<u8>) {
        let Some(socket) = self.cx.sockets.get_mut(conn) else {
            return;
        };
        let drained = socket.drain_into(self.cx.now, out);
        let (credit, backlog) = (socket.send_credit, socket.pending());
        match socket.owner {
            Owner::Channel(key) if backlog == 0 => {
                let Some(channel) = self.channels.get_mut(key) else {
                    return;
                };
                let start = out.len();
                let outcome = channel.transmit(&mut self.cx, credit, out, &mut self.woken);
                if let Some(socket) = self.cx.sockets.get_mut(conn) {
                    socket.send_credit -= out.len() - start;
                }
                while let Some(circuit) = self.woken.pop() {
                    self.wake(circuit);
                }
                if let Err(error) = outcome {
                    self.close_channel(key, Some(error));
                }
            }
            Owner::Stream(edge, id) if drained > 0 => {
                self.with_edge(edge, |edge, cx| edge.drained(cx, id, drained, backlog));
            }
            Owner::Nobody if backlog == 0 => self.cx.sockets.abort(conn),
            _ => {}
        }
    }

    /// Does something to an edge, and has it flushed afterwards.
    #[inline]
    fn with_edge<T: Default>(
        &mut self,
        key: EdgeKey,
        act: impl FnOnce(&mut Edge, &mut Context) -> T,
    ) -> T {
        let Some(edge) = self.edges.get_mut(key) else {
            return T::default();
        };
        if !std::mem::replace(&mut edge.is_listed, true) {
            self.to_flush.push(key);
        }
        act(edge, &mut self.cx)
    }

    /// The circuit has room for more of its streams' data.
    fn wake(&mut self, circuit: CircuitKey) {
        if let Some(edge) = self.circuits.get(circuit).and_then(|circuit| circuit.edge) {
            self.with_edge(edge, |_, _| ());
        }
    }

    fn flush_edges(&mut self) {
        while let Some(key) = self.to_flush.pop() {
            if let Some(edge) = self.edges.get_mut(key)
                && let Some(circuit) = self.circuits.get_mut(edge.circuit)
            {
                edge.is_listed = false;
                if let Err(reason) = edge.flush(&mut self.cx, &mut self.channels, circuit) {
                    let circuit = edge.circuit;
                    self.close_circuit(circuit, reason, None);
                }
                self.enforce_memory_limit();
            }
        }
    }

    /// Closes a circuit, telling each neighbour but the one on the side that `began` it.
    fn close_circuit(&mut self, key: CircuitKey, reason: DestroyReason, began: Option<Side>) {
        let Some(circuit) = self.circuits.remove(key) else {
            return;
        };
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
        if let Some(edge) = circuit.edge.and_then(|edge| self.edges.remove(edge)) {
            edge.release(&mut self.cx);
        }
    }

    fn close_channel(&mut self, key: ChannelKey, fault: Option<LinkError>) {
        let Some(channel) = self.channels.remove(key) else {
            return;
        };
        self.cx.sockets.close(channel.conn);
        let is_open = channel.peer().is_some();
        let reason = match fault {
            _ if is_open => DestroyReason::CHANNEL_CLOSED,
            Some(LinkError::WrongIdentity) => DestroyReason::OR_IDENTITY,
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

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay")
            .field("keys", &self.cx.keys)
            .finish_non_exhaustive()
    }
}
