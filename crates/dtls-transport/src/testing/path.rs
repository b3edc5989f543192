//! One direction of a simulated network path.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// IPv4's and UDP's.
const HEADERS: usize = 28;

/// What a path does to datagrams. Chances are from 0 to 1.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Conditions {
    pub bits_per_second: f64,
    pub delay: Duration,
    /// The longest wait at the bottleneck. A datagram that would have a longer one is dropped.
    pub queue: Duration,
    pub mtu: usize,
    pub loss: f64,
    pub duplication: f64,
    pub corruption: f64,
    /// The chance that a datagram takes up to twice the delay.
    pub reordering: f64,
}

impl Default for Conditions {
    /// The shared link of the experiment.
    fn default() -> Self {
        Self {
            bits_per_second: 20e6,
            delay: Duration::from_millis(50),
            queue: Duration::from_millis(100),
            mtu: 1500,
            loss: 0.0,
            duplication: 0.0,
            corruption: 0.0,
            reordering: 0.0,
        }
    }
}

/// Datagrams on their way.
#[derive(Debug)]
pub struct Path {
    /// They may be changed at any time.
    pub conditions: Conditions,
    /// How many datagrams it has been given.
    pub sent: u64,
    /// How many of them found the queue full.
    pub overflowed: u64,
    /// Their sizes.
    pub sizes: BTreeSet<usize>,
    rng: fastrand::Rng,
    busy_until: Duration,
    on_the_way: BTreeMap<(Duration, u64), Vec<u8>>,
}

impl Path {
    /// An empty one.
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        Self {
            conditions,
            sent: 0,
            overflowed: 0,
            sizes: BTreeSet::new(),
            rng: fastrand::Rng::with_seed(seed),
            busy_until: Duration::ZERO,
            on_the_way: BTreeMap::new(),
        }
    }

    /// Through the queue and the bottleneck, and then whatever chance does.
    pub fn send(&mut self, now: Duration, mut datagram: Vec<u8>) {
        let (conditions, rng) = (self.conditions, &mut self.rng);
        self.sent += 1;
        self.sizes.insert(datagram.len());
        if self.busy_until > now + conditions.queue {
            self.overflowed += 1;
            return;
        }
        let size = datagram.len() + HEADERS;
        self.busy_until = self.busy_until.max(now)
            + Duration::from_secs_f64(size as f64 * 8.0 / conditions.bits_per_second);
        if size > conditions.mtu || rng.f64() < conditions.loss {
            return;
        }
        if rng.f64() < conditions.corruption {
            let at = rng.usize(..datagram.len());
            datagram[at] ^= rng.u8(1..);
        }
        for copy in 0..1 + u64::from(rng.f64() < conditions.duplication) {
            let lateness = if rng.f64() < conditions.reordering {
                rng.f64()
            } else {
                0.0
            };
            let arrival = self.busy_until + conditions.delay.mul_f64(1.0 + lateness);
            self.on_the_way
                .insert((arrival, 2 * self.sent + copy), datagram.clone());
        }
    }

    /// When the next datagram comes.
    pub fn next_arrival(&self) -> Option<Duration> {
        self.on_the_way
            .first_key_value()
            .map(|((time, _), _)| *time)
    }

    /// One that has come.
    pub fn receive(&mut self, now: Duration) -> Option<Vec<u8>> {
        let first = self.on_the_way.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}
