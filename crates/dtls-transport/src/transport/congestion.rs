//! How much the link may have in flight.
//!
//! As in BBR, a model of the path decides, and stray losses do not: the window is the best recent
//! rate of delivery, times the least round trip plus some *slack*. The slack is what we would keep
//! in the bottleneck's queue. It grows while that queue runs empty, and so finds spare capacity,
//! and shrinks as soon as the queue stands.
//!
//! That alone would yield everything to a TCP that fills the queue. So now and then the link
//! drains its own packets. What delay remains is other traffic's, and the link may queue twice that.

use super::flight::{Progress, Sent};
use super::round_trip::RoundTrip;
use crate::{MAX_DATAGRAM, MILLISECOND, Micros, SECOND};

/// The delay that the link aims to stay under, and the delay that counts as an empty queue.
const TARGET: Micros = 2 * MILLISECOND;
const EMPTY: Micros = MILLISECOND;
const LEAST_SLACK: Micros = MILLISECOND;
/// On a short path, the slack has to cover the ends' own pauses.
const AMPLE_SLACK: Micros = 50 * MILLISECOND;
const INITIAL_WINDOW: usize = 16 * MAX_DATAGRAM;
const LEAST_WINDOW: usize = 6 * MAX_DATAGRAM;
const MOST_WINDOW: usize = 16 << 20;
/// For the packets whose ACK the peer holds back.
const HEADROOM: usize = 2 * MAX_DATAGRAM;
/// A round is a round trip, and at least this long.
const SHORTEST_ROUND: Micros = 10 * MILLISECOND;
/// The best rate is that of this many rounds.
const RATE_ROUNDS: usize = 8;
const ROUNDS_BETWEEN_DRAINS: u32 = 12;
/// A round that loses more than one packet in this many has overrun a short queue.
const HEAVY_LOSS: usize = 8;

pub(super) struct Congestion {
    /// In bytes a second, the newest round first.
    rates: [u64; RATE_ROUNDS],
    /// `None` until a queue or heavy loss has been seen.
    slack: Option<Micros>,
    /// The delay that other traffic causes.
    foreign: Micros,
    /// What heavy loss has left of the window.
    ceiling: usize,
    phase: Phase,
    round: Round,
    pub(super) window: usize,
}

#[derive(Clone, Copy)]
enum Phase {
    /// For so many rounds the queue has not been empty. The flag says that the slack has just
    /// grown, the effect of which is a round away.
    Steady(u32, bool),
    Draining,
    /// The packets that were sent while draining are being acknowledged.
    Listening(Micros),
}

#[derive(Default)]
struct Round {
    began: Micros,
    /// It ends when a packet arrives that was sent after this many bytes were delivered.
    mark: u64,
    least_queue: Option<Micros>,
    has_true_rate: bool,
    was_full: bool,
    was_starved: bool,
    most_queue: Micros,
    arrived: usize,
    lost: usize,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            rates: [0; RATE_ROUNDS],
            slack: None,
            foreign: 0,
            ceiling: MOST_WINDOW,
            phase: Phase::Steady(0, false),
            round: Round::default(),
            window: INITIAL_WINDOW,
        }
    }
}

impl Congestion {
    /// The window has held a packet back.
    pub(super) fn note_full(&mut self) {
        self.round.was_full = true;
    }

    #[inline]
    pub(super) fn note(&mut self, sent: &Sent, count: usize, has_arrived: bool) {
        match has_arrived {
            true => self.round.arrived += count * sent.size,
            false if sent.is_mtu_probe => {}
            false => self.round.lost += count * sent.size,
        }
    }

    /// Takes the newest packet of an ACK, and its round trip if that is known.
    pub(super) fn acknowledged(
        &mut self,
        sent: &Sent,
        now: Progress,
        sample: Option<Micros>,
        least: Micros,
    ) {
        let then = sent.progress;
        let interval =
            (now.acked_at.saturating_sub(then.acked_at)).max(sent.at.saturating_sub(then.sent_at));
        if interval >= least.max(1) {
            let rate = (now.bytes - then.bytes).saturating_mul(SECOND) / interval;
            self.rates[0] = self.rates[0].max(rate);
            self.round.has_true_rate |= !sent.is_starved;
        }
        if let Some(queue) = sample.map(|sample| sample.saturating_sub(least)) {
            self.round.most_queue = self.round.most_queue.max(queue);
            self.round.was_starved |= sent.is_starved;
            self.round.least_queue =
                Some(self.round.least_queue.map_or(queue, |old| old.min(queue)));
        }
        if then.bytes >= self.round.mark && now.acked_at >= self.round.began + SHORTEST_ROUND {
            let next = Round {
                began: now.acked_at,
                mark: now.bytes,
                ..Round::default()
            };
            let round = std::mem::replace(&mut self.round, next);
            self.end_round(&round, least);
        }
        self.window = self.model(least).min(self.ceiling).max(LEAST_WINDOW);
    }

