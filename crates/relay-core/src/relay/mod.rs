//! The state machine: takes each event to the part that it concerns.

mod cells;
mod directory;
mod dtls;
mod memory;
mod parcels;
mod presence;
mod quota;
mod statistics;
mod teardown;
#[cfg(test)]
mod tests;
mod tray;
mod upkeep;

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use slotmap::SlotMap;
use tor_cell::chancell::RawCellBody;
use tor_cell::chancell::msg::DestroyReason;

use self::dtls::Reading;
use self::presence::Presence;
pub use self::statistics::{QuotaUse, Statistics};
use self::tray::Tray;
use crate::channel::{ChannelKey, Channels};
use crate::circuit::{CircuitKey, Circuits, Joined};
use crate::context::Context;
use crate::exit::{Edge, EdgeKey, Nonce};
use crate::job::Outcome;
use crate::limits::{Direction, Pool};
use crate::link::{Progress, StepOutcome};
use crate::onion::{Meetings, OnionDescriptors, Venue};
use crate::sockets::Owner;
use crate::workers::{MAX_WORKERS, Seat};
use crate::{
    Answer, CloseReason, Command, Config, ConfigError, ConnId, Event, Keys, LookupError, Now,
    QueryId,
};

/// A Tor relay that does no I/O and reads no clock. See the [crate's page](crate) for its use.
pub struct Relay {
    cx: Context,
    /// As it was given.
    config: Config,
    channels: Channels,
    circuits: Circuits,
    edges: SlotMap<EdgeKey, Edge>,
    conflux_sets: HashMap<Nonce, EdgeKey>,
    meetings: Meetings,
    presence: Presence,
    /// How many of the circuits come from another worker, which counts them.
    guests: usize,
    reading: Reading,
    /// `None` while it is in use, and before.
    tray: Option<Box<Tray>>,
    /// Room for one run of cells, and for the DATA in it.
    bodies: Vec<RawCellBody>,
    data: Joined,
    /// The edges that may have something to send.
    to_flush: Vec<EdgeKey>,
    /// Scratch space for the circuits whose queues have drained.
    woken: Vec<CircuitKey>,
    last_sweep: Duration,
    last_refusals_told: Option<Duration>,
    refusals_told: [u64; 3],
}

impl Relay {
    /// Makes a relay with no connections and no directory.
    pub fn new(config: Config, keys: Keys, now: Now) -> Result<Self, ConfigError> {
        Self::start(Context::new(config.clone(), keys, now), config)
    }

    /// Makes one relay out of `count` workers, each for a thread of its own. There are at least
    /// one and at most [`MAX_WORKERS`].
    ///
    /// Drive each as you would a whole relay, and besides:
    ///
    /// - Give each new connection to any one. Connections and look-ups are numbered by each apart.
    /// - Give a datagram to the one whose index is its first byte, modulo their number.
    /// - Give all of them each new configuration, [`Event::Keys`] and [`Event::Directory`].
    /// - Carry out [`Command::Pass`].
    ///
    /// They share the limits on rates and on clients, and the quota. Each has an equal part of
    /// [`Config::memory_limit`].
    pub fn workers(
        config: Config,
        keys: Keys,
        now: Now,
        count: usize,
    ) -> Result<Vec<Self>, ConfigError> {
        let first = Seat::first(count.clamp(1, MAX_WORKERS), now);
        let descriptors = OnionDescriptors::new(config.memory_limit / OnionDescriptors::FRACTION);
        let pool = (first.count > 1).then(|| Pool::new(first.count));
        let start = |index| {
            let mut cx = Context::new(config.clone(), keys.clone(), now);
            (cx.seat, cx.onion_descriptors) = (first.beside(index), descriptors.clone());
            cx.sockets.throttle.pool = pool.clone();
            Self::start(cx, config.clone())
        };
        (0..first.count).map(start).collect()
    }

    fn start(mut cx: Context, config: Config) -> Result<Self, ConfigError> {
        let now = cx.now;
        let mut relay = Self {
            channels: Channels::new(&mut cx),
            cx,
            config: config.clone(),
            circuits: SlotMap::default(),
            edges: SlotMap::default(),
            conflux_sets: HashMap::new(),
            meetings: Meetings::default(),
            presence: Presence::new(now),
            guests: 0,
            reading: Reading::default(),
            tray: None,
            bodies: Vec::new(),
            data: Joined::default(),
            to_flush: Vec::new(),
            woken: Vec::new(),
            last_sweep: now.monotonic(),
            last_refusals_told: None,
            refusals_told: [0; 3],
        };
        relay.set_config(now, config)?;
        Ok(relay)
    }

