//! Where the relay is in the network: finding its addresses, and seeing that others reach them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rand::seq::IteratorRandom;

use super::Relay;
use crate::exit::{first_of_each_family, is_private};
use crate::limits::Wakefulness;
use crate::link::{Peer, WantedId};
use crate::report::FoundAddresses;
use crate::{Answer, Command, LookupError, Notice, Now, QueryId, Question, Report};

/// How often an address that may change is checked.
const RECHECK: Duration = Duration::from_secs(15 * 60);
/// The searches after which the operator hears that they fail: about two minutes' worth.
const PATIENCE: u32 = 7;

pub(super) struct Presence {
    /// Those that this worker goes by.
    found: FoundAddresses,
    /// `None` if every address is configured, or another worker does the searching.
    pub(super) next_search: Option<Duration>,
    /// Those made since an address was last found.
    searches: u32,
    query: Option<QueryId>,
    reported: Option<Report>,
}

impl Presence {
    pub(super) fn new(now: Now) -> Self {
        Self {
            found: FoundAddresses::default(),
            next_search: Some(now.monotonic()),
            searches: 0,
            query: None,
            reported: None,
        }
    }
}

impl Relay {
    /// Puts the configuration in force, with the addresses that have been found.
    pub(super) fn complete_config(&mut self) {
        let before: Vec<_> = self.cx.config.orports().collect();
        self.cx.config = self.config.completed(self.presence.found);
        self.cx.config.memory_limit /= self.cx.seat.count;
        if !self.cx.seat.is_first() {
            self.presence.next_search = None;
            return;
        }
        for orport in self
            .cx
            .config
            .orports()
            .filter(|orport| !before.contains(orport))
        {
            self.cx.seat.commons().is_reachable[usize::from(orport.is_ipv6())] = false;
        }
        let has_open_address = self
            .config
            .orports()
            .any(|orport| orport.ip().is_unspecified());
        let due = self.presence.next_search.unwrap_or(self.cx.now.monotonic());
        self.presence.next_search = has_open_address.then_some(due);
    }

    pub(super) fn follow_addresses(&mut self, found: FoundAddresses) {
        if std::mem::replace(&mut self.presence.found, found) != found {
            self.complete_config();
        }
    }

    /// Asks the DNS for our addresses, or dials an authority, whose NETINFO will name one.
    pub(super) fn search_for_address(&mut self) {
        let (cx, presence) = (&mut self.cx, &mut self.presence);
        if presence
            .next_search
            .is_none_or(|due| due > cx.now.monotonic())
        {
            return;
        }
        // A machine with no IPv6 address is usual, and is no reason to keep trying fast.
        let is_lost = cx.config.address.ip().is_unspecified();
        presence.searches = if is_lost {
            presence.searches.saturating_add(1)
        } else {
            0
        };
        let pause = if is_lost {
            Duration::from_secs(1 << presence.searches.min(10))
        } else {
            RECHECK
        };
        presence.next_search = Some(cx.now.monotonic() + pause.min(RECHECK));
        if presence.searches == PATIENCE {
            cx.notify(Notice::AddressUnknown);
        }
        if cx.wakefulness == Wakefulness::Asleep {
            return;
        }
        if let Some(name) = self.config.host_name.clone() {
            let query = *presence.query.insert(cx.resolver.new_id());
            return cx.command(Command::Resolve(query, Question::AnyIp(name)));
        }
        for open in self
            .config
            .orports()
            .filter(|orport| orport.ip().is_unspecified())
        {
            let ways = self.config.authorities.iter().filter_map(|authority| {
                let orport = if open.is_ipv6() {
                    authority.ipv6_orport()?
                } else {
                    authority.orport()
                };
                Some((
                    WantedId {
                        rsa: authority.relay_identity().into(),
                        ed25519: None,
                    },
                    orport,
                ))
            });
            if let Some((wanted, orport)) = ways.choose(&mut cx.rng) {
                self.channels.dial(cx, wanted, orport);
            }
        }
    }

    pub(super) fn own_name_resolved(
        &mut self,
        query: QueryId,
        outcome: &Result<Answer, LookupError>,
    ) {
        if self
            .presence
            .query
            .take_if(|asked| *asked == query)
            .is_some()
            && let Ok(Answer::Addresses(found, _)) = outcome
        {
            first_of_each_family(found).for_each(|address| self.found_address(address));
        }
    }

    /// Only an authority is believed about where we are: any other relay could lead us astray.
    pub(super) fn heed_authority(&mut self, peer: &Peer) {
        if let (Some(id), Some(address), None) = (peer.id, peer.sees_us_at, &self.config.host_name)
            && self
                .config
                .authorities
                .iter()
                .any(|authority| authority.relay_identity() == id.rsa.to_bytes())
        {
            self.found_address(address.to_canonical());
        }
    }

    fn found_address(&mut self, address: IpAddr) {
        let is_open = |orport: SocketAddr| {
            orport.ip().is_unspecified() && orport.is_ipv6() == address.is_ipv6()
        };
        let is_usable =
            !address.is_unspecified() && (self.config.testing_network || !is_private(address));
        if !is_usable
            || !self.cx.seat.is_first()
            || !self.config.orports().any(is_open)
            || self.cx.config.own_addresses().contains(&address)
        {
            return;
        }
        match address {
            IpAddr::V4(address) => self.presence.found.ipv4 = Some(address),
            IpAddr::V6(address) => self.presence.found.ipv6 = Some(address),
        }
        self.cx.seat.commons().found = self.presence.found;
        self.complete_config();
        self.cx.notify(Notice::AddressFound { address });
        self.report();
    }

    /// A relay at `address` has dialled us and made a circuit, as the self-test asks one to.
    pub(super) fn reached_from(&mut self, address: IpAddr) {
        let family = usize::from(address.is_ipv6());
        if (self.config.testing_network || !is_private(address))
            && let Some(orport) = self
                .cx
                .config
                .orports()
                .nth(family)
                .filter(|orport| !orport.ip().is_unspecified())
            && !std::mem::replace(&mut self.cx.seat.commons().is_reachable[family], true)
        {
            if !self.config.assume_reachable {
                self.cx.notify(Notice::Reachable { orport });
            }
            self.report();
        }
    }

    /// What [`Command::Report`] would say now. A new agent needs this before its first descriptor.
    pub fn current_report(&self) -> Report {
        let commons = self.cx.seat.commons();
        Report {
            history: commons.meter.history.clone(),
            found: commons.found,
            is_reachable: commons.is_reachable,
            wakefulness: commons.books.state,
            overload: commons.overload.recent(self.cx.now),
        }
    }

    /// Tells the directory agent, if anything has changed. Two workers' reports could overtake
    /// each other, so what the others find waits for the first one's next sweep.
    pub(super) fn report(&mut self) {
        if !self.cx.seat.is_first() {
            return;
        }
        let report = self.current_report();
        if self.presence.reported.as_ref() != Some(&report) {
            self.presence.reported = Some(report.clone());
            self.cx.command(Command::Report(report));
        }
    }
}
