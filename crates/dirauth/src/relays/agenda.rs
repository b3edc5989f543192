//! Relays in the order in which something is due for them.

use std::collections::{BTreeSet, HashMap};

use crate::Id;

#[derive(Default)]
pub(crate) struct Agenda {
    order: BTreeSet<(u64, Id)>,
    times: HashMap<Id, u64>,
}

impl Agenda {
    /// Takes the place of any other time for this relay.
    pub(crate) fn set(&mut self, identity: Id, time: u64) {
        self.remove(&identity);
        self.times.insert(identity, time);
        self.order.insert((time, identity));
    }

    pub(crate) fn remove(&mut self, identity: &Id) {
        if let Some(time) = self.times.remove(identity) {
            self.order.remove(&(time, *identity));
        }
    }

    pub(crate) fn next(&self) -> Option<u64> {
        self.order.first().map(|(time, _)| *time)
    }

    pub(crate) fn take_due(&mut self, now: u64) -> Option<Id> {
        let &(_, identity) = self.order.first().filter(|(time, _)| *time <= now)?;
        self.remove(&identity);
        Some(identity)
    }
}
