//! The quota's ledger, and when it has to be stored.

use std::time::Duration;

use super::{Accounting, Ledger, Wakefulness};
use crate::{Notice, Now};

const STORE_INTERVAL: Duration = Duration::from_secs(600);
/// The history is also stored after this fraction of a quota, which is all that a crash forgets.
const STORE_FRACTION: u64 = 100;

pub(crate) struct Books {
    pub(crate) ledger: Ledger,
    pub(crate) state: Wakefulness,
    last_stored: Duration,
    unstored_bytes: u64,
}

impl Books {
    pub(crate) fn new(now: Now) -> Self {
        Self {
            ledger: Ledger::default(),
            state: Wakefulness::Awake,
            last_stored: now.monotonic(),
            unstored_bytes: 0,
        }
    }

    /// Counts bytes read and written. If that or the time changes the state, gives the news.
    pub(crate) fn update(
        &mut self,
        now: Now,
        quota: Option<&Accounting>,
        bytes: [u64; 2],
    ) -> Option<Notice> {
        self.unstored_bytes = bytes
            .into_iter()
            .fold(self.unstored_bytes, u64::saturating_add);
        let ledger = &mut self.ledger;
        let state = quota.map_or(Wakefulness::Awake, |quota| ledger.update(now, quota, bytes));
        let until = if now.unix() < ledger.wakes {
            ledger.wakes
        } else {
            ledger.period.end
        };
        (std::mem::replace(&mut self.state, state) != state).then(|| match state {
            Wakefulness::Awake => Notice::Awake,
            _ => Notice::Hibernating {
                is_asleep: state == Wakefulness::Asleep,
                remaining: Duration::from_secs(until.saturating_sub(now.unix())),
            },
        })
    }

    pub(crate) fn are_due(&self, now: Now, quota: Option<&Accounting>) -> bool {
        now.since(self.last_stored) >= STORE_INTERVAL
            || quota.is_some_and(|quota| self.unstored_bytes > quota.max / STORE_FRACTION)
    }

    pub(crate) fn stored(&mut self, now: Now) {
        (self.last_stored, self.unstored_bytes) = (now.monotonic(), 0);
    }
}
