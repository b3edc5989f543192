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
    /// Its counts, for an operator's graphs.
    pub fn statistics(&self) -> Statistics {
        let (cx, ledger) = (&self.cx, &self.books.ledger);
        let quota = self.config.accounting.map(|quota| QuotaUse {
            times: [ledger.period.start, ledger.wakes, ledger.period.end]
                .map(|time| UNIX_EPOCH + Duration::from_secs(time.min(1 << 40))),
            used: ledger.bytes,
            left: ledger.left(&quota),
            is_hibernating: cx.wakefulness != Wakefulness::Awake,
            is_asleep: cx.wakefulness == Wakefulness::Asleep,
        });
        Statistics {
            circuits: self.circuits.len() as u64,
            refused: cx.clients.refused,
            throttled: cx.sockets.throttle.seconds_reached,
            is_overloaded: cx.overload.recent(cx.now).is_some(),
            quota,
            ..cx.counts.clone()
        }
    }
}
