//! Hibernating when the quota is used up, and keeping the counts across restarts.

use std::time::Duration;

use super::Relay;
use crate::limits::{Ledger, Wakefulness, read_history, write_history};
use crate::{Command, HistoryError, Notice, Now};

const STORE_INTERVAL: Duration = Duration::from_secs(600);
/// The history is also stored after this fraction of a quota, which is all that a crash forgets.
const STORE_FRACTION: u64 = 100;

pub(super) struct Books {
    pub(super) ledger: Ledger,
    last_stored: Duration,
    unstored_bytes: u64,
}

impl Books {
    pub(super) fn new(now: Now) -> Self {
        Self {
            ledger: Ledger::default(),
            last_stored: now.monotonic(),
            unstored_bytes: 0,
        }
    }
}

impl Relay {
    /// Takes back the last record of [`Command::Store`], before any event.
    pub fn restore(&mut self, record: &[u8]) -> Result<(), HistoryError> {
        (self.cx.meter.history, self.books.ledger) = read_history(record)?;
        self.cx.meter.history.turn_to(self.cx.now);
        self.realign_quota();
        Ok(())
    }

    pub(super) fn realign_quota(&mut self) {
        if let Some(quota) = &self.config.accounting {
            self.books.ledger.realign(self.cx.now, quota);
        }
        self.update_quota();
        self.report();
    }

    pub(super) fn update_quota(&mut self) {
        let (now, books) = (self.cx.now, &mut self.books);
        let bytes = std::mem::take(&mut self.cx.sockets.throttle.uncounted);
        books.unstored_bytes = bytes
            .into_iter()
            .fold(books.unstored_bytes, u64::saturating_add);
        let quota = self.config.accounting.as_ref();
        let state = quota.map_or(Wakefulness::Awake, |quota| {
            books.ledger.update(now, quota, bytes)
        });
        if quota.is_some_and(|quota| books.unstored_bytes > quota.max / STORE_FRACTION) {
            self.store_history();
        }
        if std::mem::replace(&mut self.cx.wakefulness, state) == state {
            return;
        }
        let ledger = &self.books.ledger;
        let until = if now.unix() < ledger.wakes {
            ledger.wakes
        } else {
            ledger.period.end
        };
        let (is_asleep, remaining) = (
            state == Wakefulness::Asleep,
            Duration::from_secs(until.saturating_sub(now.unix())),
        );
        self.cx.notify(match state {
            Wakefulness::Awake => Notice::Awake,
            _ => Notice::Hibernating {
                is_asleep,
                remaining,
            },
        });
        if is_asleep {
            let channels: Vec<_> = self.channels.iter_mut().map(|(key, _)| key).collect();
            channels
                .into_iter()
                .for_each(|key| self.close_channel(key, None));
            self.cx
                .desk
                .tickets()
                .into_iter()
                .for_each(|ticket| self.abort_request(ticket));
        }
        self.store_history();
        self.report();
    }

    pub(super) fn store_history_if_due(&mut self) {
        if self.cx.now.since(self.books.last_stored) >= STORE_INTERVAL {
            self.store_history();
        }
    }

    pub(super) fn store_history(&mut self) {
        (self.books.last_stored, self.books.unstored_bytes) = (self.cx.now.monotonic(), 0);
        let record = write_history(&self.cx.meter.history, &self.books.ledger);
        self.cx.command(Command::Store(record));
    }
}
