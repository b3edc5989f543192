//! What time and the memory limit make due.

use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;

use super::Relay;
use crate::channel::ChannelKey;
use crate::circuit::CircuitKey;
use crate::context::Timer;
use crate::sockets::Owner;
use crate::{Command, ConnId, Notice, Now, memory};

/// Every coarse time-out is checked this often, which spares each thing a timer of its own.
const SWEEP: Duration = Duration::from_secs(10);
/// How long the next hop has to answer CREATE2, its channel's handshake included.
const EXTEND_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a client's one-hop circuit is kept after it last had a use.
const ONE_HOP_IDLE: Duration = Duration::from_secs(3600);

/// What has to be closed to free a queue.
#[derive(Clone, Copy)]
enum Holder {
    Circuit(CircuitKey),
    Channel(ChannelKey),
    Socket(ConnId, Owner),
}

impl Relay {
    /// When, on the monotonic clock, to send [`Event::Timeout`](crate::Event::Timeout) if no
    /// other event has come. It is at most ten seconds away.
    pub fn poll_timeout(&self) -> Duration {
        let sweep = self.last_sweep + SWEEP;
        self.cx
            .timers
            .first()
            .map_or(sweep, |(due, _)| sweep.min(*due))
    }

    #[inline]
    pub(super) fn advance_to(&mut self, now: Now) {
        if now == self.cx.now || now.monotonic() < self.cx.now.monotonic() {
            return;
        }
        self.cx.now = now;
        self.cx.meter.advance(now);
        while self
            .cx
            .timers
            .first()
            .is_some_and(|(due, _)| *due <= now.monotonic())
        {
            match self.cx.timers.pop_first() {
                Some((_, Timer::Padding(key))) => {
                    if let Some(channel) = self.channels.get_mut(key) {
                        channel.padding_timer_fired(&mut self.cx, key);
                    }
                }
                Some((_, Timer::Pacing(edge, id))) => {
                    self.with_edge(edge, |edge, cx| edge.pacing_timer_fired(cx, id));
                }
                None => {}
            }
        }
        if now.since(self.last_sweep) >= SWEEP {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        let cx = &mut self.cx;
        let elapsed_ms = cx.now.since(self.last_sweep).as_millis() as f64;
        let decay = (-elapsed_ms / f64::from(cx.params.priority_halflife_ms)).exp2();
        self.last_sweep = cx.now.monotonic();
        cx.sockets.sweep(cx.now);

        let channels = self.channels.iter_mut();
        let expired: Vec<_> = channels
            .filter_map(|(key, channel)| (!channel.sweep(cx, decay)).then_some(key))
            .collect();
        let edges = self.edges.values_mut();
        let stirred: Vec<_> = edges
            .filter_map(|edge| edge.sweep(cx).then_some(edge.circuit))
            .collect();
        let overdue: Vec<_> = (self.circuits.iter())
            .filter_map(|(key, circuit)| {
                let idle = cx.now.since(circuit.last_addressed);
                let has_streams = circuit
                    .edge
                    .and_then(|edge| self.edges.get(edge))
                    .is_some_and(|edge| !edge.is_idle());
                if circuit.is_extending() && idle > EXTEND_TIMEOUT {
                    return Some((key, DestroyReason::TIMEOUT));
                }
                let is_unused = circuit.is_first_hop && circuit.next().is_none() && !has_streams;
                (is_unused && idle > ONE_HOP_IDLE).then_some((key, DestroyReason::FINISHED))
            })
            .collect();
        expired
            .into_iter()
            .for_each(|key| self.close_channel(key, None));
        stirred.into_iter().for_each(|key| self.wake(key));
        overdue
            .into_iter()
            .for_each(|(key, reason)| self.close_circuit(key, reason, None));
        self.audit();

        let usage = self.cx.meter.usage();
        if usage != self.reported {
            self.reported = usage.clone();
            self.cx.command(Command::Report(usage));
        }
    }

    #[inline]
    pub(super) fn enforce_memory_limit(&mut self) {
        if self.cx.budget.needs_audit() {
            self.audit();
        }
    }

    /// Frees idle buffers and adds up the rest. If that is too much, closes whatever holds the
    /// oldest data, which is what defeats a client that asks and never reads (Jansen et al., "The
    /// Sniper Attack").
    fn audit(&mut self) {
        let mut fixed = self.circuits.len() * memory::CIRCUIT;
        let mut queues = Vec::new();
        for (key, channel) in self.channels.iter_mut() {
            fixed += channel.trim();
            queues.extend(channel.backlog().map(|(circuit, bytes, since)| {
                (
                    since,
                    bytes,
                    circuit.map_or(Holder::Channel(key), Holder::Circuit),
                )
            }));
        }
        for edge in self.edges.values_mut() {
            let (streams, bytes, since) = edge.trim();
            fixed += streams;
            queues.extend((bytes > 0).then_some((since, bytes, Holder::Circuit(edge.circuit))));
        }
        for (conn, socket) in self.cx.sockets.iter_mut() {
            let holder = Holder::Socket(conn, socket.owner);
            queues.extend(
                socket
                    .trim()
                    .map(|(bytes, since)| (since, bytes + memory::STREAM, holder)),
            );
        }
        // A clock that stands still would let the timers of what has gone pile up.
        self.cx.timers.retain(|(_, timer)| match *timer {
            Timer::Padding(channel) => self.channels.get_mut(channel).is_some(),
            Timer::Pacing(edge, id) => self.edges.get(edge).is_some_and(|edge| edge.has_stream(id)),
        });

        let mut total = fixed + queues.iter().map(|(_, bytes, _)| bytes).sum::<usize>();
        let mut closed = 0;
        if total > self.cx.budget.target() {
            queues.sort_unstable_by_key(|&(since, bytes, _)| {
                (since.as_secs(), std::cmp::Reverse(bytes))
            });
            for (_, bytes, holder) in queues {
                if total <= self.cx.budget.target() {
                    break;
                }
                self.evict(holder);
                total -= bytes;
                closed += 1;
            }
        }
        self.cx.budget.audited(total, fixed);
        if closed > 0 {
            self.cx.notify(Notice::MemoryShed { closed });
        }
    }

    fn evict(&mut self, holder: Holder) {
        match holder {
            Holder::Circuit(key) => self.close_circuit(key, DestroyReason::RESOURCELIMIT, None),
            Holder::Channel(key) => self.close_channel(key, None),
            Holder::Socket(conn, owner) => {
                self.cx.sockets.abort(conn);
                self.disconnected(owner, crate::CloseReason::Exhausted);
            }
        }
    }
}
