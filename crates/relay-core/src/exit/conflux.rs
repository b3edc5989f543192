//! Conflux at the exit: one set of streams over several circuits (proposal 329).

use std::collections::BTreeMap;
use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::conflux::{V1DesiredUx, V1LinkPayload};
use tor_cell::relaycell::msg::{ConfluxLinked, ConfluxSwitch};
use tor_cell::relaycell::{RelayCmd, StreamId};

use crate::Now;
use crate::channel::Channels;
use crate::circuit::{CircuitKey, Circuits, Message, Verdict};
use crate::context::Context;

const MAX_LEGS: usize = 8;
/// How many cells one leg may run ahead of the others: several times the largest usual window.
const MAX_HELD: usize = 32_768;
/// What a held cell costs.
const HELD_SIZE: usize = 600;

/// What the legs of one set know each other by.
pub(crate) type Nonce = [u8; 32];

pub(crate) struct Conflux {
    pub(crate) nonce: Nonce,
    legs: Vec<Leg>,
    /// The leg that our last message went on.
    current: Option<CircuitKey>,
    /// Whether a slower leg is used when the fastest is full.
    wants_throughput: bool,
    sent: u64,
    delivered: u64,
    /// Messages that have overtaken one on another leg, by the numbers of their first cells.
    held: BTreeMap<u64, Held>,
    held_cells: usize,
}

struct Leg {
    circuit: CircuitKey,
    /// The numbers of the last messages on this leg.
    sent: u64,
    received: u64,
    linked_at: Duration,
    /// From LINKED to its acknowledgement.
    first_round_trip: Option<Duration>,
}

pub(super) struct Held {
    command: RelayCmd,
    stream: Option<StreamId>,
    body: Vec<u8>,
    cells: u32,
    since: Duration,
}

impl Held {
    pub(super) fn message(&self) -> Message<'_> {
        Message {
            command: self.command,
            stream: self.stream,
            body: &self.body,
            is_early: false,
            cells: self.cells,
        }
    }
}

/// Whether a message has a place in the set's order.
pub(super) fn is_numbered(command: RelayCmd) -> bool {
    matches!(
        command,
        RelayCmd::DATA
            | RelayCmd::BEGIN
            | RelayCmd::CONNECTED
            | RelayCmd::END
            | RelayCmd::RESOLVE
            | RelayCmd::RESOLVED
            | RelayCmd::XON
            | RelayCmd::XOFF
    )
}

impl Conflux {
    pub(crate) fn new(nonce: Nonce) -> Self {
        Self {
            nonce,
            legs: Vec::new(),
            current: None,
            wants_throughput: false,
            sent: 0,
            delivered: 0,
            held: BTreeMap::new(),
            held_cells: 0,
        }
    }

    pub(crate) fn any_circuit(&self) -> Option<CircuitKey> {
        self.circuits().next()
    }

    pub(crate) fn circuits(&self) -> impl Iterator<Item = CircuitKey> {
        self.legs.iter().map(|leg| leg.circuit)
    }

    /// Adds a leg, and gives the answer to its CONFLUX_LINK.
    pub(crate) fn link(
        &mut self,
        now: Now,
        circuit: CircuitKey,
        request: &V1LinkPayload,
    ) -> Verdict<ConfluxLinked> {
        // Nothing is sent twice, so a set cannot resume after it has lost messages.
        let (their_sent, their_received) = (*request.last_seqno_sent(), *request.last_seqno_recv());
        if self.legs.len() == MAX_LEGS || their_sent > self.delivered || their_received > self.sent
        {
            return Err(DestroyReason::PROTOCOL);
        }
        let wants_latency = [V1DesiredUx::MIN_LATENCY, V1DesiredUx::LOW_MEM_LATENCY];
        self.wants_throughput = !wants_latency.contains(request.desired_ux());
        self.legs.push(Leg {
            circuit,
            sent: their_received,
            received: their_sent,
            linked_at: now.monotonic(),
            first_round_trip: None,
        });
        // As C tor does, ask for the choice that leaves us least to reorder.
        let mut answer = V1LinkPayload::new(*request.nonce(), V1DesiredUx::MIN_LATENCY);
        answer.set_last_seqno_sent(self.sent);
        answer.set_last_seqno_recv(self.delivered);
        Ok(ConfluxLinked::new(answer))
    }

    /// Handles CONFLUX_LINKED_ACK or CONFLUX_SWITCH.
    pub(crate) fn control(
        &mut self,
        now: Now,
        circuit: CircuitKey,
        message: Message<'_>,
    ) -> Verdict {
        let leg = self.leg(circuit)?;
        if message.command == RelayCmd::CONFLUX_SWITCH {
            let skipped = message.decode::<ConfluxSwitch>()?.seqno();
            leg.received = leg
                .received
                .checked_add(skipped.into())
                .ok_or(DestroyReason::PROTOCOL)?;
        } else if leg
            .first_round_trip
            .replace(now.since(leg.linked_at))
            .is_some()
        {
            return Err(DestroyReason::PROTOCOL);
        }
        Ok(())
    }

