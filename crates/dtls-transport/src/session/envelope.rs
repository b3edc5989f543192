//! The wrapping of DTLS's own messages.
//!
//! A handshake is open to anyone who can send a datagram: a forged alert ends it, and a replayed
//! hello draws a reply. A MAC and a counter keep both from it, and one size hides what is inside.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::{Offer, Token};

pub(crate) const LEN: usize = 1200;
/// No DTLS record starts with it.
pub(crate) const MARK: u8 = 1;
const HEADER_LEN: usize = 8 + 1 + 4 + 2;
const MAC_LEN: usize = 16;
pub(crate) const CAPACITY: usize = LEN - HEADER_LEN - MAC_LEN;

/// Each direction is under the token and the key of the end that receives it.
pub(crate) struct Envelopes {
    ours: Offer,
    theirs: Offer,
    sent: u32,
    received: u32,
}

impl Envelopes {
    pub(crate) fn new(ours: &Offer, theirs: &Offer) -> Self {
        Self {
            ours: ours.clone(),
            theirs: theirs.clone(),
            sent: 0,
            received: 0,
        }
    }

    pub(crate) fn theirs(&self) -> &Offer {
        &self.theirs
    }

    pub(crate) fn token(&self) -> Token {
        self.ours.token
    }

    pub(crate) fn seal(&mut self, records: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        self.sent = self.sent.saturating_add(1);
        out.extend(self.theirs.token.0);
        out.push(MARK);
        out.extend(self.sent.to_be_bytes());
        out.extend((records.len() as u16).to_be_bytes());
        out.extend_from_slice(records);
        out.resize(start + LEN - MAC_LEN, 0);
        let tag = mac(&self.theirs, &out[start..]).finalize().into_bytes();
        out.extend_from_slice(&tag[..MAC_LEN]);
    }

    /// The records, if the envelope is the peer's and newer than its last.
    pub(crate) fn open<'a>(&mut self, datagram: &'a [u8]) -> Option<&'a [u8]> {
        let (signed, tag) = <&[u8; LEN]>::try_from(datagram)
            .ok()?
            .split_at(LEN - MAC_LEN);
        let (&[.., MARK, a, b, c, d, high, low], rest) =
            signed.split_first_chunk::<HEADER_LEN>()?
        else {
            return None;
        };
        let number = Some(u32::from_be_bytes([a, b, c, d])).filter(|&new| new > self.received)?;
        mac(&self.ours, signed).verify_truncated_left(tag).ok()?;
        self.received = number;
        rest.get(..u16::from_be_bytes([high, low]).into())
    }
}

fn mac(offer: &Offer, bytes: &[u8]) -> Hmac<Sha256> {
    let mut key = [0; 64];
    key[..32].copy_from_slice(&offer.key);
    Hmac::<Sha256>::new(&key.into()).chain_update(bytes)
}
