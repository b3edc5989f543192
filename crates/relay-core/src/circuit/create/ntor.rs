//! The ntor handshake (tor-spec §5.1.4).

use hkdf::Hkdf;
use hmac::{Hmac, Mac};
use tor_llcrypto::d::Sha256;
use zeroize::Zeroizing;

use super::{Cipher, Exchange, Seed};
use crate::Keys;

const PROTOID: &[u8] = b"ntor-curve25519-sha256-1";

pub(super) fn answer(keys: &Keys, request: &[u8]) -> Option<(Vec<u8>, Seed)> {
    let (id, rest) = request.split_first_chunk::<20>()?;
    let (b, rest) = rest.split_first_chunk::<32>()?;
    let x = rest.first_chunk::<32>()?;
    if id != keys.credentials().id.rsa.as_bytes() {
        return None;
    }
    let Exchange { y, xy, xb } = Exchange::new(keys, b, x)?;
    let y = &y;

    let secret = Zeroizing::new([&*xy, &*xb, &id[..], b, x, y, PROTOID].concat());
    let verify = mac(b":verify", &secret)?;
    let auth = mac(
        b":mac",
        &[&verify, &id[..], b, y, x, PROTOID, b"Server"].concat(),
    )?;
    let mut seed = Zeroizing::new([0; Cipher::SEED_LEN]);
    Hkdf::<Sha256>::new(Some(&[PROTOID, b":key_extract"].concat()), &secret)
        .expand_multi_info(&[PROTOID, b":key_expand"], &mut *seed)
        .ok()?;
    Some(([*y, auth].concat(), seed))
}

fn mac(tweak: &[u8], message: &[u8]) -> Option<[u8; 32]> {
    let mac = Hmac::<Sha256>::new_from_slice(&[PROTOID, tweak].concat()).ok()?;
    Some(mac.chain_update(message).finalize().into_bytes().into())
}
