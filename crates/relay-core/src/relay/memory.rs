//! Keeping within the memory limit.

use dtls_transport::StreamId;
use tor_cell::chancell::msg::DestroyReason;

use super::Relay;
use crate::channel::ChannelKey;
use crate::circuit::CircuitKey;
use crate::context::Timer;
use crate::directory::Ticket;
use crate::limits::memory;
use crate::link::RelayId;
use crate::onion::Role;
use crate::sockets::Owner;
use crate::{ConnId, Notice};

/// A channel with this much in circuits, from anyone but a listed relay, goes when room runs out.
const HOARD: usize = 512 * memory::CIRCUIT;

/// What has to be closed to free a queue.
#[derive(Clone, Copy)]
enum Holder {
    Circuit(CircuitKey),
    Channel(ChannelKey),
    Stream(ChannelKey, StreamId),
    Socket(ConnId, Owner),
    Request(Ticket),
}

impl Relay {
    #[inline]
    pub(super) fn enforce_memory_limit(&mut self) {
        if self.cx.budget.needs_audit() {
            self.audit();
        }
    }

    /// Frees idle buffers and adds up the rest. If that is too much, closes whatever holds the
    /// oldest data, which is what defeats a client that asks and never reads (Jansen et al., "The
    /// Sniper Attack"). Attested clients go last.
    pub(super) fn audit(&mut self) {
        let mut fixed = (self.circuits.len() - self.guests) * memory::CIRCUIT;
        // What nothing can be closed to free.
        let mut other = self.cx.spares.trim();
        let (mut queues, mut hoarders) = (Vec::new(), Vec::new());
        for (key, channel) in self.channels.iter_mut() {
            let own = channel.trim();
            fixed += own;
            let share = own + channel.circuit_count() * memory::CIRCUIT;
            let is_listed = |id: RelayId| {
                self.cx
                    .directory
                    .roster()
                    .is_some_and(|roster| roster.has_relay(&id.rsa))
            };
            if share > HOARD
                && !channel.is_corridor()
                && !channel
                    .peer()
                    .and_then(|peer| peer.id)
                    .is_some_and(is_listed)
            {
                hoarders.push((!channel.is_attested, share, key));
            }
            for (circuit, bytes, since) in channel.backlog() {
                match circuit {
                    Some(circuit) => queues.push((since, bytes, Holder::Circuit(circuit))),
                    None if channel.is_corridor() => other += bytes,
                    None => queues.push((since, bytes, Holder::Channel(key))),
                }
            }
            let streams = channel.link().into_iter().flat_map(|link| link.backlog());
            queues.extend(
                streams.map(|(stream, bytes, since)| (since, bytes, Holder::Stream(key, stream))),
            );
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
        for (ticket, bytes, since) in self.cx.desk.trim() {
            queues.push((since, bytes + memory::STREAM, Holder::Request(ticket)));
        }
        self.cx.sockets.trim();
        self.trim_reading();
        // A clock that stands still would let the timers of what has gone pile up.
        self.cx.timers.retain(|(_, timer)| match *timer {
            Timer::Padding(channel) | Timer::Allowance(channel) => {
                self.channels.get_mut(channel).is_some()
            }
            Timer::CircuitPadding(_) | Timer::Upgrade(_) => true,
            Timer::Pacing(edge, id) => self.edges.get(edge).is_some_and(|edge| edge.has_stream(id)),
        });

        let mut closed = 0;
        hoarders.sort_unstable();
        while self.cx.budget.is_crowded_by(fixed)
            && let Some((_, share, key)) = hoarders.pop()
        {
            self.close_channel(key, None);
            fixed = fixed.saturating_sub(share);
            closed += 1;
        }
        let mut total = fixed + other + queues.iter().map(|(_, bytes, _)| bytes).sum::<usize>();
        if total > self.cx.budget.target() {
            queues.sort_by_cached_key(|&(since, bytes, holder)| {
                (
                    self.is_attested(holder),
                    since.as_secs(),
                    std::cmp::Reverse(bytes),
                )
            });
            for (_, bytes, holder) in queues {
                if total <= self.cx.budget.target() {
                    break;
                }
                self.evict(holder);
                total -= bytes;
                self.cx.counts.shed += bytes as u64;
                closed += 1;
            }
        }
        let was_crowded = self.cx.budget.is_crowded();
        self.cx.budget.audited(total, fixed);
        self.cx.counts.memory = total as u64;
        if self.cx.budget.is_crowded() {
            self.cx.note_overload();
            if !was_crowded {
                self.cx.notify(Notice::MemoryFull);
            }
        }
        if closed > 0 {
            self.cx.note_overload();
            self.cx.notify(Notice::MemoryShed { closed });
        }
    }

    fn is_attested(&mut self, holder: Holder) -> bool {
        let channel = match holder {
            Holder::Circuit(key) => match self.circuits.get(key) {
                Some(circuit) if circuit.role == (Role::Passage { is_attested: true }) => {
                    return true;
                }
                circuit => circuit.map(|circuit| circuit.previous.channel),
            },
            Holder::Channel(key) | Holder::Socket(_, Owner::Channel(key)) => Some(key),
            _ => None,
        };
        channel
            .and_then(|key| self.channels.get_mut(key))
            .is_some_and(|channel| channel.is_attested)
    }

    fn evict(&mut self, holder: Holder) {
        match holder {
            Holder::Circuit(key) => self.close_circuit(key, DestroyReason::RESOURCELIMIT, None),
            Holder::Channel(key) => self.close_channel(key, None),
            Holder::Stream(key, stream) => {
                self.close_stream(key, stream, DestroyReason::RESOURCELIMIT)
            }
            Holder::Request(ticket) => self.abort_request(ticket),
            Holder::Socket(conn, owner) => {
                self.cx.sockets.abort(conn);
                self.disconnected(owner, crate::CloseReason::Exhausted);
            }
        }
    }
}
