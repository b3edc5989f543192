//! The relay's side of the handshakes that make a circuit (tor-spec §5.1).

mod exchange;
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
use tor_protover::named::RELAY_CRYPT_CGO;
use zeroize::Zeroizing;

use self::exchange::Exchange;
#[cfg(any(test, feature = "testing"))]
pub(crate) use self::ntor_v3::sample_request;
use super::{Binding, Cipher, Format};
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
    pub(super) binding: Binding,
    /// Set if congestion control was agreed.
    pub(super) sendme_increment: Option<u8>,
}

/// What ntor-v3 can settle.
#[derive(Clone, Copy)]
struct Terms {
    format: Format,
    sendme_increment: Option<u8>,
}

impl Terms {
    const CLASSIC: Self = Self {
        format: Format::V0,
        sendme_increment: None,
    };
}

impl Created {
    fn new(reply: impl Into<AnyChanMsg>, seed: &[u8; Cipher::SEED_LEN], terms: Terms) -> Self {
        let (cipher, binding) = Cipher::new(terms.format, seed);
        Self {
            reply: reply.into(),
            cipher,
            binding,
            sendme_increment: terms.sendme_increment,
        }
    }

    /// A handshake's outcome without the handshake.
    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn for_tests(seed: &[u8; Cipher::SEED_LEN], sendme_increment: Option<u8>) -> Self {
        Self::new(
            Created2::new([]),
            seed,
            Terms {
                sendme_increment,
                ..Terms::CLASSIC
            },
        )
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
        let mut terms = Terms::CLASSIC;
        let (reply, seed) = match self.request.handshake_type() {
            HandshakeType::NTOR => ntor::answer(&self.keys, self.request.body())?,
            HandshakeType::NTOR_V3 => ntor_v3::answer(&self.keys, self.request.body(), |asked| {
                negotiate(&self.params, asked, &mut terms)
            })?,
            _ => return None,
        };
        Some(Created::new(Created2::new(reply), &seed, terms))
    }
}

/// Answers ntor-v3's extensions, and notes what they settle.
fn negotiate(params: &Params, asked: &[u8], terms: &mut Terms) -> Option<Vec<u8>> {
    // Some clients send nothing at all in place of an empty list.
    let extensions = match asked {
        [] => Vec::new(),
        _ => CircRequestExt::decode(asked).ok()?,
    };
    for extension in extensions {
        match extension {
            CircRequestExt::CcRequest(_) if params.cc_algorithm == VEGAS => {
                terms.sendme_increment = Some(params.sendme_increment as u8);
            }
            CircRequestExt::SubprotocolRequest(wanted) => {
                // To go on without one would leave the two ends speaking differently.
                if !wanted.contains_only(&[RELAY_CRYPT_CGO].into_iter().collect()) {
                    return None;
                }
                if wanted.contains(RELAY_CRYPT_CGO) {
                    terms.format = Format::V1;
                }
            }
            _ => {}
        }
    }
    // The v1 format has no room for a stream's SENDME.
    if terms.format == Format::V1 && terms.sendme_increment.is_none() {
        return None;
    }
    let granted = terms
        .sendme_increment
        .map(|increment| CircResponseExt::CcResponse(CcResponse::new(increment)));
    let mut reply = Vec::new();
    CircResponseExt::write_many_onto(granted.as_slice(), &mut reply).ok()?;
    Some(reply)
}

/// CREATE_FAST costs a few hashes, and needs no job (tor-spec §5.1.5).
pub(crate) fn answer_fast(cx: &mut Context, request: &CreateFast) -> Created {
    let ours = Zeroizing::new(cx.rng.random::<[u8; 20]>());
    let (proof, seed) = kdf_tor(request.handshake(), &*ours);
    let reply = CreatedFast::new([*ours, proof].concat());
    Created {
        binding: proof,
        ..Created::new(reply, &seed, Terms::CLASSIC)
    }
}

/// The proof of the key and the seed that follow from both halves of CREATE_FAST (§5.2.1).
pub(crate) fn kdf_tor(client: &[u8], relay: &[u8]) -> ([u8; 20], Seed) {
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

#[cfg(test)]
mod tests {
    use tor_cell::relaycell::extend::CcRequest;
    use tor_protover::named::RELAY_NTORV3;

    use super::*;

    #[test]
    fn cgo_needs_congestion_control_and_nothing_else_can_be_asked_for() {
        for (with_cc, protocol, expected) in [
            (true, RELAY_CRYPT_CGO, Some(Format::V1)),
            (false, RELAY_CRYPT_CGO, None),
            (true, RELAY_NTORV3, None),
        ] {
            let mut extensions = vec![CircRequestExt::SubprotocolRequest(
                [protocol].into_iter().collect(),
            )];
            extensions.extend(with_cc.then(|| CircRequestExt::CcRequest(CcRequest::default())));
            let (mut asked, mut terms) = (Vec::new(), Terms::CLASSIC);
            CircRequestExt::write_many_onto(&extensions, &mut asked).unwrap();
            let reply = negotiate(&Params::default(), &asked, &mut terms);
            assert_eq!(reply.map(|_| terms.format), expected);
        }
    }
}
