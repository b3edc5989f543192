//! The certificates that tie a relay's keys together (cert-spec).

use std::time::{Duration, UNIX_EPOCH};

use digest::Digest;
use tor_cell::chancell::msg::Certs;
use tor_cert::rsa::EncodedRsaCrosscert;
use tor_cert::x509::create_legacy_rsa_id_cert;
use tor_cert::{CertType, CertifiedKey, Ed25519Cert, EncodedCert};
use tor_llcrypto::d::Sha256;
use tor_llcrypto::pk::ed25519::{
    Ed25519Identity, Ed25519PublicKey, Ed25519SigningKey, ExpandedKeypair,
};

use super::{
    CERTIFICATE_MARGIN, DAY, Identity, KeyError, LINK_KEY_LIFE, LinkKeys, random_host_name,
};
use crate::Now;
use crate::link::{RelayId, ServerTls};

/// Everything public that a relay shows to prove who it is.
pub(crate) struct Credentials {
    pub(crate) id: RelayId,
    /// The identity's certificate for the signing key.
    pub(crate) signing: Vec<u8>,
    pub(crate) as_initiator: Certs,
    pub(crate) as_responder: Certs,
    pub(crate) tls: ServerTls,
    pub(crate) tls_digest: [u8; 32],
}

impl Credentials {
    pub(super) fn new(
        identity: &Identity,
        link: &LinkKeys,
        signing: &ExpandedKeypair,
        signing_certificate: Vec<u8>,
        now: Now,
    ) -> Result<Self, KeyError> {
        let rng = &mut rand::rng();
        let id = RelayId::new(
            &identity.rsa().to_public_key(),
            identity.0.ed25519,
            signing.public().into(),
        );
        let tls_digest: [u8; 32] = Sha256::digest(&link.tls_certificate).into();

        let name = random_host_name(rng, "com");
        let rsa_id = create_legacy_rsa_id_cert(rng, now.wall(), &name, identity.rsa())
            .map_err(KeyError::crypto)?;
        let half_a_year = now.wall() + Duration::from_secs(180 * DAY);
        let cross = EncodedRsaCrosscert::encode_and_sign(identity.rsa(), &id.ed25519, half_a_year)
            .map_err(KeyError::crypto)?;

        let cell_ending_in = |kind: CertType, subject: CertifiedKey| {
            let expires = link.made + LINK_KEY_LIFE + CERTIFICATE_MARGIN;
            let mut cell = Certs::new_empty();
            cell.push_cert_body(CertType::RSA_ID_X509, rsa_id.clone());
            cell.push_cert_body(CertType::IDENTITY_V_SIGNING, signing_certificate.clone());
            cell.push_cert_body(kind, ed25519_certificate(kind, subject, signing, expires)?);
            cell.push_cert(&cross);
            Ok(cell)
        };
        let authentication = CertifiedKey::Ed25519(link.authentication.verifying_key().into());
        let tls = CertifiedKey::X509Sha256Digest(tls_digest);
        Ok(Self {
            as_initiator: cell_ending_in(CertType::SIGNING_V_LINK_AUTH, authentication)?,
            as_responder: cell_ending_in(CertType::SIGNING_V_TLS_CERT, tls)?,
            tls: ServerTls::new(&link.tls_certificate, &link.tls_pkcs8)
                .map_err(KeyError::crypto)?,
            id,
            signing: signing_certificate,
            tls_digest,
        })
    }
}

/// Certifies `subject` until `expires`, in seconds since 1970.
pub(crate) fn ed25519_certificate(
    kind: CertType,
    subject: CertifiedKey,
    signer: &(impl Ed25519PublicKey + Ed25519SigningKey),
    expires: u64,
) -> Result<Vec<u8>, KeyError> {
    let mut builder = Ed25519Cert::builder();
    builder
        .cert_type(kind)
        .cert_key(subject)
        .expiration(UNIX_EPOCH + Duration::from_secs(expires));
    if matches!(
        kind,
        CertType::IDENTITY_V_SIGNING | CertType::FAMILY_V_IDENTITY
    ) {
        builder.signing_key(Ed25519Identity::from(signer.public_key()));
    }
    let certificate = builder.encode_and_sign(signer).map_err(KeyError::crypto)?;
    Ok(certificate.encoded().to_vec())
}
