//! What all links share.

use std::fs::File;
use std::io::Write;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::{Instant, SystemTime};

use host_link::{LinkId, LogEvent, Quoted, ToEnclave};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;

use crate::dns::{NameServers, Resolver};
use crate::embedded::Event;
use crate::error::Error;
use crate::lifetime::Lifetime;
use crate::link::{Arrival, Doorbell, Handovers, Sources};
use crate::log::Log;
use crate::metrics::Counts;
use crate::standing::Standing;
use crate::storage::{Cache, DataDirectory};

/// As much as a main thread has, which is what Arti's code is usually run on.
const NODE_STACK: usize = 8 << 20;

/// Takes a report, or `None` to name the quoting enclave. It may block for minutes.
pub(crate) type Quoter = Box<dyn Fn(&Host, Option<Vec<u8>>) -> Quoted + Send + Sync>;

pub(crate) struct Host {
    pub(crate) log: Arc<Log>,
    pub(crate) cache: Cache,
    pub(crate) data: DataDirectory,
    /// `None` stands for the system's.
    pub(crate) name_servers: Option<NameServers>,
    /// An embedder's, in place of any name server.
    pub(crate) resolver: OnceLock<Resolver>,
    pub(crate) sources: Sources,
    pub(crate) lifetime: Lifetime,
    pub(crate) counts: Arc<Counts>,
    pub(crate) standing: watch::Sender<Standing>,
    pub(crate) handovers: Handovers,
    /// What other threads have left for the control link.
    mail: Mutex<Vec<ToEnclave>>,
    /// What answers requests for a quote, once there is an enclave.
    pub(crate) quoter: OnceLock<Quoter>,
    /// `V3BandwidthsFile`, which is read again for each vote.
    pub(crate) bandwidths: OnceLock<PathBuf>,
    /// `TestingLoopbackOnly`.
    pub(crate) stays_on_loopback: OnceLock<bool>,
    /// `TestingRecordLinks`.
    pub(crate) recording: OnceLock<File>,
    /// Set if the relay is to stop as soon as it has its keys.
    pub(crate) wants_only_keys: OnceLock<()>,
    pub(crate) started: SystemTime,
    /// Where the monotonic clock starts.
    pub(crate) epoch: Instant,
    doorbells: [Arc<Doorbell>; 2 + node::MAX_WORKERS],
    failures: UnboundedSender<Error>,
}

impl Host {
    /// Also returns the receiver of what is passed to [`Self::stop`].
    pub(crate) fn new(
        log: Arc<Log>,
        (data, cache): (DataDirectory, Cache),
        name_servers: Option<NameServers>,
        sources: Sources,
    ) -> (Arc<Self>, UnboundedReceiver<Error>) {
        let (failures, receiver) = mpsc::unbounded_channel();
        let host = Self {
            cache,
            log,
            data,
            name_servers,
            resolver: OnceLock::new(),
            sources,
            lifetime: Lifetime::default(),
            counts: Arc::default(),
            standing: watch::Sender::default(),
            handovers: Handovers::default(),
            mail: Mutex::default(),
            quoter: OnceLock::new(),
            bandwidths: OnceLock::new(),
            stays_on_loopback: OnceLock::new(),
            recording: OnceLock::new(),
            wants_only_keys: OnceLock::new(),
            started: SystemTime::now(),
            epoch: Instant::now(),
            doorbells: Default::default(),
            failures,
        };
        (Arc::new(host), receiver)
    }

    pub(crate) fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// Takes what the enclave has to tell the operator.
    pub(crate) fn note(&self, event: &LogEvent) {
        if !matches!(event, LogEvent::Status(_)) {
            self.log.event(event);
        }
        self.standing.send_modify(|standing| standing.note(event));
        if let Some((listener, event)) = self.log.listener.get().zip(Event::of(event)) {
            listener(event);
        }
    }

    /// Gives a worker a connection, as though it had itself accepted it.
    pub(crate) fn hand_over(&self, worker: u8, arrival: Arrival) {
        self.handovers.put(worker, arrival);
        self.doorbell(LinkId::Worker(worker)).ring();
    }

    pub(crate) fn is_sealed_off(&self) -> bool {
        self.stays_on_loopback.get() == Some(&true)
    }

    /// Takes bytes that cross a link, in either direction.
    pub(crate) fn record(&self, bytes: &[u8]) {
        if let Some(Err(error)) = self.recording.get().map(|mut file| file.write_all(bytes)) {
            self.stop(Error::new(format!(
                "Cannot write to TestingRecordLinks: {error}."
            )));
        }
    }

    pub(crate) fn doorbell(&self, link: LinkId) -> &Arc<Doorbell> {
        &self.doorbells[link.index() % self.doorbells.len()]
    }

    /// Leaves a message for the control link, in place of an unread one of its kind.
    pub(crate) fn post(&self, message: ToEnclave) {
        let mut mail = self.mail();
        mail.retain(|old| mem::discriminant(old) != mem::discriminant(&message));
        mail.push(message);
        self.doorbell(LinkId::Control).ring();
    }

    pub(crate) fn mail(&self) -> MutexGuard<'_, Vec<ToEnclave>> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers by mail, from a thread of its own. The enclave asks for one quote at a time.
    pub(crate) fn quote(self: &Arc<Self>, report: Option<Vec<u8>>) {
        let host = Arc::clone(self);
        let answer = move || {
            let quoted = host.quoter.get().map(|quoter| quoter(&host, report));
            host.post(ToEnclave::Quoted(
                quoted.unwrap_or_else(|| Quoted::Failed("there is no enclave".into())),
            ));
        };
        let thread = thread::Builder::new().name("quote".to_owned());
        if let Err(error) = self.lifetime.thread(thread, answer) {
            self.post(ToEnclave::Quoted(Quoted::Failed(format!(
                "cannot start a thread: {error}"
            ))));
        }
    }

    /// Runs `node` on a thread of its own, and stops the relay if it ever ends.
    pub(crate) fn run_node(
        self: &Arc<Self>,
        node: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<(), Error> {
        let host = Arc::clone(self);
        let watched = move || {
            let _ = panic::catch_unwind(AssertUnwindSafe(|| node(&host)));
            host.stop(Error::vanished());
        };
        let thread = thread::Builder::new().name("node".to_owned());
        let started = self.lifetime.thread(thread.stack_size(NODE_STACK), watched);
        started.map_err(Error::no_thread)
    }

    /// Ends every link and task. The node's threads follow.
    pub(crate) fn halt(&self) {
        self.lifetime.end();
        self.doorbells.iter().for_each(|doorbell| doorbell.ring());
    }

    /// Asks for the relay to be stopped. The first reason given is the one reported.
    pub(crate) fn stop(&self, reason: Error) {
        // With no receiver, the relay is stopping already.
        let _ = self.failures.send(reason);
    }
}
