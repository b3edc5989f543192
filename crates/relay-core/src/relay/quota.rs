//! Hibernating when the quota is used up, and keeping the counts across restarts.

use std::mem;

use super::Relay;
use crate::limits::{Wakefulness, read_history, write_history};
use crate::{Command, HistoryError};

impl Relay {
    /// Takes back the last record of [`Command::Store`], before any event. Give it to
    /// every worker.
    pub fn restore(&mut self, record: &[u8]) -> Result<(), HistoryError> {
        let mut commons = self.cx.seat.commons();
        (commons.meter.history, commons.books.ledger) = read_history(record)?;
        commons.meter.history.turn_to(self.cx.now);
        drop(commons);
        self.realign_quota();
        Ok(())
    }

    pub(super) fn realign_quota(&mut self) {
        if let Some(quota) = &self.config.accounting {
            let ledger = &mut self.cx.seat.commons().books.ledger;
            ledger.realign(self.cx.now, quota);
        }
        self.settle();
        self.report();
    }

    /// Gives the commons this worker's counts, and follows what has changed there.
    pub(super) fn settle(&mut self) {
        let (counts, cx) = (self.own_statistics(), &mut self.cx);
        let mut commons = cx.seat.commons();
        if cx.now.monotonic() >= commons.now.monotonic() {
            commons.now = cx.now;
        }
        let (now, quota) = (commons.now, self.config.accounting.as_ref());
        commons.counts[cx.seat.index] = counts;
        commons.meter.add(mem::take(&mut cx.meter));
        commons.meter.advance(now);
        let bytes = mem::take(&mut cx.sockets.throttle.uncounted);
        let news = commons.books.update(now, quota, bytes);
        let is_due = commons.books.are_due(now, quota);
        let (state, found) = (commons.books.state, commons.found);
        drop(commons);

        self.follow_addresses(found);
        let has_changed = mem::replace(&mut self.cx.wakefulness, state) != state;
        if has_changed && state == Wakefulness::Asleep {
            self.close_everything();
        }
        if is_due || news.is_some() {
            self.store_history();
        }
        if let Some(news) = news {
            self.cx.notify(news);
            self.report();
        }
    }

    fn close_everything(&mut self) {
        for key in Vec::from_iter(self.channels.iter_mut().map(|(key, _)| key)) {
            self.close_channel(key, None);
        }
        for ticket in self.cx.desk.tickets() {
            self.abort_request(ticket);
        }
    }

    pub(super) fn store_history(&mut self) {
        let mut commons = self.cx.seat.commons();
        commons.books.stored(self.cx.now);
        let record = write_history(&commons.meter.history, &commons.books.ledger);
        drop(commons);
        self.cx.command(Command::Store(record));
    }
}
