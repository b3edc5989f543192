//! Counter Galois Onion with AES-128 (proposal 359).
//!
//! A relay runs the wide-block cipher UIV+ forwards in both directions. A change to any bit of a
//! cell garbles all of it and every later cell, and each cell that starts or ends here replaces
//! the keys.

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
}

/// A direction's keys, expanded.
pub(super) struct Schedule {
    keys: Zeroizing<Keys>,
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
        }
    }

    #[inline]
    pub(super) fn open(
        &mut self,
        cache: &mut KeyCache,
        command: ChanCmd,
        cell: &mut RawCellBody,
    ) -> Option<SendmeTag> {
        let (schedule, as_sent) = (self.schedule(cache), tag_of(cell));
        self.encrypt_tag(schedule, command, cell);
        if bool::from(self.last_tag.ct_eq(&self.nonce)) {
            self.encrypt_body_and_rekey(schedule, cell);
            Some(as_sent.to_ne_bytes().into())
        } else {
            self.encrypt_body::<ROUND_BLOCKS>(schedule, cell);
            None
        }
    }

    #[inline]
    pub(super) fn pass(&mut self, cache: &mut KeyCache, cell: &mut RawCellBody) {
        let schedule = self.schedule(cache);
        self.encrypt_tag(schedule, ChanCmd::RELAY, cell);
        self.encrypt_body::<ROUND_BLOCKS>(schedule, cell);
    }

    #[inline]
    pub(super) fn seal(&mut self, cache: &mut KeyCache, cell: &mut RawCellBody) -> SendmeTag {
        let schedule = self.schedule(cache);
        cell[..16].copy_from_slice(&self.nonce.to_ne_bytes());
        self.encrypt_tag(schedule, ChanCmd::RELAY, cell);
        self.encrypt_body_and_rekey(schedule, cell);
        self.last_tag.to_ne_bytes().into()
    }

    #[inline]
    fn schedule<'a>(&mut self, cache: &'a mut KeyCache) -> &'a mut Schedule {
        let keys = &*self.keys;
        let differences = |other: &Keys| (0..4).fold(0, |bits, at| bits | keys[at] ^ other[at]);
        cache.schedules.find(
            &mut self.hint,
            |schedule| differences(&schedule.keys) == 0,
            || Schedule::new(keys),
            |schedule| schedule.rekey(keys),
        )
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
        *self.keys = [a, b, c, d].map(u128::from_ne_bytes);
        self.nonce = u128::from_ne_bytes(nonce);
        schedule.rekey(&self.keys);
    }
}

impl Schedule {
    #[cold]
    fn new(keys: &Keys) -> Self {
        let [a, b, c, d] = keys.map(u128::to_ne_bytes);
        Self {
            keys: (*keys).into(),
            tag_cipher: Aes128Enc::new(&a.into()),
            tag_hash: Polyval::new(&b.into()),
            stream_cipher: Aes128Enc::new(&c.into()),
            stream_hash: Polyval::new(&d.into()),
        }
    }

    fn rekey(&mut self, keys: &Keys) {
        let [a, b, c, d] = keys.map(u128::to_ne_bytes);
        *self.keys = *keys;
        overwrite(&mut self.tag_cipher, Aes128Enc::new(&a.into()));
        overwrite(&mut self.tag_hash, Polyval::new(&b.into()));
        overwrite(&mut self.stream_cipher, Aes128Enc::new(&c.into()));
        overwrite(&mut self.stream_hash, Polyval::new(&d.into()));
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
