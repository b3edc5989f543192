//! How a waiting link learns which sockets are ready, and that another link wants it awake.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use host_link::ConnId;

/// Keeps each ring until the link has heard it.
#[derive(Default)]
pub(crate) struct Doorbell(Mutex<State>);

#[derive(Default)]
struct State {
    rung: bool,
    ready: Vec<ConnId>,
    link: Option<Waker>,
}

impl Doorbell {
    /// Ends the link's current or next read.
    pub(crate) fn ring(&self) {
        self.notify(|state| state.rung = true);
    }

    /// A waker that names `conn`, so that the link need not look at every connection.
    pub(super) fn waker_for(self: &Arc<Self>, conn: ConnId) -> Waker {
        let doorbell = Arc::clone(self);
        Arc::new(ConnectionWaker { doorbell, conn }).into()
    }

    /// Swaps the ready connections into the empty list `ready`, says whether the bell was rung,
    /// and has `link` woken by whatever happens next.
    pub(super) fn answer(&self, link: &Waker, ready: &mut Vec<ConnId>) -> bool {
        let mut state = self.lock();
        mem::swap(&mut state.ready, ready);
        match &mut state.link {
            Some(known) => known.clone_from(link),
            none => *none = Some(link.clone()),
        }
        mem::take(&mut state.rung)
    }

    fn notify(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        let link = state.link.take();
        drop(state);
        if let Some(link) = link {
            link.wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct ConnectionWaker {
    doorbell: Arc<Doorbell>,
    conn: ConnId,
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        self.doorbell.notify(|state| state.ready.push(self.conn));
    }
}
