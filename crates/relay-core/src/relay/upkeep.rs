//! What time makes due.

use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;

use super::Relay;
use crate::context::Timer;
use crate::onion::Role;
use crate::{LookupError, Notice, Now};

/// Every coarse time-out is checked this often, which spares each thing a timer of its own.
const SWEEP: Duration = Duration::from_secs(10);
/// A relay that waits for its rate limit is not woken more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
const REFUSALS_INTERVAL: Duration = Duration::from_secs(3600);
/// How long the next hop has to answer CREATE2, its channel's handshake included.
const EXTEND_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a client's one-hop circuit is kept after it last had a use.
const ONE_HOP_IDLE: Duration = Duration::from_secs(3600);

impl Relay {
    /// When, on the monotonic clock, to send [`Event::Timeout`](crate::Event::Timeout) if no
    /// other event has come. It is at most ten seconds away.
    pub fn poll_timeout(&self) -> Duration {
        let timer = self.cx.timers.first().map(|(due, _)| *due);
        let throttle = [self.cx.sockets.resumes(), self.reading_resumes()]
            .into_iter()
            .flatten()
            .min()
            .map(|time| time.max(self.cx.now.monotonic() + LEAST_PAUSE));
        // The first worker watches the count of all circuits fall.
        let count = (self.config.is_draining && !self.cx.seat.is_first())
            .then(|| Duration::from_secs(self.cx.now.monotonic().as_secs() + 1));
        [timer, throttle, count, self.presence.next_search]
            .into_iter()
            .flatten()
            .fold(self.last_sweep + SWEEP, Duration::min)
    }

    #[inline]
    pub(super) fn advance_to(&mut self, now: Now) {
        if now == self.cx.now || now.monotonic() < self.cx.now.monotonic() {
            return;
        }
        let is_new_second = now.monotonic().as_secs() > self.cx.now.monotonic().as_secs();
        self.cx.now = now;
        self.cx.sockets.refill(now);
        if is_new_second {
            self.settle();
        }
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
                Some((_, Timer::Allowance(key))) => {
                    if let Some(channel) = self.channels.get_mut(key) {
                        channel.allowance_timer_fired(&mut self.cx, key);
                    }
                }
                Some((_, Timer::Upgrade(key))) => {
                    if let Some(channel) = self.channels.get_mut(key) {
                        channel.upgrade_timer_fired(&mut self.cx, key);
                    }
                }
                Some((_, Timer::CircuitPadding(key))) => {
                    if let Some(circuit) = self.circuits.get_mut(key)
                        && let Err(reason) =
                            circuit.padding_timer_fired(&mut self.cx, &mut self.channels, key)
                    {
                        self.close_circuit(key, reason, None);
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
                let is_unused = circuit.is_first_hop()
                    && circuit.role == Role::Plain
                    && circuit.next().is_none()
                    && !has_streams;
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
        for ticket in self.cx.desk.overdue(self.cx.now) {
            self.abort_request(ticket);
        }
        for query in self.cx.resolver.sweep(self.cx.now) {
            self.resolved(query, &Err(LookupError::Transient));
        }
        // Or the keys of a circuit that has closed could stay there for long.
        self.cx.key_cache = Default::default();
        self.audit();
        if self.cx.seat.is_first() {
            self.cx.seat.commons().clients.sweep(self.cx.now);
            self.tell_refusals();
            self.report();
        }
    }

    fn tell_refusals(&mut self) {
        let cx = &mut self.cx;
        let is_due = self
            .last_refusals_told
            .is_none_or(|last| cx.now.since(last) >= REFUSALS_INTERVAL);
        let mut commons = cx.seat.commons();
        let refused = commons.clients.refused;
        if is_due && (refused != self.refusals_told || commons.overload.untold > 0) {
            self.last_refusals_told = Some(cx.now.monotonic());
            let told = std::mem::replace(&mut self.refusals_told, refused);
            let [connections, circuits, streams] =
                std::array::from_fn(|kind| refused[kind] - told[kind]);
            let handshakes = std::mem::take(&mut commons.overload.untold);
            drop(commons);
            cx.notify(Notice::Refused {
                connections,
                circuits,
                streams,
                handshakes,
            });
        }
    }
}
