//! Decides what to ask the authorities for, and when.

mod downloads;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use tor_netdoc::doc::authcert::AuthCertKeyIds;

use super::library::Library;
use super::publisher::Publisher;
use super::retry::Retry;
use super::self_test::Tester;
use super::{Authority, Directory, Evidence, Flavor, SelfTest, archive, attestation, http};
use crate::limits::Wakefulness;
use crate::{Config, ConfigError, KeyError, Keys, Notice, Now, Report};

/// How often the descriptor's age is looked at.
const REVIEW: Duration = Duration::from_secs(60);

/// Names a directory request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(u64);

/// An authority, or another relay that caches the directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Server {
    /// Where to open a channel to it.
    pub orport: SocketAddr,
    /// The RSA identity that it has to prove there.
    pub identity: [u8; 20],
    name: String,
}

impl Server {
    fn of(authority: &Authority) -> Self {
        Self {
            orport: authority.orport(),
            identity: authority.relay_identity(),
            name: authority.nickname.clone(),
        }
    }
}

/// Something that a [`DirectoryAgent`] needs done.
#[derive(Debug)]
#[non_exhaustive]
pub enum DirectoryAction {
    /// Send these bytes to the server on a BEGIN_DIR stream, and give all that comes back to
    /// [`DirectoryAgent::handle_response`]. Every request needs its outcome, if only a time-out.
    Request(RequestId, Server, Vec<u8>),
    /// Pass this to the relay in [`Event::Directory`](crate::Event::Directory).
    Serve(Directory),
    /// Build this circuit, and close it again.
    SelfTest(SelfTest),
    /// Read the record of this name, and answer with [`DirectoryAgent::handle_loaded`].
    Load(Vec<u8>),
    /// Store a record under a name. It may be lost, but must not be changed.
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
    /// As it was given, and with the addresses that the relay has found.
    given: Config,
    config: Config,
    library: Library,
    publisher: Publisher,
    /// For IPv4 and for IPv6.
    testers: [Tester; 2],
    /// By [`Flavor`].
    fetches: [Fetch; 2],
    /// What each request is for, and who has it.
    requests: HashMap<RequestId, (Errand, Server)>,
    last_request: u64,
    last_review: Duration,
    has_news: bool,
    is_loading: bool,
    actions: VecDeque<DirectoryAction>,
}

#[derive(Default)]
struct Fetch {
    consensus: Retry,
    /// The certificates and descriptors that the consensus names.
    references: Retry,
    has_succeeded: bool,
    /// The last diff did not apply, so the whole consensus is asked for.
    shuns_diffs: bool,
    /// This relay is an authority, which is asked until it has nothing more to give.
    asks_itself: bool,
}

enum Errand {
    Consensus(Flavor),
    /// With the consensus that waits for them, if it is not yet verified.
    Certificates(Flavor, Vec<AuthCertKeyIds>, Option<String>),
    Descriptors(Flavor),
    /// With the authority's index, and the time at which the descriptor was published.
    Upload(usize, u64),
}

impl DirectoryAgent {
    /// Publishes at its first [`DirectoryAgent::handle_timeout`], so listen before that: an
    /// authority tests a new relay at once, and not again for 20 minutes.
    pub fn new(config: Config, keys: Keys, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        let mut fetches = <[Fetch; 2]>::default();
        fetches
            .iter_mut()
            .for_each(|fetch| fetch.consensus.start_in(now, Duration::ZERO));
        Ok(Self {
            library: Library::new(&config.authorities),
            publisher: Publisher::new(&config, keys, now),
            config: config.completed(Default::default()),
            given: config,
            testers: Default::default(),
            fetches,
            requests: HashMap::new(),
            last_request: 0,
            last_review: now.monotonic(),
            has_news: false,
            is_loading: false,
            actions: VecDeque::new(),
        })
    }

