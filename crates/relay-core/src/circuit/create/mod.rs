//! The relay's side of the handshakes that make a circuit (tor-spec §5.1).

mod ntor;
mod ntor_v3;

use std::sync::Arc;

use digest::Digest;
use rand::RngExt;
use tor_cell::chancell::msg::{
    AnyChanMsg, Create2, CreateFast, Created2, CreatedFast, HandshakeType,
};
use tor_cell::relaycell::extend::{CcResponse, CircRequestExt, CircResponseExt};
use tor_llcrypto::d::Sha1;
use tor_llcrypto::pk::curve25519::{EphemeralSecret, PublicKey, SharedSecret};
use zeroize::Zeroizing;

use super::Cipher;
use crate::Keys;
use crate::context::Context;
use crate::params::Params;

/// `cc_alg`'s value for Vegas.
const VEGAS: u32 = 2;

type Seed = Zeroizing<[u8; Cipher::SEED_LEN]>;

/// A CREATE2 cell, with all that a job needs to answer it.
pub(crate) struct Onionskin {
    request: Create2,
    keys: Keys,
    params: Arc<Params>,
}

/// A finished handshake.
pub(crate) struct Created {
    pub(super) reply: AnyChanMsg,
    pub(super) cipher: Cipher,
    /// Set if congestion control was agreed.
    pub(super) sendme_increment: Option<u8>,
}

#[cfg(any(test, feature = "testing"))]
impl Created {
    /// A handshake's outcome without the handshake.
    pub(crate) fn for_tests(seed: &[u8; Cipher::SEED_LEN], sendme_increment: Option<u8>) -> Self {
        Self {
            reply: Created2::new([]).into(),
            cipher: Cipher::new(seed),
            sendme_increment,
        }
    }
}

impl Onionskin {
    pub(crate) fn new(cx: &Context, request: Create2) -> Self {
        Self {
            request,
            keys: cx.keys.clone(),
            params: cx.params.clone(),
        }
    }

    pub(crate) fn answer(self) -> Option<Created> {
        let mut sendme_increment = None;
        let (reply, seed) = match self.request.handshake_type() {
            HandshakeType::NTOR => ntor::answer(&self.keys, self.request.body())?,
            HandshakeType::NTOR_V3 => ntor_v3::answer(&self.keys, self.request.body(), |asked| {
                let (reply, increment) = negotiate(&self.params, asked)?;
                sendme_increment = increment;
                Some(reply)
            })?,
            _ => return None,
        };
        Some(Created {
            reply: Created2::new(reply).into(),
            cipher: Cipher::new(&seed),
            sendme_increment,
        })
    }
}

/// Answers ntor-v3's extensions, and gives the SENDME increment if congestion control is agreed.
fn negotiate(params: &Params, asked: &[u8]) -> Option<(Vec<u8>, Option<u8>)> {
    let mut increment = None;
    // Some clients send nothing at all in place of an empty list.
    for extension in if asked.is_empty() {
        Vec::new()
    } else {
        CircRequestExt::decode(asked).ok()?
    } {
        match extension {
            CircRequestExt::CcRequest(_) if params.cc_algorithm == VEGAS => {
                increment = Some(params.sendme_increment as u8);
            }
            // We advertise no protocol that can be asked for, and to go on without it would
            // leave the two ends speaking differently.
            CircRequestExt::SubprotocolRequest(_) => return None,
            _ => {}
        }
    }
    let granted =
        increment.map(|increment| CircResponseExt::CcResponse(CcResponse::new(increment)));
    let mut reply = Vec::new();
    CircResponseExt::write_many_onto(granted.as_slice(), &mut reply).ok()?;
    Some((reply, increment))
}

/// CREATE_FAST costs a few hashes, and needs no job (tor-spec §5.1.5).
pub(crate) fn answer_fast(cx: &mut Context, request: &CreateFast) -> Created {
    let ours = Zeroizing::new(cx.rng.random::<[u8; 20]>());
    let (proof, seed) = kdf_tor(request.handshake(), &*ours);
    Created {
        reply: CreatedFast::new([*ours, proof].concat()).into(),
        cipher: Cipher::new(&seed),
        sendme_increment: None,
    }
}

/// The proof of the key and the seed that follow from both halves of CREATE_FAST (§5.2.1).
fn kdf_tor(client: &[u8], relay: &[u8]) -> ([u8; 20], Seed) {
    let block = |index: u8| -> [u8; 20] {
        Sha1::new_with_prefix(client)
            .chain_update(relay)
            .chain_update([index])
            .finalize()
            .into()
    };
    let mut seed = Zeroizing::new([0; Cipher::SEED_LEN]);
    for (index, part) in (1..).zip(seed.chunks_mut(20)) {
        part.copy_from_slice(&block(index)[..part.len()]);
    }
    (block(0), seed)
}

/// The key exchange that both versions of ntor share, in the specification's letters.
struct Exchange {
    y: PublicKey,
    xy: SharedSecret,
    xb: SharedSecret,
}

impl Exchange {
    /// `b` is the onion key that the client named, and `x` is the client's own.
    fn new(keys: &Keys, b: &[u8; 32], x: &[u8; 32]) -> Option<Self> {
        let x = PublicKey::from(*x);
        let xb = keys.ntor_secret(b)?.diffie_hellman(&x);
        let ephemeral = EphemeralSecret::random_from_rng(rand::rng());
        let y = PublicKey::from(&ephemeral);
        let xy = ephemeral.diffie_hellman(&x);
        (xy.was_contributory() & xb.was_contributory()).then_some(Self { y, xy, xb })
    }
}
