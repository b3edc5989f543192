//! Decides what to ask the authorities for, and when.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use base64ct::{Base64Unpadded, Encoding};
use rand::RngExt;
use rand::seq::IteratorRandom;
use tor_netdoc::doc::authcert::AuthCertKeyIds;

use super::library::{Kind, Library, Refusal};
use super::publisher::Publisher;
use super::retry::Retry;
use super::{Authority, Consensus, Directory, Flavor, http};
use crate::{Config, ConfigError, KeyError, Keys, Notice, Now, Usage};

/// Descriptors asked for in one request.
const BATCH: usize = 256;
/// How often the descriptor's age is looked at.
const REVIEW: Duration = Duration::from_secs(60);

/// Names a request to an authority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(u64);

/// Something that a [`DirectoryAgent`] needs done.
#[derive(Debug)]
#[non_exhaustive]
pub enum DirectoryAction {
    /// Send these bytes to the authority on a BEGIN_DIR stream, and give all that comes back to
    /// [`DirectoryAgent::handle_response`]. Every request needs its outcome, if only a time-out.
    Request(RequestId, Authority, Vec<u8>),
    /// Pass this to the relay in [`Event::Directory`](crate::Event::Directory).
    Serve(Directory),
    /// Store a record under a name, for [`DirectoryAgent::restore`]. It may be lost.
    Store(Vec<u8>, Vec<u8>),
    /// Remove the record of this name.
    Forget(Vec<u8>),
    /// Tell the operator.
    Notify(Notice),
}

/// Publishes a relay's descriptor and keeps its [`Directory`] up to date, with no I/O.
///
/// A call may spend a second on parsing, so run it apart from the [`Relay`](crate::Relay).
pub struct DirectoryAgent {
    config: Config,
    library: Library,
    publisher: Publisher,
    /// By [`Flavor`].
    fetches: [Fetch; 2],
    /// What each request is for, and which authority has it.
    requests: HashMap<RequestId, (Errand, usize)>,
    last_request: u64,
    last_review: Duration,
    has_news: bool,
    actions: VecDeque<DirectoryAction>,
}

#[derive(Default)]
struct Fetch {
    consensus: Retry,
    /// The certificates and descriptors that the consensus names.
    references: Retry,
    has_succeeded: bool,
}

enum Errand {
    Consensus(Flavor),
    /// With the consensus that waits for them, if it is not yet verified.
    Certificates(Flavor, Vec<AuthCertKeyIds>, Option<String>),
    Descriptors(Flavor),
    /// With the time at which the descriptor was published.
    Upload(u64),
}

impl DirectoryAgent {
    /// Publishes at its first [`DirectoryAgent::handle_timeout`], so listen before that: an
    /// authority tests a new relay at once, and not again for 20 minutes.
    pub fn new(config: Config, keys: Keys, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        let mut trusted: Vec<_> = config
            .authorities
            .iter()
            .map(|one| one.voting_identity)
            .collect();
        trusted.sort();
        trusted.dedup();
        let mut fetches = <[Fetch; 2]>::default();
        fetches
            .iter_mut()
            .for_each(|fetch| fetch.consensus.start_in(now, Duration::ZERO));
        Ok(Self {
            library: Library::new(trusted),
            publisher: Publisher::new(&config, keys, now),
            config,
            fetches,
            requests: HashMap::new(),
            last_request: 0,
            last_review: now.monotonic(),
            has_news: false,
            actions: VecDeque::new(),
        })
    }

    /// Takes back the records of [`DirectoryAction::Store`], in any order, before anything else.
    /// Consensuses and certificates are verified again, and descriptors by their digests alone.
    pub fn restore(&mut self, now: Now, records: impl IntoIterator<Item = Vec<u8>>) {
        let mut consensuses = Vec::new();
        for record in records {
            match Kind::of_record(&record) {
                Some((Kind::Certificate, text)) => {
                    self.library.add_certificates(text, |_| true);
                }
                Some((Kind::Descriptor(flavor), text)) => {
                    self.library.restore_descriptor(now, flavor, text)
                }
                Some((Kind::Consensus(flavor), text)) => {
                    consensuses.push((flavor, text.to_owned()))
                }
                None => {}
            }
        }
        for (flavor, text) in consensuses {
            if let Ok(consensus) = self.library.add_consensus(now, flavor, &text) {
                self.adopt(now, flavor, &consensus);
            }
        }
        self.library.changes.retain(|(_, record)| record.is_none());
    }

    /// The documents so far.
    pub fn directory(&self) -> &Directory {
        &self.library.directory
    }

    /// Uses renewed keys from now on, and republishes if they show in the descriptor.
    pub fn set_keys(&mut self, keys: Keys) {
        self.publisher.set_keys(keys);
    }

    /// Takes the relay's [`Command::Report`](crate::Command::Report).
    pub fn set_usage(&mut self, usage: Usage) {
        self.publisher.usage = usage;
    }

