//! Gives a directory authority its keys, its storage and its circuits.

use std::sync::mpsc;
use std::time::Duration;

use dirauth::{Action, ErrandId, Request, Response, Server};
use futures::task::SpawnExt;
use host_link::{AuthorityEvent, Fatal, KeyFile, LogEvent, ToHost};
use origin::{DirectoryClient, HostRuntime, Terms};
use relay_core::unstable::{body_within, get, post, split_request};
use relay_core::{Directory, Evidence, Flavor, Now, Referral, Reply};

use crate::cache::Cache;
use crate::notices;
use crate::port::{Port, broken, out_of_turn, refused};
use crate::settings::AuthoritySettings;
use crate::vault::Vault;
use crate::voting_keys::VotingKeys;

/// Room for the head of a response.
const HEAD: usize = 4096;

type Outcome = (ErrandId, Result<String, String>);

pub(crate) struct Authority {
    core: dirauth::Authority,
    pub(crate) keys: VotingKeys,
    heap: Option<usize>,
    awaits_bandwidths: bool,
    runtime: HostRuntime,
    client: DirectoryClient,
    outcomes: (mpsc::Sender<Outcome>, mpsc::Receiver<Outcome>),
}

/// What came of a step.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) has_new_requests: bool,
    pub(crate) has_published: bool,
}

impl Authority {
    pub(crate) fn new(
        port: &mut Port,
        vault: &Vault,
        (settings, keys): (&AuthoritySettings, VotingKeys),
        heap: Option<usize>,
        (runtime, client): (&HostRuntime, &DirectoryClient),
    ) -> Result<Self, Fatal> {
        let config = settings
            .config(&vault.rsa_identity(), heap)
            .map_err(refused)?;
        let mut core = dirauth::Authority::new(config, port.clock.now().wall()).map_err(refused)?;
        let history = vault.load_signed(port, KeyFile::RelayHistory)?;
        if let Some(Err(cause)) = history.map(|bytes| {
            core.restore_history(&bytes?)
                .map_err(|error| error.to_string())
        }) {
            port.log(LogEvent::Authority(AuthorityEvent::HistoryLost(cause)));
        }
        keys.signer
            .iter()
            .try_for_each(|signer| core.set_signer(signer.clone()))
            .map_err(refused)?;
        Ok(Self {
            core,
            keys,
            heap,
            awaits_bandwidths: false,
            runtime: runtime.clone(),
            client: client.clone(),
            outcomes: mpsc::channel(),
        })
    }

    pub(crate) fn reload(
        &mut self,
        port: &mut Port,
        vault: &Vault,
        settings: &AuthoritySettings,
    ) -> Result<(), Fatal> {
        let config = settings
            .config(&vault.rsa_identity(), self.heap)
            .map_err(refused)?;
        self.core
            .set_config(port.clock.now().wall(), config)
            .map_err(refused)?;
        // The key that comes into use is on disk already, as the next one.
        if self.keys.follow_certificate(port, vault, settings)? {
            self.keys.save(port, vault, settings)?;
        }
        self.keys
            .signer
            .iter()
            .try_for_each(|signer| self.core.set_signer(signer.clone()))
            .map_err(refused)
    }

    pub(crate) fn restore(
        &mut self,
        port: &mut Port,
        vault: &Vault,
        cache: &Cache,
        record: &[u8],
    ) -> Result<(), Fatal> {
        self.core.restore(port.clock.now().wall(), record);
        self.act(port, vault, cache).map(drop)
    }

    pub(crate) fn set_bandwidths(&mut self, now: Now, file: Option<&[u8]>) -> Result<(), Fatal> {
        std::mem::take(&mut self.awaits_bandwidths)
            .then(|| self.core.set_bandwidths(now.wall(), file))
            .ok_or_else(out_of_turn)
    }

    pub(crate) fn set_consensus(&mut self, now: Now, directory: &Directory, flavor: Flavor) {
        // One that a majority has signed and we cannot read leaves the timing as it was.
        let _ = self
            .core
            .set_consensus(now.wall(), directory.consensus(flavor).unwrap_or(""));
    }

    pub(crate) fn add_collateral(&mut self, now: Now, evidence: Evidence) {
        self.core
            .add_collateral(now.wall(), &evidence.quote, evidence.collateral);
    }

