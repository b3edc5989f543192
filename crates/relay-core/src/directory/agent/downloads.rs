//! Fetching the consensus and all that it names.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use base64ct::{Base64Unpadded, Encoding};
use rand::RngExt;
use rand::seq::IteratorRandom;
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_netdoc::doc::authcert::AuthCertKeyIds;

use super::{DirectoryAction, RequestId, Server};
use crate::directory::library::{Library, Refusal};
use crate::directory::retry::Retry;
use crate::directory::{Consensus, Flavor, archive, http};
use crate::{Config, Notice, Now};

/// Descriptors asked for in one request.
const BATCH: usize = 256;
/// The failures in a row after which a bridge turns to an authority.
const BRIDGE_PATIENCE: u32 = 10;

/// Whose directory this is, which decides what is fetched, from whom and when.
#[derive(Clone, Copy)]
pub(super) enum Asker {
    Cache(RsaIdentity),
    Authority(RsaIdentity),
    Bridge(RsaIdentity),
    Client { reads_quotes: bool },
}

pub(super) struct Downloads {
    pub(super) library: Library,
    pub(super) has_news: bool,
    pub(super) actions: VecDeque<DirectoryAction>,
    asker: Asker,
    is_test_network: bool,
    /// By [`Flavor`].
    fetches: [Fetch; 2],
    /// What each request is for, and who has it.
    requests: HashMap<RequestId, (Errand, Server)>,
    last_request: u64,
    is_loading: bool,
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
}

impl Asker {
    fn identity(self) -> Option<[u8; 20]> {
        match self {
            Self::Cache(own) | Self::Authority(own) | Self::Bridge(own) => Some(own.to_bytes()),
            Self::Client { .. } => None,
        }
    }

    fn flavors(self) -> &'static [Flavor] {
        match self {
            Self::Client {
                reads_quotes: false,
            } => &[Flavor::Microdesc],
            _ => &Flavor::ALL,
        }
    }
}

impl Downloads {
    pub(super) fn new(config: &Config, asker: Asker, now: Now) -> Self {
        let (mut library, mut fetches) =
            (Library::new(&config.authorities), <[Fetch; 2]>::default());
        library.is_client = asker.identity().is_none();
        for &flavor in asker.flavors() {
            fetches[flavor as usize]
                .consensus
                .start_in(now, Duration::ZERO);
        }
        Self {
            library,
            has_news: false,
            actions: VecDeque::new(),
            asker,
            is_test_network: config.testing_network,
            fetches,
            requests: HashMap::new(),
            last_request: 0,
            is_loading: false,
        }
    }

    pub(super) fn restore(
        &mut self,
        now: Now,
        records: impl IntoIterator<Item = Vec<u8>>,
        room: usize,
    ) {
        let consensuses = self.library.restore(now, records, room);
        for (&flavor, text) in self.asker.flavors().iter().zip(consensuses) {
            if let Some(Ok(consensus)) =
                text.map(|text| self.library.add_consensus(now, flavor, &text))
            {
                self.adopt(now, flavor, &consensus);
            }
        }
        self.library.changes.retain(|(_, record)| record.is_none());
    }

    pub(super) fn ask_itself(&mut self, now: Now) {
        for fetch in &mut self.fetches {
            fetch.consensus.start_in(now, Duration::ZERO);
            fetch.asks_itself = true;
        }
    }

    pub(super) fn handle_loaded(&mut self, record: Option<&[u8]>) {
        self.is_loading = false;
        self.has_news |= record.is_some_and(|record| self.library.add_base(record));
    }

    pub(super) fn handle_timeout(&mut self, now: Now) {
        for flavor in Flavor::ALL {
            if self.fetches[flavor as usize].consensus.take_if_due(now) {
                self.fetch_consensus(flavor);
            }
            if self.fetches[flavor as usize].references.take_if_due(now) {
                self.fetch_references(flavor);
            }
        }
    }

    pub(super) fn handle_response(
        &mut self,
        now: Now,
        id: RequestId,
        body: Result<Option<String>, String>,
    ) {
        let Some((errand, server)) = self.requests.remove(&id) else {
            return;
        };
        let (flavor, is_consensus, outcome) = match errand {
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
            if Some(server.identity) == self.asker.identity()
                && std::mem::take(&mut fetch.asks_itself)
            {
                return retry.start_in(now, Duration::ZERO);
            }
            retry.fail(now, self.is_test_network);
            let (authority, failures) = (server.name, retry.failures);
            self.notify(Notice::FetchFailed {
                authority,
                cause,
                failures,
            });
        }
    }

