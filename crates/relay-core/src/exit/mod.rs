//! Streams that end at this relay: to the Internet, to the DNS and to our own directory cache
//! (tor-spec §6).
//!
//! An [`Edge`] knows nothing of cells or ciphers. It is given messages, and is asked for what it
//! wants to send when its circuit has room.

mod conflux;
mod flow;
mod host;
mod open;
mod policy;
mod resolver;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::msg::{AnyRelayMsg, End, EndReason};
use tor_cell::relaycell::{RelayCmd, StreamId};

pub(crate) use conflux::{Conflux, Nonce};
pub(crate) use host::first_of_each_family;
pub use policy::{ExitPolicy, is_private};
pub(crate) use resolver::Resolver;
use stream::{State, Stream};

use crate::CloseReason;
use crate::channel::Channels;
use crate::circuit::{Circuit, CircuitKey, Circuits, Message, Source, Verdict};
use crate::context::{Context, Timer};
use crate::limits::{Bucket, memory};

/// The DATA cells that one stream sends before the next has its turn.
const BURST: usize = 32;

slotmap::new_key_type! {
    pub(crate) struct EdgeKey;
}

/// All the streams of one circuit, or of one conflux set.
pub(crate) struct Edge {
    key: EdgeKey,
    /// In a set, any of its legs.
    pub(crate) circuit: CircuitKey,
    pub(crate) conflux: Option<Box<Conflux>>,
    source: Source,
    /// Limits how fast streams are opened.
    openings: Bucket,
    uses_xon: bool,
    streams: BTreeMap<StreamId, Stream>,
    /// Those with data to send, in turn.
    ready: VecDeque<StreamId>,
    /// Messages that no window holds back.
    replies: Replies,
    /// Whether the relay has it on its list to be flushed.
    pub(crate) is_listed: bool,
    /// Whether an enclave has proved that it is at the other end.
    pub(crate) is_admitted: bool,
}

type Replies = VecDeque<(StreamId, AnyRelayMsg)>;

impl Edge {
    pub(crate) fn new(key: EdgeKey, circuit_key: CircuitKey, circuit: &Circuit) -> Self {
        Self {
            key,
            circuit: circuit_key,
            conflux: None,
            source: circuit.source,
            openings: Bucket::default(),
            uses_xon: circuit.has_congestion_control(),
            streams: BTreeMap::new(),
            ready: VecDeque::new(),
            replies: VecDeque::new(),
            is_listed: false,
            is_admitted: false,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    pub(crate) fn has_stream(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    /// Takes a stream's message that has come on `circuit`.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context,
        circuit: CircuitKey,
        message: Message<'_>,
    ) -> Verdict {
        let Some(set) = self
            .conflux
            .as_mut()
            .filter(|_| conflux::is_numbered(message.command))
        else {
            return self.dispatch(cx, message);
        };
        if set.admit(cx, circuit, message)? {
            self.dispatch(cx, message)?;
            while let Some(held) = self.conflux.as_mut().and_then(|set| set.release()) {
                self.dispatch(cx, held?.message())?;
            }
        }
        Ok(())
    }

    #[inline]
    fn dispatch(&mut self, cx: &mut Context, message: Message<'_>) -> Verdict {
        let id = message.stream.ok_or(DestroyReason::PROTOCOL)?;
        let Some(stream) = self.streams.get_mut(&id) else {
            return match message.command {
                RelayCmd::BEGIN | RelayCmd::BEGIN_DIR | RelayCmd::RESOLVE => {
                    self.open(cx, id, message)
                }
                // The stream is half closed: this crossed our END, or is padding.
                _ => Ok(()),
            };
        };
        match message.command {
            RelayCmd::DATA => {
                return stream.deliver(cx, id, message, &mut self.replies);
            }
            RelayCmd::END => self.close(cx, id, None),
            RelayCmd::SENDME | RelayCmd::XON | RelayCmd::XOFF => {
                stream.flow.receive(cx.now, message)?;
                self.advance(cx, id);
            }
            RelayCmd::BEGIN | RelayCmd::BEGIN_DIR | RelayCmd::RESOLVE => {
                return Err(DestroyReason::PROTOCOL);
            }
            _ => {}
        }
        Ok(())
    }

    /// Bytes from the destination.
    pub(crate) fn received(&mut self, cx: &mut Context, id: StreamId, bytes: &[u8]) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.buffer(cx, bytes);
            self.advance(cx, id);
        }
    }

