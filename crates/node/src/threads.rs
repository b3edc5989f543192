//! Starts and joins threads, and tells the host where one has panicked, since a production enclave cannot print.

use std::cell::RefCell;
use std::sync::Once;
use std::thread::{self, JoinHandle};

use host_link::{Fatal, ToHost};

use crate::mail::Doorbell;

thread_local! {
    static DOORBELL: RefCell<Option<Doorbell>> = const { RefCell::new(None) };
}

/// Has a panic on this thread reported as fatal. The program's other threads are left alone.
fn report_to(doorbell: Doorbell) {
    static HOOK: Once = Once::new();
    DOORBELL.set(Some(doorbell));
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // The usual hook prints the message, which could hold a secret.
            if !cfg!(target_env = "sgx") {
                earlier(panic);
            }
            if let Some(doorbell) = DOORBELL.take() {
                let place = panic
                    .location()
                    .map(ToString::to_string)
                    .unwrap_or_default();
                doorbell.ring(&ToHost::Fatal(Fatal::Panic(place)));
            }
            // Unwinding would end one thread and leave the others relaying without it.
            if cfg!(target_env = "sgx") {
                std::process::abort();
            }
        }));
    });
}

/// The threads that a node has started. Their panics are reported.
pub(crate) struct Threads {
    pub(crate) doorbell: Doorbell,
    started: Vec<JoinHandle<()>>,
}

impl Threads {
    /// The calling thread's panics are reported too.
    pub(crate) fn new(doorbell: Doorbell) -> Self {
        report_to(doorbell.clone());
        let started = Vec::new();
        Self { doorbell, started }
    }

    pub(crate) fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<(), Fatal> {
        let doorbell = self.doorbell.clone();
        let started = thread::Builder::new().name(name.into()).spawn(move || {
            report_to(doorbell);
            work();
        });
        let refused = |error| Fatal::Host(format!("it gave us no {name} thread: {error}"));
        self.started.push(started.map_err(refused)?);
        Ok(())
    }

    /// A worker ends when its link does, and its jobs' thread after it.
    pub(crate) fn join(self) {
        for thread in self.started {
            let _ = thread.join();
        }
    }
}
