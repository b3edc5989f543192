//! What one worker sends another.

use std::fmt;
use std::net::SocketAddr;

use tor_cell::relaycell::RelayCmd;

use super::Bundle;
use crate::circuit::{Circuit, Source};
use crate::link::WantedId;

/// A batch of cells from one worker for another: see [`Relay::workers`](crate::Relay::workers).
pub struct Parcel {
    pub(crate) from: usize,
    /// They count before the cells.
    pub(crate) notes: Vec<(u32, Note)>,
    /// `None` if it only brings empty bundles.
    pub(crate) cells: Option<Bundle>,
    /// One for each that the other side has sent since, so that it may send as many again.
    pub(crate) empties: Vec<Bundle>,
}

/// About one circuit in a corridor.
pub(crate) enum Note {
    /// It is new, and needs a passage to a relay.
    Extend(Box<Onward>),
    /// It is new, and ends at the worker that reads this.
    Move(Box<Move>),
    /// Whether its cells have to wait, because the queue that they go to is full.
    Hold(bool),
}

pub(crate) struct Onward {
    pub(crate) wanted: WantedId,
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) source: Source,
    /// Whether it comes straight from a client that is an enclave.
    pub(crate) is_attested: bool,
}

/// A circuit, and the message for which it has moved.
pub(crate) struct Move {
    pub(crate) circuit: Circuit,
    pub(crate) command: RelayCmd,
    pub(crate) body: Vec<u8>,
}

impl Parcel {
    /// The bytes of its cells.
    pub fn size(&self) -> usize {
        self.cells.as_ref().map_or(0, Bundle::size)
    }
}

impl fmt::Debug for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parcel").finish_non_exhaustive()
    }
}
