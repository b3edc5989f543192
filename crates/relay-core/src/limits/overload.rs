//! When the relay has been short of memory, CPU or sockets (proposal 328).

use std::time::Duration;

use crate::Now;

/// Refused handshakes are an overload when they are a hundredth of those in this long.
const PERIOD: Duration = Duration::from_secs(6 * 3600);
/// Fewer refusals than this say nothing.
const LEAST_REFUSALS: u64 = 100;
/// How long an overload is reported for.
const MEMORY: u64 = 72 * 3600;

#[derive(Default)]
pub(crate) struct Overload {
    /// The start of the hour of the last overload, in seconds since 1970.
    last: Option<u64>,
    period_start: Duration,
    handshakes: u64,
    refusals: u64,
    /// Refusals that the operator has not been told of.
    pub(crate) untold: u64,
}

impl Overload {
    pub(crate) fn note(&mut self, now: Now) {
        self.last = Some(now.unix() / 3600 * 3600);
    }

    pub(crate) fn count_handshake(&mut self, now: Now, is_refused: bool) {
        if now.since(self.period_start) > PERIOD {
            (self.period_start, self.handshakes, self.refusals) = (now.monotonic(), 0, 0);
        }
        self.handshakes += 1;
        self.refusals += u64::from(is_refused);
        self.untold += u64::from(is_refused);
        if is_refused && self.refusals >= LEAST_REFUSALS && 100 * self.refusals >= self.handshakes {
            self.note(now);
        }
    }

    pub(crate) fn recent(&self, now: Now) -> Option<u64> {
        self.last.filter(|last| now.unix() < last + MEMORY)
    }
}
