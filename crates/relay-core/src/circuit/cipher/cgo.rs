//! Counter Galois Onion with AES-128 (proposal 359).
//!
//! A relay runs the wide-block cipher UIV+ forwards in both directions. A change to any bit of a
//! cell garbles all of it and every later cell, and each cell that starts or ends here replaces
//! the keys.

use std::mem::ManuallyDrop;

use aes::{Aes128Enc, Block};
use cipher::{BlockCipherEncrypt, KeyInit};
use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use subtle::ConstantTimeEq;
use tor_cell::chancell::{ChanCmd, RawCellBody};
use tor_cell::relaycell::msg::SendmeTag;
use zeroize::Zeroizing;

use super::KeyCache;
use super::cache::{Hint, overwrite};

/// Four keys and a nonce.
const SEED_BLOCKS: usize = 5;
pub(super) const SEED_LEN: usize = 16 * SEED_BLOCKS;
/// The key stream that covers a cell behind its tag. The next seed follows it.
const BODY_BLOCKS: usize = 31;
/// AES takes eight blocks side by side, and what is left over one at a time.
const ROUND_BLOCKS: usize = BODY_BLOCKS.next_multiple_of(8);

type Keys = [u128; 4];

pub(crate) struct Direction {
    keys: Zeroizing<Keys>,
    /// What the tag of a cell that starts or ends here decrypts to.
    nonce: u128,
    /// The last cell's tag, which chains the cells together.
    last_tag: u128,
    hint: Hint,
    /// Whether the last cell replaced the keys. The next is then likely to, so they are not cached.
    is_rekeyed: bool,
}

/// A direction's keys, expanded.
pub(super) struct Schedule {
    /// The tweakable block cipher ET, for a cell's first 16 bytes.
    tag_cipher: Aes128Enc,
    tag_hash: Polyval,
    /// The PRF, for the rest.
    stream_cipher: Aes128Enc,
    stream_hash: Polyval,
}

impl Direction {
    pub(super) fn new(seed: &[u8; SEED_LEN]) -> Self {
        let (blocks, _) = seed.as_chunks::<16>();
        let [keys @ .., nonce]: [u128; SEED_BLOCKS] =
            std::array::from_fn(|at| u128::from_ne_bytes(blocks[at]));
        Self {
            keys: keys.into(),
            nonce,
            last_tag: 0,
            hint: Hint::default(),
            is_rekeyed: true,
        }
    }

    #[inline]
    pub(super) fn open(
        &mut self,
        cache: &mut KeyCache,
        command: ChanCmd,
        cell: &mut RawCellBody,
    ) -> Option<SendmeTag> {
        let as_sent = tag_of(cell);
        let is_ours = self.transform(cache, command, cell);
        is_ours.then(|| as_sent.to_ne_bytes().into())
    }

    #[inline]
    pub(super) fn peel(&mut self, cache: &mut KeyCache, cells: &mut [RawCellBody]) -> usize {
        let schedule = self.cached(cache);
        for (count, cell) in cells.iter_mut().enumerate() {
            let (last_tag, as_sent) = (self.last_tag, tag_of(cell));
            self.encrypt_tag(schedule, ChanCmd::RELAY, cell);
            if self.has_met_nonce() {
                self.last_tag = last_tag;
                cell[..16].copy_from_slice(&as_sent.to_ne_bytes());
                return count;
            }
            self.encrypt_body::<ROUND_BLOCKS>(schedule, cell);
        }
        cells.len()
    }

    #[inline]
    pub(super) fn pass(&mut self, cache: &mut KeyCache, cells: &mut [RawCellBody]) {
        let schedule = self.cached(cache);
        for cell in cells {
            self.encrypt_tag(schedule, ChanCmd::RELAY, cell);
            self.encrypt_body::<ROUND_BLOCKS>(schedule, cell);
        }
    }

    pub(super) fn seal(&mut self, cell: &mut RawCellBody) -> SendmeTag {
        let schedule = &mut Schedule::new(&self.keys);
        cell[..16].copy_from_slice(&self.nonce.to_ne_bytes());
        self.encrypt_tag(schedule, ChanCmd::RELAY, cell);
        self.encrypt_body_and_rekey(schedule, cell);
        self.last_tag.to_ne_bytes().into()
    }

    /// Says whether the cell ends here.
    fn transform(
        &mut self,
        cache: &mut KeyCache,
        command: ChanCmd,
        cell: &mut RawCellBody,
    ) -> bool {
        let schedule = match std::mem::take(&mut self.is_rekeyed) {
            true => &mut *Schedule::new(&self.keys),
            false => self.cached(cache),
        };
        self.encrypt_tag(schedule, command, cell);
        let is_ours = self.has_met_nonce();
        if is_ours {
            self.encrypt_body_and_rekey(schedule, cell);
        } else {
            self.encrypt_body::<ROUND_BLOCKS>(schedule, cell);
        }
        is_ours
    }

