//! What a relay has done, in figures.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Relay;
use crate::limits::Wakefulness;

/// A relay's counts since it was made. They are exact, so whoever reads them often can see when
/// each circuit or stream opens. Round them before they reach anyone who is not to know that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The circuits that are open.
    pub circuits: u64,
    /// CREATE_FAST, ntor and ntor-v3 handshakes: those taken on, and those refused under load.
    pub handshakes: [[u64; 2]; 3],
    /// BEGIN, BEGIN_DIR and RESOLVE messages.
    pub streams: [u64; 3],
    /// The connections, circuits and streams that the limits on clients have refused.
    pub refused: [u64; 3],
    /// The bytes that count against [`Config::memory_limit`](crate::Config::memory_limit), as of
    /// ten seconds ago at most.
    pub memory: u64,
    /// The bytes that were dropped to keep within that limit.
    pub shed: u64,
    /// The seconds in which a rate limit was reached, in reading and in writing.
    pub throttled: [u64; 2],
    /// Whether the descriptor reports an overload.
    pub is_overloaded: bool,
    /// Set if there is a quota.
    pub quota: Option<QuotaUse>,
}

/// How far a period's quota has been used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaUse {
    /// When the period starts, when the relay wakes in it, and when it ends.
    pub times: [SystemTime; 3],
    /// The bytes read and written.
    pub used: [u64; 2],
    /// The bytes that may still be read, and written.
    pub left: [u64; 2],
    /// Whether the relay takes nothing new.
    pub is_hibernating: bool,
    /// Whether it has closed what was open too.
    pub is_asleep: bool,
}

impl Relay {
    /// Its counts, for an operator's graphs. Any worker gives those of all, though the others'
    /// may be ten seconds old.
    pub fn statistics(&self) -> Statistics {
        let (cx, mut all) = (&self.cx, self.own_statistics());
        let commons = cx.seat.commons();
        for (worker, counts) in commons.counts.iter().enumerate() {
            if worker != cx.seat.index {
                all.add(counts);
            }
        }
        let (ledger, state) = (&commons.books.ledger, commons.books.state);
        let quota = self.config.accounting.map(|quota| QuotaUse {
            times: [ledger.period.start, ledger.wakes, ledger.period.end]
                .map(|time| UNIX_EPOCH + Duration::from_secs(time.min(1 << 40))),
            used: ledger.bytes,
            left: ledger.left(&quota),
            is_hibernating: state != Wakefulness::Awake,
            is_asleep: state == Wakefulness::Asleep,
        });
        Statistics {
            refused: commons.clients.refused,
            is_overloaded: commons.overload.recent(cx.now).is_some(),
            quota,
            ..all
        }
    }

    pub(super) fn own_statistics(&self) -> Statistics {
        Statistics {
            circuits: (self.circuits.len() - self.guests) as u64,
            throttled: self.cx.sockets.throttle.seconds_reached,
            ..self.cx.counts.clone()
        }
    }
}

impl Statistics {
    /// Adds what another worker counts for itself.
    fn add(&mut self, other: &Self) {
        self.circuits += other.circuits;
        self.memory += other.memory;
        self.shed += other.shed;
        for kind in 0..3 {
            self.streams[kind] += other.streams[kind];
            self.handshakes[kind] =
                [0, 1].map(|at| self.handshakes[kind][at] + other.handshakes[kind][at]);
        }
        // The limit is the same one for all.
        self.throttled = [0, 1].map(|side| self.throttled[side].max(other.throttled[side]));
    }
}
