//! What lets several workers be one relay.
//!
//! Each worker is a whole [`Relay`](crate::Relay) with channels of its own, and shares nothing
//! that a cell touches. Between each two there is a *corridor*: a channel that carries its cells
//! in [`Parcel`]s. A circuit whose next hop is on another worker goes on through the corridor, to
//! a *passage* there that only hands its cells along. A circuit that has to meet another, as at a
//! rendezvous, moves to the worker that its cookie names, and leaves a passage behind.

mod bundle;
mod commons;
mod parcel;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dtls_transport::{Endpoint, Offer};

pub(crate) use bundle::Bundle;
pub(crate) use commons::Commons;
pub use parcel::Parcel;
pub(crate) use parcel::{Move, Note, Onward};

use crate::Now;

/// The most workers that a relay can have.
pub const MAX_WORKERS: usize = 16;

/// One worker's place among the others.
#[derive(Clone)]
pub(crate) struct Seat {
    pub(crate) index: usize,
    pub(crate) count: usize,
    commons: Arc<Mutex<Commons>>,
    /// Secret, so that no client can choose a worker, and no host can tell a cookie by one.
    hasher: RandomState,
}

impl Seat {
    /// The first of `count`.
    pub(crate) fn first(count: usize, now: Now) -> Self {
        Self {
            index: 0,
            count,
            commons: Arc::new(Mutex::new(Commons::new(count, now))),
            hasher: RandomState::new(),
        }
    }

    pub(crate) fn beside(&self, index: usize) -> Self {
        Self {
            index,
            ..self.clone()
        }
    }

    /// Whether this is the one that finds the relay's addresses and reports on it.
    pub(crate) fn is_first(&self) -> bool {
        self.index == 0
    }

    /// Never for a cell that is only passed on.
    pub(crate) fn commons(&self) -> MutexGuard<'_, Commons> {
        self.commons.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The worker at which circuits meet that know each other by `name`.
    pub(crate) fn venue(&self, name: &[u8]) -> usize {
        (self.hasher.hash_one(name) % self.count as u64) as usize
    }

    /// One whose token, and so the first byte of each datagram, names this worker.
    pub(crate) fn offer(&self, endpoint: &Endpoint) -> Offer {
        let offer = endpoint.offer();
        let mut bytes = offer.to_bytes();
        bytes[0] = (usize::from(bytes[0]) % (256 / self.count) * self.count + self.index) as u8;
        Offer::from_bytes(&bytes).unwrap_or(offer)
    }
}