    #[inline]
    fn has_met_nonce(&self) -> bool {
        self.last_tag.ct_eq(&self.nonce).into()
    }

    #[inline]
    fn cached<'a>(&mut self, cache: &'a mut KeyCache) -> &'a mut Schedule {
        let new = || ManuallyDrop::into_inner(Schedule::new(&self.keys));
        (cache.schedules).find(&mut self.hint, new, |schedule| overwrite(schedule, new()))
    }

    #[inline]
    fn encrypt_tag(&mut self, schedule: &mut Schedule, command: ChanCmd, cell: &mut RawCellBody) {
        let mut tweak = [[0; 16]; 32];
        let bytes = tweak.as_flattened_mut();
        bytes[..16].copy_from_slice(&self.last_tag.to_ne_bytes());
        bytes[16] = command.into();
        // With a known length, the compiler would load each block alone, with a fence against LVI.
        let body = std::hint::black_box(&cell[16..]);
        bytes[17..][..body.len()].copy_from_slice(body);
        let mask = hash(&mut schedule.tag_hash, Block::cast_slice_from_core(&tweak));

        let mut block = Block::from((tag_of(cell) ^ mask).to_ne_bytes());
        schedule.tag_cipher.encrypt_block(&mut block);
        self.last_tag = u128::from_ne_bytes(block.into()) ^ mask;
        cell[..16].copy_from_slice(&self.last_tag.to_ne_bytes());
    }

    /// Gives the key stream, of which the cell has used the start.
    #[inline]
    fn encrypt_body<const N: usize>(
        &self,
        schedule: &mut Schedule,
        cell: &mut RawCellBody,
    ) -> [[u8; 16]; N] {
        let tag = [self.last_tag.to_ne_bytes().into()];
        let start = hash(&mut schedule.stream_hash, &tag);
        let start = u128::from_le_bytes(start.to_ne_bytes()) & !(0x3f << 120);
        // The counter is the low six bits of the last byte.
        let mut stream = std::array::from_fn(|at| (start | (at as u128) << 120).to_le_bytes());
        schedule
            .stream_cipher
            .encrypt_blocks(Block::cast_slice_from_core_mut(&mut stream));
        cell[16..]
            .iter_mut()
            .zip(stream.as_flattened())
            .for_each(|(byte, key)| *byte ^= key);
        stream
    }

    /// The update's nonce is this cell's own tag, so one run of the key stream serves both.
    #[inline]
    fn encrypt_body_and_rekey(&mut self, schedule: &mut Schedule, cell: &mut RawCellBody) {
        let [.., a, b, c, d, nonce] =
            self.encrypt_body::<{ BODY_BLOCKS + SEED_BLOCKS }>(schedule, cell);
        let number = u128::from_ne_bytes;
        *self.keys = [number(a), number(b), number(c), number(d)];
        self.nonce = number(nonce);
        (self.hint, self.is_rekeyed) = (Hint::default(), true);
    }
}

impl Schedule {
    /// On the stack, the next one overwrites it. Its destructor would take longer than a cell does.
    #[inline(always)]
    fn new(keys: &Keys) -> ManuallyDrop<Self> {
        let key = |at: usize| Block::from(keys[at].to_ne_bytes());
        ManuallyDrop::new(Self {
            tag_cipher: Aes128Enc::new(&key(0)),
            tag_hash: Polyval::new(&key(1)),
            stream_cipher: Aes128Enc::new(&key(2)),
            stream_hash: Polyval::new(&key(3)),
        })
    }
}

#[inline]
fn tag_of(cell: &RawCellBody) -> u128 {
    u128::from_ne_bytes(std::array::from_fn(|at| cell[at]))
}

#[inline]
fn hash(state: &mut Polyval, blocks: &[Block]) -> u128 {
    state.update(blocks);
    u128::from_ne_bytes(state.finalize_reset().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_stops_at_our_own_cell_and_leaves_it_as_it_came() {
        let (cache, cells) = (&mut KeyCache::default(), [1, 2, 3, 4].map(|it| [it; 509]));
        let [mut ahead, mut alone, mut together] = [(); 3].map(|()| Direction::new(&[5; _]));
        ahead.peel(cache, &mut cells[..3].to_vec());
        (alone.nonce, together.nonce) = (ahead.last_tag, ahead.last_tag);

        let (mut expected, mut run) = (cells, cells);
        let tags = (expected.each_mut()).map(|cell| alone.open(cache, ChanCmd::RELAY, cell));
        assert_eq!(tags.map(|tag| tag.is_some()), [false, false, true, false]);
        assert_eq!(together.peel(cache, &mut run), 2);
        assert_eq!(run[2..], cells[2..]);
        assert_eq!(together.open(cache, ChanCmd::RELAY, &mut run[2]), tags[2]);
        assert_eq!(together.peel(cache, &mut run[3..]), 1);
        assert_eq!(run, expected);
    }
}
