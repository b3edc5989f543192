//! Checks a peer's CERTS cell (tor-spec §4.2).

use std::time::{Duration, SystemTime};

use ::rsa::Pkcs1v15Sign;
use digest::Digest;
use tor_bytes::Reader;
use tor_cell::chancell::ChanCmd;
use tor_cert::rsa::RsaCrosscert;
use tor_cert::{CertType, CertifiedKey, Ed25519Cert};
use tor_checkable::{ExternallySigned, SelfSigned, TimeBound};
use tor_llcrypto::d::Sha256;
use tor_llcrypto::pk::ed25519::Ed25519Identity;
use tor_llcrypto::pk::rsa;
use x509_cert::der::{Decode, Encode};

use super::{LinkError, RelayId};

/// The leeway that C tor gives an X.509 certificate before and after its dates.
const EARLY: Duration = Duration::from_secs(30 * 86_400);
const LATE: Duration = Duration::from_secs(2 * 86_400);

/// Follows the chain from both identities to the certificate of kind `last`, and gives the
/// identities and what that certificate certifies.
pub(super) fn verify(
    cell: &[u8],
    last: CertType,
    now: SystemTime,
) -> Result<(RelayId, CertifiedKey), LinkError> {
    let list = split(cell).map_err(|_| LinkError::Malformed(ChanCmd::CERTS))?;
    let one = |kind: CertType| {
        let mut found = list.iter().filter(|(other, _)| *other == kind);
        match (found.next(), found.next()) {
            (Some((_, body)), None) => Ok(*body),
            (None, _) => Err(LinkError::Certificate(kind, "missing")),
            _ => Err(LinkError::Certificate(kind, "there twice")),
        }
    };
    let check_ed25519 = |kind: CertType, signer: Option<&Ed25519Identity>| {
        ed25519(one(kind)?, kind, signer, now).map_err(|why| LinkError::Certificate(kind, why))
    };

    let signing = check_ed25519(CertType::IDENTITY_V_SIGNING, None)?;
    let (Some(identity), Some(signing_key)) =
        (signing.signing_key(), signing.subject_key().as_ed25519())
    else {
        return Err(LinkError::Certificate(
            CertType::IDENTITY_V_SIGNING,
            MALFORMED,
        ));
    };
    let subject = check_ed25519(last, Some(signing_key))?
        .subject_key()
        .clone();
    let rsa = rsa_identity(one(CertType::RSA_ID_X509)?, now)
        .map_err(|why| LinkError::Certificate(CertType::RSA_ID_X509, why))?;
    cross_certificate(one(CertType::RSA_ID_V_IDENTITY)?, &rsa, identity, now)
        .map_err(|why| LinkError::Certificate(CertType::RSA_ID_V_IDENTITY, why))?;
    Ok((RelayId::new(&rsa, *identity, *signing_key), subject))
}

const MALFORMED: &str = "malformed";
const FORGED: &str = "wrongly signed";
const UNTIMELY: &str = "expired or not yet valid";
pub(super) const OTHER_KEY: &str = "for another key";

/// `tor-cell`'s view of the cell shows only the first certificate of each kind.
fn split(cell: &[u8]) -> tor_bytes::Result<Vec<(CertType, &[u8])>> {
    let mut input = Reader::from_slice(cell);
    (0..input.take_u8()?)
        .map(|_| {
            let (kind, len) = (input.take_u8()?, input.take_u16()?);
            Ok((kind.into(), input.take(len.into())?))
        })
        .collect()
}

fn ed25519(
    bytes: &[u8],
    kind: CertType,
    signer: Option<&Ed25519Identity>,
    now: SystemTime,
) -> Result<Ed25519Cert, &'static str> {
    let certificate = Ed25519Cert::decode(bytes).map_err(|_| MALFORMED)?;
    if certificate.peek_cert_type() != kind {
        return Err(MALFORMED);
    }
    let certificate = match signer {
        Some(signer) => certificate.should_be_signed_with(signer),
        None => certificate.should_have_signing_key(),
    };
    let certificate = certificate
        .and_then(SelfSigned::check_signature)
        .map_err(|_| FORGED)?;
    certificate.if_valid_at(&now).map_err(|_| UNTIMELY)
}

fn rsa_identity(der: &[u8], now: SystemTime) -> Result<rsa::PublicKey, &'static str> {
    let certificate = x509_cert::Certificate::from_der(der).map_err(|_| MALFORMED)?;
    let signed = &certificate.tbs_certificate;
    let key = rsa::PublicKey::from_der(
        signed
            .subject_public_key_info
            .subject_public_key
            .raw_bytes(),
    )
    .filter(|key| key.bits() == 1024 && key.exponent_is(65_537))
    .ok_or("not for a 1024-bit RSA key")?;
    let signature = certificate.signature.as_bytes();
    let signature = signature.filter(|_| certificate.signature_algorithm == signed.signature);
    let digest = Sha256::digest(signed.to_der().map_err(|_| MALFORMED)?);
    key.as_key()
        .verify(
            Pkcs1v15Sign::new::<Sha256>(),
            &digest,
            signature.ok_or(MALFORMED)?,
        )
        .map_err(|_| FORGED)?;
    let (from, until) = (signed.validity.not_before, signed.validity.not_after);
    if now + EARLY < from.to_system_time() || now > until.to_system_time() + LATE {
        return Err(UNTIMELY);
    }
    Ok(key)
}

fn cross_certificate(
    bytes: &[u8],
    signer: &rsa::PublicKey,
    subject: &Ed25519Identity,
    now: SystemTime,
) -> Result<(), &'static str> {
    let certificate = RsaCrosscert::decode(bytes).map_err(|_| MALFORMED)?;
    let certificate = certificate.check_signature(signer).map_err(|_| FORGED)?;
    let certificate = certificate.if_valid_at(&now).map_err(|_| UNTIMELY)?;
    certificate
        .subject_key_matches(subject)
        .then_some(())
        .ok_or(OTHER_KEY)
}
