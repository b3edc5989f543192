//! Channels: the connections to clients and to other relays, each shared by many circuits.
//!
//! A channel owns all that its cells touch on the way out: the queues, the scheduler and the TLS
//! keys. Circuits reach it only through a [`Port`], and it names them only by [`Attachment`], so
//! channels can be divided among workers without sharing anything.

mod allowance;
mod cells;
mod corridor;
mod offer;
mod outbox;
mod padding;
mod table;
mod upgrade;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use dtls_transport::StreamId;
use rand::RngExt;
use tor_cell::chancell::{CELL_DATA_LEN, ChanCmd, RawCellBody};

use allowance::Allowance;
pub(crate) use cells::Spares;
use corridor::Corridor;
use outbox::{Outbox, QueueKey};
use padding::Padding;
pub(crate) use table::Channels;
use upgrade::Upgrade;
pub(crate) use upgrade::{Ending, UpgradeStep, UpgradeStepped};

use crate::ConnId;
use crate::circuit::CircuitKey;
use crate::context::Context;
use crate::job::Work;
use crate::limits::memory;
use crate::link::{
    CELL_LEN, CellReader, Handshake, Link, LinkError, Peer, RECORD_CELLS, RECORD_OVERHEAD, RawCell,
    RecordReader, RecordWriter, Step, WantedId,
};

/// From dialling or accepting to NETINFO.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client's channel outlives its last circuit, at the least.
const CLIENT_IDLE: Duration = Duration::from_secs(180);
/// After this long without a cell, one is sent to keep firewalls open.
const KEEPALIVE: Duration = Duration::from_secs(300);
/// A channel that has cells to send and sends none for this long is dead.
const STUCK: Duration = Duration::from_secs(3000);
/// An older channel takes no new circuits, so that its keys are in time retired.
const MAX_AGE: Duration = Duration::from_secs(7 * 86_400);

/// A cell on a DTLS stream: its command and its body.
pub(crate) const STREAM_CELL_LEN: usize = 1 + CELL_DATA_LEN;

const HANDSHAKE_WINDOW: usize = 16 * 1024;
/// An open channel takes all that arrives, so this only spaces the grants out.
const READ_WINDOW: usize = 2 << 20;

slotmap::new_key_type! {
    pub(crate) struct ChannelKey;
}

/// A circuit's place on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) channel: ChannelKey,
    queue: QueueKey,
    side: Side,
    medium: Medium,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Medium {
    Tls,
    Stream,
    Corridor,
}

impl Port {
    /// Whether it leads to another worker.
    pub(crate) fn is_in_corridor(self) -> bool {
        self.medium == Medium::Corridor
    }
}

/// What tells a circuit's cells from others' on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// Its circuit id in TLS.
    Id(u32),
    Stream(StreamId),
}

/// Which of a circuit's two channels this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// Towards the client.
    Previous,
    Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Attachment {
    pub(crate) circuit: CircuitKey,
    pub(crate) side: Side,
}

pub(crate) struct Channel {
    pub(crate) conn: ConnId,
    pub(crate) address: SocketAddr,
    /// Whom we dialled, or `None` if the peer dialled us.
    pub(crate) wanted: Option<WantedId>,
    /// Whether it counts against the limits of its address.
    pub(crate) is_limited: bool,
    /// Whether its client has proved, on some circuit, that it is an enclave.
    pub(crate) is_attested: bool,
    /// Its CREATE2 cells that jobs have yet to answer.
    pub(crate) handshakes_out: usize,
    /// Whether its signing key has been compared with a quote.
    is_vetted: bool,
    state: State,
    /// Peers choose these ids, so the hash has to resist collisions.
    circuits: HashMap<u32, (QueueKey, Attachment)>,
    /// The DTLS session with a relay, once either end has offered one.
    upgrade: Option<Box<Upgrade>>,
    outbox: Outbox,
    padding: Padding,
    allowance: Allowance,
    created: Duration,
    last_sent: Duration,
    last_used: Duration,
    /// From 1 to 1.5, so that both ends do not expire the channel at one moment.
    patience: f32,
}

enum State {
    Handshaking {
        /// `None` while a job has it.
        handshake: Option<Box<Handshake>>,
        input: Vec<u8>,
    },
    Open {
        peer: Peer,
        /// `None` while it is being read from.
        inbound: Option<Box<Inbound>>,
        writer: Box<RecordWriter>,
    },
    Corridor(Box<Corridor>),
}

/// The receiving half, which is lent out so that its cells can go to any channel.
pub(crate) struct Inbound {
    pub(crate) records: RecordReader,
    pub(crate) cells: CellReader,
}

