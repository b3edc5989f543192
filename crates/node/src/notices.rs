//! Turns the core's notices into the events that may leave the enclave.

use host_link::{AuthorityEvent, LogEvent};
use relay_core::{Flavor, Notice};

use crate::port::Port;

pub(crate) fn log(port: &mut Port, notice: Notice) {
    port.log(match notice {
        Notice::LinkFailed { peer, cause, .. } => LogEvent::LinkFailed { peer, cause },
        Notice::DtlsOpened { peer, .. } => LogEvent::DtlsOpened { peer },
        Notice::DtlsEnded {
            peer,
            had_opened,
            cause,
            ..
        } => LogEvent::DtlsEnded {
            peer,
            had_opened,
            cause,
        },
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

pub(crate) fn log_authority(port: &mut Port, notice: dirauth::Notice) {
    use dirauth::Notice as From;
    port.log(LogEvent::Authority(match notice {
        From::Voted { relays, .. } => AuthorityEvent::Voted(relays),
        From::NotVoting { cause, .. } => AuthorityEvent::NotVoting(cause),
        From::VoteRefused {
            authority, cause, ..
        } => AuthorityEvent::VoteRefused(authority, cause),
        From::VotesMissing { authorities, .. } => AuthorityEvent::VotesMissing(authorities),
        From::SignatureRefused { cause, .. } => AuthorityEvent::SignatureRefused(cause),
        From::NotSent {
            authority, cause, ..
        } => AuthorityEvent::NotSent(authority, cause),
        From::Published {
            relays, signatures, ..
        } => AuthorityEvent::Published(relays, signatures),
        From::NoConsensus { cause, .. } => AuthorityEvent::NoConsensus(cause),
        From::RelayRefused { relay, cause, .. } => AuthorityEvent::RelayRefused(relay, cause),
        From::PeerAttested {
            authority, refusal, ..
        } => AuthorityEvent::PeerAttested(authority, refusal),
        From::BandwidthsUnused { cause, .. } => AuthorityEvent::BandwidthsUnused(cause),
        From::CertificateEnding { left, .. } => {
            AuthorityEvent::CertificateEnding(left.as_secs() / 3600)
        }
        _ => return,
    }));
}
