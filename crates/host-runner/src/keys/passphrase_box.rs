//! C tor's box for a secret under a passphrase.
//!
//! It is a label, how the key is derived, an IV, the padded secret in AES-128-CTR, and an HMAC.

use attest::Zeroizing;
use ctr::cipher::{KeyIvInit, StreamCipher};
use hkdf::Hkdf;
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};
use tor_llcrypto::d::Sha1;

/// The label, then the length and the type of OpenPGP's salted and iterated hash.
const START: &[u8] = b"TORBOX00\x0a\x00";
/// For 65,536 bytes, as C tor has it. That is weak, so the passphrase has to be strong.
pub(crate) const COUNT: u8 = 0x60;
const BLOCK: usize = 128;

pub(super) fn seal(secret: &[u8; 64], passphrase: &[u8]) -> Vec<u8> {
    let (salt, iv): ([u8; 8], [u8; 16]) = rand::random();
    let (mut cipher, mac) = derive(&salt, COUNT, &iv, passphrase);
    let mut body = [&64u32.to_be_bytes()[..], secret, &[0; BLOCK - 68]].concat();
    cipher.apply_keystream(&mut body);
    let boxed = [START, &salt, &[COUNT], &iv, &body].concat();
    [
        &boxed[..],
        &mac.chain_update(&boxed).finalize().into_bytes(),
    ]
    .concat()
}

pub(super) fn open(boxed: &[u8], passphrase: &[u8]) -> Result<Zeroizing<Vec<u8>>, &'static str> {
    const DAMAGED: &str = "it is damaged";
    let (signed, tag) = boxed.split_last_chunk::<32>().ok_or(DAMAGED)?;
    let rest = signed.strip_prefix(START).ok_or("it is damaged, or is from a C tor that was built with scrypt. That one can write it in clear, with `tor --keygen --newpass`")?;
    let ([salt @ .., count], rest) = rest.split_first_chunk::<9>().ok_or(DAMAGED)?;
    let (iv, body) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let (mut cipher, mac) = derive(salt, *count, iv, passphrase);
    mac.chain_update(signed)
        .verify_slice(tag)
        .map_err(|_| "the passphrase is wrong, or the file is damaged")?;
    let mut body = Zeroizing::new(body.to_vec());
    cipher.apply_keystream(&mut body);
    let (len, padded) = body.split_first_chunk().ok_or(DAMAGED)?;
    Ok(padded
        .get(..u32::from_be_bytes(*len) as usize)
        .ok_or(DAMAGED)?
        .to_vec()
        .into())
}

/// OpenPGP's salted and iterated hash (RFC 2440 §3.6.1.3), which controllers' passwords use too.
pub(crate) fn stretch(salt: &[u8; 8], count: u8, passphrase: &[u8]) -> [u8; 20] {
    let (unit, mut hash) = (Zeroizing::new([salt, passphrase].concat()), Sha1::new());
    let total = usize::from(16 + (count & 15)) << ((count >> 4) + 6);
    for start in (0..total).step_by(unit.len()) {
        hash.update(&unit[..unit.len().min(total - start)]);
    }
    hash.finalize().into()
}

fn derive(
    salt: &[u8; 8],
    count: u8,
    iv: &[u8; 16],
    passphrase: &[u8],
) -> (ctr::Ctr128BE<aes::Aes128>, Hmac<Sha256>) {
    let mut keys = Zeroizing::new([[0; 16]; 3]);
    let hkdf = Hkdf::<Sha256>::new(Some(salt), &stretch(salt, count, passphrase));
    hkdf.expand(b"EXPAND", keys.as_flattened_mut())
        .expect("HKDF gives 48 bytes");
    let mac = Hmac::new_from_slice(keys[1..].as_flattened()).expect("HMAC takes any key");
    (KeyIvInit::new(&keys[0].into(), iv.into()), mac)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_opens_only_whole_and_with_its_passphrase() {
        let (boxed, mut rng) = (seal(&[7; 64], b"open"), fastrand::Rng::with_seed(1));
        assert_eq!(
            (boxed.len(), &open(&boxed, b"open").unwrap()[..]),
            (195, &[7; 64][..])
        );
        assert!(open(&boxed, b"open\n").is_err());
        for at in 0..boxed.len() {
            let mut changed = boxed.clone();
            changed[at] ^= rng.u8(1..16);
            assert!(open(&changed, b"open").is_err() && open(&boxed[..at], b"open").is_err());
        }
    }
}
