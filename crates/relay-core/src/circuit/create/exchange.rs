//! The X25519 exchange that both versions of ntor share. It is most of what a circuit costs.

use curve25519_dalek::{EdwardsPoint, MontgomeryPoint};
use graviola::key_agreement::x25519::{PublicKey, StaticPrivateKey};
use rand::RngExt;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::Keys;

type Secret = Zeroizing<[u8; 32]>;

/// In the specification's letters.
pub(super) struct Exchange {
    pub(super) y: [u8; 32],
    pub(super) xy: Secret,
    pub(super) xb: Secret,
}

impl Exchange {
    /// `b` is the onion key that the client named, and `x` is the client's own.
    pub(super) fn new(keys: &Keys, b: &[u8; 32], x: &[u8; 32]) -> Option<Self> {
        let onion = Secret::new(keys.ntor_secret(b)?.to_bytes());
        let ephemeral = Secret::new(rand::rng().random());
        // LVI hardening fences every load of assembly, which makes it ten times slower.
        match cfg!(target_env = "sgx") {
            true => Self::by_dalek(&ephemeral, &onion, x),
            false => Self::by_graviola(&ephemeral, &onion, x),
        }
    }

    fn by_graviola(ephemeral: &Secret, onion: &Secret, x: &[u8; 32]) -> Option<Self> {
        let [ephemeral, onion] = [ephemeral, onion].map(|key| StaticPrivateKey::from_array(key));
        let x = PublicKey::from_array(x);
        Some(Self {
            xy: ephemeral.diffie_hellman(&x).ok()?.as_bytes().into(),
            xb: onion.diffie_hellman(&x).ok()?.as_bytes().into(),
            y: ephemeral.public_key().as_bytes(),
        })
    }

    /// dalek has AVX2 only for the Edwards form, which takes half as long as its ladder. A point
    /// on the twist has no such form. Either way the time depends on no secret.
    fn by_dalek(ephemeral: &Secret, onion: &Secret, x: &[u8; 32]) -> Option<Self> {
        let x = MontgomeryPoint(*x);
        let y = EdwardsPoint::mul_base_clamped(**ephemeral);
        let points = Zeroizing::new(match x.to_edwards(0) {
            // Together, they take one inversion.
            Some(x) => EdwardsPoint::to_montgomery_batch(&*Zeroizing::new([
                y,
                x.mul_clamped(**ephemeral),
                x.mul_clamped(**onion),
            ])),
            None => vec![
                y.to_montgomery(),
                x.mul_clamped(**ephemeral),
                x.mul_clamped(**onion),
            ],
        });
        let [y, xy, xb] = points.as_array()?;
        let is_weak = xy.0.ct_eq(&[0; 32]) | xb.0.ct_eq(&[0; 32]);
        (!bool::from(is_weak)).then(|| Self {
            y: y.0,
            xy: xy.0.into(),
            xb: xb.0.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;
    use tor_llcrypto::pk::curve25519::{PublicKey, StaticSecret};

    use super::*;

    #[test]
    fn both_ways_agree_with_arti_on_any_point() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = || std::array::from_fn::<u8, 32, _>(|_| rng.u8(..));
        // From p - 1 to beyond p, with and without the unused bit.
        let near_p = [0x7f, 0xff].into_iter().flat_map(|high| {
            (0xec..=0xf0).map(move |low| {
                let mut x = [0xff; 32];
                (x[0], x[31]) = (low, high);
                x
            })
        });
        let mut points = Vec::from_iter(EIGHT_TORSION.map(|point| point.to_montgomery().0));
        // Half of these are on the twist, and most of the others outside the main subgroup.
        points.extend(near_p.chain(std::iter::repeat_with(&mut random).take(100)));
        let mut refused = 0;
        for x in points {
            let [ephemeral, onion] = [random(), random()].map(Secret::new);
            let [y, b] = [&ephemeral, &onion].map(|key| StaticSecret::from(**key));
            let [xy, xb] = [&y, &b].map(|key| key.diffie_hellman(&x.into()));
            let expected = (xy.was_contributory() && xb.was_contributory()).then(|| {
                [
                    PublicKey::from(&y).to_bytes(),
                    *xy.as_bytes(),
                    *xb.as_bytes(),
                ]
            });
            refused += usize::from(expected.is_none());
            for way in [Exchange::by_dalek, Exchange::by_graviola] {
                let ours = way(&ephemeral, &onion, &x).map(|ours| [ours.y, *ours.xy, *ours.xb]);
                assert_eq!(ours, expected, "{x:02x?}");
            }
        }
        assert_eq!(refused, 8 + 2 * 3);
    }
}
