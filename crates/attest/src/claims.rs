//! What a relay's enclave says of itself. `docs/attestation.md` gives the format.

use sha2::{Digest, Sha512};

use crate::Refusal;

const VERSION: u8 = 1;
const LABEL: &[u8] = b"sealion claims v1\0";

/// The keys and settings that a quote vouches for. Every field comes from inside the enclave.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claims {
    /// What the enclave runs as.
    pub role: Role,
    /// Whether `TestingTorNetwork` is set.
    pub is_test_mode: bool,
    /// Whether it has a `DTLSPort`, whose datagrams tell its host more than TLS does.
    pub has_dtls: bool,
    /// A digest of the directory authorities that it believes.
    pub authorities: [u8; 32],
    /// The RSA identity's digest.
    pub rsa_identity: [u8; 20],
    /// The Ed25519 identity.
    pub ed25519_identity: [u8; 32],
    /// The key that signs its descriptor and its links.
    pub signing_key: WorkingKey,
    /// The one that will replace it, named ahead so that peers accept its links at once.
    pub next_signing_key: [u8; 32],
    /// Its ntor key, which is always born inside.
    pub ntor_key: [u8; 32],
    /// The digest of an authority's voting key.
    pub voting_key: Option<WorkingKey>,
    /// The newest consensus that it had verified, which shows that the quote is no older.
    pub consensus: Option<ConsensusMark>,
    /// What it demands of other enclaves. A plain relay demands nothing.
    pub trust: Trust,
}

/// Which other enclaves one believes, and what it keeps from the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trust {
    /// `EnableRemoteAttest`.
    pub checks_quotes: bool,
    /// `RelaySGXOnly`.
    pub only_attested_relays: bool,
    /// `AuthoritySGXOnly`.
    pub only_attested_authorities: bool,
    /// `ClientSGXOnly`, or in a client `RemoteAttestServer`.
    pub only_attested_clients: bool,
    /// The images that it trusts besides its own, in order (`TrustedMeasurement`).
    pub measurements: Vec<[u8; 32]>,
}

impl Trust {
    /// The most images that claims can list.
    pub const MAX_MEASUREMENTS: usize = 16;

    /// As it is in the claims.
    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = u8::from(self.checks_quotes)
            | u8::from(self.only_attested_relays) << 1
            | u8::from(self.only_attested_authorities) << 2
            | u8::from(self.only_attested_clients) << 3;
        let count = self.measurements.len().try_into().unwrap_or(u8::MAX);
        [&[flags, count], self.measurements.as_flattened()].concat()
    }
}

/// What an enclave runs as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A public relay.
    #[default]
    Relay = 1,
    /// A directory authority, which is also a relay.
    Authority = 2,
    /// A client or an onion service. It has no identity, and its signing key lasts for one run.
    Client = 3,
}

/// A public key, and where its secret was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkingKey {
    /// The key.
    pub public: [u8; 32],
    /// If not, the operator may know the secret.
    pub is_born_inside: bool,
}

/// Names a consensus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsensusMark {
    /// When it became valid, in seconds since 1970.
    pub valid_after: u32,
    /// SHA3-256 of its signed part.
    pub digest: [u8; 32],
}

impl Claims {
    /// What the enclave puts in its report.
    pub fn report_data(&self) -> [u8; 64] {
        Sha512::new_with_prefix(LABEL)
            .chain_update(self.to_bytes())
            .finalize()
            .into()
    }

    /// The claims in their versioned format.
    pub fn to_bytes(&self) -> Vec<u8> {
        let key = |key: WorkingKey| [&[key.is_born_inside.into()], &key.public[..]].concat();
        let mark =
            |mark: ConsensusMark| [&mark.valid_after.to_be_bytes()[..], &mark.digest].concat();
        let optional = |part: Option<Vec<u8>>| {
            [vec![part.is_some().into()], part.unwrap_or_default()].concat()
        };
        let parts: [&[u8]; 10] = [
            &[
                VERSION,
                self.role as u8,
                u8::from(self.is_test_mode) | u8::from(self.has_dtls) << 1,
            ],
            &self.authorities,
            &self.rsa_identity,
            &self.ed25519_identity,
            &key(self.signing_key),
            &self.next_signing_key,
            &self.ntor_key,
            &optional(self.voting_key.map(key)),
            &optional(self.consensus.map(mark)),
            &self.trust.to_bytes(),
        ];
        parts.concat()
    }

