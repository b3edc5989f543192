//! The host's time, which may be a lie but may not go back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use relay_core::Now;

/// No time before this release is believed: 2026-12-01, in microseconds.
pub const EARLIEST: u64 = 1_796_083_200_000_000;

/// A thread's clock. Clones share the calendar, in microseconds since 1970.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    monotonic: u64,
    unix: Arc<AtomicU64>,
}

impl Clock {
    pub(crate) fn set(&mut self, monotonic: u64, unix: u64) {
        self.monotonic = self.monotonic.max(monotonic);
        self.unix.fetch_max(unix.max(EARLIEST), Relaxed);
    }

    /// Takes a time that the authorities have signed, and so is past.
    pub(crate) fn raise_floor(&self, signed: SystemTime) {
        let since = signed.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.unix.fetch_max(micros(since), Relaxed);
    }

    pub(crate) fn now(&self) -> Now {
        let wall = UNIX_EPOCH + Duration::from_micros(self.unix.load(Relaxed));
        Now::new(Duration::from_micros(self.monotonic), wall)
    }
}

/// Rounds up, so that a timer never fires just short of its deadline.
pub(crate) fn micros(duration: Duration) -> u64 {
    duration
        .as_nanos()
        .div_ceil(1000)
        .try_into()
        .unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR_2030: u64 = 1_900_000_000;

    #[test]
    fn the_host_cannot_turn_time_back_or_below_a_signed_time() {
        let mut clock = Clock::default();
        let mut other_thread = clock.clone();
        clock.set(50, YEAR_2030 * 1_000_000);
        let before = clock.now();
        clock.set(49, 0);
        assert_eq!(clock.now(), before);

        let signed = UNIX_EPOCH + Duration::from_secs(YEAR_2030 + 60);
        clock.raise_floor(signed);
        other_thread.set(1, YEAR_2030 * 1_000_000);
        assert_eq!(other_thread.now().wall(), signed);
    }
}