impl Channel {
    fn new(cx: &mut Context, conn: ConnId, address: SocketAddr, wanted: Option<WantedId>) -> Self {
        let is_hidden = cx.config.is_bridge && wanted.is_some();
        let own_addresses = (!is_hidden).then(|| cx.config.own_addresses());
        let handshake = Handshake::new(&cx.keys, wanted, address.ip(), own_addresses);
        let state = State::Handshaking {
            handshake: Some(handshake),
            input: Vec::new(),
        };
        Self::with(cx, conn, address, wanted, state)
    }

    fn with(
        cx: &mut Context,
        conn: ConnId,
        address: SocketAddr,
        wanted: Option<WantedId>,
        state: State,
    ) -> Self {
        let now = cx.now.monotonic();
        Self {
            conn,
            address,
            wanted,
            is_limited: false,
            is_attested: false,
            handshakes_out: 0,
            is_vetted: false,
            state,
            circuits: HashMap::new(),
            upgrade: None,
            outbox: Outbox::default(),
            padding: Padding::default(),
            allowance: Allowance::default(),
            created: now,
            last_sent: now,
            last_used: now,
            patience: cx.rng.random_range(1.0..1.5),
        }
    }

    /// `None` until the handshake is over, and for a corridor.
    pub(crate) fn peer(&self) -> Option<&Peer> {
        match &self.state {
            State::Open { peer, .. } => Some(peer),
            _ => None,
        }
    }

    /// Checks that a peer with a quote has used the quoted signing key, and not one that its
    /// operator has certified. That is done once, since a channel outlives its keys.
    pub(crate) fn vet(&mut self, cx: &Context) -> Result<(), LinkError> {
        if let Some(id) = self
            .peer()
            .and_then(|peer| peer.id)
            .filter(|_| !self.is_vetted)
            && let Some(quoted) = cx.directory.quoted_signing_keys(&id.rsa)
        {
            self.is_vetted = true;
            return quoted
                .contains(&id.signing.into())
                .then_some(())
                .ok_or(LinkError::UnquotedKey);
        }
        Ok(())
    }

    /// Adds to the handshake's input, and starts its next step unless one is under way.
    pub(crate) fn continue_handshake(&mut self, cx: &mut Context, key: ChannelKey, bytes: &[u8]) {
        if let State::Handshaking { handshake, input } = &mut self.state {
            input.extend_from_slice(bytes);
            cx.sockets
                .allow_reading(self.conn, HANDSHAKE_WINDOW, input.len());
            if let Some(handshake) = handshake.take() {
                let (input, now) = (std::mem::take(input), cx.now);
                cx.run(Work::Link(
                    key,
                    Step {
                        handshake,
                        input,
                        now,
                    },
                ));
            }
        }
    }

    /// Takes the handshake back from its job.
    pub(crate) fn resume_handshake(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        back: Box<Handshake>,
    ) {
        if let State::Handshaking { handshake, input } = &mut self.state {
            *handshake = Some(back);
            if input.is_empty() {
                cx.sockets.allow_reading(self.conn, HANDSHAKE_WINDOW, 0);
            } else {
                self.continue_handshake(cx, key, &[]);
            }
        }
    }

    /// Gives the plaintext and the ciphertext that have yet to be read.
    fn open(&mut self, cx: &mut Context, link: Link) -> (Vec<u8>, Vec<u8>) {
        let open = State::Open {
            peer: link.peer,
            inbound: Some(Box::new(Inbound {
                records: link.reader,
                cells: CellReader::default(),
            })),
            writer: Box::new(link.writer),
        };
        let mut ciphertext = link.ciphertext;
        if let State::Handshaking { input, .. } = std::mem::replace(&mut self.state, open) {
            ciphertext.extend(input);
        }
        cx.sockets.schedule(self.conn);
        (link.plaintext, ciphertext)
    }

    pub(crate) fn lend_inbound(&mut self) -> Option<Box<Inbound>> {
        match &mut self.state {
            State::Open { inbound, .. } => inbound.take(),
            _ => None,
        }
    }

    pub(crate) fn return_inbound(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        mut back: Box<Inbound>,
    ) {
        if let State::Open {
            inbound, writer, ..
        } = &mut self.state
        {
            writer.update_due |= std::mem::take(&mut back.records.update_requested);
            *inbound = Some(back);
            self.read_on(cx, key);
        }
    }

    #[inline]
    pub(crate) fn find(&self, circuit_id: u32) -> Option<Attachment> {
        Some(self.circuits.get(&circuit_id)?.1)
    }

    /// Whether the peer may name a new circuit so. Whoever dialled has the upper half of the ids,
    /// but a client, to which we never extend, may use any (tor-spec §5.1.1).
    pub(crate) fn is_peers_id(&self, circuit_id: u32) -> bool {
        let is_client = self.peer().is_some_and(|peer| peer.id.is_none());
        is_client || (circuit_id >> 31 == 1) == self.wanted.is_none()
    }