    /// In bytes a second. It runs a little fast, so that the window decides. But a link that has
    /// run dry has a whole window free, and a quarter of that burst would stand in the queue.
    pub(super) fn pace(&self, round_trip: &RoundTrip, is_starved: bool) -> u64 {
        let spread = |bytes: usize| bytes as u64 * 5 / 4 * SECOND / round_trip.smoothed.max(1);
        let (usual, best) = (spread(self.window), self.best_rate());
        match is_starved && self.slack.is_some() && is_long(round_trip.least()) {
            true => usual.min(best + best / 16).max(spread(LEAST_WINDOW)),
            false => usual,
        }
    }

    fn best_rate(&self) -> u64 {
        self.rates.into_iter().max().unwrap_or(0)
    }

    fn model(&self, least: Micros) -> usize {
        let rate = self.best_rate();
        let bytes_in =
            |time: Micros| (rate.saturating_mul(time) / SECOND).min(MOST_WINDOW as u64) as usize;
        match (self.slack, self.phase) {
            (None, _) => bytes_in(least + most_slack(least)).max(INITIAL_WINDOW) + HEADROOM,
            (_, Phase::Draining) => bytes_in(least - least / 16),
            (Some(slack), _) => bytes_in(least + slack + 2 * self.foreign) + HEADROOM,
        }
    }

    fn end_round(&mut self, round: &Round, least: Micros) {
        // A rate is not forgotten for want of anything to send, or for our own draining.
        if round.has_true_rate && !matches!(self.phase, Phase::Listening(_)) {
            self.rates.rotate_right(1);
            self.rates[0] = 0;
        }
        if round.lost > LEAST_WINDOW && round.lost * HEAVY_LOSS > round.lost + round.arrived {
            self.ceiling = self.window / 10 * 7;
            self.slack = Some(LEAST_SLACK);
        } else if round.was_full {
            self.ceiling = (self.ceiling + self.ceiling / 16 + MAX_DATAGRAM).min(MOST_WINDOW);
        }
        let Some(queue) = round.least_queue else {
            return;
        };
        self.foreign = self.foreign.min(queue);
        let excess = queue.saturating_sub(TARGET + 2 * self.foreign);
        // Between bursts the queue is empty, however full they make it.
        let is_bursty = round.was_starved && is_long(least);
        let has_queued = round.arrived > 2 * INITIAL_WINDOW
            && round.most_queue > queue + (least / 8).max(SHORTEST_ROUND);
        self.phase = match (self.phase, self.slack) {
            (Phase::Draining, _) => Phase::Listening(queue),
            (Phase::Listening(earlier), _) => {
                self.foreign = queue.min(earlier).saturating_sub(EMPTY);
                Phase::Steady(0, false)
            }
            (_, None) if (excess > 0 && round.was_full) || (is_bursty && has_queued) => {
                self.slack = Some(LEAST_SLACK);
                Phase::Steady(ROUNDS_BETWEEN_DRAINS - 1, false)
            }
            (_, None) => Phase::Steady(0, false),
            (Phase::Steady(_, has_grown), Some(slack)) if queue < EMPTY => {
                let grows = round.was_full && !has_grown && !is_bursty;
                if grows {
                    self.slack = Some((slack + slack / 2).min(most_slack(least)));
                }
                Phase::Steady(0, grows)
            }
            (Phase::Steady(rounds, _), Some(slack)) => {
                self.slack = Some(slack.saturating_sub(excess).max(LEAST_SLACK));
                match rounds < ROUNDS_BETWEEN_DRAINS {
                    true => Phase::Steady(rounds + 1, false),
                    false => Phase::Draining,
                }
            }
        };
    }
}

/// With this much, the window doubles in each round.
fn most_slack(least: Micros) -> Micros {
    least.max(AMPLE_SLACK)
}

/// On a shorter path a burst is too small to matter, and the ends' own pauses look like a queue.
fn is_long(least: Micros) -> bool {
    least >= SHORTEST_ROUND
}
