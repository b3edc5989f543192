//! A SOCKS client, on Arti's managers of channels, guards and circuits.

mod connect;
mod failure;
mod isolation;
mod managers;
mod netdir;
mod socks;
mod state;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::executor::block_on;
use futures::io;
use rand::seq::IteratorRandom;
use tor_chanmgr::ChannelUsage;
use tor_dircommon::fallback::FallbackListBuilder;
use tor_guardmgr::{GuardUsageBuilder, GuardUsageKind};
use tor_linkspec::ChanTarget;
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_netdir::{NetDir, NetDirProvider, Timeliness};
use tor_proto::channel::{Channel, UniqId};
use tor_rtcompat::{SleepProvider, SleepProviderExt};

use self::isolation::Eras;
use self::managers::Managers;
use self::netdir::Provider;
pub use self::netdir::{Listing, Vouched};
pub use self::socks::SocksPort;
use self::state::State;
use crate::channel::kind_of;
use crate::directory::{Target, ask};
use crate::link_check::LinkCheck;
use crate::pump::Places;
use crate::{DirectoryClient, Error, HostRuntime, ServiceConfig, Socket, Terms, service};

/// What an open stream may hold outside Arti's queues.
const STREAM_SIZE: usize = 256 * 1024;
const MAX_LINGERING: usize = 4096;
const MAX_NOTICES: usize = 256;
const PROOF_TIMEOUT: Duration = Duration::from_secs(60);

/// How a client behaves. Nothing here changes the length of a path.
#[derive(Clone, Debug)]
pub struct ClientConfig {
    /// By the numbers that [`Client::accept`] is given.
    pub ports: Vec<SocksPort>,
    /// Whether [`Client::host`] will be called.
    pub has_services: bool,
    /// How long a SOCKS request may take.
    pub timeout: Duration,
    /// Whether a hop has to be among the [`Listing::vouched`].
    pub needs_quotes: bool,
    /// Relays may then share a subnet, and time periods follow the votes.
    pub is_test_network: bool,
    /// Whether the built-in fallback directories serve this network.
    pub is_public_network: bool,
    /// Addresses to which no stream is opened.
    pub refuses: fn(IpAddr) -> bool,
    /// In bytes: half for queued cells, and half for streams.
    pub memory_limit: usize,
}

/// Something for the log. None names a relay or a destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientNotice {
    /// The first circuit has been built.
    Ready,
    /// A guard's link has a signing key that its quote lacks.
    GuardRefused,
    /// Why a SOCKS request has failed.
    RequestFailed(String),
    /// A service's descriptor is at so many directories.
    Published(u8, usize),
    /// What a service cannot do.
    ServiceFailing(u8, String),
}

/// Its tasks run on the [`Origin`](crate::Origin) whose runtime it is given. Clones share all.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) runtime: HostRuntime,
    pub(crate) config: ClientConfig,
    pub(crate) directory: Arc<Provider>,
    pub(crate) managers: Managers,
    /// For the streams of SOCKS, for those of services, and for circuits whose stream has just ended.
    streams: Places,
    pub(crate) visitors: Places,
    lingering: Places,
    notices: Notices,
    fetcher: DirectoryClient,
    state: State,
    eras: Mutex<Eras>,
    /// The last few channels on which a proof has been offered.
    proven: Mutex<VecDeque<UniqId>>,
}

#[derive(Clone, Default)]
struct Notices(Arc<Mutex<VecDeque<ClientNotice>>>);

impl Notices {
    fn push(&self, notice: ClientNotice) {
        let mut waiting = lock(&self.0);
        if waiting.len() < MAX_NOTICES && !waiting.contains(&notice) {
            waiting.push_back(notice);
        }
    }
}