    /// Bytes have gone towards the destination, and `backlog` still wait.
    pub(crate) fn drained(&mut self, cx: &Context, id: StreamId, bytes: usize, backlog: usize) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.flow.drained(cx, bytes, backlog, |reply| {
                self.replies.push_back((id, reply))
            });
        }
    }

    /// The destination has closed, or could not be reached. END follows what was read before.
    pub(crate) fn disconnected(&mut self, cx: &mut Context, id: StreamId, why: CloseReason) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.state = State::Finished(match why {
                CloseReason::Finished => EndReason::DONE,
                CloseReason::Refused => EndReason::CONNECTREFUSED,
                CloseReason::Reset => EndReason::CONNRESET,
                CloseReason::TimedOut => EndReason::TIMEOUT,
                CloseReason::Unreachable => EndReason::NOROUTE,
                CloseReason::Exhausted => EndReason::RESOURCELIMIT,
                CloseReason::Other => EndReason::MISC,
            });
            self.advance(cx, id);
        }
    }

    pub(crate) fn pacing_timer_fired(&mut self, cx: &mut Context, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.has_timer = false;
            self.advance(cx, id);
        }
    }

    /// Sends as much as the circuits take.
    pub(crate) fn flush(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        circuits: &mut Circuits,
    ) -> Verdict {
        loop {
            while let Some((id, reply)) = self.replies.pop_front() {
                let (leg, _) = self
                    .choose_leg(cx, channels, circuits, false)?
                    .ok_or(DestroyReason::INTERNAL)?;
                circuits.get_mut(leg).ok_or(DestroyReason::INTERNAL)?.send(
                    cx,
                    channels,
                    Some(id),
                    reply,
                )?;
                self.conflux
                    .iter_mut()
                    .try_for_each(|set| set.count_sent(leg, 1))?;
            }
            let Some(&id) = self.ready.front() else {
                return Ok(());
            };
            if self
                .streams
                .get(&id)
                .is_some_and(|stream| stream.may_send(cx.now))
            {
                let Some((leg, allowance)) = self.choose_leg(cx, channels, circuits, true)? else {
                    return Ok(());
                };
                let circuit = circuits.get_mut(leg).ok_or(DestroyReason::INTERNAL)?;
                let cells = self.send_data(cx, channels, circuit, id, allowance.min(BURST))?;
                self.conflux
                    .iter_mut()
                    .try_for_each(|set| set.count_sent(leg, cells))?;
            }
            self.ready.pop_front();
            if let Some(stream) = self.streams.get_mut(&id) {
                stream.is_ready = false;
            }
            self.advance(cx, id);
        }
    }

    /// The circuit for the next messages and the DATA cells that it takes, unless data must wait.
    fn choose_leg(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        circuits: &mut Circuits,
        is_data: bool,
    ) -> Verdict<Option<(CircuitKey, usize)>> {
        if let Some(set) = &mut self.conflux {
            return set.choose(cx, channels, circuits, is_data);
        }
        let circuit = circuits.get(self.circuit).ok_or(DestroyReason::INTERNAL)?;
        let allowance = circuit.data_allowance(cx, channels);
        Ok((allowance > 0 || !is_data).then_some((self.circuit, allowance)))
    }

    /// Sends up to `limit` cells of a stream that may send, and says how many.
    fn send_data(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        circuit: &mut Circuit,
        id: StreamId,
        limit: usize,
    ) -> Verdict<u64> {
        let stream = self.streams.get_mut(&id).ok_or(DestroyReason::INTERNAL)?;
        let limit = limit.min(stream.flow.allowance(cx.now));
        let (cells, bytes) = circuit.send_data(cx, channels, id, stream.unsent(), limit)?;
        stream.sent(cx.now, cells, bytes);
        if stream.conn.is_some() {
            cx.meter.count_read(bytes);
        }
        Ok(cells as u64)
    }

    /// Does whatever a change to the stream has made due.
    pub(crate) fn advance(&mut self, cx: &mut Context, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else {
            return;
        };
        stream.refill(cx);
        if stream.waiting() == 0 {
            if let State::Finished(reason) = stream.state {
                self.end(cx, id, reason);
            }
            return;
        }
        match stream.flow.wait(cx.now) {
            Some(Duration::ZERO) if !stream.is_ready => {
                stream.is_ready = true;
                self.ready.push_back(id);
            }
            Some(wait) if !wait.is_zero() && !stream.has_timer => {
                stream.has_timer = true;
                cx.timers
                    .insert((cx.now.monotonic() + wait, Timer::Pacing(self.key, id)));
            }
            _ => {}
        }
    }

    fn end(&mut self, cx: &mut Context, id: StreamId, reason: EndReason) {
        self.close(cx, id, Some(End::new_with_reason(reason).into()));
    }

    /// Forgets a stream, and sends its last message if it has one.
    fn close(&mut self, cx: &mut Context, id: StreamId, last: Option<AnyRelayMsg>) {
        if let Some(stream) = self.streams.remove(&id) {
            if stream.is_ready {
                self.ready.retain(|&other| other != id);
            }
            stream.release(cx, (self.key, id));
        }
        self.replies.extend(last.map(|message| (id, message)));
    }

    pub(crate) fn release(self, cx: &mut Context) {
        for (id, stream) in self.streams {
            stream.release(cx, (self.key, id));
        }
    }

    /// Ends the streams that have waited too long, and says whether there were any.
    pub(crate) fn sweep(&mut self, cx: &mut Context) -> bool {
        let overdue = self
            .streams
            .iter()
            .filter(|(_, stream)| stream.is_overdue(cx.now));
        let overdue: Vec<_> = overdue.map(|(id, _)| *id).collect();
        overdue.iter().for_each(|&id| self.time_out(cx, id));
        !overdue.is_empty()
    }

    /// Frees unused buffers. Gives the size of what is always held, the bytes queued, and
    /// since when the oldest have been.
    pub(crate) fn trim(&mut self) -> (usize, usize, Duration) {
        self.replies.shrink_to_fit();
        self.ready.shrink_to(2 * self.ready.len());
        let overtaking = self.conflux.as_ref().and_then(|set| set.backlog());
        let queued = self
            .streams
            .values_mut()
            .filter_map(Stream::trim)
            .chain(overtaking);
        let (bytes, oldest) = queued.fold((0, Duration::MAX), |(sum, oldest), (bytes, since)| {
            (sum + bytes, oldest.min(since))
        });
        (self.streams.len() * memory::STREAM, bytes, oldest)
    }
}