    fn unused_id(&self, cx: &mut Context) -> Option<u32> {
        let has_upper_half = match &self.state {
            State::Corridor(corridor) => cx.seat.index < corridor.worker,
            _ => self.wanted.is_some(),
        };
        let half = u32::from(has_upper_half) << 31;
        (0..64)
            .map(|_| cx.rng.random_range(1..1 << 31) | half)
            .find(|id| !self.circuits.contains_key(id))
    }

    /// Queues a cell ahead of all circuits' cells.
    pub(crate) fn send_now(
        &mut self,
        cx: &mut Context,
        circuit_id: u32,
        command: ChanCmd,
        first: u8,
    ) {
        let mut body = [0; CELL_DATA_LEN];
        body[0] = first;
        self.send_urgent(cx, circuit_id, command, &body);
    }

    fn send_urgent(
        &mut self,
        cx: &mut Context,
        circuit_id: u32,
        command: ChanCmd,
        body: &RawCellBody,
    ) {
        self.outbox.push_urgent(cx, circuit_id, command, body);
        cx.sockets.schedule(self.conn);
    }

    /// Seals as many cells as `credit` allows into `out`, and adds to `woken` the circuits that
    /// were waiting for room.
    pub(crate) fn transmit(
        &mut self,
        cx: &mut Context,
        credit: usize,
        out: &mut Vec<u8>,
        woken: &mut Vec<CircuitKey>,
    ) -> Result<(), LinkError> {
        let State::Open { writer, .. } = &mut self.state else {
            return Ok(());
        };
        let end = out.len() + credit;
        while !self.outbox.is_empty() {
            let room = (end - out.len()).saturating_sub(RECORD_OVERHEAD) / CELL_LEN;
            if room == 0 {
                break;
            }
            let mut cells = 0;
            writer.write(out, |out| {
                let copy = |cells: &[RawCell]| out.extend_from_slice(cells.as_flattened());
                let limit = room.min(RECORD_CELLS);
                cells = self.outbox.pop(&mut cx.spares, limit, woken, copy);
            })?;
            cx.meter.count_written(cells * CELL_LEN);
            self.last_sent = cx.now.monotonic();
        }
        Ok(())
    }

    /// Does what is due every few seconds, and says whether the channel should stay.
    pub(crate) fn sweep(&mut self, cx: &mut Context, decay: f64) -> bool {
        if self.vet(cx).is_err() {
            return false;
        }
        self.outbox.decay(decay);
        let Some(peer) = self.peer() else {
            return self.is_corridor() || cx.now.since(self.created) < HANDSHAKE_TIMEOUT;
        };
        let idle_limit = match peer.id.is_some() && peer.is_canonical {
            true => Duration::from_secs(cx.params.relay_idle_seconds.into()),
            false => CLIENT_IDLE,
        };
        self.offer_upgrade(cx);
        if self.circuit_count() == 0 {
            return cx.now.since(self.last_used) < idle_limit.mul_f32(self.patience);
        }
        if self.outbox.is_empty() && cx.now.since(self.last_sent) >= KEEPALIVE {
            self.send_now(cx, 0, ChanCmd::PADDING, 0);
            self.last_sent = cx.now.monotonic();
        }
        let has_long_waited = |(_, _, since)| cx.now.since(since) >= STUCK;
        cx.now.since(self.last_sent) < STUCK || !self.outbox.backlog().any(has_long_waited)
    }

    /// Frees unused buffers, and gives the size of what an open channel holds besides its cells.
    pub(crate) fn trim(&mut self) -> usize {
        self.circuits.shrink_to(2 * self.circuits.len());
        let tables = self.outbox.trim() + self.upgrade.as_mut().map_or(0, |upgrade| upgrade.trim());
        match &mut self.state {
            State::Open {
                inbound: Some(inbound),
                ..
            } => {
                inbound.records.trim();
                memory::CHANNEL + tables + inbound.records.held()
            }
            State::Corridor(corridor) => {
                corridor.trim();
                0
            }
            _ => 0,
        }
    }

    /// Each queue's circuit (`None` for the channel's own), bytes and oldest cell's time. An
    /// unfinished handshake counts as a queue, so that silent connections crowd nobody out.
    pub(crate) fn backlog(&self) -> impl Iterator<Item = (Option<CircuitKey>, usize, Duration)> {
        let is_shaking = matches!(self.state, State::Handshaking { .. });
        let handshake = is_shaking.then_some((None, memory::HANDSHAKE, self.created));
        self.outbox.backlog().chain(handshake)
    }

    pub(crate) fn circuit_count(&self) -> usize {
        self.circuits.len() + self.streams().len()
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = Attachment> {
        self.circuits
            .values()
            .chain(self.streams())
            .map(|(_, attachment)| *attachment)
    }
}
