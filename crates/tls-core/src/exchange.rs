//! The key exchanges. LVI hardening makes graviola's assembly slow, so X25519 is dalek's.

use attest::Zeroizing;
use curve25519_dalek::MontgomeryPoint;
use rustls::crypto::{ActiveKeyExchange, GetRandomFailed, SharedSecret, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, PeerMisbehaved};
use rustls_graviola::kx;
use subtle::ConstantTimeEq;

use crate::shared::random;

pub(crate) fn groups() -> Vec<&'static dyn SupportedKxGroup> {
    vec![&X25519, &kx::P256, &kx::P384]
}

#[derive(Debug)]
struct X25519;

impl SupportedKxGroup for X25519 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = Zeroizing::new(random().ok_or(GetRandomFailed)?);
        let public = MontgomeryPoint::mul_base_clamped(*secret).0;
        Ok(Box::new(Started { secret, public }))
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

struct Started {
    secret: Zeroizing<[u8; 32]>,
    public: [u8; 32],
}

impl ActiveKeyExchange for Started {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        // The Edwards form is twice as fast. An honest peer's point always has one.
        let point = peer.try_into().ok().map(MontgomeryPoint);
        let shared = point
            .and_then(|point| point.to_edwards(0))
            .map(|point| Zeroizing::new(point.mul_clamped(*self.secret).to_montgomery().0))
            .filter(|shared| !bool::from(shared.ct_eq(&[0; 32])));
        Ok(shared.ok_or(PeerMisbehaved::InvalidKeyShare)?[..].into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn x25519_agrees_with_graviola_and_refuses_weak_points() {
        for _ in 0..50 {
            let (ours, theirs) = (X25519.start().unwrap(), kx::X25519.start().unwrap());
            let public = ours.pub_key().to_vec();
            let shared = ours.complete(theirs.pub_key()).unwrap();
            let expected = theirs.complete(&public).unwrap();
            assert_eq!(shared.secret_bytes(), expected.secret_bytes());
        }
        for point in curve25519_dalek::constants::EIGHT_TORSION {
            let weak = point.to_montgomery().0;
            assert!(X25519.start().unwrap().complete(&weak).is_err());
        }
        assert!(X25519.start().unwrap().complete(&[9; 31]).is_err());
    }
}
