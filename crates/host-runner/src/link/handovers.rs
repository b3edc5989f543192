//! New connections on their way to the workers, which get them in turn.

use std::mem;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};

use host_link::Door;

/// For each worker. Any more are closed.
const MOST_WAITING: usize = 1024;

/// A connection, whom it is from, and where it came to.
pub(crate) type Arrival = (TcpStream, SocketAddr, Door);

#[derive(Default)]
pub(crate) struct Handovers(Mutex<State>);

#[derive(Default)]
struct State {
    /// By worker.
    waiting: Vec<Vec<Arrival>>,
    next: usize,
}

impl Handovers {
    pub(super) fn set_workers(&self, workers: u8) {
        self.lock().waiting.resize_with(workers.into(), Vec::new);
    }

    /// The worker whose turn it is.
    pub(crate) fn choose(&self) -> u8 {
        let mut state = self.lock();
        let next = (state.next + 1) % state.waiting.len().max(1);
        mem::replace(&mut state.next, next) as u8
    }

    pub(crate) fn put(&self, worker: u8, arrival: Arrival) {
        if let Some(waiting) = self.lock().waiting.get_mut(usize::from(worker))
            && waiting.len() < MOST_WAITING
        {
            waiting.push(arrival);
        }
    }

    pub(super) fn take(&self, worker: u8) -> Vec<Arrival> {
        let mut state = self.lock();
        let waiting = state.waiting.get_mut(usize::from(worker));
        waiting.map(mem::take).unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
