//! One hop's layer of onion encryption, in whichever form the handshake agreed.

mod cache;
mod cgo;
mod tor1;

use tor_cell::chancell::{ChanCmd, RawCellBody};
use tor_cell::relaycell::msg::SendmeTag;

pub(crate) use cache::KeyCache;
use cgo::Direction;
pub(crate) use tor1::Layer;

use super::message::Format;

/// A value that only the two ends of a hop know, by which an onion service binds its signature to
/// one circuit. The specification calls it KH.
pub(crate) type Binding = [u8; 20];

/// Each holds the forward direction, then the backward one.
pub(crate) enum Cipher {
    Tor1([Layer; 2]),
    Cgo([Direction; 2]),
}

impl Cipher {
    /// Enough key material for either cipher and the binding.
    pub(crate) const SEED_LEN: usize = 2 * cgo::SEED_LEN + size_of::<Binding>();

    pub(crate) fn new(format: Format, seed: &[u8; Self::SEED_LEN]) -> (Self, Binding) {
        let (cipher, used) = match format {
            Format::V0 => (Self::Tor1(Layer::pair(seed)), tor1::SEED_LEN),
            Format::V1 => {
                let (halves, _) = seed.as_chunks();
                (
                    Self::Cgo([0, 1].map(|side| Direction::new(&halves[side]))),
                    2 * cgo::SEED_LEN,
                )
            }
        };
        (cipher, std::array::from_fn(|at| seed[used + at]))
    }

    /// The layout of the messages inside.
    #[inline]
    pub(crate) fn format(&self) -> Format {
        match self {
            Self::Tor1(_) => Format::V0,
            Self::Cgo(_) => Format::V1,
        }
    }

    /// Removes our layer from a cell that the client sent. Gives a tag if the cell is for us.
    #[inline]
    pub(crate) fn decrypt(
        &mut self,
        cache: &mut KeyCache,
        command: ChanCmd,
        cell: &mut RawCellBody,
    ) -> Option<SendmeTag> {
        match self {
            Self::Tor1([forward, _]) => forward.open(cache, cell),
            Self::Cgo([forward, _]) => forward.open(cache, command, cell),
        }
    }

    /// Removes our layer from the first of some RELAY cells that the client sent, as far as they are
    /// surely for later hops, and says how many. The rest are as they came.
    #[inline]
    pub(crate) fn peel(&mut self, cache: &mut KeyCache, cells: &mut [RawCellBody]) -> usize {
        match self {
            Self::Tor1([forward, _]) => forward.peel(cache, cells),
            Self::Cgo([forward, _]) => forward.peel(cache, cells),
        }
    }

    /// Adds our layer to cells on their way to the client.
    #[inline]
    pub(crate) fn encrypt(&mut self, cache: &mut KeyCache, cells: &mut [RawCellBody]) {
        match self {
            Self::Tor1([_, backward]) => backward.pass(cache, cells.as_flattened_mut()),
            Self::Cgo([_, backward]) => backward.pass(cache, cells),
        }
    }

    /// Marks a cell as ours and encrypts it.
    #[inline]
    pub(crate) fn originate(&mut self, cache: &mut KeyCache, cell: &mut RawCellBody) -> SendmeTag {
        match self {
            Self::Tor1([_, backward]) => backward.seal(cache, cell),
            Self::Cgo([_, backward]) => backward.seal(cell),
        }
    }
}
