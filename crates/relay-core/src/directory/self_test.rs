//! Finding out whether other relays can connect to us, by asking one to.

use std::net::SocketAddr;
use std::time::Duration;

use super::Directory;
use super::retry::Retry;
use crate::{Config, DirectoryAction, Keys, Notice, Now};

/// How long the test may fail before the operator is told, and between two warnings.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const PATIENCE_WHEN_TESTING: Duration = Duration::from_secs(20);

/// A circuit to build: to `helper` with CREATE_FAST, as a client, and on to this relay with ntor.
///
/// It needs no answer. The [`Relay`](crate::Relay) sees the circuit arrive, and reports it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SelfTest {
    /// The ORPort of the first hop.
    pub helper: SocketAddr,
    /// The RSA identity that it has to prove.
    pub helper_identity: [u8; 20],
    /// The ORPort to test.
    pub orport: SocketAddr,
    /// Our RSA identity.
    pub rsa_identity: [u8; 20],
    /// Our Ed25519 identity.
    pub ed25519_identity: [u8; 32],
    /// Our ntor key.
    pub onion_key: [u8; 32],
}

/// The tests of one ORPort.
#[derive(Default)]
pub(super) struct Tester {
    orport: Option<SocketAddr>,
    pub(super) retry: Retry,
    last_warning: Duration,
}

impl Tester {
    /// `unproven` is the ORPort, if it needs a test.
    pub(super) fn poll(
        &mut self,
        now: Now,
        unproven: Option<SocketAddr>,
        (config, keys, directory): (&Config, &Keys, &Directory),
    ) -> Vec<DirectoryAction> {
        let roster = directory.roster();
        let unproven = unproven.filter(|_| roster.is_some());
        if std::mem::replace(&mut self.orport, unproven) != unproven {
            self.last_warning = now.monotonic();
            self.retry.start_in(now, Duration::ZERO);
        }
        let (true, Some(orport), Some(roster)) = (self.retry.take_if_due(now), unproven, roster)
        else {
            return Vec::new();
        };
        self.retry.fail(now, config.testing_network);
        let id = keys.credentials().id;
        let test = roster
            .pick(id.rsa, orport.is_ipv6())
            .map(|(identity, helper)| SelfTest {
                helper,
                helper_identity: identity.to_bytes(),
                orport,
                rsa_identity: id.rsa.to_bytes(),
                ed25519_identity: id.ed25519.into(),
                onion_key: keys.onion().ntor_public.to_bytes(),
            });
        let mut actions: Vec<_> = test.map(DirectoryAction::SelfTest).into_iter().collect();
        let patience = if config.testing_network {
            PATIENCE_WHEN_TESTING
        } else {
            PATIENCE
        };
        if now.since(self.last_warning) >= patience {
            self.last_warning = now.monotonic();
            actions.push(DirectoryAction::Notify(Notice::Unreachable { orport }));
        }
        actions
    }
}