impl Client {
    /// `state` is from [`Client::poll_state`]. It fails only if that cannot be read.
    pub fn new(
        runtime: &HostRuntime,
        config: ClientConfig,
        fetcher: DirectoryClient,
        state: Option<&[u8]>,
    ) -> Result<Self, String> {
        let state = state.map_or_else(|| Ok(State::default()), State::from_bytes)?;
        let (directory, notices) = (Arc::new(Provider::new(runtime)), Notices::default());
        let (known, refusals) = (directory.clone(), notices.clone());
        let judge = move |identity: &[u8; 32], signing: &[u8; 32]| {
            let is_quoted = known.is_quoted(identity, signing);
            if !is_quoted {
                refusals.push(ClientNotice::GuardRefused);
            }
            is_quoted
        };
        let linking = match config.needs_quotes {
            true => runtime.judging_links(Arc::new(judge)),
            false => runtime.clone(),
        };
        let uses = 1 + usize::from(config.has_services && !config.ports.is_empty());
        let places = config.memory_limit / 2 / STREAM_SIZE / uses;
        let client = Self(Arc::new(Inner {
            managers: Managers::start(&linking, &config, &directory, &state)
                .map_err(|error| error.to_string())?,
            streams: Places::new(places),
            visitors: Places::new(places),
            lingering: Places::new(MAX_LINGERING),
            runtime: runtime.clone(),
            proven: Mutex::default(),
            eras: Mutex::default(),
            config,
            directory,
            notices,
            fetcher,
            state,
        }));
        runtime.launch(client.clone().bootstrap());
        Ok(client)
    }

    /// Builds circuits from this directory from now on, or says why it builds none.
    pub fn set_directory(&self, listing: &Listing<'_>) -> Result<(), String> {
        if self.0.directory.would_lose_any(listing) {
            // It fails only on a poisoned lock.
            let _ = self.0.managers.pool.retire_all_circuits();
        }
        self.0.directory.update(listing, &self.0.config)?;
        // This has the guards reviewed at once. A circuit could otherwise start before that, at
        // one that is no longer attested, and its link would raise a false alarm.
        self.0.managers.guards.set_filter(Default::default());
        Ok(())
    }

    /// Serves a connection to the SocksPort with this number.
    pub fn accept(&self, socket: Socket, port: u8, peer: IpAddr) {
        match self.0.streams.take() {
            Some(place) => {
                self.0
                    .runtime
                    .launch(socks::serve(self.clone(), socket, (port, peer), place))
            }
            None => self.notify(ClientNotice::RequestFailed(
                "too many are open for MaxMemInQueues".into(),
            )),
        }
    }

    /// Runs an onion service, which notices call by this number.
    pub fn host(&self, number: u8, config: ServiceConfig) {
        self.0
            .runtime
            .launch(service::run(self.clone(), number, config));
    }

    /// Sends a directory request to a guard, or if there is none, to a fallback or to `authority`.
    pub async fn fetch(&self, authority: Target, request: &[u8]) -> Result<Vec<u8>, Error> {
        let Inner {
            managers,
            directory,
            fetcher,
            ..
        } = &*self.0;
        // A guard that withholds each new consensus does not keep us from the others.
        let timeliness = if rand::random() {
            Timeliness::Strict
        } else {
            Timeliness::Timely
        };
        let usage = GuardUsageBuilder::default()
            .kind(GuardUsageKind::OneHopDirectory)
            .build();
        let usage = usage.ok().filter(|_| directory.netdir(timeliness).is_ok());
        if let Some(Ok((guard, monitor, _))) =
            usage.map(|usage| managers.guards.select_guard(usage))
        {
            return match managers
                .channels
                .get_or_launch(&guard, ChannelUsage::Dir)
                .await
            {
                Ok((channel, _)) => {
                    monitor.succeeded();
                    fetcher
                        .exchange_on(&channel, target_of(&guard)?, request, Terms::default())
                        .await
                }
                Err(error) => {
                    monitor.failed();
                    Err(kind_of(error))
                }
            };
        }
        let (address, identity) = self.fallback().unwrap_or(authority);
        fetcher
            .exchange(address, identity, request, Terms::default())
            .await
    }

    /// Sends a directory request to one relay down a circuit, or if we can build none, to `direct`.
    pub async fn fetch_from(
        &self,
        (identity, direct): ([u8; 20], Target),
        request: &[u8],
        longest: usize,
    ) -> Result<Vec<u8>, Error> {
        let Ok(netdir) = self.0.directory.timely_netdir() else {
            let terms = Terms {
                longest_answer: longest,
                keys: None,
            };
            return self
                .0
                .fetcher
                .exchange(direct.0, direct.1, request, terms)
                .await;
        };
        let relay = netdir
            .by_id(&RsaIdentity::from(identity))
            .ok_or(Error::Kind(tor_error::ErrorKind::NoPath))?;
        let circuit = self
            .0
            .managers
            .pool
            .get_or_launch_client_dir(&netdir, relay)
            .await
            .map_err(kind_of)?;
        ask(
            circuit.begin_dir_stream().await.map_err(kind_of)?,
            request,
            longest,
        )
        .await
    }

