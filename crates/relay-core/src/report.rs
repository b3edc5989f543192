//! What a relay has found out about itself, for its descriptor.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::limits::{History, Wakefulness};

/// A relay's bandwidth, addresses, reachability and state. It holds nothing about any circuit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub(crate) history: History,
    pub(crate) found: FoundAddresses,
    /// Whether another relay has reached us, by IPv4 and by IPv6.
    pub(crate) is_reachable: [bool; 2],
    pub(crate) wakefulness: Wakefulness,
    /// The hour of the last overload, if that was recent.
    pub(crate) overload: Option<u64>,
}

/// Our addresses, as the authorities or the DNS have them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FoundAddresses {
    pub(crate) ipv4: Option<Ipv4Addr>,
    pub(crate) ipv6: Option<Ipv6Addr>,
}
