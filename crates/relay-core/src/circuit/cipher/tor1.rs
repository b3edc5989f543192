//! The original cell cipher: AES-CTR with a running SHA-1 digest (tor-spec §5.5).

use cipher::{KeyIvInit, StreamCipher};
use digest::Digest;
use subtle::ConstantTimeEq;
use tor_cell::chancell::RawCellBody;
use tor_cell::relaycell::msg::SendmeTag;
use tor_llcrypto::cipher::aes::Aes128Ctr;
use tor_llcrypto::d::Sha1;

use super::Cipher;

pub(super) const SEED_LEN: usize = 2 * 20 + 2 * 16;
const RECOGNIZED: std::ops::Range<usize> = 1..3;
const DIGEST: std::ops::Range<usize> = 5..9;

/// One direction.
pub(crate) struct Layer {
    stream: Aes128Ctr,
    digest: Sha1,
}

impl Layer {
    /// The forward and the backward layer (tor-spec §5.2.2).
    pub(crate) fn pair(seed: &[u8; Cipher::SEED_LEN]) -> [Self; 2] {
        [0, 1].map(|side| {
            let key: [u8; 16] = std::array::from_fn(|at| seed[40 + 16 * side + at]);
            Self {
                stream: Aes128Ctr::new(&key.into(), &[0; 16].into()),
                digest: Sha1::new_with_prefix(&seed[20 * side..][..20]),
            }
        })
    }

    #[inline]
    pub(crate) fn pass(&mut self, cell: &mut RawCellBody) {
        self.stream.apply_keystream(cell);
    }

    #[inline]
    pub(crate) fn seal(&mut self, cell: &mut RawCellBody) -> SendmeTag {
        self.digest.update(&cell[..]);
        let digest: [u8; 20] = self.digest.clone().finalize().into();
        cell[DIGEST].copy_from_slice(&digest[..4]);
        self.stream.apply_keystream(cell);
        digest.into()
    }

    #[inline]
    pub(crate) fn open(&mut self, cell: &mut RawCellBody) -> Option<SendmeTag> {
        self.stream.apply_keystream(cell);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_that_only_looks_recognized_passes_unchanged() {
        let seed = [5; Cipher::SEED_LEN];
        let ([mut relay, _], [mut client, _]) = (Layer::pair(&seed), Layer::pair(&seed));
        let mut for_later_hop = [0xee; 509];
        for_later_hop[RECOGNIZED].fill(0);

        let mut cell = for_later_hop;
        client.pass(&mut cell);
        assert_eq!(relay.open(&mut cell), None);
        assert_eq!(cell, for_later_hop);

        let mut cell = [0; 509];
        let tag = client.seal(&mut cell);
        assert_eq!(relay.open(&mut cell), Some(tag));
    }
}
