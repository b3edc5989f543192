//! The directory as a client keeps it.

use std::time::Duration;

use attest::{Claims, Role, WorkingKey};
use tor_llcrypto::pk::ed25519::{ExpandedKeypair, Keypair};

use super::downloads::{Asker, Downloads};
use super::{DirectoryAction, RequestId};
use crate::directory::admission::{self, Passport};
use crate::directory::{Authority, Directory, Evidence, http};
use crate::{Config, Now};

/// Fetches and verifies as [`DirectoryAgent`](super::DirectoryAgent) does, whose methods these
/// are, and publishes nothing. The server in a request is for when there is no guard to ask.
pub struct ClientDirectory {
    downloads: Downloads,
    claims: Claims,
    key: ExpandedKeypair,
    room: usize,
}

#[allow(missing_docs)]
impl ClientDirectory {
    /// Of `config`, only the authorities, the trust, the test mode and the memory limit count.
    pub fn new(config: &Config, now: Now) -> Self {
        let key = ExpandedKeypair::from(&Keypair::generate(&mut rand::rng()));
        let mut claims = Claims::default();
        (claims.role, claims.is_test_mode) = (Role::Client, config.testing_network);
        claims.authorities = Authority::digest_of(&config.authorities);
        claims.signing_key = WorkingKey {
            public: key.public().to_bytes(),
            is_born_inside: true,
        };
        claims.next_signing_key = claims.signing_key.public;
        claims.trust = config.trust.clone();
        let asker = Asker::Client {
            reads_quotes: config.trust.checks_quotes,
        };
        Self {
            downloads: Downloads::new(config, asker, now),
            claims,
            key,
            room: config.memory_limit / 2,
        }
    }

    pub fn restore(&mut self, now: Now, records: impl IntoIterator<Item = Vec<u8>>) {
        self.downloads.restore(now, records, self.room);
    }

    /// `None` while more is on its way.
    pub fn settled(&self) -> Option<&Directory> {
        self.downloads
            .is_settled()
            .then_some(&self.downloads.library.directory)
    }

    pub fn claims(&self) -> Claims {
        self.claims.clone()
    }

    pub fn set_evidence(&mut self, evidence: Option<&Evidence>) {
        self.downloads.library.directory.evidence = evidence.map(admission::encode);
    }

    pub fn passport(&self) -> Option<Passport> {
        Passport::new(&self.downloads.library.directory, &self.key)
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.downloads.handle_timeout(now);
    }

    pub fn handle_response(&mut self, now: Now, id: RequestId, response: Result<&[u8], &str>) {
        let body = response.map_err(str::to_owned).and_then(http::body);
        self.downloads.handle_response(now, id, body);
    }

    pub fn poll_action(&mut self) -> Option<DirectoryAction> {
        self.downloads.poll_action()
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.downloads.retries().filter_map(|retry| retry.due).min()
    }
}
