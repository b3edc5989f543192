//! What two relays say inside TLS to upgrade their channel (`docs/dtls-transport.md`).
//!
//! It travels in PADDING cells, which every relay that knows nothing of it drops.

use dtls_transport::Offer;
use tor_cell::chancell::{CELL_DATA_LEN, RawCellBody};

const MAGIC: &[u8; 8] = b"TorDTLS1";

#[derive(Debug)]
pub(super) enum Proposal {
    /// With the sender's UDP port. Whoever dialled sends the first, and the other answers.
    Offer(u16, Offer),
    /// The sender has given the session up, or refuses to start it.
    End,
}

impl Proposal {
    pub(super) fn parse(body: &RawCellBody) -> Option<Self> {
        match body.strip_prefix(MAGIC)? {
            [1, high, low, offer @ ..] => {
                let port = Some(u16::from_be_bytes([*high, *low])).filter(|&port| port != 0)?;
                Some(Self::Offer(port, Offer::from_bytes(offer)?))
            }
            [2, ..] => Some(Self::End),
            _ => None,
        }
    }

    pub(super) fn to_body(&self) -> RawCellBody {
        let bytes = match self {
            Self::Offer(port, offer) => {
                [MAGIC, &[1][..], &port.to_be_bytes(), &offer.to_bytes()].concat()
            }
            Self::End => [MAGIC, &[2][..]].concat(),
        };
        let mut body = [0; CELL_DATA_LEN];
        body[..bytes.len()].copy_from_slice(&bytes);
        body
    }
}
