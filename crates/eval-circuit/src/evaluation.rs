//! One run of a circuit, whose gates come in pieces from a source that is not trusted.

use std::hint::black_box;

use zeroize::Zeroizing;

use crate::kernel::{Lanes, Masks, Vector, Work, polynomial, room};
use crate::plan::BLOCK;
use crate::{Head, Op, Port};

/// The most instances in one run.
pub const MAX_BATCH: usize = 256;

/// A programming is expanded for this many blocks at a time.
const STRIDE: usize = 64;

/// The gates were not those that the head names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OtherCircuit;

/// A run in progress. Nothing can be read from it.
pub struct Evaluation {
    wires: Wires,
    batch: usize,
    programming: Option<Programming>,
    block_len: usize,
    left: u64,
    hasher: blake3::Hasher,
    digest: [u8; 32],
}

/// The wires after the right gates have run.
pub struct Results {
    wires: Wires,
    batch: usize,
}

enum Wires {
    Bits(Zeroizing<Vec<u8>>),
    Words(Zeroizing<Vec<u64>>),
    Vectors(Zeroizing<Vec<Vector>>),
}

struct Programming {
    nibbles: Zeroizing<Vec<u8>>,
    next: usize,
}

impl Evaluation {
    /// The most bytes that such a run takes.
    pub fn memory(head: &Head, batch: usize) -> usize {
        let wire = if batch <= 64 { 8 } else { 32 };
        room(head.slots()) * wire + head.programmed().div_ceil(2)
    }

    /// Each input has a value for each of `batch` instances, up to [`MAX_BATCH`]. A programming has
    /// two numbers to a byte, the first in the low bits. What is missing counts as zero.
    pub fn new(head: &Head, batch: usize, inputs: &[&[u8]], programming: &[u8]) -> Self {
        let batch = batch.min(MAX_BATCH);
        Self {
            wires: match batch {
                ..=1 => Wires::Bits(load(head, batch, inputs)),
                2..=64 => Wires::Words(load(head, batch, inputs)),
                _ => Wires::Vectors(load(head, batch, inputs)),
            },
            batch,
            programming: (head.programmed() > 0).then(|| Programming {
                nibbles: programming.to_vec().into(),
                next: 0,
            }),
            block_len: head.block_len(),
            left: head.body_len(),
            hasher: blake3::Hasher::new(),
            digest: head.digest,
        }
    }

    /// Runs the next piece of the body, which has to be of whole blocks.
    pub fn feed(&mut self, piece: &[u8]) -> Result<(), OtherCircuit> {
        let left = self.left.checked_sub(piece.len() as u64);
        let is_whole = piece.len().is_multiple_of(self.block_len);
        self.left = left.filter(|_| is_whole).ok_or(OtherCircuit)?;
        self.hasher.update(piece);
        let mut run = |blocks, masks: Option<&[_]>| {
            let work = Work { blocks, masks };
            match &mut self.wires {
                Wires::Bits(wires) => Lanes::run(work, wires),
                Wires::Words(wires) => Lanes::run(work, wires),
                Wires::Vectors(wires) => Lanes::run(work, wires),
            }
        };
        let Some(programming) = &mut self.programming else {
            run(piece, None);
            return Ok(());
        };
        let mut masks = [[Masks::default(); BLOCK]; STRIDE];
        for blocks in piece.chunks(STRIDE * self.block_len) {
            let gates = blocks.chunks_exact(self.block_len / BLOCK);
            for (gate, masks) in gates.zip(masks.as_flattened_mut()) {
                *masks = programming.masks(Op(gate[0] & 3));
            }
            // If it knew that they are all 0 or -1, the compiler could branch on them.
            run(blocks, Some(black_box(&masks)));
        }
        Ok(())
    }

    /// Whether all of the body has come.
    pub fn is_fed(&self) -> bool {
        self.left == 0
    }

    /// Checks the body's hash.
    pub fn finish(self) -> Result<Results, OtherCircuit> {
        let is_right = self.is_fed() && self.hasher.finalize() == self.digest;
        let (wires, batch) = (self.wires, self.batch);
        is_right
            .then_some(Results { wires, batch })
            .ok_or(OtherCircuit)
    }
}

impl Programming {
    fn masks(&mut self, op: Op) -> Masks {
        /// For each op, the polynomial of each p in a nibble. A shift picks one, with no look-up.
        const POLYNOMIALS: [u64; 4] = {
            let (a, b) = (0b1100, 0b1010);
            let mut all = [0; 4];
            let mut at = 0;
            while at < 64 {
                let (op, p) = (at / 16, at as u8 % 16);
                let table = match (Op(op as u8), p) {
                    (Op::UNIVERSAL, _) => p,
                    (Op::SWITCH_FIRST, 0) | (Op::SWITCH_SECOND, 1..) | (Op::SELECT, 1) => a,
                    _ => b,
                };
                all[op] |= (polynomial(table) as u64) << (4 * p);
                at += 1;
            }
            all
        };
        let byte = self.nibbles.get(self.next / 2).copied().unwrap_or(0);
        let p = byte >> (self.next % 2 * 4) & 15;
        self.next += usize::from(op != Op::SWITCH_FIRST);
        let bits = POLYNOMIALS[usize::from(op.0)].wrapping_shr(u32::from(p) << 2) as u32 & 15;
        // The first product moves bit i to byte i, and the second fills that byte.
        let bytes = (bits.wrapping_mul(0x0020_4081) & 0x0101_0101).wrapping_mul(0xff);
        bytes.to_le_bytes().map(u8::cast_signed)
    }
}

fn load<L: Lanes>(head: &Head, batch: usize, inputs: &[&[u8]]) -> Zeroizing<Vec<L>> {
    let mut wires = Zeroizing::new(vec![L::default(); room(head.slots())]);
    for (port, values) in head.inputs().iter().zip(inputs) {
        for (bit, &slot) in port.wires.iter().enumerate() {
            let wire = &mut wires[slot as usize];
            let bytes = values.iter().skip(bit / 8).step_by(port.bytes());
            for (instance, byte) in bytes.take(batch).enumerate() {
                wire.set(instance, byte >> (bit % 8) & 1);
            }
        }
    }
    wires
}

impl Results {
    /// The value for each instance of one of the head's outputs.
    pub fn read(&self, port: &Port) -> Zeroizing<Vec<u8>> {
        match &self.wires {
            Wires::Bits(wires) => unload(wires, self.batch, port),
            Wires::Words(wires) => unload(wires, self.batch, port),
            Wires::Vectors(wires) => unload(wires, self.batch, port),
        }
    }
}

fn unload<L: Lanes>(wires: &[L], batch: usize, port: &Port) -> Zeroizing<Vec<u8>> {
    let mut values = Zeroizing::new(vec![0; port.bytes() * batch]);
    for (bit, &slot) in port.wires.iter().enumerate() {
        let wire = wires[slot as usize];
        let bytes = values.iter_mut().skip(bit / 8).step_by(port.bytes());
        for (instance, byte) in bytes.enumerate() {
            *byte |= wire.get(instance) << (bit % 8);
        }
    }
    values
}