    /// Goes on under another configuration, with every circuit kept. If that is not valid,
    /// nothing changes.
    pub fn set_config(&mut self, now: Now, config: Config) -> Result<(), ConfigError> {
        config.check()?;
        if config.dtls_port.is_some() && self.cx.endpoint.is_none() {
            let endpoint = dtls_transport::Endpoint::new();
            self.cx.endpoint =
                Some(endpoint.map_err(|error| ConfigError::Dtls(error.to_string()))?);
        }
        self.advance_to(now);
        self.cx
            .sockets
            .throttle
            .set_limits([config.bandwidth, config.relay_bandwidth]);
        self.cx.sockets.refill(self.cx.now);
        self.config = config;
        self.complete_config();
        self.cx.budget.set_limit(self.cx.config.memory_limit);
        let share = self.config.memory_limit / OnionDescriptors::FRACTION;
        self.cx.onion_descriptors.set_limit(share);
        self.cx.update_params();
        self.realign_quota();
        if self.config.is_draining {
            self.store_history();
        }
        if self.config.reevaluates_exit_policy {
            for edge in self.edges.keys().collect::<Vec<_>>() {
                self.with_edge(edge, |edge, cx| edge.reevaluate(cx));
            }
        }
        Ok(())
    }

    /// Takes one event. Give it all that are ready before polling: cells then share records.
    pub fn handle(&mut self, now: Now, event: Event<'_>) {
        self.advance_to(now);
        match event {
            Event::Accepted(conn, peer) => drop(self.channels.accept(&mut self.cx, conn, peer)),
            Event::Connected(conn) => self.connected(conn),
            Event::Received(conn, bytes) => self.received(conn, bytes),
            Event::Sent(conn, bytes) => self.cx.sockets.sent(conn, bytes),
            Event::Datagrams(from, size, bytes) => self.datagrams(from, size.max(1), bytes),
            Event::Parcel(parcel) => _ = self.read_parcel(parcel),
            Event::Closed(conn, why) => self.closed(conn, why),
            Event::AcceptedDirectory(conn, peer) => self.accept_request(conn, peer),
            Event::Resolved(query, answer) => self.resolved(query, &answer),
            Event::JobDone(result) => self.job_done(*result.0),
            Event::Loaded(load, records) => {
                self.cx.budget.queue(records.iter().map(Vec::len).sum());
                self.cx.desk.loaded(load.0, &records);
            }
            Event::Answered(reply) => self.cx.budget.queue(self.cx.desk.answered(reply)),
            Event::OwnTraffic(read, written) => {
                self.cx.sockets.throttle.count_own(Direction::Read, read);
                self.cx
                    .sockets
                    .throttle
                    .count_own(Direction::Write, written);
            }
            Event::Directory(directory) => {
                self.cx.directory = directory;
                self.cx.update_params();
            }
            Event::Keys(keys) => self.cx.keys = keys,
            Event::Timeout => self.search_for_address(),
        }
        self.enforce_memory_limit();
    }

    /// Appends one connection's outgoing bytes to `out`, and names it. Call this until it gives
    /// `None`, and then [`Relay::poll_command`], which may close a connection after its bytes.
    pub fn poll_transmit(&mut self, out: &mut Vec<u8>) -> Option<ConnId> {
        let start = out.len();
        loop {
            self.read_streams();
            self.flush_edges();
            let Some((conn, share)) = self.cx.sockets.next_scheduled() else {
                match self.send_parcels() {
                    true => continue,
                    false => return None,
                }
            };
            let bytes = self.transmit(conn, share, out) + out.len() - start;
            if bytes > 0 {
                self.cx.sockets.transmitted(conn, bytes, share);
            }
            if out.len() > start {
                return Some(conn);
            }
        }
    }

    /// The next thing to do, other than sending bytes.
    pub fn poll_command(&mut self) -> Option<Command> {
        self.start_errand();
        self.cx.sockets.commands.pop_front()
    }

