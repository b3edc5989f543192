//! The loop over the gates. Each wire holds a bit for each instance of a batch.
//!
//! Every gate is the same code, mostly the polynomial c ^ ca&a ^ cb&b ^ cab&a&b, so that no branch
//! depends even on its kind. Against LVI, the compiler fences each load that gives an address. So a
//! whole block of gates is loaded at once, and they share a fence.

use std::array::from_fn;

use zeroize::DefaultIsZeroes;

use crate::plan::{BLOCK, NARROW_BITS, WIDE_BITS};

/// With a fixed length, a mask keeps even a false gate in bounds, and there is nothing to check.
const ROOMS: [usize; 3] = [1 << NARROW_BITS, 1 << 16, 1 << WIDE_BITS];

/// c, ca, cb and cab, each 0 or -1.
pub(crate) type Masks = [i8; 4];

/// A wire.
pub(crate) trait Lanes: DefaultIsZeroes {
    /// An instance's bit.
    fn get(self, instance: usize) -> u8;
    /// Sets one that is zero.
    fn set(&mut self, instance: usize, bit: u8);
    fn gate(masks: [u64; 4], a: Self, b: Self) -> Self;

    /// The table is in the low 4 bits.
    #[inline(always)]
    fn public_gate(table: usize, a: Self, b: Self) -> Self {
        Self::gate(MASKS[table & 15], a, b)
    }

    fn run(work: Work<'_>, wires: &mut [Self]) {
        run(work, wires);
    }
}

/// Some blocks of a body.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub(crate) blocks: &'a [u8],
    /// In a universal circuit, the secret masks of each gate.
    pub(crate) masks: Option<&'a [[Masks; BLOCK]]>,
}

/// A lone instance, as 0 or 1.
impl Lanes for u8 {
    fn get(self, _: usize) -> u8 {
        self
    }

    fn set(&mut self, _: usize, bit: u8) {
        *self |= bit;
    }

    #[inline(always)]
    fn gate(masks: [u64; 4], a: Self, b: Self) -> Self {
        u64::gate(masks, a.into(), b.into()) as u8 & 1
    }

    /// A shift takes the same time whatever its count.
    #[inline(always)]
    fn public_gate(table: usize, a: Self, b: Self) -> Self {
        table.wrapping_shr(2 * u32::from(a) + u32::from(b)) as u8 & 1
    }
}

impl Lanes for u64 {
    fn get(self, instance: usize) -> u8 {
        (self >> (instance % 64)) as u8 & 1
    }

    fn set(&mut self, instance: usize, bit: u8) {
        *self |= u64::from(bit) << (instance % 64);
    }

    #[inline(always)]
    fn gate([c, ca, cb, cab]: [u64; 4], a: Self, b: Self) -> Self {
        (c ^ ca & a) ^ (cb ^ cab & a) & b
    }
}

/// One AVX2 register.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(crate) struct Vector([u64; 4]);

impl DefaultIsZeroes for Vector {}

impl Lanes for Vector {
    fn get(self, instance: usize) -> u8 {
        self.0[instance / 64].get(instance)
    }

    fn set(&mut self, instance: usize, bit: u8) {
        self.0[instance / 64].set(instance, bit);
    }

    #[inline(always)]
    fn gate(masks: [u64; 4], a: Self, b: Self) -> Self {
        Self(from_fn(|word| u64::gate(masks, a.0[word], b.0[word])))
    }

    #[allow(unsafe_code, reason = "a vector kernel")]
    fn run(work: Work<'_>, wires: &mut [Self]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn with_avx2(work: Work<'_>, wires: &mut [Vector]) {
                run(work, wires);
            }
            // SAFETY: the CPU has just been found to have AVX2.
            return unsafe { with_avx2(work, wires) };
        }
        run(work, wires);
    }
}

/// The coefficients c, ca, cb and cab of a truth table, from the lowest bit.
pub(crate) const fn polynomial(table: u8) -> u8 {
    let [c, b, a, ab] = [table, table >> 1, table >> 2, table >> 3];
    c & 1 | ((c ^ a) & 1) << 1 | ((c ^ b) & 1) << 2 | ((c ^ a ^ b ^ ab) & 1) << 3
}

