//! What there is only one of, however many workers there are.

use std::collections::HashMap;

use tor_llcrypto::pk::rsa::RsaIdentity;

use crate::limits::{Books, Clients, Meter, Overload};
use crate::report::FoundAddresses;
use crate::{Now, Statistics};

/// Workers come here once a second, and when a connection, a circuit or a stream opens.
pub(crate) struct Commons {
    /// The latest of the workers' clocks.
    pub(crate) now: Now,
    pub(crate) clients: Clients,
    pub(crate) overload: Overload,
    pub(crate) meter: Meter,
    pub(crate) books: Books,
    pub(crate) found: FoundAddresses,
    /// By IPv4 and by IPv6.
    pub(crate) is_reachable: [bool; 2],
    /// Each worker's own, as of its last visit.
    pub(crate) counts: Vec<Statistics>,
    /// For each relay, the worker of each channel to it, oldest first.
    homes: HashMap<RsaIdentity, Vec<u8>>,
}

impl Commons {
    pub(super) fn new(workers: usize, now: Now) -> Self {
        let mut meter = Meter::default();
        meter.advance(now);
        Self {
            now,
            clients: Clients::default(),
            overload: Overload::default(),
            meter,
            books: Books::new(now),
            found: FoundAddresses::default(),
            is_reachable: [false; 2],
            counts: vec![Statistics::default(); workers],
            homes: HashMap::new(),
        }
    }

    /// The worker with the oldest channel to a relay. Its peer favours that one too.
    pub(crate) fn home(&self, relay: &RsaIdentity) -> Option<usize> {
        Some((*self.homes.get(relay)?.first()?).into())
    }

    pub(crate) fn add_channel(&mut self, relay: RsaIdentity, worker: usize) {
        self.homes.entry(relay).or_default().push(worker as u8);
    }

    pub(crate) fn remove_channel(&mut self, relay: &RsaIdentity, worker: usize) {
        if let Some(workers) = self.homes.get_mut(relay)
            && let Some(place) = workers.iter().rposition(|&at| usize::from(at) == worker)
        {
            workers.remove(place);
            if workers.is_empty() {
                self.homes.remove(relay);
            }
        }
    }
}
