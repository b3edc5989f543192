//! The limit on the bytes a second that the relay's sockets read and write.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Bucket;
use crate::Now;

/// A throttled relay wakes when this many seconds' worth of bytes has accrued.
const TICK: f64 = 0.004;
/// The least that a socket is given in its turn: less would waste much on TLS and TCP headers.
const LEAST_SHARE: usize = 4096;
const LEAST_WINDOW: u64 = 2048;
/// An overdraft stops all sockets until it is repaid, so more than this many seconds' is forgiven.
const LONGEST_DEBT: f64 = 1.0;
/// Reading runs a little freer than writing. Cells then wait here, where a quiet circuit can pass
/// a busy one, and not in the kernel's buffers, where none can.
const READ_RATE_FACTOR: f64 = 17.0 / 16.0;
const READ_BURST_FACTOR: f64 = 2.0;

/// A token bucket's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimit {
    /// The average, in bytes a second, in each direction.
    pub rate: u64,
    /// The bytes that may go at once after a pause.
    pub burst: u64,
}

impl RateLimit {
    /// A limit with these settings.
    pub fn new(rate: u64, burst: u64) -> Self {
        Self { rate, burst }
    }

    fn of(self, direction: Direction) -> (f64, f64) {
        let (rate, burst) = (self.rate as f64, self.burst as f64);
        match direction {
            Direction::Read => (rate * READ_RATE_FACTOR, burst * READ_BURST_FACTOR),
            Direction::Write => (rate, burst),
        }
    }
}

#[derive(Default)]
pub(crate) struct Throttle {
    /// For all traffic, and for that of others.
    lanes: [Option<Lane>; 2],
    pub(crate) pool: Option<Pool>,
    /// All bytes since the accounts last took them, read and written.
    pub(crate) uncounted: [u64; 2],
    /// The seconds in which each direction ran dry, and the last of them.
    pub(crate) seconds_reached: [u64; 2],
    last_reached: [Option<u64>; 2],
}

/// One limit, with a bucket for each direction.
struct Lane {
    limit: RateLimit,
    buckets: [Bucket; 2],
    /// What has been spent from them, and not yet from the pool's.
    unsettled: [f64; 2],
}

impl Lane {
    #[inline]
    fn spend(&mut self, direction: Direction, bytes: f64) {
        self.buckets[direction as usize].spend(bytes);
        self.unsettled[direction as usize] += bytes;
    }
}

/// The true buckets of several workers, by lane and direction. Each spends from a copy, and
/// settles once a turn unless another is doing so: nobody waits here.
#[derive(Clone)]
pub(crate) struct Pool {
    buckets: Arc<Mutex<[[Bucket; 2]; 2]>>,
    workers: usize,
}

impl Pool {
    pub(crate) fn new(workers: usize) -> Self {
        let buckets = Arc::default();
        Self { buckets, workers }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Throttle {
    pub(crate) fn set_limits(&mut self, limits: [Option<RateLimit>; 2]) {
        for (lane, limit) in self.lanes.iter_mut().zip(limits) {
            let buckets = lane.take().map(|lane| lane.buckets).unwrap_or_default();
            *lane = limit.map(|limit| Lane {
                limit,
                buckets,
                unsettled: [0.0; 2],
            });
        }
    }

    pub(crate) fn refill(&mut self, now: Now) {
        let second = now.monotonic().as_secs();
        for direction in [Direction::Read, Direction::Write] {
            let side = direction as usize;
            if self.level(direction) == Some(0)
                && self.last_reached[side].replace(second) != Some(second)
            {
                self.seconds_reached[side] += 1;
            }
        }
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some(lane) = lane else { continue };
            let mut pool = self
                .pool
                .as_ref()
                .and_then(|pool| pool.buckets.try_lock().ok());
            for direction in [Direction::Read, Direction::Write] {
                let (side, (rate, burst)) = (direction as usize, lane.limit.of(direction));
                let bucket = &mut lane.buckets[side];
                if let Some(pool) = &pool {
                    *bucket = pool[index][side];
                    bucket.spend(std::mem::take(&mut lane.unsettled[side]));
                }
                bucket.forgive(burst + rate * LONGEST_DEBT);
                bucket.refill(now, rate);
            }
            if let Some(pool) = &mut pool {
                pool[index] = lane.buckets;
            }
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, direction: Direction, bytes: usize) {
        self.count_own(direction, bytes as u64);
        if let Some(lane) = &mut self.lanes[1] {
            lane.spend(direction, bytes as f64);
        }
    }

    /// Counts a datagram for the quota. It cannot be held back, so the rate applies to its cells.
    #[inline]
    pub(crate) fn count_datagrams(&mut self, bytes: usize) {
        let total = &mut self.uncounted[Direction::Read as usize];
        *total = total.saturating_add(bytes as u64);
    }

    /// Counts cells that are taken from a stream.
    #[inline]
    pub(crate) fn count_cells(&mut self, bytes: usize) {
        for lane in self.lanes.iter_mut().flatten() {
            lane.spend(Direction::Read, bytes as f64);
        }
    }

    /// Counts bytes that are not relayed for anyone.
    #[inline]
    pub(crate) fn count_own(&mut self, direction: Direction, bytes: u64) {
        let side = direction as usize;
        self.uncounted[side] = self.uncounted[side].saturating_add(bytes);
        if let Some(lane) = &mut self.lanes[0] {
            lane.spend(direction, bytes as f64);
        }
    }

    /// The bytes that may go now, or `None` if there is no limit.
    #[inline]
    pub(crate) fn level(&self, direction: Direction) -> Option<usize> {
        let level = |lane: &Lane| {
            lane.buckets[direction as usize].level(lane.limit.of(direction).1) as usize
        };
        self.lanes.iter().flatten().map(level).min()
    }

    /// How far each of `sockets` may read ahead, or `None` while no more is to be allowed. Bytes
    /// are charged when they come, so all the windows together should fit in a burst.
    #[inline]
    pub(crate) fn read_window(&self, usual: usize, sockets: usize) -> Option<usize> {
        let sockets = sockets * self.pool.as_ref().map_or(1, |pool| pool.workers);
        let window = |RateLimit { rate, burst }| {
            (rate / 32)
                .min(burst / sockets.max(1) as u64)
                .max(LEAST_WINDOW) as usize
        };
        let windows = self.lanes.iter().flatten().map(|lane| window(lane.limit));
        (self.level(Direction::Read) != Some(0)).then(|| windows.fold(usual, usize::min))
    }

    /// How much one of `contenders` may write now, or `None` if it has to wait.
    #[inline]
    pub(crate) fn write_share(&self, contenders: usize) -> Option<usize> {
        match self.level(Direction::Write) {
            None => Some(usize::MAX),
            Some(0) => None,
            Some(level) => Some((level / contenders.max(1)).max(LEAST_SHARE)),
        }
    }

    /// When it is worth trying again.
    pub(crate) fn resumes(&self, direction: Direction) -> Option<Duration> {
        let when = |lane: &Lane| {
            let (rate, burst) = lane.limit.of(direction);
            lane.buckets[direction as usize].time_of(rate * TICK, rate, burst)
        };
        self.lanes.iter().flatten().map(when).max()
    }
}
