//! The enclave's side of TLS 1.3. Its certificate carries its quote, and parties show bare keys.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use attest::{Quote, Refusal, Zeroizing, ra_tls};
use graviola::key_agreement::p256::StaticPrivateKey;
use graviola::signing::ecdsa;
use graviola::signing::eddsa::Ed25519VerifyingKey;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible,
    ServerConfig, SignatureScheme,
};

use crate::protocol::{ALPN, Key};

/// Makes a key that lasts as long as the enclave runs. `quote` is given the report data.
pub(crate) fn config(
    quote: impl FnOnce([u8; 64]) -> Result<Quote, Refusal>,
) -> Option<ServerConfig> {
    let private_key = StaticPrivateKey::new_random().ok()?;
    // The quote's collateral has the dates that matter.
    let valid = UNIX_EPOCH..UNIX_EPOCH + Duration::from_secs(u32::MAX.into());
    let scalar = Zeroizing::new(private_key.as_bytes());
    let certificate = ra_tls::certificate(&scalar, &["sealion-eval".into()], valid, quote).ok()?;

    let mut der = Zeroizing::new([0; 256]);
    let key = ecdsa::SigningKey::<ecdsa::P256> { private_key };
    let der = PrivateKeyDer::try_from(key.to_pkcs8_der(&mut *der).ok()?).ok()?;
    let provider = rustls_graviola::default_provider();
    let key = provider
        .key_provider
        .load_private_key(der.clone_key())
        .ok()?;
    let certified = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.into()], key));

    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .ok()?
        .with_client_cert_verifier(Arc::new(AnyKey))
        .with_cert_resolver(Arc::new(certified));
    config.alpn_protocols = vec![ALPN.into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Some(config)
}

/// The key in what a party has shown.
pub(crate) fn key_in(shown: &CertificateDer<'_>) -> Option<Key> {
    Some(Ed25519VerifyingKey::from_spki_der(shown).ok()?.as_bytes())
}

/// Checks that a party has the key that it shows (RFC 7250). A job's terms decide what that is worth.
#[derive(Debug)]
struct AnyKey;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let key = key_in(shown).filter(|_| others.is_empty());
        key.map(|_| ClientCertVerified::assertion())
            .ok_or(CertificateError::BadEncoding.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = rustls_graviola::default_provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &shown[..].into(),
            signed,
            &algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
