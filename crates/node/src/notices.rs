//! Turns the core's notices into the events that may leave the enclave.

use host_link::LogEvent;
use relay_core::{Flavor, Notice};

use crate::port::Port;

pub(crate) fn log(port: &mut Port, notice: Notice) {
    port.log(match notice {
        Notice::LinkFailed { peer, cause, .. } => LogEvent::LinkFailed { peer, cause },
        Notice::MemoryShed { closed, .. } => LogEvent::MemoryShed { closed },
        Notice::Published { authority, .. } => LogEvent::Published { authority },
        Notice::PublishFailed {
            authority,
            cause,
            retry,
            ..
        } => LogEvent::PublishFailed {
            authority,
            cause,
            retry_seconds: retry.as_secs().max(1),
        },
        Notice::FetchFailed {
            authority,
            cause,
            failures,
            ..
        } => LogEvent::FetchFailed {
            authority,
            cause,
            failures,
        },
        Notice::Consensus {
            flavor,
            relays,
            is_first,
            ..
        } => LogEvent::Consensus {
            is_microdesc: flavor == Flavor::Microdesc,
            relays,
            is_first,
        },
        Notice::Refused {
            connections,
            circuits,
            streams,
            handshakes,
            ..
        } => LogEvent::Refused {
            connections,
            circuits,
            streams,
            handshakes,
        },
        Notice::ResolverFailing { failures, .. } => LogEvent::Resolver {
            is_working: false,
            failures,
        },
        Notice::ResolverRecovered { failures, .. } => LogEvent::Resolver {
            is_working: true,
            failures,
        },
        Notice::AddressFound { address, .. } => LogEvent::OwnAddress(Some(address)),
        Notice::AddressUnknown => LogEvent::OwnAddress(None),
        Notice::Reachable { orport, .. } => LogEvent::SelfTest {
            orport,
            is_reachable: true,
        },
        Notice::Unreachable { orport, .. } => LogEvent::SelfTest {
            orport,
            is_reachable: false,
        },
        Notice::Hibernating {
            is_asleep,
            remaining,
            ..
        } => LogEvent::Hibernating {
            is_asleep,
            minutes: remaining.as_secs() / 60,
        },
        Notice::MemoryFull => LogEvent::MemoryFull,
        Notice::Awake => LogEvent::Awake,
        _ => return,
    });
}
