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

/// Four keys and a nonce.
const SEED_BLOCKS: usize = 5;
pub(super) const SEED_LEN: usize = 16 * SEED_BLOCKS;
/// The key stream that covers a cell behind its tag. The next seed follows it.
const BODY_BLOCKS: usize = 31;

pub(crate) struct Direction {
    /// The tweakable block cipher ET, for a cell's first 16 bytes.
    tag_cipher: Aes128Enc,
    tag_hash: Polyval,
    /// The PRF, for the rest.
    stream_cipher: Aes128Enc,
    stream_hash: Polyval,
    /// What the tag of a cell that starts or ends here decrypts to.
    nonce: u128,
    /// The last cell's tag, which chains the cells together.
    last_tag: u128,
}

impl Direction {
    pub(super) fn new(seed: &[u8; SEED_LEN]) -> Self {
        let (blocks, _) = seed.as_chunks::<16>();
        Self {
            tag_cipher: Aes128Enc::new(&blocks[0].into()),
            tag_hash: Polyval::new(&blocks[1].into()),
            stream_cipher: Aes128Enc::new(&blocks[2].into()),
            stream_hash: Polyval::new(&blocks[3].into()),
            nonce: u128::from_ne_bytes(blocks[4]),
            last_tag: 0,
        }
    }

    #[inline]
    pub(super) fn open(&mut self, command: ChanCmd, cell: &mut RawCellBody) -> Option<SendmeTag> {
        let as_sent = tag_of(cell);
        self.encrypt_tag(command, cell);
        if bool::from(self.last_tag.ct_eq(&self.nonce)) {
            self.encrypt_body_and_rekey(cell);
            Some(as_sent.to_ne_bytes().into())
        } else {
            self.encrypt_body::<BODY_BLOCKS>(cell);
            None
        }
    }

    #[inline]
    pub(super) fn pass(&mut self, cell: &mut RawCellBody) {
        self.encrypt_tag(ChanCmd::RELAY, cell);
        self.encrypt_body::<BODY_BLOCKS>(cell);
    }

    #[inline]
    pub(super) fn seal(&mut self, cell: &mut RawCellBody) -> SendmeTag {
        cell[..16].copy_from_slice(&self.nonce.to_ne_bytes());
        self.encrypt_tag(ChanCmd::RELAY, cell);
        self.encrypt_body_and_rekey(cell);
        self.last_tag.to_ne_bytes().into()
    }

    #[inline]
    fn encrypt_tag(&mut self, command: ChanCmd, cell: &mut RawCellBody) {
        let mut tweak = [[0; 16]; 32];
        let bytes = tweak.as_flattened_mut();
        bytes[..16].copy_from_slice(&self.last_tag.to_ne_bytes());
        bytes[16] = command.into();
        bytes[17..510].copy_from_slice(&cell[16..]);
        let mask = hash(&self.tag_hash, Block::cast_slice_from_core(&tweak));

        let mut block = Block::from((tag_of(cell) ^ mask).to_ne_bytes());
        self.tag_cipher.encrypt_block(&mut block);
        self.last_tag = u128::from_ne_bytes(block.into()) ^ mask;
        cell[..16].copy_from_slice(&self.last_tag.to_ne_bytes());
    }

    /// Gives the key stream, of which the cell has used the start.
    #[inline]
    fn encrypt_body<const N: usize>(&mut self, cell: &mut RawCellBody) -> [[u8; 16]; N] {
        let start = hash(&self.stream_hash, &[self.last_tag.to_ne_bytes().into()]);
        let start = u128::from_le_bytes(start.to_ne_bytes()) & !(0x3f << 120);
        // The counter is the low six bits of the last byte.
        let mut stream = std::array::from_fn(|at| (start | (at as u128) << 120).to_le_bytes());
        self.stream_cipher
            .encrypt_blocks(Block::cast_slice_from_core_mut(&mut stream));
        cell[16..]
            .iter_mut()
            .zip(stream.as_flattened())
            .for_each(|(byte, key)| *byte ^= key);
        stream
    }

    /// The update's nonce is this cell's own tag, so one run of the key stream serves both.
    #[inline]
    fn encrypt_body_and_rekey(&mut self, cell: &mut RawCellBody) {
        let [.., a, b, c, d, nonce] = self.encrypt_body::<{ BODY_BLOCKS + SEED_BLOCKS }>(cell);
        self.tag_cipher = Aes128Enc::new(&a.into());
        self.tag_hash = Polyval::new(&b.into());
        self.stream_cipher = Aes128Enc::new(&c.into());
        self.stream_hash = Polyval::new(&d.into());
        self.nonce = u128::from_ne_bytes(nonce);
    }
}

#[inline]
fn tag_of(cell: &RawCellBody) -> u128 {
    u128::from_ne_bytes(std::array::from_fn(|at| cell[at]))
}

#[inline]
fn hash(key: &Polyval, blocks: &[Block]) -> u128 {
    let mut state = key.clone();
    state.update(blocks);
    u128::from_ne_bytes(state.finalize().into())
}