    /// The next thing to tell the user.
    pub fn poll_notice(&self) -> Option<ClientNotice> {
        lock(&self.0.notices.0).pop_front()
    }

    /// The guards and circuit times, if they have changed since the last call.
    pub fn poll_state(&self) -> Option<Vec<u8>> {
        self.0.state.take_change()
    }

    pub(crate) fn notify(&self, notice: ClientNotice) {
        self.0.notices.push(notice);
    }

    pub(crate) async fn netdir(&self) -> Arc<NetDir> {
        match self.0.directory.wait_for_netdir(Timeliness::Timely).await {
            Ok(netdir) => netdir,
            Err(_) => std::future::pending().await,
        }
    }

    /// Proves, once for each channel, that a guard's client is an enclave.
    pub(crate) fn introduce_to(&self, circuit: &tor_proto::ClientTunnel) {
        if !self.0.fetcher.has_credentials() {
            return;
        }
        let (client, guard) = (self.clone(), circuit.first_hop());
        let proof = async move {
            let (
                guard,
                Inner {
                    managers, fetcher, ..
                },
            ) = (guard?, &*client.0);
            let (channel, _) = managers
                .channels
                .get_or_launch(&guard, ChannelUsage::Dir)
                .await
                .map_err(kind_of)?;
            if client.is_new(&channel) {
                fetcher.prove(&channel, target_of(&guard)?).await?;
            }
            Ok::<_, Error>(())
        };
        // Without it, our circuits are only closed as early as anyone's.
        let proof = self.0.runtime.timeout(PROOF_TIMEOUT, proof);
        self.0.runtime.launch(async { drop(proof.await) });
    }

    fn is_new(&self, channel: &Channel) -> bool {
        let mut proven = lock(&self.0.proven);
        let is_new = !proven.contains(&channel.unique_id());
        if is_new {
            proven.truncate(7);
            proven.push_front(channel.unique_id());
        }
        is_new
    }

    fn fallback(&self) -> Option<Target> {
        let all = self
            .0
            .config
            .is_public_network
            .then(|| FallbackListBuilder::default().build())?
            .ok()?;
        target_of(all.iter().choose(&mut rand::rng())?).ok()
    }

    async fn bootstrap(self) {
        let mut pause = Duration::from_secs(1);
        loop {
            let (netdir, managers) = (self.netdir().await, &self.0.managers);
            let built = managers
                .pool
                .get_or_launch_client_rend(&netdir)
                .await
                .map(|(circuit, _)| circuit);
            // Arti would wait a minute, and a restart meanwhile would draw new guards.
            let _ = managers.guards.store_persistent_state();
            if let Ok(circuit) = built {
                self.introduce_to(circuit.as_ref());
                return self.notify(ClientNotice::Ready);
            }
            self.0.runtime.sleep(pause).await;
            pause = self.longest_pause().min(pause * 2);
            managers.guards.mark_all_guards_retriable();
        }
    }

    /// Between two tries at something that keeps failing.
    pub(crate) fn longest_pause(&self) -> Duration {
        Duration::from_secs(if self.0.config.is_test_network {
            2
        } else {
            120
        })
    }
}

fn target_of(relay: &impl ChanTarget) -> Result<Target, Error> {
    let identity = relay.rsa_identity().map(RsaIdentity::to_bytes);
    let address = relay.addrs().min_by_key(SocketAddr::is_ipv6);
    address
        .zip(identity)
        .ok_or(Error::Kind(tor_error::ErrorKind::Internal))
}

/// Only one thread ever takes these locks.
pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For the fuzzer: reads `bytes` as a SOCKS request, as the opening of a link and as stored guards.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let _ = block_on(socks::negotiate(&mut { bytes }, &mut io::sink()));
    let _ = LinkCheck::new(Arc::new(|_, _| true)).passes(bytes);
    let _ = State::from_bytes(bytes);
}