    /// Not even a passage.
    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn has_no_circuits(&self) -> bool {
        self.circuits.is_empty() && self.guests == 0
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
            Some(Owner::Directory(_) | Owner::Nobody) | None => {}
        }
    }

    fn received(&mut self, conn: ConnId, bytes: &mut [u8]) {
        match self.cx.sockets.received(conn, bytes.len()) {
            Some((Owner::Channel(key), true)) => self.read_channel(key, &mut [], bytes),
            Some((Owner::Stream(edge, id), true)) => {
                self.with_edge(edge, |edge, cx| edge.received(cx, id, bytes));
            }
            Some((Owner::Directory(ticket), true)) => self.read_request(conn, ticket, bytes),
            Some((owner, false)) => {
                self.cx.sockets.abort(conn);
                self.disconnected(owner, CloseReason::Other);
            }
            Some((Owner::Nobody, true)) | None => {}
        }
    }

    fn closed(&mut self, conn: ConnId, why: CloseReason) {
        if let Some(owner) = self.cx.sockets.closed(conn) {
            if why == CloseReason::Exhausted {
                self.cx.note_overload();
            }
            self.disconnected(owner, why);
        }
    }

    fn disconnected(&mut self, owner: Owner, why: CloseReason) {
        match owner {
            Owner::Channel(key) => self.close_channel(key, None),
            Owner::Stream(edge, id) => {
                self.with_edge(edge, |edge, cx| edge.disconnected(cx, id, why))
            }
            Owner::Directory(ticket) => self.close_request(ticket),
            Owner::Nobody => {}
        }
    }

    fn resolved(&mut self, query: QueryId, outcome: &Result<Answer, LookupError>) {
        self.own_name_resolved(query, outcome);
        let cx = &mut self.cx;
        for (edge, stream) in cx.resolver.finish(
            cx.now,
            query,
            outcome,
            &mut cx.rng,
            &mut cx.sockets.commands,
        ) {
            self.with_edge(edge, |edge, cx| edge.resolved(cx, stream, outcome));
        }
    }

    fn job_done(&mut self, outcome: Outcome) {
        self.cx.jobs_out = self.cx.jobs_out.saturating_sub(1);
        match outcome {
            Outcome::Link(key, step) => self.handshake_stepped(key, step),
            Outcome::Upgrade(key, step) => {
                self.with_upgrade(key, |channel, cx| channel.upgrade_stepped(cx, key, step));
            }
            Outcome::Create(channel, key, created) => {
                if let Some(channel) = self.channels.get_mut(channel) {
                    channel.handshakes_out -= 1;
                }
                self.establish(key, created.map(|created| *created));
            }
            Outcome::Introduction(key, checked) => {
                match self.venue().establish_introduction_point(key, checked) {
                    Ok(Some(older)) => self.close_circuit(older, DestroyReason::FINISHED, None),
                    Ok(None) => {}
                    Err(reason) => self.close_circuit(key, reason, None),
                }
            }
            Outcome::Serve(ticket, response) => self.served(ticket, response),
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
                let peer = link.peer.clone();
                let Some((mut plaintext, mut ciphertext)) =
                    self.channels.open(&mut self.cx, key, *link)
                else {
                    return;
                };
                if let Some(Err(error)) = self
                    .channels
                    .get_mut(key)
                    .map(|channel| channel.vet(&self.cx))
                {
                    return self.close_channel(key, Some(error));
                }
                self.heed_authority(&peer);
                if let Some(channel) = self.channels.get_mut(key) {
                    channel.offer_upgrade(&mut self.cx);
                }
                self.read_channel(key, &mut plaintext, &mut ciphertext);
            }
            Err(error) => self.close_channel(key, Some(error)),
        }
    }

    /// Gives the bytes of the datagrams that have taken part of the `share`.
    fn transmit(&mut self, conn: ConnId, share: usize, out: &mut Vec<u8>) -> usize {
        let Some(socket) = self.cx.sockets.get_mut(conn) else {
            return 0;
        };
        let drained = socket.drain_into(self.cx.now, share, out);
        let (credit, backlog, share) = (socket.send_credit, socket.pending(), share - drained);
        match socket.owner {
            Owner::Channel(key) if backlog == 0 => {
                let datagrams = self.transmit_datagrams(key, share);
                self.transmit_records(key, credit.min(share.saturating_sub(datagrams)), out);
                return datagrams;
            }
            Owner::Stream(edge, id) if drained > 0 => {
                self.with_edge(edge, |edge, cx| edge.drained(cx, id, drained, backlog));
            }
            Owner::Directory(ticket) if backlog == 0 => self.write_response(conn, ticket),
            Owner::Nobody if backlog == 0 => self.cx.sockets.abort(conn),
            _ => {}
        }
        0
    }

    fn transmit_records(&mut self, key: ChannelKey, credit: usize, out: &mut Vec<u8>) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        let (start, credit) = (out.len(), channel.may_write(&mut self.cx, key, credit));
        let outcome = channel.transmit(&mut self.cx, credit, out, &mut self.woken);
        channel.count(Direction::Write, out.len() - start);
        if let Some(socket) = self.cx.sockets.get_mut(channel.conn) {
            socket.send_credit -= out.len() - start;
        }
        self.wake_all();
        if let Err(error) = outcome {
            self.close_channel(key, Some(error));
        }
    }

    fn venue(&mut self) -> Venue<'_> {
        Venue {
            cx: &mut self.cx,
            channels: &mut self.channels,
            circuits: &mut self.circuits,
            meetings: &mut self.meetings,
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

    #[inline]
    fn wake_all(&mut self) {
        while let Some(circuit) = self.woken.pop() {
            self.wake(circuit);
            self.resume_feeders(circuit);
        }
    }

    fn flush_edges(&mut self) {
        while let Some(key) = self.to_flush.pop() {
            if let Some(edge) = self.edges.get_mut(key) {
                edge.is_listed = false;
                if let Err(reason) =
                    edge.flush(&mut self.cx, &mut self.channels, &mut self.circuits)
                {
                    let circuit = edge.circuit;
                    self.close_circuit(circuit, reason, None);
                }
                self.enforce_memory_limit();
            }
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