    /// Numbers a message. Says whether its turn has come, and holds it if not.
    #[inline]
    pub(super) fn admit(
        &mut self,
        cx: &mut Context,
        circuit: CircuitKey,
        message: Message<'_>,
    ) -> Verdict<bool> {
        let Message {
            command,
            stream,
            body,
            cells,
            ..
        } = message;
        let leg = self.leg(circuit)?;
        let number = leg.received.saturating_add(1);
        leg.received = leg.received.saturating_add(cells.into());
        if number == self.delivered + 1 {
            self.delivered += u64::from(cells);
            return Ok(true);
        }
        self.held_cells += cells as usize;
        if self.held_cells > MAX_HELD {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        cx.budget.queue(cells as usize * HELD_SIZE);
        let held = Held {
            command,
            stream,
            body: body.into(),
            cells,
            since: cx.now.monotonic(),
        };
        match number > self.delivered && self.held.insert(number, held).is_none() {
            true => Ok(false),
            false => Err(DestroyReason::PROTOCOL),
        }
    }

    /// The held message whose turn has come. It is an error if another has taken its number.
    #[inline]
    pub(super) fn release(&mut self) -> Option<Verdict<Held>> {
        let due = self.delivered + 1;
        let next = self.held.first_entry().filter(|it| *it.key() <= due)?;
        let (number, held) = next.remove_entry();
        self.delivered += u64::from(held.cells);
        self.held_cells -= held.cells as usize;
        Some(
            (number == due)
                .then_some(held)
                .ok_or(DestroyReason::PROTOCOL),
        )
    }

    /// The leg for the next messages, and how many DATA cells it takes. Something must then be
    /// sent on it, since a client takes an idle SWITCH for a side channel.
    pub(super) fn choose(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        circuits: &mut Circuits,
        is_data: bool,
    ) -> Verdict<Option<(CircuitKey, usize)>> {
        let options = self.legs.iter().filter_map(|leg| {
            let circuit = circuits.get(leg.circuit)?;
            let (allowance, round_trip) = (
                circuit.data_allowance(cx, channels),
                circuit.round_trip().or(leg.first_round_trip),
            );
            // A leg that was never acknowledged may be dead, and is the last resort.
            let is_passed_over = allowance == 0 && self.wants_throughput;
            Some((
                (round_trip.is_none(), is_passed_over, round_trip),
                leg.circuit,
                allowance,
            ))
        });
        let (_, best, allowance) = options.min().ok_or(DestroyReason::INTERNAL)?;
        if allowance == 0 {
            let fallback = self.current.filter(|_| !is_data);
            if is_data || fallback.is_some() {
                return Ok(fallback.map(|current| (current, 0)));
            }
        }
        self.current = Some(best);
        let sent = self.sent;
        let behind = sent - std::mem::replace(&mut self.leg(best)?.sent, sent);
        if behind > 0 {
            let switch = ConfluxSwitch::new(
                behind
                    .try_into()
                    .map_err(|_| DestroyReason::RESOURCELIMIT)?,
            );
            circuits
                .get_mut(best)
                .ok_or(DestroyReason::INTERNAL)?
                .send(cx, channels, None, switch)?;
        }
        Ok(Some((best, allowance)))
    }

    /// Counts messages that have gone on the chosen leg.
    pub(super) fn count_sent(&mut self, circuit: CircuitKey, messages: u64) -> Verdict {
        self.sent += messages;
        self.leg(circuit).map(|leg| leg.sent += messages)
    }

    /// Takes a leg out, and says whether the others can go on without what it carried.
    pub(crate) fn unlink(&mut self, circuit: CircuitKey) -> bool {
        let Some(gone) = self
            .legs
            .extract_if(.., |leg| leg.circuit == circuit)
            .next()
        else {
            return true;
        };
        let is_overtaken = self.legs.iter().any(|leg| leg.received >= gone.received);
        is_overtaken && self.current != Some(circuit)
    }

    /// The bytes held, and since when, if any.
    pub(super) fn backlog(&self) -> Option<(usize, Duration)> {
        Some((
            self.held_cells * HELD_SIZE,
            self.held.first_key_value()?.1.since,
        ))
    }

    #[inline]
    fn leg(&mut self, circuit: CircuitKey) -> Verdict<&mut Leg> {
        self.legs
            .iter_mut()
            .find(|leg| leg.circuit == circuit)
            .ok_or(DestroyReason::INTERNAL)
    }
}