    pub(super) fn poll_action(&mut self) -> Option<DirectoryAction> {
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

    pub(super) fn retries(&self) -> impl Iterator<Item = &Retry> {
        (self.fetches.iter()).flat_map(|fetch| [&fetch.consensus, &fetch.references])
    }

    /// Whether all that the newest consensus calls for has come, or has been asked for in vain.
    pub(super) fn is_settled(&self) -> bool {
        self.asker.flavors().iter().all(|&flavor| {
            let fetch = &self.fetches[flavor as usize];
            let missing = self.library.missing_descriptors(flavor).count();
            let listed = self.library.directory.shelf(flavor).consensus.as_ref();
            let may_lack = match flavor {
                // Arti judges whether there are enough of these.
                Flavor::Microdesc => fetch.references.failures > 0,
                // Or one server could choose our relays, by withholding the others' quotes.
                Flavor::Full => {
                    fetch.references.failures >= 4
                        && missing <= 1 + listed.map_or(0, |all| all.relays.len() / 20)
                }
            };
            fetch.has_succeeded
                && (fetch.consensus.failures > 0 || !self.is_behind(flavor))
                && (missing == 0 || may_lack)
        })
    }

    fn is_behind(&self, flavor: Flavor) -> bool {
        let directory = &self.library.directory;
        let own = directory.shelf(flavor).consensus.as_ref();
        own.map(|own| own.valid_after) < directory.newest().map(|newest| newest.valid_after)
    }

    pub(super) fn request(&mut self, server: Server, request: Vec<u8>) -> RequestId {
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.actions
            .push_back(DirectoryAction::Request(id, server, request));
        id
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.actions.push_back(DirectoryAction::Notify(notice));
    }

    fn send(&mut self, errand: Errand, server: Server, request: Vec<u8>) {
        let id = self.request(server.clone(), request);
        self.requests.insert(id, (errand, server));
    }

    fn fetch_consensus(&mut self, flavor: Flavor) {
        let path = match flavor {
            Flavor::Microdesc => "/tor/status-vote/current/consensus-microdesc",
            Flavor::Full => "/tor/status-vote/current/consensus",
        };
        let mut conditions = String::new();
        if let Some(current) = &self.library.directory.shelf(flavor).consensus {
            // C tor sends a document that is exactly as old as the date given.
            conditions += &format!(
                "If-Modified-Since: {}\r\n",
                http::date(current.valid_after + 1)
            );
            if !self.fetches[flavor as usize].shuns_diffs {
                conditions += &format!(
                    "X-Or-Diff-From-Consensus: {}\r\n",
                    hex::encode_upper(current.digest)
                );
            }
        }
        let request = http::get(path, &conditions);
        self.send(Errand::Consensus(flavor), self.any_server(flavor), request);
    }

    /// Asks for a random part of what is missing, so that one document that nobody has holds up
    /// no other.
    fn fetch_references(&mut self, flavor: Flavor) {
        let is_busy = |(errand, _): &(Errand, Server)| matches!(errand, Errand::Descriptors(other) | Errand::Certificates(other, _, None) if *other == flavor);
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
                    self.fetch_certificates(flavor, missing, None, self.any_server(flavor));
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
            self.any_server(flavor),
            http::get(&path, ""),
        );
    }

    fn fetch_certificates(
        &mut self,
        flavor: Flavor,
        wanted: Vec<AuthCertKeyIds>,
        waiting: Option<String>,
        from: Server,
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
            http::get(&path, ""),
        );
    }

    /// Takes a consensus if it is good. Certificates that it needs are asked of its `source`, once.
    fn consider(
        &mut self,
        now: Now,
        flavor: Flavor,
        text: Option<String>,
        source: Option<Server>,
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
        // Bridges and clients ask those caches, and so come after them (§5.1).
        let part = match self.asker {
            Asker::Client { .. } if !self.is_test_network => 0.75..1.8,
            Asker::Bridge(_) | Asker::Client { .. } => 0.6..1.0,
            _ => 0.04..0.5,
        };
        let due = Duration::from_secs(consensus.fresh_until)
            + interval.mul_f32(rand::rng().random_range(part));
        let present = Duration::from_secs(now.unix().max(consensus.valid_after));
        let fetch = &mut self.fetches[flavor as usize];
        fetch.consensus.start_in(now, due.saturating_sub(present));
        fetch.references.start_in(now, Duration::ZERO);
        (fetch.shuns_diffs, fetch.asks_itself) = (false, matches!(self.asker, Asker::Authority(_)));
        let is_first = !std::mem::replace(&mut fetch.has_succeeded, true);
        self.has_news = true;
        // A client compares the keys in one flavour with the quotes in the other.
        for &other in self
            .asker
            .flavors()
            .iter()
            .filter(|_| self.library.is_client)
        {
            if self.is_behind(other) && self.fetches[other as usize].consensus.due.is_some() {
                self.fetches[other as usize]
                    .consensus
                    .start_in(now, Duration::ZERO);
            }
        }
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

    /// Whoever watches an authority could list the bridges that ask it, so they ask other caches
    /// for as long as that works.
    fn any_server(&self, flavor: Flavor) -> Server {
        let fetch = &self.fetches[flavor as usize];
        if let Asker::Bridge(own) = self.asker
            && fetch.consensus.failures < BRIDGE_PATIENCE
            && let Some(roster) = self.library.directory.roster()
            && let Some((identity, orport)) = roster.pick(own, false)
        {
            return Server {
                orport,
                identity: identity.to_bytes(),
                name: orport.to_string(),
            };
        }
        let (all, own) = (&self.library.authorities, self.asker.identity());
        let fitting = all
            .iter()
            .filter(|one| (Some(one.relay_identity()) == own) == fetch.asks_itself);
        Server::of(fitting.choose(&mut rand::rng()).unwrap_or(&all[0]))
    }
}
