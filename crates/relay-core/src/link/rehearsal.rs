//! Both ends of Tor's link handshake with no TLS between them, for tests that tamper with it.

use digest::Digest;
use tor_llcrypto::d::Sha256;

use super::negotiation::{Negotiation, Session};
use super::{LinkError, Peer, WantedId};
use crate::Now;
use crate::testing::{address, at, keys};

/// One end's view of a TLS session.
pub(super) struct Pretence {
    pub(super) secret: u8,
    pub(super) certificate: [u8; 32],
}

impl Session for Pretence {
    fn export(&self, label: &[u8], context: &[u8]) -> Result<[u8; 32], LinkError> {
        Ok(Sha256::digest([label, context, &[self.secret]].concat()).into())
    }

    fn peer_certificate_digest(&self) -> Option<[u8; 32]> {
        Some(self.certificate)
    }
}

type Outcome = Result<Option<Peer>, LinkError>;

/// Relay 0 dials relay 1. Everything is true unless a test changes it.
pub(super) struct Rehearsal {
    pub(super) wanted: WantedId,
    /// The initiator's, then the responder's.
    pub(super) sessions: [Pretence; 2],
    pub(super) clocks: [Now; 2],
}

impl Rehearsal {
    pub(super) fn new() -> Self {
        let responder = keys(1);
        let (id, certificate) = (
            responder.credentials().id,
            responder.credentials().tls_digest,
        );
        Self {
            wanted: WantedId {
                rsa: id.rsa,
                ed25519: Some(id.ed25519),
            },
            sessions: [0, 0].map(|secret| Pretence {
                secret,
                certificate,
            }),
            clocks: [at(0); 2],
        }
    }

    /// Gives what the initiator and the responder make of it, after `tamper` has changed flight
    /// number `victim`: 1 and 3 are the initiator's, and 2 is the responder's.
    pub(super) fn run(&self, victim: usize, mut tamper: impl FnMut(&mut Vec<u8>)) -> [Outcome; 2] {
        let mut ends = [(0, Some(self.wanted)), (1, None)].map(|(relay, wanted)| {
            let [own, other] = [relay, 1 - relay].map(|relay| (*address(relay).ip()).into());
            Negotiation::new(keys(relay), wanted, other, Some(vec![own]))
        });
        let (mut inputs, mut outcomes) = ([Vec::new(), Vec::new()], [Ok(None), Ok(None)]);
        for flight in 1..=3 {
            let to = flight % 2;
            let mut bytes = std::mem::take(&mut ends[1 - to].output);
            if flight == victim {
                tamper(&mut bytes);
            }
            inputs[to].extend(bytes);
            outcomes[to] = ends[to].read(&mut inputs[to], &self.sessions[to], self.clocks[to]);
            if outcomes[to] != Ok(None) && flight == 1 || outcomes[to].is_err() {
                break;
            }
        }
        outcomes
    }
}

pub(crate) fn run(victim: usize, tamper: impl FnMut(&mut Vec<u8>)) -> [Outcome; 2] {
    Rehearsal::new().run(victim, tamper)
}