    pub(crate) fn answer(&mut self, now: Now, referral: Referral) -> Reply {
        let response = self
            .core
            .handle_request(now.wall(), referral.path(), referral.body());
        referral.answer(response.status, &response.reason, response.documents)
    }

    /// This relay's own requests need no network.
    pub(crate) fn answer_itself(&mut self, now: Now, request: &[u8]) -> Vec<u8> {
        let (path, body, _) = split_request(request).unwrap_or_default();
        let Response {
            status,
            reason,
            documents,
            ..
        } = self.core.handle_request(now.wall(), path, body);
        let head = format!(
            "HTTP/1.0 {status} {}\r\n\r\n",
            reason.replace(|c: char| !(' '..='~').contains(&c), "?")
        );
        [head, documents.concat()].concat().into()
    }

    pub(crate) fn work(
        &mut self,
        port: &mut Port,
        vault: &Vault,
        cache: &Cache,
    ) -> Result<Progress, Fatal> {
        let now = port.clock.now().wall();
        for (id, outcome) in self.outcomes.1.try_iter() {
            self.core
                .handle_outcome(now, id, outcome.as_deref().map_err(String::as_str));
        }
        self.core.handle_timeout(now);
        self.act(port, vault, cache)
    }

    fn act(&mut self, port: &mut Port, vault: &Vault, cache: &Cache) -> Result<Progress, Fatal> {
        let mut progress = Progress::default();
        while let Some(action) = self.core.poll_action() {
            progress.has_new_requests |= matches!(action, Action::Request(..) | Action::Probe(..));
            match action {
                Action::Request(id, server, request) => {
                    self.spawn(id, exchange(self.client.clone(), server, request))?
                }
                Action::Probe(id, server) => self.spawn(id, probe(self.runtime.clone(), server))?,
                Action::ReadBandwidths if !self.awaits_bandwidths => {
                    self.awaits_bandwidths = true;
                    port.tell(ToHost::LoadKeys(KeyFile::Bandwidths));
                }
                Action::Published => progress.has_published = true,
                Action::Store(name, record) => cache.put(port, &name, &record)?,
                Action::Forget(name) => cache.remove(port, &name),
                Action::StoreHistory(bytes) => {
                    vault.save_signed(port, KeyFile::RelayHistory, &bytes)?
                }
                Action::Notify(notice) => notices::log_authority(port, notice),
                _ => {}
            }
        }
        Ok(progress)
    }

    /// On the monotonic clock. Rounds go by the calendar, which may be set meanwhile.
    pub(crate) fn poll_timeout(&self, now: Now) -> Duration {
        let wait = self
            .core
            .poll_timeout()
            .duration_since(now.wall())
            .unwrap_or_default();
        now.monotonic() + wait.min(Duration::from_secs(10))
    }

    fn spawn(
        &self,
        id: ErrandId,
        errand: impl Future<Output = Result<String, String>> + Send + 'static,
    ) -> Result<(), Fatal> {
        let outcomes = self.outcomes.0.clone();
        self.runtime
            .spawn(async move { drop(outcomes.send((id, errand.await))) })
            .map_err(broken)
    }
}

async fn exchange(
    client: DirectoryClient,
    server: Server,
    request: Request,
) -> Result<String, String> {
    let bytes = match &request.body {
        Some(body) => post(&request.path, &[body.as_bytes()]),
        None => get(&request.path, ""),
    };
    let terms = Terms {
        longest_answer: request.longest_answer + HEAD,
        keys: server
            .onion_key
            .map(|key| (server.ed25519_identity.unwrap_or_default(), key)),
    };
    let answer = client
        .exchange(server.orport, server.rsa_identity, &bytes, terms)
        .await;
    Ok(body_within(
        &answer.map_err(|error| error.to_string())?,
        request.longest_answer,
    )?
    .unwrap_or_default())
}

async fn probe(runtime: HostRuntime, server: Server) -> Result<String, String> {
    let outcome = origin::probe(
        &runtime,
        server.orport,
        server.rsa_identity,
        server.ed25519_identity,
    )
    .await;
    outcome
        .map(|()| String::new())
        .map_err(|error| error.to_string())
}
