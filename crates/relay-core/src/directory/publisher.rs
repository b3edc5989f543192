//! When to make a new descriptor (dir-spec §2.1), and which authorities still need it.

use std::sync::Arc;
use std::time::Duration;

use super::descriptor::{self, Profile, Signed, Status};
use super::retry::Retry;
use super::{Directory, Evidence, Flavor, attestation};
use crate::{Config, KeyError, Keys, Now, Report};

const HOUR: u64 = 3600;
/// A descriptor is replaced at this age whatever happens.
const MAX_AGE: u64 = 18 * HOUR;
/// Or at this age if the bandwidth has doubled or halved.
const BANDWIDTH_AGE: u64 = 3 * HOUR;
const FIRST_BANDWIDTH_AGE: u64 = 30;
/// Or at this age if the consensus leaves us out, since a "200" does not mean that it was kept.
const UNLISTED_AGE: u64 = 3 * HOUR / 2;
/// In a test network, this takes the place of the last two.
const AGE_WHEN_TESTING: u64 = 30;

pub(super) struct Publisher {
    pub(super) keys: Keys,
    pub(super) report: Report,
    pub(super) evidence: Option<Evidence>,
    started: Duration,
    /// A new descriptor is called for, and has to wait for the next second.
    pub(super) is_outdated: bool,
    /// One for each authority.
    pub(super) uploads: Vec<Retry>,
}

impl Publisher {
    pub(super) fn new(config: &Config, keys: Keys, now: Now) -> Self {
        Self {
            keys,
            report: Report::default(),
            evidence: None,
            started: now.monotonic(),
            is_outdated: false,
            uploads: vec![Retry::default(); config.authorities.len()],
        }
    }

    /// What a descriptor would say now, and whether that includes the evidence.
    pub(super) fn profile(&self, config: &Config, directory: &Directory) -> (Profile, bool) {
        let mut profile = Profile::new(config, &self.keys, &self.report, directory.params());
        let is_current = |evidence: &&Evidence| {
            attestation::own_claims(config, &self.keys, directory).is_some_and(|mut claims| {
                claims.consensus = evidence.claims.consensus;
                claims == evidence.claims
            })
        };
        let has_evidence = self
            .evidence
            .as_ref()
            .filter(is_current)
            .is_some_and(|evidence| profile.add(evidence));
        (profile, has_evidence)
    }

    /// Signs a new descriptor if one is due, and schedules its uploads.
    pub(super) fn renew(
        &mut self,
        now: Now,
        config: &Config,
        directory: &Directory,
    ) -> Result<Option<Arc<Signed>>, KeyError> {
        if config.address.ip().is_unspecified() {
            return Ok(None);
        }
        let (profile, _) = self.profile(config, directory);
        let last = directory.own.as_deref();
        self.is_outdated = last.is_some_and(|last| last.status.profile != profile);
        if last.is_some_and(|last| !self.is_due(now, config, directory, last)) {
            return Ok(None);
        }
        self.is_outdated = false;
        for upload in &mut self.uploads {
            *upload = Retry::default();
            if profile.is_public {
                upload.start_in(now, Duration::ZERO);
            }
        }
        let status = Status {
            profile,
            published: now.unix(),
            uptime: now.since(self.started).as_secs(),
            history: self.report.history.clone(),
        };
        let signed = descriptor::sign(config, &self.keys, status)?;
        Ok(Some(Arc::new(signed)))
    }

    fn is_due(&self, now: Now, config: &Config, directory: &Directory, last: &Signed) -> bool {
        let consensus = directory.shelf(Flavor::Full).consensus.as_ref();
        let expects_listing = last.status.profile.is_public && !last.status.profile.is_hibernating;
        let is_unlisted = expects_listing
            && consensus.is_some_and(|consensus| {
                consensus.valid_after > last.status.published
                    && !consensus
                        .relays
                        .contains_key(&self.keys.credentials().id.rsa)
            });
        let (before, after) = (
            last.status.history.observed(),
            self.report.history.observed(),
        );
        let due_at_age = if self.is_outdated {
            // An authority keeps only the first of two descriptors from one second.
            1
        } else if is_unlisted && config.testing_network {
            AGE_WHEN_TESTING
        } else if is_unlisted {
            UNLISTED_AGE
        } else if before == 0 && after > 0 {
            // Authorities give no flags to a relay that has carried nothing.
            FIRST_BANDWIDTH_AGE
        } else if after / 2 > before || before / 2 > after {
            if config.testing_network {
                AGE_WHEN_TESTING
            } else {
                BANDWIDTH_AGE
            }
        } else {
            MAX_AGE
        };
        now.unix() >= last.status.published + due_at_age
    }
}
