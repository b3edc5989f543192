//! The threads and tasks of one relay, so that all can be ended and waited for.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use tokio::sync::{oneshot, watch};

use crate::error::Error;

#[derive(Default)]
pub(crate) struct Lifetime {
    /// For links, which look on every batch and must not take a lock for it.
    is_over: AtomicBool,
    /// Each thread and task holds a receiver for as long as it runs.
    end: watch::Sender<bool>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Lifetime {
    /// Runs `work` on the present runtime, at most until the end.
    pub(crate) fn task(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut end = self.end.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = work => {}
                () = async { _ = end.wait_for(|is_over| *is_over).await } => {}
            }
        });
    }

    /// `work` has to notice the end by itself.
    pub(crate) fn thread(
        &self,
        thread: thread::Builder,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let running = self.end.subscribe();
        let started = thread.spawn(move || {
            work();
            drop(running);
        })?;
        let mut threads = self.threads();
        threads.retain(|thread| !thread.is_finished());
        threads.push(started);
        Ok(())
    }

    pub(crate) fn end(&self) {
        self.is_over.store(true, SeqCst);
        self.end.send_replace(true);
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    pub(crate) async fn ended(&self) {
        let _ = self.end.subscribe().wait_for(|is_over| *is_over).await;
    }

    /// Waits, after the end, until nothing runs any more.
    pub(crate) async fn finished(&self) {
        self.end.closed().await;
        self.join();
    }

    /// Blocks until the threads have gone.
    pub(crate) fn join(&self) {
        let threads = mem::take(&mut *self.threads());
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    fn threads(&self) -> MutexGuard<'_, Vec<JoinHandle<()>>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Starts slow work at once, on a thread that has gone when its outcome is given. Tokio's own
/// pool would keep the thread.
pub(crate) fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> + Send {
    let (sender, outcome) = oneshot::channel();
    let thread = thread::Builder::new().spawn(move || drop(sender.send(work())));
    async move {
        let thread = thread.map_err(Error::no_thread)?;
        let outcome = outcome.await;
        let _ = thread.join();
        outcome.unwrap_or_else(|_| Err(Error::vanished()))
    }
}
