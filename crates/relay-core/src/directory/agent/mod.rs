//! Decides what to ask the authorities for, and when.

mod client;
mod downloads;

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

pub use self::client::ClientDirectory;
use self::downloads::{Asker, Downloads};
use super::admission::{self, Passport};
use super::publisher::Publisher;
use super::self_test::Tester;
use super::{Authority, Directory, Evidence, SelfTest, attestation, http};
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
    downloads: Downloads,
    publisher: Publisher,
    /// For IPv4 and for IPv6.
    testers: [Tester; 2],
    /// For each that is under way, the authority's index and the descriptor's time.
    uploads: HashMap<RequestId, (usize, u64)>,
    last_review: Duration,
}

impl DirectoryAgent {
    /// Publishes at its first [`DirectoryAgent::handle_timeout`], so listen before that: an
    /// authority tests a new relay at once, and not again for 20 minutes.
    pub fn new(config: Config, keys: Keys, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        let own = keys.credentials().id.rsa;
        let asker = match (config.is_bridge, &config.authority) {
            (true, _) => Asker::Bridge(own),
            (_, Some(_)) => Asker::Authority(own),
            _ => Asker::Cache(own),
        };
        Ok(Self {
            downloads: Downloads::new(&config, asker, now),
            publisher: Publisher::new(&config, keys, now),
            config: config.completed(Default::default()),
            given: config,
            testers: Default::default(),
            uploads: HashMap::new(),
            last_review: now.monotonic(),
        })
    }

    /// Takes back the records of [`DirectoryAction::Store`], in any order, before anything else.
    /// Consensuses and certificates are verified again, and descriptors by their digests alone.
    pub fn restore(&mut self, now: Now, records: impl IntoIterator<Item = Vec<u8>>) {
        self.downloads
            .restore(now, records, self.config.memory_limit / 2);
    }

    /// The documents so far.
    pub fn directory(&self) -> &Directory {
        &self.downloads.library.directory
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
        attestation::own_claims(
            &self.config,
            &self.publisher.keys,
            &self.downloads.library.directory,
        )
    }

    /// Publishes a quote from now on, or stops doing so, and says whether one will be published.
    /// It is left out while its claims name other keys, or the descriptor has no room for it.
    pub fn set_evidence(&mut self, evidence: Option<Evidence>) -> bool {
        self.downloads.library.directory.collateral = evidence
            .as_ref()
            .map(|evidence| evidence.collateral.to_json().into());
        self.downloads.library.directory.evidence = evidence.as_ref().map(admission::encode);
        self.publisher.is_outdated |= self.publisher.evidence != evidence;
        self.publisher.evidence = evidence;
        self.downloads.has_news = true;
        self.publisher
            .profile(&self.config, &self.downloads.library.directory)
            .1
    }

    /// What gets this relay the directory from others that keep it private, once it has a quote.
    #[doc(hidden)]
    pub fn passport(&self) -> Option<Passport> {
        Passport::new(self.directory(), self.publisher.keys.signing())
    }

    /// The authority in this program has made a consensus, and is to be asked for it at once.
    pub fn fetch_own_consensus(&mut self, now: Now) {
        self.downloads.ask_itself(now);
    }

    /// Takes the record of [`DirectoryAction::Load`], or `None` if it is lost.
    pub fn handle_loaded(&mut self, record: Option<&[u8]>) {
        self.downloads.handle_loaded(record);
    }

    /// Starts whatever is due. Call it after the other methods, and at
    /// [`DirectoryAgent::poll_timeout`]. It fails only if the descriptor cannot be signed.
    pub fn handle_timeout(&mut self, now: Now) -> Result<(), KeyError> {
        self.last_review = now.monotonic();
        if let Some(signed) =
            self.publisher
                .renew(now, &self.config, &self.downloads.library.directory)?
        {
            self.downloads.library.directory.own = Some(signed);
            self.downloads.has_news = true;
        }
        for authority in 0..self.config.authorities.len() {
            if !self.is_uploading_to(authority)
                && self.publisher.uploads[authority].take_if_due(now)
                && let Some(own) = &self.downloads.library.directory.own
            {
                let request = http::post("/tor/", &[&own.descriptor.text, &own.extra_info.text]);
                let server = Server::of(&self.config.authorities[authority]);
                let upload = (authority, own.status.published);
                self.uploads
                    .insert(self.downloads.request(server, request), upload);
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
            let world = (
                &self.config,
                &self.publisher.keys,
                &self.downloads.library.directory,
            );
            let action = tester.poll(now, unproven, world);
            self.downloads.actions.extend(action);
        }
        self.downloads.handle_timeout(now);
        Ok(())
    }

    /// Takes the whole HTTP response to a request, or why there is none.
    pub fn handle_response(&mut self, now: Now, id: RequestId, response: Result<&[u8], &str>) {
        let body = response.map_err(str::to_owned).and_then(http::body);
        match self.uploads.remove(&id) {
            Some((authority, published)) => self.uploaded(now, authority, published, body.err()),
            None => self.downloads.handle_response(now, id, body),
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<DirectoryAction> {
        self.downloads.poll_action()
    }

    /// When, on the monotonic clock, to call [`DirectoryAgent::handle_timeout`].
    pub fn poll_timeout(&self) -> Duration {
        let errands = (self.downloads.retries())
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
        self.uploads.values().any(|(to, _)| *to == authority)
    }

    fn is_asleep(&self) -> bool {
        self.publisher.report.wakefulness == Wakefulness::Asleep
    }

    fn uploaded(&mut self, now: Now, index: usize, published: u64, failure: Option<String>) {
        let authority = self.config.authorities[index].nickname.clone();
        let is_current = self
            .downloads
            .library
            .directory
            .own
            .as_ref()
            .is_some_and(|own| own.status.published == published);
        match failure {
            None => self.downloads.notify(Notice::Published { authority }),
            Some(cause) if is_current => {
                let retry = self.publisher.uploads[index].fail(now, self.config.testing_network);
                self.downloads.notify(Notice::PublishFailed {
                    authority,
                    cause,
                    retry,
                });
            }
            Some(_) => {}
        }
    }
}

impl fmt::Debug for DirectoryAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectoryAgent").finish_non_exhaustive()
    }
}