/// For each public truth table.
static MASKS: [[u64; 4]; 16] = {
    let mut masks = [[0; 4]; 16];
    let mut at = 0;
    while at < 64 {
        masks[at / 4][at % 4] = (polynomial(at as u8 / 4) as u64 >> (at % 4) & 1).wrapping_neg();
        at += 1;
    }
    masks
};

/// The length of the array that holds so many slots.
pub(crate) fn room(slots: usize) -> usize {
    let fitting = ROOMS.into_iter().find(|&room| slots <= room);
    fitting.unwrap_or(ROOMS[2])
}

#[inline(always)]
fn run<L: Lanes>(work: Work<'_>, wires: &mut [L]) {
    if let Ok(wires) = wires.try_into() {
        run_sized::<L, 5, NARROW_BITS, { ROOMS[0] }>(work, wires);
    } else if let Ok(wires) = wires.try_into() {
        run_sized::<L, 8, WIDE_BITS, { ROOMS[1] }>(work, wires);
    } else if let Ok(wires) = wires.try_into() {
        run_sized::<L, 8, WIDE_BITS, { ROOMS[2] }>(work, wires);
    }
}

/// A gate has `LEN` bytes, and so a block fills as many vectors.
#[inline(always)]
fn run_sized<L: Lanes, const LEN: usize, const BITS: usize, const ROOM: usize>(
    work: Work<'_>,
    wires: &mut [L; ROOM],
) {
    let blocks = work.blocks.as_chunks().0.as_chunks::<LEN>().0;
    macro_rules! block {
        ($block:expr, $gate:expr) => {
            let held = Held::load($block);
            block!(held, $gate, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            block!(held, $gate, 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
        };
        ($held:ident, $gate:expr, $($index:literal)*) => {$(
            let index: usize = $index;
            let bits = $held.bits_from(index * LEN * 8) as usize;
            let slot = |field| (bits >> (4 + field * BITS)) % ROOM;
            wires[slot(2)] = $gate(index, bits, wires[slot(0)], wires[slot(1)]);
        )*};
    }
    if let Some(masks) = work.masks {
        for (block, masks) in blocks.iter().zip(masks) {
            let widened = |index: usize| masks[index].map(|mask| i64::from(mask) as u64);
            block!(block, |index, _, a, b| L::gate(widened(index), a, b));
        }
    } else {
        for block in blocks {
            block!(block, |_, table, a, b| L::public_gate(table, a, b));
        }
    }
}

/// A block, which in the enclave is in registers.
struct Held<const LEN: usize>([[u64; 4]; LEN]);

impl<const LEN: usize> Held<LEN> {
    #[inline(always)]
    fn load(block: &[[u8; 32]; LEN]) -> Self {
        let mut vectors = [[0; 4]; LEN];
        for (vector, bytes) in vectors.iter_mut().zip(block) {
            *vector = from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
        }
        #[cfg(all(target_env = "sgx", target_feature = "avx2"))]
        #[allow(unsafe_code, reason = "a vector kernel")]
        // SAFETY: both types are any 32 bytes, and the empty assembly only pins one to a register.
        unsafe {
            use std::arch::x86_64::{__m256i, _mm_lfence};
            for vector in &mut vectors {
                let mut register = std::mem::transmute::<[u64; 4], __m256i>(*vector);
                std::arch::asm!("/* {} */", inout(ymm_reg) register, options(nostack, preserves_flags));
                *vector = std::mem::transmute::<__m256i, [u64; 4]>(register);
            }
            // The compiler adds no fence for a load that has one after it.
            _mm_lfence();
        }
        Self(vectors)
    }

    #[inline(always)]
    fn bits_from(&self, start: usize) -> u64 {
        let words = self.0.as_flattened();
        let word = |index: usize| u128::from(words.get(start / 64 + index).copied().unwrap_or(0));
        ((word(0) | word(1) << 64) >> (start % 64)) as u64
    }
}
