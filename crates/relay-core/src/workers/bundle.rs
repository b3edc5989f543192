//! The cells of one parcel, laid out so that the worker who gets them uses them where they lie.

use tor_cell::chancell::{ChanCmd, RawCellBody};

use crate::link::{CELL_LEN, RawCell};

#[derive(Default)]
pub(crate) struct Bundle {
    runs: Vec<Run>,
    bodies: Vec<RawCellBody>,
}

/// Cells in a row that have one header.
struct Run {
    circuit_id: u32,
    command: ChanCmd,
    len: u8,
}

impl Bundle {
    /// The most cells in one.
    pub(crate) const CELLS: usize = 128;

    /// The bytes that its cells would take on a channel.
    pub(crate) fn size(&self) -> usize {
        self.bodies.len() * CELL_LEN
    }

    #[inline]
    pub(crate) fn has_room_for(&self, cells: usize) -> bool {
        self.bodies.len() + cells <= Self::CELLS
    }

    /// The caller has seen to the room.
    #[inline]
    pub(crate) fn add(&mut self, circuit_id: u32, command: ChanCmd, bodies: &[RawCellBody]) {
        debug_assert!(self.has_room_for(bodies.len()));
        if self.bodies.capacity() == 0 {
            self.bodies.reserve_exact(Self::CELLS);
            self.runs.reserve_exact(Self::CELLS);
        }
        self.bodies.extend_from_slice(bodies);
        let len = bodies.len() as u8;
        match self.runs.last_mut() {
            Some(run) if (run.circuit_id, run.command) == (circuit_id, command) => run.len += len,
            _ => self.runs.push(Run {
                circuit_id,
                command,
                len,
            }),
        }
    }

    pub(crate) fn add_cells(&mut self, cells: &[RawCell]) {
        for [a, b, c, d, command, body @ ..] in cells {
            let circuit_id = u32::from_be_bytes([*a, *b, *c, *d]);
            self.add(circuit_id, (*command).into(), std::slice::from_ref(body));
        }
    }

    /// Gives `each` the runs in order, and keeps the space.
    #[inline]
    pub(crate) fn empty(&mut self, mut each: impl FnMut(u32, ChanCmd, &mut [RawCellBody])) {
        let mut rest = &mut self.bodies[..];
        for run in self.runs.drain(..) {
            if let Some(bodies) = rest.split_off_mut(..usize::from(run.len)) {
                each(run.circuit_id, run.command, bodies);
            }
        }
        self.bodies.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_with_one_header_make_one_run() {
        let mut bundle = Bundle::default();
        bundle.add(1, ChanCmd::RELAY, &[[1; _], [2; _]]);
        let mut queued = [3; CELL_LEN];
        queued[..5].copy_from_slice(&[0, 0, 0, 1, ChanCmd::RELAY.into()]);
        bundle.add_cells(&[queued]);
        bundle.add(1, ChanCmd::DESTROY, &[[4; _]]);
        bundle.add(2, ChanCmd::DESTROY, &[[5; _]]);
        assert!(bundle.has_room_for(123) && !bundle.has_room_for(124));

        let mut runs = Vec::new();
        bundle.empty(|id, command, bodies| {
            runs.push((id, command, Vec::from_iter(bodies.iter().map(|it| it[0]))));
        });
        let expected = [
            (1, ChanCmd::RELAY, vec![1, 2, 3]),
            (1, ChanCmd::DESTROY, vec![4]),
            (2, ChanCmd::DESTROY, vec![5]),
        ];
        assert_eq!((runs, bundle.size()), (expected.into(), 0));
    }
}