    /// Takes back the records of [`DirectoryAction::Store`], in any order, before anything else.
    /// Consensuses and certificates are verified again, and descriptors by their digests alone.
    pub fn restore(&mut self, now: Now, records: impl IntoIterator<Item = Vec<u8>>) {
        let consensuses = self
            .library
            .restore(now, records, self.config.memory_limit / 2);
        for (flavor, text) in Flavor::ALL.into_iter().zip(consensuses) {
            if let Some(Ok(consensus)) =
                text.map(|text| self.library.add_consensus(now, flavor, &text))
            {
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
        self.publisher.keys = keys;
    }

    /// Takes the relay's [`Command::Report`](crate::Command::Report).
    pub fn set_report(&mut self, report: Report) {
        self.config = self.given.completed(report.found);
        self.publisher.report = report;
    }

    /// Goes on under another configuration, and republishes if that shows in the descriptor. The
    /// authorities have to stay the same.
    pub fn set_config(&mut self, config: Config) -> Result<(), ConfigError> {
        config.check()?;
        if config.authorities != self.given.authorities {
            return Err(ConfigError::Authority(
                "the authorities cannot change while the relay runs".into(),
            ));
        }
        self.config = config.completed(self.publisher.report.found);
        self.given = config;
        Ok(())
    }

    /// What an enclave can claim for this relay now, if anything. A bridge claims nothing, and nor
    /// does a relay with an offline signing key or interim onion keys.
    pub fn claims(&self) -> Option<attest::Claims> {
        attestation::own_claims(&self.config, &self.publisher.keys, &self.library.directory)
    }

    /// Publishes a quote from now on, or stops doing so, and says whether one will be published.
    /// It is left out while its claims name other keys, or the descriptor has no room for it.
    pub fn set_evidence(&mut self, evidence: Option<Evidence>) -> bool {
        self.library.directory.collateral = evidence
            .as_ref()
            .map(|evidence| evidence.collateral.to_json().into());
        self.publisher.is_outdated |= self.publisher.evidence != evidence;
        self.publisher.evidence = evidence;
        self.has_news = true;
        self.publisher
            .profile(&self.config, &self.library.directory)
            .1
    }

    /// The authority in this program has made a consensus, and is to be asked for it at once.
    pub fn fetch_own_consensus(&mut self, now: Now) {
        for fetch in &mut self.fetches {
            fetch.consensus.start_in(now, Duration::ZERO);
            fetch.asks_itself = true;
        }
    }

    /// Takes the record of [`DirectoryAction::Load`], or `None` if it is lost.
    pub fn handle_loaded(&mut self, record: Option<&[u8]>) {
        self.is_loading = false;
        self.has_news |= record.is_some_and(|record| self.library.add_base(record));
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
            if !self.is_uploading_to(authority)
                && self.publisher.uploads[authority].take_if_due(now)
                && let Some(own) = &self.library.directory.own
            {
                let request = http::post("/tor/", &[&own.descriptor.text, &own.extra_info.text]);
                let server = Server::of(&self.config.authorities[authority]);
                self.send(
                    Errand::Upload(authority, own.status.published),
                    server,
                    request,
                );
            }
        }
        if self.is_asleep() {
            return Ok(());
        }
        for (family, tester) in self.testers.iter_mut().enumerate() {
            let is_proven =
                self.config.assume_reachable || self.publisher.report.is_reachable[family];
            let unproven = self
                .config
                .orports()
                .nth(family)
                .filter(|orport| !is_proven && !orport.ip().is_unspecified());
            let world = (&self.config, &self.publisher.keys, &self.library.directory);
            self.actions.extend(tester.poll(now, unproven, world));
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
        let Some((errand, server)) = self.requests.remove(&id) else {
            return;
        };
        let body = response.map_err(str::to_owned).and_then(http::body);
        let (flavor, is_consensus, outcome) = match errand {
            Errand::Upload(authority, published) => {
                return self.uploaded(now, authority, published, body.err());
            }
            Errand::Consensus(flavor) => {
                let base = self.library.directory.shelf(flavor).consensus.as_deref();
                let text =
                    body.map(|text| text.map(|text| archive::expand(text, base)).transpose());
                self.fetches[flavor as usize].shuns_diffs |= matches!(text, Ok(Err(_)));
                let outcome = text
                    .flatten()
                    .and_then(|text| self.consider(now, flavor, text, Some(server.clone())));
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
            if server.identity == self.publisher.keys.credentials().id.rsa.to_bytes()
                && std::mem::take(&mut fetch.asks_itself)
            {
                return retry.start_in(now, Duration::ZERO);
            }
            retry.fail(now, &self.config);
            let (authority, failures) = (server.name, retry.failures);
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
            None if self.actions.is_empty() && !self.is_loading => {
                let name = self.library.next_base()?;
                self.is_loading = true;
                Some(DirectoryAction::Load(name))
            }
            None => self.actions.pop_front(),
        }
    }

    /// When, on the monotonic clock, to call [`DirectoryAgent::handle_timeout`].
    pub fn poll_timeout(&self) -> Duration {
        let fetches = self
            .fetches
            .iter()
            .flat_map(|fetch| [&fetch.consensus, &fetch.references]);
        let errands = fetches
            .chain(self.testers.iter().map(|tester| &tester.retry))
            .filter(|_| !self.is_asleep());
        let uploads = self.publisher.uploads.iter().enumerate();
        let uploads =
            uploads.filter_map(|(index, retry)| (!self.is_uploading_to(index)).then_some(retry));
        let due = errands.chain(uploads).filter_map(|retry| retry.due);
        let review = if self.publisher.is_outdated {
            Duration::from_secs(1)
        } else {
            REVIEW
        };
        due.fold(self.last_review + review, Duration::min)
    }

    /// One at a time, or a host that answers none could make them pile up.
    fn is_uploading_to(&self, authority: usize) -> bool {
        self.requests
            .values()
            .any(|(errand, _)| matches!(errand, Errand::Upload(to, _) if *to == authority))
    }

    fn is_asleep(&self) -> bool {
        self.publisher.report.wakefulness == Wakefulness::Asleep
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

    fn send(&mut self, errand: Errand, server: Server, request: Vec<u8>) {
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.requests.insert(id, (errand, server.clone()));
        self.actions
            .push_back(DirectoryAction::Request(id, server, request));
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
