//! When to make a new descriptor (dir-spec §2.1), and which authorities still need it.

use std::sync::Arc;
use std::time::Duration;

use super::descriptor::{self, Signed, Status};
use super::retry::Retry;
use super::{Directory, Flavor};
use crate::{Config, KeyError, Keys, Now, Usage};

const HOUR: u64 = 3600;
/// A descriptor is replaced at this age whatever happens.
const MAX_AGE: u64 = 18 * HOUR;
/// Or at this age if the bandwidth has doubled or halved.
const BANDWIDTH_AGE: u64 = 3 * HOUR;
/// Or at this age if the consensus leaves us out, since a "200" does not mean that it was kept.
const UNLISTED_AGE: u64 = 3 * HOUR / 2;
const UNLISTED_AGE_WHEN_TESTING: u64 = 30;

pub(super) struct Publisher {
    pub(super) keys: Keys,
    pub(super) usage: Usage,
    started: Duration,
    /// The keys have changed since the last descriptor.
    is_outdated: bool,
    /// One for each authority.
    pub(super) uploads: Vec<Retry>,
}

impl Publisher {
    pub(super) fn new(config: &Config, keys: Keys, now: Now) -> Self {
        Self {
            keys,
            usage: Usage::default(),
            started: now.monotonic(),
            is_outdated: false,
            uploads: vec![Retry::default(); config.authorities.len()],
        }
    }

    pub(super) fn set_keys(&mut self, keys: Keys) {
        let published = |keys: &Keys| (keys.signing().verifying_key(), keys.onion().ntor_public);
        self.is_outdated |= published(&keys) != published(&self.keys);
        self.keys = keys;
    }

    /// Signs a new descriptor if one is due, and schedules its uploads.
    pub(super) fn renew(
        &mut self,
        now: Now,
        config: &Config,
        directory: &Directory,
    ) -> Result<Option<Arc<Signed>>, KeyError> {
        if directory
            .own
            .as_ref()
            .is_some_and(|last| !self.is_due(now, config, directory, last))
        {
            return Ok(None);
        }
        let status = Status {
            published: now.unix(),
            uptime: now.since(self.started).as_secs(),
            usage: self.usage.clone(),
        };
        let signed = descriptor::sign(config, &self.keys, status)?;
        self.is_outdated = false;
        self.uploads
            .iter_mut()
            .for_each(|upload| upload.start_in(now, Duration::ZERO));
        Ok(Some(Arc::new(signed)))
    }

    fn is_due(&self, now: Now, config: &Config, directory: &Directory, last: &Signed) -> bool {
        let consensus = directory.shelf(Flavor::Full).consensus.as_ref();
        let is_unlisted = consensus.is_some_and(|consensus| {
            consensus.valid_after > last.status.published
                && !consensus
                    .relays
                    .contains_key(&self.keys.credentials().id.rsa)
        });
        let (before, after) = (last.status.usage.observed, self.usage.observed);
        let due_at_age = if self.is_outdated {
            // An authority keeps only the first of two descriptors from one second.
            1
        } else if is_unlisted && config.testing_network {
            UNLISTED_AGE_WHEN_TESTING
        } else if is_unlisted {
            UNLISTED_AGE
        } else if after / 2 > before || before / 2 > after {
            BANDWIDTH_AGE
        } else {
            MAX_AGE
        };
        now.unix() >= last.status.published + due_at_age
    }
}
