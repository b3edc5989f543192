//! Puts placed gates in a quick order, and packs and hashes them. As with the placer, a circuit's
//! hash depends on each choice here.

use crate::placer::SCRATCH;
use crate::plan::{BLOCK, MAX_SLOTS, WIDE_BITS};
use crate::{Head, Placed};

/// Gates change places only within this many.
pub(crate) const WINDOW: usize = 256;

/// Makes the body and the head.
pub struct Packer {
    head: Head,
    hasher: blake3::Hasher,
    /// For each slot, the level at which it was last set, and last used in any way.
    levels: Vec<[u32; 2]>,
    highest: u32,
}

impl Packer {
    pub(crate) fn new(head: Head) -> Self {
        Self {
            levels: vec![[0; 2]; head.slots()],
            head,
            hasher: blake3::Hasher::new(),
            highest: 0,
        }
    }

    /// Gives the next piece of the body. Each call but the last takes a multiple of 256 gates.
    pub fn pack(&mut self, gates: &mut [Placed]) -> Vec<u8> {
        // A programming follows the order of the file.
        if self.head.programmed() == 0 {
            gates
                .chunks_mut(WINDOW)
                .for_each(|window| self.sort(window));
        }
        let (bits, block_len) = (self.head.slot_bits(), self.head.block_len());
        let body_len = gates.len().div_ceil(BLOCK) * block_len;
        let mut body = Vec::with_capacity(body_len);
        for &gate in &*gates {
            let [a, b, out] = slots(gate).map(|slot| slot as u64);
            let packed = (a | b << bits | out << (2 * bits)) << 4 | gate & 15;
            body.extend(&packed.to_le_bytes()[..block_len / BLOCK]);
        }
        // A gate of zeros sets the scratch slot, and takes nothing from a programming.
        body.resize(body_len, 0);
        self.hasher.update(&body);
        body
    }

    /// By depth, so that a gate seldom waits for the one before it.
    fn sort(&mut self, window: &mut [Placed]) {
        let (floor, mut leveled) = (self.highest, Vec::with_capacity(window.len()));
        for &gate in &*window {
            let ([a, b, out], levels) = (slots(gate), &mut self.levels);
            let level = floor
                .max(levels[a][0])
                .max(levels[b][0])
                .max(levels[out][1])
                + 1;
            for operand in [a, b] {
                levels[operand][1] = levels[operand][1].max(level);
            }
            (levels[out], self.highest) = ([level; 2], self.highest.max(level));
            levels[SCRATCH as usize] = [0; 2];
            leveled.push((level, gate));
        }
        leveled.sort_by_key(|&(level, _)| level);
        for (place, (_, gate)) in window.iter_mut().zip(leveled) {
            *place = gate;
        }
    }

    /// Ends the body.
    pub fn finish(mut self) -> Head {
        self.head.digest = self.hasher.finalize().into();
        self.head
    }
}

fn slots(gate: Placed) -> [usize; 3] {
    [0, 1, 2].map(|field| (gate >> (4 + field * WIDE_BITS)) as usize % MAX_SLOTS as usize)
}
