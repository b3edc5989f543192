//! A relay in another program's process.

mod event;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use host_link::Severity;
use relay_core::{Answer, LookupError, Question};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

pub use self::event::Event;
use crate::config::Config;
use crate::dns::Resolver;
use crate::error::Error;
use crate::launch::{Tenancy, launch, open_doors};
use crate::lifetime::aside;
use crate::log::{Listener, Log};
use crate::names::Fingerprints;
use crate::service::{Order, Service};
use crate::standing::Standing;
use crate::storage::{Storage, Store};

const BY_PROGRAM: &str = "the program's request";

/// A running relay, authority or client. A process can have any number.
///
/// It is steered from the caller's runtime, which also serves its control port and metrics. Cells
/// pass through threads of its own, since a thread in an enclave cannot yield to other tasks. It
/// takes no signal, and leaves the process's limits alone.
///
/// Dropping it stops it in the background. [`Relay::shutdown`] waits.
pub struct Relay {
    service: Arc<Service>,
    life: JoinHandle<Result<(), Error>>,
}

/// What a [`Relay`] can be given besides its configuration.
#[must_use]
pub struct RelayBuilder {
    config: Config,
    resolver: Option<Resolver>,
    listener: Option<Listener>,
}

/// How a [`Relay`] stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether a relay has a consensus, or a client all that it needs to carry streams.
    pub has_directory: bool,
    /// Whether an authority has taken its descriptor.
    pub is_published: bool,
    /// Whether its own latest consensus has it as running.
    pub is_listed: bool,
    /// From all its TCP connections.
    pub bytes_read: u64,
    /// To them.
    pub bytes_written: u64,
}

impl Relay {
    /// As [`RelayBuilder::start`], with its `DataDirectory` and the system's resolver.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Self::builder(config).start().await
    }

    /// For one with other storage, another resolver or a listener.
    pub fn builder(config: Config) -> RelayBuilder {
        RelayBuilder {
            config,
            resolver: None,
            listener: None,
        }
    }

    /// `None` for a client.
    pub fn fingerprints(&self) -> Option<Fingerprints> {
        self.standing().names
    }

    /// As of now.
    pub fn status(&self) -> Status {
        let (standing, bytes) = (self.standing(), &self.service.host.counts.tcp);
        Status {
            has_directory: standing.has_directory,
            is_published: standing.is_published,
            is_listed: standing.has_flag("Running"),
            bytes_read: bytes[0].get(),
            bytes_written: bytes[1].get(),
        }
    }

    pub(crate) fn standing(&self) -> Standing {
        self.service.host.standing()
    }

    /// Waits until it has a directory, which may be never. It is `false` if it stops first.
    pub async fn ready(&self) -> bool {
        self.reaches(|standing| standing.has_directory).await
    }

    async fn reaches(&self, holds: impl Fn(&Standing) -> bool) -> bool {
        let mut standing = self.service.host.standing.subscribe();
        tokio::select! {
            biased;
            () = self.stopped() => false,
            is_reached = async { standing.wait_for(holds).await.is_ok() } => is_reached,
        }
    }

    /// Waits until it fails, or a controller stops it. [`Relay::shutdown`] then says why.
    pub async fn stopped(&self) {
        self.service.host.lifetime.ended().await;
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.service.host.lifetime.is_over()
    }

    /// Goes on under other options, with its circuits kept. If one of the changes needs a restart,
    /// none is made.
    pub fn reconfigure(&self, config: Config) -> Result<(), Error> {
        self.service.adopt(config.listing, false)
    }

    /// Takes no new circuits, gives the open ones up to `ShutdownWaitLength`, and then shuts down.
    pub async fn drain(self) -> Result<(), Error> {
        self.end(Order::Drain(BY_PROGRAM)).await
    }

    /// Stops it at once, and gives its failure if it had already failed. Afterwards none of its
    /// threads, tasks, sockets or locks is left. It waits for any request to the PCCS to end.
    pub async fn shutdown(self) -> Result<(), Error> {
        self.end(Order::Halt(BY_PROGRAM)).await
    }

    async fn end(mut self, order: Order) -> Result<(), Error> {
        // With nobody to hear it, the relay is stopping already.
        let _ = self.service.orders.send(order).await;
        (&mut self.life)
            .await
            .unwrap_or_else(|_| Err(Error::vanished()))
    }
}

impl Drop for Relay {
    /// The runtime may have gone, so the threads are not left to its task.
    fn drop(&mut self) {
        self.service.host.stop(Error::new("The relay was dropped."));
        self.service.host.halt();
    }
}

impl RelayBuilder {
    /// Keeps keys and the cache there, and makes no `DataDirectory`.
    pub fn storage(mut self, storage: impl Storage) -> Self {
        self.config.host.store = Store(Some(Arc::new(storage)));
        self.config.host.data_directory = PathBuf::new();
        self
    }

    /// Has an exit's look-ups answered by `resolve`, on the runtime that starts the relay. The
    /// relay caches the answers, and applies its exit policy to them.
    pub fn resolver<F>(mut self, resolve: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Answer, LookupError>> + Send + 'static,
    {
        self.resolver = Some(Resolver::new(resolve));
        self
    }

    /// Has `listener` told of every event from the start. It is called on the relay's threads, so
    /// cells wait while it runs.
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// Returns once the relay has its keys and its ports are open. It needs a tokio runtime with
    /// I/O and time. `User`, `RunAsDaemon`, `PidFile` and `ServerTransportPlugin` are refused.
    pub async fn start(self) -> Result<Relay, Error> {
        let runtime = Handle::current();
        let relay = aside(move || self.launch(&runtime)).await?;
        match relay.reaches(|standing| standing.has_started).await {
            true => Ok(relay),
            false => Err(relay.shutdown().await.err().unwrap_or_else(Error::vanished)),
        }
    }

    fn launch(self, runtime: &Handle) -> Result<Relay, Error> {
        let Self {
            config,
            mut resolver,
            listener,
        } = self;
        let plugin = (!config.host.bridge.plugins.is_empty()).then_some("ServerTransportPlugin");
        if let Some(name) = config.host.service.for_whole_process().or(plugin) {
            return Err(config
                .listing
                .blame(name, "it is for a relay with a process of its own"));
        }
        let log = Arc::new(Log::open(&config.host.log)?);
        if let Some(listener) = listener {
            log.listener.get_or_init(|| listener);
        }
        if let Some(resolver) = &mut resolver {
            resolver.runtime = Some(runtime.clone());
        }
        let _entered = runtime.enter();
        let supervisor = launch(
            &config,
            open_doors(&config),
            &log,
            (Tenancy::Guest, resolver),
        )?;
        let service = Arc::clone(supervisor.service());
        let host = Arc::clone(&service.host);
        let life = runtime.spawn(async move {
            let outcome = supervisor.run().await;
            if let Some(error) = outcome.as_ref().err().filter(|_| !host.lifetime.is_over()) {
                host.log.write(Severity::Err, error);
            }
            host.halt();
            host.lifetime.finished().await;
            outcome
        });
        Ok(Relay { service, life })
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Relay").field(&self.fingerprints()).finish()
    }
}

impl fmt::Debug for RelayBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RelayBuilder").field(&self.config).finish()
    }
}