    /// Starts whatever is due. Call it after the other methods, and at
    /// [`DirectoryAgent::poll_timeout`]. It fails only if the descriptor cannot be signed.
    pub fn handle_timeout(&mut self, now: Now) -> Result<(), KeyError> {
        self.last_review = now.monotonic();
        if let Some(signed) = self
            .publisher
            .renew(now, &self.config, &self.library.directory)?
        {
            self.library.directory.own = Some(signed);
            self.has_news = true;
        }
        for authority in 0..self.config.authorities.len() {
            if self.publisher.uploads[authority].take_if_due(now)
                && let Some(own) = &self.library.directory.own
            {
                let request = http::post("/tor/", &[&own.descriptor.text, &own.extra_info.text]);
                self.send(Errand::Upload(own.status.published), authority, request);
            }
        }
        for flavor in Flavor::ALL {
            if self.fetches[flavor as usize].consensus.take_if_due(now) {
                self.fetch_consensus(flavor);
            }
            if self.fetches[flavor as usize].references.take_if_due(now) {
                self.fetch_references(flavor);
            }
        }
        Ok(())
    }

    /// Takes the whole HTTP response to a request, or why there is none.
    pub fn handle_response(&mut self, now: Now, id: RequestId, response: Result<&[u8], &str>) {
        let Some((errand, authority)) = self.requests.remove(&id) else {
            return;
        };
        let body = response.map_err(str::to_owned).and_then(http::body);
        let (flavor, is_consensus, outcome) = match errand {
            Errand::Upload(published) => {
                return self.uploaded(now, authority, published, body.err());
            }
            Errand::Consensus(flavor) => {
                let outcome =
                    body.and_then(|text| self.consider(now, flavor, text, Some(authority)));
                (flavor, true, outcome)
            }
            Errand::Certificates(flavor, wanted, waiting) => {
                let add = |text: Option<String>| {
                    self.library
                        .add_certificates(&text.unwrap_or_default(), |ids| wanted.contains(ids))
                };
                let (is_consensus, added) = (waiting.is_some(), body.map(add));
                let outcome = added.and_then(|added| match waiting {
                    Some(_) => self.consider(now, flavor, waiting, None),
                    None => self.references_added(now, flavor, added),
                });
                (flavor, is_consensus, outcome)
            }
            Errand::Descriptors(flavor) => {
                let added = body.map(|text| {
                    self.library
                        .add_descriptors(flavor, &text.unwrap_or_default())
                });
                (
                    flavor,
                    false,
                    added.and_then(|added| self.references_added(now, flavor, added)),
                )
            }
        };
        if let Err(cause) = outcome {
            let fetch = &mut self.fetches[flavor as usize];
            let retry = if is_consensus {
                &mut fetch.consensus
            } else {
                &mut fetch.references
            };
            retry.fail(now, &self.config);
            let (authority, failures) = (
                self.config.authorities[authority].nickname.clone(),
                retry.failures,
            );
            self.notify(Notice::FetchFailed {
                authority,
                cause,
                failures,
            });
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<DirectoryAction> {
        if std::mem::take(&mut self.has_news) {
            return Some(DirectoryAction::Serve(self.library.directory.clone()));
        }
        match self.library.changes.pop_front() {
            Some((name, Some(record))) => Some(DirectoryAction::Store(name, record)),
            Some((name, None)) => Some(DirectoryAction::Forget(name)),
            None => self.actions.pop_front(),
        }
    }

    /// When, on the monotonic clock, to call [`DirectoryAgent::handle_timeout`].
    pub fn poll_timeout(&self) -> Duration {
        let fetches = self
            .fetches
            .iter()
            .flat_map(|fetch| [&fetch.consensus, &fetch.references]);
        let due = fetches
            .chain(&self.publisher.uploads)
            .filter_map(|retry| retry.due);
        due.fold(self.last_review + REVIEW, Duration::min)
    }

    fn fetch_consensus(&mut self, flavor: Flavor) {
        let path = match flavor {
            Flavor::Microdesc => "/tor/status-vote/current/consensus-microdesc",
            Flavor::Full => "/tor/status-vote/current/consensus",
        };
        let current = self.library.directory.shelf(flavor).consensus.as_ref();
        let request = http::get(path, current.map(|consensus| consensus.valid_after));
        self.send(Errand::Consensus(flavor), self.any_authority(), request);
    }

    /// Asks for a random part of what is missing, so that one document that nobody has holds up
    /// no other.
    fn fetch_references(&mut self, flavor: Flavor) {
        let is_busy = |(errand, _): &(Errand, usize)| matches!(errand, Errand::Descriptors(other) | Errand::Certificates(other, _, None) if *other == flavor);
        if self.requests.values().any(is_busy) {
            return;
        }
        let batch = self
            .library
            .missing_descriptors(flavor)
            .sample(&mut rand::rng(), BATCH);
        let path = match flavor {
            _ if batch.is_empty() => {
                let consensus = self.library.directory.shelf(flavor).consensus.as_ref();
                let missing = consensus
                    .map(|consensus| self.library.missing_certificates(&consensus.signers));
                if let Some(missing) = missing.filter(|missing| !missing.is_empty()) {
                    self.fetch_certificates(flavor, missing, None, self.any_authority());
                }
                return;
            }
            Flavor::Microdesc => {
                let digests: Vec<_> = batch
                    .iter()
                    .map(|id| Base64Unpadded::encode_string(*id))
                    .collect();
                format!("/tor/micro/d/{}", digests.join("-"))
            }
            Flavor::Full => {
                let digests: Vec<_> = batch
                    .iter()
                    .map(|id| hex::encode_upper(&id[..20]))
                    .collect();
                format!("/tor/server/d/{}", digests.join("+"))
            }
        };
        self.send(
            Errand::Descriptors(flavor),
            self.any_authority(),
            http::get(&path, None),
        );
    }

    fn fetch_certificates(
        &mut self,
        flavor: Flavor,
        wanted: Vec<AuthCertKeyIds>,
        waiting: Option<String>,
        from: usize,
    ) {
        let pair = |ids: &AuthCertKeyIds| {
            format!(
                "{}-{}",
                ids.id_fingerprint.as_hex_upper(),
                ids.sk_fingerprint.as_hex_upper()
            )
        };
        let path = format!(
            "/tor/keys/fp-sk/{}",
            wanted.iter().map(pair).collect::<Vec<_>>().join("+")
        );
        self.send(
            Errand::Certificates(flavor, wanted, waiting),
            from,
            http::get(&path, None),
        );
    }

    /// Takes a consensus if it is good. Certificates that it needs are asked of its `source`, once.
    fn consider(
        &mut self,
        now: Now,
        flavor: Flavor,
        text: Option<String>,
        source: Option<usize>,
    ) -> Result<(), String> {
        let verdict = text.as_ref().map_or(Err(Refusal::NotNewer), |text| {
            self.library.add_consensus(now, flavor, text)
        });
        match (verdict, source) {
            (Ok(consensus), _) => self.adopt(now, flavor, &consensus),
            (Err(Refusal::Needs(wanted)), Some(source)) => {
                self.fetch_certificates(flavor, wanted, text, source)
            }
            (Err(Refusal::Needs(_)), None) => {
                return Err("it lacks the certificates for its consensus".into());
            }
            (Err(Refusal::NotNewer), _) => return Err("it has no newer consensus".into()),
            (Err(Refusal::Bad(cause)), _) => return Err(cause),
        }
        Ok(())
    }

    fn adopt(&mut self, now: Now, flavor: Flavor, consensus: &Consensus) {
        // A cache fetches in the first half of the next interval, before clients ask (§4.1).
        let interval =
            Duration::from_secs(consensus.fresh_until.saturating_sub(consensus.valid_after));
        let fresh_for = consensus
            .fresh_until
            .saturating_sub(now.unix().max(consensus.valid_after));
        let spread = match consensus.valid_until > now.unix() {
            true => interval.mul_f32(rand::rng().random_range(0.04..0.5)),
            false => Duration::ZERO,
        };
        let fetch = &mut self.fetches[flavor as usize];
        fetch
            .consensus
            .start_in(now, Duration::from_secs(fresh_for) + spread);
        fetch.references.start_in(now, Duration::ZERO);
        let is_first = !std::mem::replace(&mut fetch.has_succeeded, true);
        self.has_news = true;
        self.notify(Notice::Consensus {
            is_first,
            flavor,
            valid_after: UNIX_EPOCH + Duration::from_secs(consensus.valid_after),
            relays: consensus.relays.len(),
        });
    }

    fn references_added(&mut self, now: Now, flavor: Flavor, count: usize) -> Result<(), String> {
        if count == 0 {
            return Err("it sent none of the documents asked for".into());
        }
        self.has_news = true;
        self.fetches[flavor as usize]
            .references
            .start_in(now, Duration::ZERO);
        Ok(())
    }

    fn uploaded(&mut self, now: Now, index: usize, published: u64, failure: Option<String>) {
        let authority = self.config.authorities[index].nickname.clone();
        let is_current = self
            .library
            .directory
            .own
            .as_ref()
            .is_some_and(|own| own.status.published == published);
        match failure {
            None => self.notify(Notice::Published { authority }),
            Some(cause) if is_current => {
                let retry = self.publisher.uploads[index].fail(now, &self.config);
                self.notify(Notice::PublishFailed {
                    authority,
                    cause,
                    retry,
                });
            }
            Some(_) => {}
        }
    }

    fn any_authority(&self) -> usize {
        rand::rng().random_range(0..self.config.authorities.len())
    }

    fn send(&mut self, errand: Errand, authority: usize, request: Vec<u8>) {
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.requests.insert(id, (errand, authority));
        let authority = self.config.authorities[authority].clone();
        self.actions
            .push_back(DirectoryAction::Request(id, authority, request));
    }

    fn notify(&mut self, notice: Notice) {
        self.actions.push_back(DirectoryAction::Notify(notice));
    }
}

impl fmt::Debug for DirectoryAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectoryAgent").finish_non_exhaustive()
    }
}
