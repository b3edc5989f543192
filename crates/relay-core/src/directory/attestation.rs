//! A relay's quote in its descriptor. `docs/attestation.md` specifies it.

use std::net::SocketAddr;
use std::time::SystemTime;

use attest::{Claims, Collateral, ConsensusMark, Quote, Refusal, Role, WorkingKey};
use base64ct::{Base64, Base64Unpadded, Encoding};
use digest::Digest;
use tor_checkable::{SelfSigned, TimeBound};
use tor_llcrypto::d::Sha256;
use tor_netdoc::doc::routerdesc::RouterDesc;

use super::{Authority, Directory};
use crate::{Config, Keys};

pub(super) const CLAIMS: &str = "x-sgx-claims";
pub(super) const QUOTE: &str = "x-sgx-quote";
pub(super) const QUOTE_LABEL: &str = "SGX QUOTE";

/// What a relay publishes to show which code it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// From [`DirectoryAgent::claims`](crate::DirectoryAgent::claims).
    pub claims: Claims,
    /// A quote over them.
    pub quote: Quote,
    /// What the quote verifies with. It is served, since it does not fit in the descriptor.
    pub collateral: Collateral,
}

impl Evidence {
    /// Puts the three together, and checks nothing.
    pub fn new(claims: Claims, quote: Quote, collateral: Collateral) -> Self {
        Self {
            claims,
            quote,
            collateral,
        }
    }
}

/// A well-signed descriptor whose claims name its own keys.
///
/// The quote has still to be appraised, and judged with [`attest::Policy::judge_claims`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuotedRelay {
    /// Where it takes connections, by IPv4.
    pub orport: SocketAddr,
    /// What it says of itself.
    pub claims: Claims,
    /// What has to vouch for that.
    pub quote: Quote,
}

impl QuotedRelay {
    /// The path at which a relay serves its collateral, over BEGIN_DIR and on its DirPort.
    pub const COLLATERAL_PATH: &str = "/tor/x-sgx/collateral";

    /// Reads one router descriptor, which has to be valid at `now`.
    pub fn from_descriptor(text: &str, now: SystemTime) -> Result<Self, Refusal> {
        let bad = |why: &dyn std::fmt::Display| Refusal::Carrier(format!("the descriptor {why}"));
        super::dates::check(text).map_err(|why| bad(&why))?;
        let parsed = RouterDesc::parse(text)
            .map_err(|error| bad(&format_args!("cannot be read: {error}")))?;
        let signed = parsed
            .check_signature()
            .map_err(|_| bad(&"is wrongly signed"))?;
        let descriptor = signed.if_valid_at(&now).map_err(|error| bad(&error))?;
        let claims = claims_in(text).ok_or_else(|| bad(&"has no quote"))??;
        let quote =
            Quote::from_bytes(&quote_in(text).ok_or_else(|| bad(&"has claims and no quote"))?)?;

        let signing_key = descriptor
            .identity_ed25519
            .raw_unverified()
            .peek_subject_key();
        claims.check_keys(
            descriptor.rsa_identity().as_bytes(),
            descriptor.ed_identity().as_bytes(),
            descriptor.ntor_onion_key().as_bytes(),
            signing_key.as_bytes(),
        )?;
        let orport = descriptor
            .or_ports()
            .next()
            .ok_or_else(|| bad(&"has no ORPort"))?;
        Ok(Self {
            orport,
            claims,
            quote,
        })
    }
}

impl Authority {
    /// The digest by which [`Claims`] name a set of authorities.
    pub fn digest_of(authorities: &[Self]) -> [u8; 32] {
        let mut identities: Vec<_> = authorities.iter().map(Self::voting_identity).collect();
        identities.sort_unstable();
        identities.dedup();
        Sha256::digest(identities.as_flattened()).into()
    }
}

/// `None` for a bridge, whose quote would name its CPU, and if a key is one that the operator
/// could know.
pub(super) fn own_claims(config: &Config, keys: &Keys, directory: &Directory) -> Option<Claims> {
    let (id, mut claims) = (keys.credentials().id, Claims::default());
    claims.next_signing_key = keys
        .next_signing_key()
        .filter(|_| !config.is_bridge && !keys.onion().is_interim)?;
    claims.is_test_mode = config.testing_network;
    claims.has_dtls = config.dtls_port.is_some();
    claims.authorities = Authority::digest_of(&config.authorities);
    (claims.rsa_identity, claims.ed25519_identity) = (id.rsa.to_bytes(), id.ed25519.into());
    claims.signing_key = WorkingKey {
        public: id.signing.into(),
        is_born_inside: true,
    };
    claims.ntor_key = keys.onion().ntor_public.to_bytes();
    if let Some(authority) = &config.authority {
        claims.role = Role::Authority;
        claims.voting_key = authority.voting_key;
    }
    claims.trust = config.trust.clone();
    claims.consensus = directory.newest().and_then(|newest| {
        Some(ConsensusMark {
            valid_after: newest.valid_after.try_into().ok()?,
            digest: newest.digest,
        })
    });
    Some(claims)
}

/// The first such item counts, for every reader alike.
pub(super) fn claims_in(descriptor: &str) -> Option<Result<Claims, Refusal>> {
    let text = descriptor
        .lines()
        .find_map(|line| line.strip_prefix(CLAIMS)?.strip_prefix(' '))?;
    Some(Claims::from_bytes(
        &Base64Unpadded::decode_vec(text).unwrap_or_default(),
    ))
}

fn quote_in(descriptor: &str) -> Option<Vec<u8>> {
    let (_, rest) =
        descriptor.split_once(&format!("\n{QUOTE}\n-----BEGIN {QUOTE_LABEL}-----\n"))?;
    Base64::decode_vec(&rest.split_once("-----END")?.0.replace('\n', "")).ok()
}
