//! The ntor-v3 handshake, which carries an encrypted message each way (proposal 332).

use cipher::{KeyIvInit, StreamCipher};
use digest::{ExtendableOutput, FixedOutput, Update, XofReader};
use subtle::ConstantTimeEq;
use tor_llcrypto::cipher::aes::Aes256Ctr;
use tor_llcrypto::d::{Sha3_256, Shake256};
use zeroize::Zeroizing;

use super::{Exchange, Seed};
use crate::Keys;

const PROTOID: &[u8] = b"ntor3-curve25519-sha3_256-1";
const VERIFICATION: &[u8] = b"circuit extend";

type Key = Zeroizing<[u8; 32]>;

/// `reply_to` gets the client's message and gives ours, or refuses.
pub(super) fn answer(
    keys: &Keys,
    request: &[u8],
    reply_to: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Option<(Vec<u8>, Seed)> {
    let (id, rest) = request.split_first_chunk::<32>()?;
    let (b, rest) = rest.split_first_chunk::<32>()?;
    let (x, rest) = rest.split_first_chunk::<32>()?;
    let (message, mac) = rest.split_last_chunk::<32>()?;
    if id != keys.credentials().id.ed25519.as_bytes() {
        return None;
    }
    let Exchange { y, xy, xb } = Exchange::new(keys, b, x)?;
    let (y, xy, xb) = (&y, &*xy, &*xb);
    let verification = &encapsulate(VERIFICATION);

    let (message_key, expected) = first_phase([xb, id, x, b], message);
    if !bool::from(expected.ct_eq(mac)) {
        return None;
    }
    let reply = reply_to(&crypt(&message_key, message))?;

    let secret: &[&[u8]] = &[xy, xb, id, b, x, y, PROTOID, verification];
    let mut last = kdf("kdf_final", &[&*hash("key_seed", secret)]);
    let reply = crypt(&take(&mut last), &reply);
    let verify = hash("verify", secret);
    let transcript: &[&[u8]] = &[
        &*verify,
        id,
        b,
        y,
        x,
        mac,
        &encapsulate(&reply),
        PROTOID,
        b"Server",
    ];
    let auth = hash("auth_final", transcript);
    Some(([&y[..], &*auth, &reply].concat(), take(&mut last)))
}

/// The key of the client's message, and its MAC.
fn first_phase([xb, id, x, b]: [&[u8; 32]; 4], message: &[u8]) -> (Key, Key) {
    let verification = &encapsulate(VERIFICATION);
    let mut keys = kdf("kdf_phase1", &[xb, id, x, b, PROTOID, verification]);
    let (message_key, mac_key) = (take(&mut keys), take::<32>(&mut keys));
    let mac = hash("msg_mac", &[&encapsulate(&*mac_key), id, b, x, message]);
    (message_key, mac)
}

/// A request with no message, from a client whose point is the relay's own.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn sample_request(keys: &Keys) -> Option<Vec<u8>> {
    let id = &<[u8; 32]>::from(keys.credentials().id.ed25519);
    let b = &keys.onion().ntor_public.to_bytes();
    let (_, mac) = first_phase([&*Exchange::new(keys, b, b)?.xb, id, b, b], &[]);
    Some([*id, *b, *b, *mac].concat())
}

fn encapsulate(bytes: &[u8]) -> Zeroizing<Vec<u8>> {
    [&(bytes.len() as u64).to_be_bytes(), bytes].concat().into()
}

fn tweaked<D: Default + Update>(tweak: &str, parts: &[&[u8]]) -> D {
    let tweak = encapsulate(&[PROTOID, b":", tweak.as_bytes()].concat());
    parts.iter().fold(D::default().chain(&*tweak), D::chain)
}

fn hash(tweak: &str, parts: &[&[u8]]) -> Key {
    Zeroizing::new(tweaked::<Sha3_256>(tweak, parts).finalize_fixed().into())
}

fn kdf(tweak: &str, parts: &[&[u8]]) -> impl XofReader + use<> {
    tweaked::<Shake256>(tweak, parts).finalize_xof()
}

fn take<const N: usize>(stream: &mut impl XofReader) -> Zeroizing<[u8; N]> {
    let mut bytes = Zeroizing::new([0; N]);
    stream.read(&mut *bytes);
    bytes
}

fn crypt(key: &[u8; 32], text: &[u8]) -> Vec<u8> {
    let mut text = text.to_vec();
    Aes256Ctr::new(key.into(), &[0; 16].into()).apply_keystream(&mut text);
    text
}
