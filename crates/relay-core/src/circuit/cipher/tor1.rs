//! The original cell cipher: AES-CTR with a running SHA-1 digest (tor-spec §5.5).

use aes::{Aes128Enc, Block};
use cipher::{KeyIvInit, StreamCipherCore, StreamCipherSeekCore};
use digest::Digest;
use subtle::ConstantTimeEq;
use tor_cell::chancell::RawCellBody;
use tor_cell::relaycell::msg::SendmeTag;
use tor_llcrypto::d::Sha1;
use zeroize::{Zeroize, Zeroizing};

use super::cache::{Hint, overwrite};
use super::{Cipher, KeyCache};

pub(super) const SEED_LEN: usize = 2 * 20 + 2 * 16;
const RECOGNIZED: std::ops::Range<usize> = 1..3;
const DIGEST: std::ops::Range<usize> = 5..9;
/// The blocks of key stream that are made at once: two cells' worth at first, which is what the
/// widest AES instructions take, and up to eight while the circuit stays busy.
const LEAST_BLOCKS: usize = 64;
const MOST_BLOCKS: usize = 256;

/// The count starts at zero, so its upper half stays so.
type Counter = ctr::CtrCore<Aes128Enc, ctr::flavors::Ctr64BE>;

/// One direction.
pub(crate) struct Layer {
    key: Zeroizing<u128>,
    /// In the key stream, in bytes.
    position: u64,
    hint: Hint,
    digest: Sha1,
}

/// A stretch of one key's stream.
pub(super) struct KeyStream {
    counter: Counter,
    /// The position of the first block.
    start: u64,
    blocks: usize,
    /// The blocks that have been made since the key came into the cache.
    made: usize,
    stream: [[u8; 16]; MOST_BLOCKS],
}

impl Layer {
    /// The forward and the backward layer (tor-spec §5.2.2).
    pub(crate) fn pair(seed: &[u8; Cipher::SEED_LEN]) -> [Self; 2] {
        [0, 1].map(|side| {
            let key = std::array::from_fn(|at| seed[40 + 16 * side + at]);
            Self {
                key: u128::from_ne_bytes(key).into(),
                position: 0,
                hint: Hint::default(),
                digest: Sha1::new_with_prefix(&seed[20 * side..][..20]),
            }
        })
    }

    #[inline]
    pub(crate) fn pass(&mut self, cache: &mut KeyCache, mut rest: &mut [u8]) {
        let key = &self.key;
        let stream = cache.streams.find(
            &mut self.hint,
            || KeyStream::new(**key),
            |stream| stream.rekey(**key),
        );
        while !rest.is_empty() {
            let pad = stream.at(self.position);
            let (part, later) = rest.split_at_mut(pad.len().min(rest.len()));
            part.iter_mut()
                .zip(pad)
                .for_each(|(byte, pad)| *byte ^= pad);
            self.position += part.len() as u64;
            rest = later;
        }
    }

    #[inline]
    pub(super) fn peel(&mut self, cache: &mut KeyCache, cells: &mut [RawCellBody]) -> usize {
        self.pass(cache, cells.as_flattened_mut());
        let is_foreign = |cell: &&RawCellBody| cell[RECOGNIZED] != [0, 0];
        let count = cells.iter().take_while(is_foreign).count();
        if let rest @ [_, ..] = cells[count..].as_flattened_mut() {
            let start = self.position - rest.len() as u64;
            self.position = start;
            self.pass(cache, rest);
            self.position = start;
        }
        count
    }

    #[inline]
    pub(crate) fn seal(&mut self, cache: &mut KeyCache, cell: &mut RawCellBody) -> SendmeTag {
        self.digest.update(&cell[..]);
        let digest: [u8; 20] = self.digest.clone().finalize().into();
        cell[DIGEST].copy_from_slice(&digest[..4]);
        self.pass(cache, cell);
        digest.into()
    }

    #[inline]
    pub(crate) fn open(
        &mut self,
        cache: &mut KeyCache,
        cell: &mut RawCellBody,
    ) -> Option<SendmeTag> {
        self.pass(cache, cell);
        if cell[RECOGNIZED] != [0, 0] {
            return None;
        }
        let claimed = [cell[5], cell[6], cell[7], cell[8]];
        cell[DIGEST].fill(0);
        let running = self.digest.clone().chain_update(&cell[..]);
        cell[DIGEST].copy_from_slice(&claimed);
        let digest: [u8; 20] = running.clone().finalize().into();
        let actual = [digest[0], digest[1], digest[2], digest[3]];
        // One cell in 65,536 for a later hop gets this far, and must leave the digest alone.
        bool::from(u32::from_ne_bytes(claimed).ct_eq(&u32::from_ne_bytes(actual))).then(|| {
            self.digest = running;
            digest.into()
        })
    }
}

impl KeyStream {
    #[cold]
    fn new(key: u128) -> Self {
        Self {
            counter: counter(key),
            start: 0,
            blocks: 0,
            made: 0,
            stream: [[0; 16]; _],
        }
    }

    fn rekey(&mut self, key: u128) {
        overwrite(&mut self.counter, counter(key));
        (self.blocks, self.made) = (0, 0);
    }

    /// At least one byte.
    #[inline]
    fn at(&mut self, position: u64) -> &[u8] {
        if position.wrapping_sub(self.start) >= 16 * self.blocks as u64 {
            self.make(position / 16);
        }
        &self.stream[..self.blocks].as_flattened()[(position - self.start) as usize..]
    }

    fn make(&mut self, block: u64) {
        (self.start, self.blocks) = (16 * block, self.made.max(LEAST_BLOCKS));
        self.made = MOST_BLOCKS.min(self.made + self.blocks);
        self.counter.set_block_pos(block);
        let blocks = Block::cast_slice_from_core_mut(&mut self.stream[..self.blocks]);
        self.counter.write_keystream_blocks(blocks);
    }
}

impl Drop for KeyStream {
    fn drop(&mut self) {
        self.stream.zeroize();
    }
}

#[inline]
fn counter(key: u128) -> Counter {
    Counter::new(&key.to_ne_bytes().into(), &[0; 16].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_that_only_looks_recognized_passes_unchanged() {
        let seed = [5; Cipher::SEED_LEN];
        let ([mut relay, _], [mut client, _]) = (Layer::pair(&seed), Layer::pair(&seed));
        let cache = &mut KeyCache::default();
        let mut for_later_hop = [0xee; 509];
        for_later_hop[RECOGNIZED].fill(0);

        let mut cell = for_later_hop;
        client.pass(cache, &mut cell);
        assert_eq!(relay.open(cache, &mut cell), None);
        assert_eq!(cell, for_later_hop);

        let mut cell = [0; 509];
        let tag = client.seal(cache, &mut cell);
        assert_eq!(relay.open(cache, &mut cell), Some(tag));
    }
}
