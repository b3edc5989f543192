//! Sorts a channel's RELAY cells into runs, each of one circuit.
//!
//! Peers interleave their circuits cell by cell. Finding a circuit, its keys and its onward queue
//! takes about a hundred loads, each with a fence against LVI, and a run needs that only once.

use tor_cell::chancell::{CELL_DATA_LEN, RawCellBody};

use crate::link::copy_cell;

const LANES: usize = 32;
const LONGEST_RUN: usize = 16;

/// Each circuit's cells come out in the order in which they went in.
pub(super) struct Tray {
    /// The newest lane for each hash of an id. Ids that collide only get shorter runs.
    newest: [u8; 256],
    /// Each lane's circuit id, and its length, which is 0 unless it is in use.
    lanes: [(u32, u32); LANES],
    used: usize,
    bodies: Vec<[RawCellBody; LONGEST_RUN]>,
}

impl Default for Tray {
    fn default() -> Self {
        Self {
            newest: [0; _],
            lanes: [(0, 0); _],
            used: 0,
            bodies: Vec::new(),
        }
    }
}

impl Tray {
    /// Says whether it has to be emptied before it can take another.
    #[inline(always)]
    #[must_use]
    pub(super) fn add(&mut self, circuit_id: u32, body: &RawCellBody) -> bool {
        let newest = &mut self.newest[(circuit_id.wrapping_mul(0x9E37_79B1) >> 24) as usize];
        let mut lane = usize::from(*newest) % LANES;
        let (id, mut len) = self.lanes[lane];
        let mut is_last_lane = false;
        if id != circuit_id || len == 0 {
            (lane, len) = (self.used % LANES, 0);
            (*newest, self.used) = (lane as u8, lane + 1);
            is_last_lane = self.used == LANES;
            if lane == self.bodies.len() {
                self.bodies.push([[0; CELL_DATA_LEN]; _]);
            }
        }
        self.lanes[lane] = (circuit_id, len + 1);
        copy_cell(&mut self.bodies[lane][len as usize % LONGEST_RUN], body);
        is_last_lane || len as usize + 1 == LONGEST_RUN
    }

    /// Gives each run with its circuit id.
    #[inline]
    pub(super) fn empty(&mut self, mut each: impl FnMut(u32, &mut [RawCellBody])) {
        let lanes = self.lanes.iter_mut().zip(&mut self.bodies);
        for ((id, len), bodies) in lanes.take(std::mem::take(&mut self.used)) {
            each(*id, &mut bodies[..std::mem::take(len) as usize]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Each circuit's cells as they come out, and the number of runs.
    fn sort(tray: &mut Tray, cells: &[(u32, u8)]) -> (BTreeMap<u32, Vec<u8>>, usize) {
        let (mut out, mut runs) = (BTreeMap::<_, Vec<_>>::new(), 0);
        let mut take = |id, bodies: &mut [RawCellBody]| {
            assert!(bodies.iter().all(|body| *body == [body[0]; _]));
            let marks = bodies.iter().map(|body| body[0]);
            out.entry(id).or_default().extend(marks);
            runs += 1;
        };
        for &(id, mark) in cells {
            if tray.add(id, &[mark; _]) {
                tray.empty(&mut take);
            }
        }
        tray.empty(&mut take);
        (out, runs)
    }

    #[test]
    fn each_circuit_keeps_its_cells_and_their_order() {
        let (mut rng, mut tray) = (fastrand::Rng::with_seed(5), Tray::default());
        for circuits in [1, 2, 20, 31, 32, 33, 60, 600].repeat(10) {
            let mut ids = Vec::from_iter((1..circuits).map(|_| rng.u32(..)));
            ids.push(0);
            let cell = |_| (ids[rng.usize(..circuits)], rng.u8(..));
            let cells = Vec::from_iter((0..700).map(cell));
            let mut expected = BTreeMap::<_, Vec<_>>::new();
            for &(id, mark) in &cells {
                expected.entry(id).or_default().push(mark);
            }
            assert_eq!(sort(&mut tray, &cells).0, expected);
        }
    }

    #[test]
    fn circuits_that_take_turns_get_one_run_each() {
        let cells = Vec::from_iter((0..80).map(|at| (1 + at % 8, 0)));
        assert_eq!(sort(&mut Tray::default(), &cells).1, 8);
    }
}
