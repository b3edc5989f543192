//! Reads a link's signing key as it passes, since `tor-proto` checks that key and does not show it.

use std::io;
use std::sync::Arc;

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::{Body, Certs};
use tor_cert::CertType;

/// Room for the longest CERTS cell, and some padding.
const LONGEST_OPENING: usize = 80 * 1024;

/// Says whether the relay with this Ed25519 identity may use this signing key.
pub(crate) type Judge = Arc<dyn Fn(&[u8; 32], &[u8; 32]) -> bool + Send + Sync>;

pub(crate) struct LinkCheck {
    judge: Judge,
    opening: Vec<u8>,
}

impl LinkCheck {
    pub(crate) fn new(judge: Judge) -> Self {
        Self {
            judge,
            opening: Vec::new(),
        }
    }

    /// Takes the responder's next bytes, and says whether its keys have now been accepted. The
    /// handshake takes only one CERTS cell, so these are the keys that it goes on to verify.
    pub(crate) fn passes(&mut self, bytes: &[u8]) -> io::Result<bool> {
        self.opening.extend(bytes);
        let is_accepted = match certs_body(&self.opening) {
            None if self.opening.len() <= LONGEST_OPENING => return Ok(false),
            body => body
                .flatten()
                .and_then(keys)
                .is_some_and(|[identity, signing]| (self.judge)(&identity, &signing)),
        };
        is_accepted
            .then_some(true)
            .ok_or_else(|| io::Error::other("its signing key is not the quoted one"))
    }
}

/// `None` until it is whole, and `Some(None)` if a cell is out of place.
fn certs_body(mut bytes: &[u8]) -> Option<Option<&[u8]>> {
    // VERSIONS has a circuit id of two bytes, and what follows one of four.
    let mut id_len = 2;
    loop {
        let (&[command, high, low], rest) = bytes.get(id_len..)?.split_first_chunk()?;
        let (command, len) = (ChanCmd::from(command), u16::from_be_bytes([high, low]));
        if !matches!(
            (id_len, command),
            (2, ChanCmd::VERSIONS) | (4, ChanCmd::VPADDING | ChanCmd::CERTS)
        ) {
            return Some(None);
        }
        let (body, rest) = rest.split_at_checked(len.into())?;
        if command == ChanCmd::CERTS {
            return Some(Some(body));
        }
        (bytes, id_len) = (rest, 4);
    }
}

fn keys(body: &[u8]) -> Option<[[u8; 32]; 2]> {
    let certs = Certs::decode_from_reader(&mut tor_bytes::Reader::from_slice(body)).ok()?;
    let certificate = certs.parse_ed_cert(CertType::IDENTITY_V_SIGNING).ok()?;
    let certificate = certificate.should_have_signing_key().ok()?;
    let signing = certificate.peek_subject_key().as_ed25519()?;
    Some([*certificate.peek_signing_key(), *signing].map(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// VERSIONS, VPADDING and CERTS, for the identity 1…1 and this signing key.
    fn opening(signing: u8) -> Vec<u8> {
        let certificate = [
            &[1, 4, 0, 9, 0, 0, 1][..],
            &[signing; 32],
            &[1, 0, 32, 4, 0],
            &[1; 32],
            &[0; 64],
        ]
        .concat();
        let len = certificate.len() as u8;
        [
            &[0, 0, 7, 0, 2, 0, 5][..],
            &[0, 0, 0, 0, 128, 0, 1, 0],
            &[0, 0, 0, 0, 129, 0, len + 4, 1, 4, 0, len],
            &certificate,
        ]
        .concat()
    }

    fn verdict(bytes: &[u8], piece: usize) -> Option<bool> {
        let mut check = LinkCheck::new(Arc::new(|identity, signing| {
            (*identity, *signing) == ([1; 32], [2; 32])
        }));
        bytes.chunks(piece).find_map(|piece| {
            check
                .passes(piece)
                .map_or(Some(false), |passes| passes.then_some(true))
        })
    }

    #[test]
    fn only_the_judged_key_passes_however_the_bytes_are_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let piece = rng.usize(1..200);
            assert_eq!(verdict(&opening(2), piece), Some(true));
            assert_eq!(
                verdict(&[opening(3), opening(2)].concat(), piece),
                Some(false)
            );
            let mut damaged = opening(3);
            damaged[rng.usize(..40)] = rng.u8(..);
            assert_ne!(verdict(&damaged, piece), Some(true));
        }
    }

    #[test]
    fn endless_padding_is_refused() {
        let padding = [0, 0, 0, 0, 128, 0, 0].repeat(LONGEST_OPENING / 6);
        assert_eq!(
            verdict(&[&opening(2)[..7], &padding].concat(), 16_384),
            Some(false)
        );
    }
}
