//! The rate limit of one channel, for a peer that is not a listed relay.

use super::{Channel, ChannelKey, READ_WINDOW};
use crate::RateLimit;
use crate::context::{Context, Timer};
use crate::limits::{Bucket, Direction};

/// A channel with any tokens may move this much, and so overdraw.
const LEAST_TURN: usize = 4096;

#[derive(Default)]
pub(super) struct Allowance {
    buckets: [Bucket; 2],
    is_on: bool,
    has_timer: bool,
}

impl Channel {
    #[inline]
    pub(crate) fn count(&mut self, direction: Direction, bytes: usize) {
        if self.allowance.is_on {
            self.allowance.buckets[direction as usize].spend(bytes as f64);
        }
    }

    /// How much of `credit` may be used now.
    #[inline]
    pub(crate) fn may_write(&mut self, cx: &mut Context, key: ChannelKey, credit: usize) -> usize {
        let turn = self.turn(cx, key, Direction::Write);
        // Only a turn with no tokens sets the timer, and a short write may long go unreported.
        if (1..credit).contains(&turn) && !self.outbox.is_empty() {
            cx.sockets.schedule(self.conn);
        }
        credit.min(turn)
    }

    #[inline]
    pub(super) fn read_on(&mut self, cx: &mut Context, key: ChannelKey) {
        if let turn @ 1.. = self.turn(cx, key, Direction::Read) {
            cx.sockets
                .allow_reading(self.conn, READ_WINDOW.min(turn), 0);
        }
    }

    pub(crate) fn allowance_timer_fired(&mut self, cx: &mut Context, key: ChannelKey) {
        self.allowance.has_timer = false;
        self.read_on(cx, key);
        cx.sockets.schedule(self.conn);
    }

    /// The bytes that may move. If none, a timer is set for when some may.
    #[inline]
    fn turn(&mut self, cx: &mut Context, key: ChannelKey, direction: Direction) -> usize {
        let limit = cx.config.client_bandwidth.filter(|_| self.is_stranger(cx));
        self.allowance.is_on = limit.is_some();
        let Some(RateLimit { rate, burst }) = limit else {
            return usize::MAX;
        };
        let (rate, burst) = (rate.max(1) as f64, burst.max(1) as f64);
        let bucket = &mut self.allowance.buckets[direction as usize];
        bucket.refill(cx.now, rate);
        if let level @ 1.. = bucket.level(burst) as usize {
            return level.max(LEAST_TURN);
        }
        if !std::mem::replace(&mut self.allowance.has_timer, true) {
            let due = bucket.time_of(LEAST_TURN as f64, rate, burst);
            cx.timers.insert((due, Timer::Allowance(key)));
        }
        0
    }

    pub(super) fn is_stranger(&self, cx: &Context) -> bool {
        let (id, roster) = (self.peer().and_then(|peer| peer.id), cx.directory.roster());
        let is_listed = id
            .zip(roster)
            .is_some_and(|(id, all)| all.has_relay(&id.rsa));
        self.peer().is_some() && self.wanted.is_none() && !is_listed
    }
}