    /// Fails unless they name the keys that a relay's descriptor has.
    pub fn check_keys(
        &self,
        rsa_identity: &[u8],
        ed25519_identity: &[u8],
        ntor_key: &[u8],
        signing_key: &[u8],
    ) -> Result<(), Refusal> {
        let pairs: [(_, &[u8], _); 4] = [
            ("RSA identity", &self.rsa_identity, rsa_identity),
            ("Ed25519 identity", &self.ed25519_identity, ed25519_identity),
            ("ntor key", &self.ntor_key, ntor_key),
            ("signing key", &self.signing_key.public, signing_key),
        ];
        let other = pairs
            .iter()
            .find(|(_, claimed, published)| claimed != published);
        other.map_or(Ok(()), |(name, ..)| Err(Refusal::OtherKey(name)))
    }

    /// Reads what [`Claims::to_bytes`] gave, and nothing else.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Refusal> {
        let claims = Input(bytes)
            .claims()
            .filter(|claims| claims.to_bytes() == bytes);
        claims.ok_or(Refusal::MalformedClaims)
    }
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn claims(&mut self) -> Option<Claims> {
        let [_version, role, modes] = self.take()?;
        Some(Claims {
            role: [Role::Relay, Role::Authority, Role::Client]
                .into_iter()
                .find(|known| *known as u8 == role)?,
            is_test_mode: modes & 1 != 0,
            has_dtls: modes & 2 != 0,
            authorities: self.take()?,
            rsa_identity: self.take()?,
            ed25519_identity: self.take()?,
            signing_key: self.key()?,
            next_signing_key: self.take()?,
            ntor_key: self.take()?,
            voting_key: if self.flag()? {
                Some(self.key()?)
            } else {
                None
            },
            consensus: if self.flag()? {
                Some(ConsensusMark {
                    valid_after: u32::from_be_bytes(self.take()?),
                    digest: self.take()?,
                })
            } else {
                None
            },
            trust: self.trust()?,
        })
    }

    fn trust(&mut self) -> Option<Trust> {
        let [flags, count] = self.take()?;
        (usize::from(count) <= Trust::MAX_MEASUREMENTS).then_some(Trust {
            checks_quotes: flags & 1 != 0,
            only_attested_relays: flags & 2 != 0,
            only_attested_authorities: flags & 4 != 0,
            only_attested_clients: flags & 8 != 0,
            measurements: (0..count).map(|_| self.take()).collect::<Option<_>>()?,
        })
    }

    fn key(&mut self) -> Option<WorkingKey> {
        Some(WorkingKey {
            is_born_inside: self.flag()?,
            public: self.take()?,
        })
    }

    fn flag(&mut self) -> Option<bool> {
        self.take().map(|[byte]| byte == 1)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_the_bytes_is_refused_or_changes_the_report() {
        let consensus = Some(ConsensusMark {
            valid_after: 7,
            digest: [8; 32],
        });
        let claims = Claims {
            voting_key: Some(WorkingKey::default()),
            consensus,
            role: Role::Authority,
            has_dtls: true,
            trust: Trust {
                only_attested_relays: true,
                measurements: vec![[9; 32]],
                ..Trust::default()
            },
            ..Claims::default()
        };
        let bytes = claims.to_bytes();
        assert_eq!(
            (bytes.len(), Claims::from_bytes(&bytes)),
            (289, Ok(claims.clone()))
        );
        let mut rng = fastrand::Rng::with_seed(3);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= rng.u8(1..);
            assert_ne!(
                Claims::from_bytes(&changed).map(|other| other.report_data()),
                Ok(claims.report_data())
            );
            assert!(Claims::from_bytes(&bytes[..at]).is_err());
        }
        assert!(Claims::from_bytes(&[&bytes[..], &[0]].concat()).is_err());
    }
}
