//! What all links share.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use host_link::LinkId;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::dns::NameServers;
use crate::error::Error;
use crate::link::{Doorbell, Sources};
use crate::log::Log;
use crate::storage::{Cache, DataDirectory};

/// As much as a main thread has, which is what Arti's code is usually run on.
const NODE_STACK: usize = 8 << 20;

pub(crate) struct Host {
    pub(crate) log: Arc<Log>,
    pub(crate) cache: Cache,
    pub(crate) data: DataDirectory,
    /// `None` stands for the system's.
    pub(crate) name_servers: Option<NameServers>,
    pub(crate) sources: Sources,
    /// What a reload has left for the control link.
    new_settings: Mutex<Option<Vec<(String, String)>>>,
    /// Where the monotonic clock starts.
    pub(crate) epoch: Instant,
    doorbells: [Arc<Doorbell>; LinkId::ALL.len()],
    failures: UnboundedSender<Error>,
}

impl Host {
    /// Also returns the receiver of what is passed to [`Self::stop`].
    pub(crate) fn new(
        log: Arc<Log>,
        data: DataDirectory,
        name_servers: Option<NameServers>,
        sources: Sources,
    ) -> Result<(Arc<Self>, UnboundedReceiver<Error>), Error> {
        let (failures, receiver) = mpsc::unbounded_channel();
        let host = Self {
            cache: Cache::open(&data, Arc::clone(&log))?,
            log,
            data,
            name_servers,
            sources,
            new_settings: Mutex::default(),
            epoch: Instant::now(),
            doorbells: Default::default(),
            failures,
        };
        Ok((Arc::new(host), receiver))
    }

    pub(crate) fn doorbell(&self, link: LinkId) -> &Arc<Doorbell> {
        &self.doorbells[link as usize]
    }

    pub(crate) fn send_settings(&self, settings: Vec<(String, String)>) {
        *self
            .new_settings
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(settings);
        self.doorbell(LinkId::Control).ring();
    }

    pub(crate) fn take_settings(&self) -> Option<Vec<(String, String)>> {
        self.new_settings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    /// Runs `node` on a thread of its own, and stops the relay if it ever ends.
    pub(crate) fn run_node(
        self: &Arc<Self>,
        node: impl FnOnce() -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let host = Arc::clone(self);
        let watched = move || {
            host.stop(match panic::catch_unwind(AssertUnwindSafe(node)) {
                Ok(Err(error)) => error,
                _ => Error::new("Bug: the relay ended without a reason. Please report this."),
            });
        };
        let thread = thread::Builder::new().name("node".to_owned());
        match thread.stack_size(NODE_STACK).spawn(watched) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::new(format!("Cannot start a thread: {error}."))),
        }
    }

    /// Asks for the relay to be stopped. The first reason given is the one reported.
    pub(crate) fn stop(&self, reason: Error) {
        // With no receiver, the relay is stopping already.
        let _ = self.failures.send(reason);
    }
}
