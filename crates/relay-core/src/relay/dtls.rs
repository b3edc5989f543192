//! A cell's way in and out over DTLS, where each circuit has a stream of its own.

use std::collections::{HashSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use dtls_transport::{Error, Event, StreamId, Token};
use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;

use super::Relay;
use crate::channel::{Attachment, Channel, ChannelKey, Ending, Port, STREAM_CELL_LEN, Side, Slot};
use crate::circuit::{CircuitKey, Verdict};
use crate::context::Context;
use crate::limits::Direction;
use crate::link::{CELL_LEN, Cell};
use crate::onion::Role;

/// The cells that are taken from a stream at once.
const BATCH: usize = 32;

#[derive(Default)]
pub(super) struct Reading {
    /// The channels whose links may have events.
    stirred: Vec<ChannelKey>,
    /// The streams that wait for their turn or for the rate limit, each only once.
    waiting: VecDeque<(ChannelKey, StreamId)>,
    listed: HashSet<(ChannelKey, StreamId)>,
    cells: Vec<[u8; STREAM_CELL_LEN]>,
}

impl Reading {
    fn put_off(&mut self, key: ChannelKey, stream: StreamId) {
        if self.listed.insert((key, stream)) {
            self.waiting.push_back((key, stream));
        }
    }
}

impl Relay {
    /// One that is nobody's costs a look-up, and nothing else.
    pub(super) fn datagrams(&mut self, from: SocketAddr, size: usize, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            // A kernel joins the datagrams from one address, which may be of several sessions.
            let token = Token::of(bytes);
            let alike = bytes.chunks(size).take_while(|it| Token::of(it) == token);
            let len = bytes.len().min(size.saturating_mul(alike.count().max(1)));
            let train;
            (train, bytes) = bytes.split_at_mut(len);
            if let Some(&key) = token.and_then(|token| self.cx.sessions.get(&token))
                && self.with_upgrade(key, |channel, cx| {
                    channel.receive_datagrams(cx, key, from, size, train)
                })
            {
                self.reading.stirred.push(key);
            }
        }
    }

    /// Does something to a channel's session, which ends if that fails.
    #[inline]
    pub(super) fn with_upgrade<T: Default>(
        &mut self,
        key: ChannelKey,
        act: impl FnOnce(&mut Channel, &mut Context) -> Result<T, Error>,
    ) -> T {
        let outcome = self
            .channels
            .get_mut(key)
            .map(|channel| act(channel, &mut self.cx));
        let outcome = outcome
            .transpose()
            .map_err(|error| self.end_upgrade(key, Ending::Failed(error)));
        outcome.ok().flatten().unwrap_or_default()
    }

    pub(super) fn end_upgrade(&mut self, key: ChannelKey, ending: Ending) {
        let orphans = self
            .channels
            .get_mut(key)
            .map(|channel| channel.end_upgrade(&mut self.cx, key, ending));
        for Attachment { circuit, side } in orphans.into_iter().flatten() {
            self.close_circuit(circuit, DestroyReason::CHANNEL_CLOSED, Some(side));
        }
    }

    /// Gives the bytes sent.
    #[inline]
    pub(super) fn transmit_datagrams(&mut self, key: ChannelKey, share: usize) -> usize {
        if self.channels.get_mut(key).and_then(Channel::link).is_none() {
            return 0;
        }
        let mut woken = std::mem::take(&mut self.woken);
        let bytes = self.with_upgrade(key, |channel, cx| {
            channel.transmit_datagrams(cx, key, share, &mut woken)
        });
        self.woken = woken;
        self.take_stream_events(key);
        if let Some(channel) = self
            .channels
            .get_mut(key)
            .filter(|channel| channel.has_cells_for_streams())
        {
            self.cx.sockets.schedule(channel.conn);
        }
        bytes
    }

    /// Reads what datagrams have brought, and what has had to wait.
    #[inline]
    pub(super) fn read_streams(&mut self) {
        while let Some(key) = self.reading.stirred.pop() {
            self.take_stream_events(key);
            // An ACK may be due, or may have made room.
            if let Some(channel) = self.channels.get_mut(key) {
                self.cx.sockets.schedule(channel.conn);
            }
        }
        while self.may_read()
            && let Some((key, stream)) = self.reading.waiting.pop_front()
        {
            self.reading.listed.remove(&(key, stream));
            self.read_stream(key, stream);
        }
    }

    #[inline]
    fn may_read(&self) -> bool {
        self.cx.sockets.throttle.level(Direction::Read) != Some(0)
    }

    /// When the rate limit will let a waiting stream be read.
    pub(super) fn reading_resumes(&self) -> Option<Duration> {
        self.reading
            .waiting
            .front()
            .and(self.cx.sockets.throttle.resumes(Direction::Read))
    }

    /// Forgets the waiting streams that have gone.
    pub(super) fn trim_reading(&mut self) {
        let Reading {
            waiting, listed, ..
        } = &mut self.reading;
        listed.retain(|&(key, stream)| {
            let link = self.channels.get_mut(key).and_then(Channel::link);
            link.is_some_and(|link| link.readable(stream) > 0)
        });
        waiting.retain(|entry| listed.contains(entry));
    }

    fn take_stream_events(&mut self, key: ChannelKey) {
        while let Some(event) = self
            .channels
            .get_mut(key)
            .and_then(Channel::poll_stream_event)
        {
            match event {
                Event::Readable(stream) => _ = self.read_stream(key, stream),
                Event::Reset(stream) => self.close_stream(key, stream, DestroyReason::DESTROYED),
                _ => {}
            }
        }
    }

    /// The circuit's queues have room again, so the streams and workers that feed them go on.
    pub(super) fn resume_feeders(&mut self, key: CircuitKey) {
        let Some(circuit) = self.circuits.get(key) else {
            return;
        };
        for port in [Some(circuit.previous), self.onward(key, Side::Previous)]
            .into_iter()
            .flatten()
        {
            self.channels.ask_to_hold(port, false);
            if let Some(stream) = self.channels.stream(port) {
                self.reading.put_off(port.channel, stream);
            }
        }
    }

    /// Where a circuit's cells from one side go, unless it ends here.
    #[inline]
    pub(super) fn onward(&self, key: CircuitKey, from: Side) -> Option<Port> {
        let circuit = self.circuits.get(key)?;
        match (from, circuit.role) {
            (Side::Next, _) => Some(circuit.previous),
            (Side::Previous, Role::Joined(other)) => Some(self.circuits.get(other)?.previous),
            (Side::Previous, _) => circuit.next(),
        }
    }

    /// Takes cells while the circuit's onward queue has room. The rest stay in the stream, whose
    /// window then holds back this one circuit at the peer.
    fn read_stream(&mut self, key: ChannelKey, stream: StreamId) -> Option<()> {
        let mut attachment = self.channels.get_mut(key)?.find_stream(stream);
        loop {
            let link = self.channels.get_mut(key)?.link()?;
            let ready = link.readable(stream) / STREAM_CELL_LEN;
            if ready == 0 {
                return link
                    .has_ended(stream)
                    .then(|| self.close_stream(key, stream, DestroyReason::DESTROYED));
            }
            let onward = attachment.and_then(|place| self.onward(place.circuit, place.side));
            let room = onward.map_or(BATCH, |port| self.channels.room(&self.cx, port));
            if room == 0 {
                return None;
            } else if !self.may_read() {
                self.reading.put_off(key, stream);
                return None;
            }
            let mut scratch = std::mem::take(&mut self.reading.cells);
            scratch.resize(BATCH, [0; _]);
            let cells = &mut scratch[..ready.min(room).min(BATCH)];
            let len = self
                .channels
                .get_mut(key)?
                .link()?
                .read(stream, cells.as_flattened_mut());
            self.cx.sockets.throttle.count_cells(len);
            let verdict = self.stream_cells(key, stream, &mut attachment, cells);
            self.reading.cells = scratch;
            let channel = self.channels.get_mut(key)?;
            // The stream's window may have moved.
            self.cx.sockets.schedule(channel.conn);
            if let Err(reason) = verdict {
                self.close_stream(key, stream, reason);
                return None;
            }
            self.enforce_memory_limit();
        }
    }

    #[inline]
    fn stream_cells(
        &mut self,
        key: ChannelKey,
        stream: StreamId,
        attachment: &mut Option<Attachment>,
        mut cells: &mut [[u8; STREAM_CELL_LEN]],
    ) -> Verdict {
        if attachment.is_none()
            && let Some([command, body @ ..]) = cells.split_off_first_mut()
        {
            let cell = Cell {
                circuit_id: 0,
                command: (*command).into(),
                body,
            };
            if cell.command == ChanCmd::CREATE2 {
                self.create(key, Slot::Stream(stream), cell)?;
                let channel = self.channels.get_mut(key);
                *attachment = channel.and_then(|channel| channel.find_stream(stream));
            }
        }
        self.take_cells(attachment.ok_or(DestroyReason::PROTOCOL)?, cells)?;
        self.cx.meter.count_read(cells.len() * CELL_LEN);
        Ok(())
    }

    /// Ends a stream, and its circuit if it has one.
    pub(super) fn close_stream(
        &mut self,
        key: ChannelKey,
        stream: StreamId,
        reason: DestroyReason,
    ) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        self.cx.sockets.schedule(channel.conn);
        match channel.find_stream(stream) {
            Some(Attachment { circuit, side }) => {
                self.close_circuit(
                    circuit,
                    reason,
                    (reason == DestroyReason::DESTROYED).then_some(side),
                );
            }
            None => channel
                .link()
                .into_iter()
                .for_each(|link| link.reset(stream)),
        }
    }
}
