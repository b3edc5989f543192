//! How many of a connection's bytes may wait in the host.
//!
//! What waits here leaves in order, but in the enclave a quiet circuit passes a busy one. So when
//! a channel's bytes wait long, some of its credit is kept back.

use std::time::{Duration, Instant};

use host_link::SEND_WINDOW;

const LARGEST: usize = SEND_WINDOW as usize;
/// One TLS record.
const SMALLEST: usize = 16 * 1024;
const LONG_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Window {
    size: usize,
    may_shrink: bool,
    /// Credit that is being kept back.
    pub(super) withheld: usize,
    /// Since when bytes have been waiting.
    blocked_since: Option<Instant>,
}

impl Window {
    pub(super) fn new(may_shrink: bool) -> Self {
        Self {
            size: LARGEST,
            may_shrink,
            withheld: 0,
            blocked_since: None,
        }
    }

    /// This much credit is worth a batch of its own.
    pub(super) fn urgent_credit(&self) -> usize {
        self.size / 4
    }

    pub(super) fn blocked(&mut self) {
        if self.may_shrink {
            self.blocked_since.get_or_insert_with(Instant::now);
        }
    }

    /// `bytes` have left. Gives the credit that the enclave gets for that.
    pub(super) fn sent(&mut self, bytes: usize, is_drained: bool) -> usize {
        if self
            .blocked_since
            .take_if(|since| since.elapsed() >= LONG_WAIT)
            .is_some()
        {
            self.size = (self.size / 2).max(SMALLEST);
        } else if self.blocked_since.is_none() {
            self.size = (self.size + bytes / 8).min(LARGEST);
        }
        self.blocked_since.take_if(|_| is_drained);
        let free = self.withheld + bytes;
        self.withheld = free.min(LARGEST - self.size);
        free - self.withheld
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_is_kept_back_while_bytes_wait_long_and_all_of_it_returns() {
        let mut window = Window::new(true);
        let mut given = 0;
        for _ in 0..8 {
            window.blocked_since = Instant::now().checked_sub(LONG_WAIT);
            given += window.sent(SMALLEST, false);
        }
        assert_eq!((given, window.withheld), (SMALLEST, LARGEST - SMALLEST));
        given += (0..100).map(|_| window.sent(SMALLEST, true)).sum::<usize>();
        assert_eq!(given, 108 * SMALLEST);
    }
}
