//! How rustls is set up for Tor, where the CERTS cell and not TLS says who the peer is.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rsa::RsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use rsa::traits::{PrivateKeyParts, PublicKeyParts};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, Error, KeyLog, ServerConfig,
    ServerConnection, SignatureScheme,
};
use rustls_graviola::{kx, suites};
use zeroize::Zeroizing;

use crate::keys::random_host_name;

/// The settings for a TLS client that leaves the peer's identity to Tor's link handshake.
pub fn client_config() -> Result<Arc<ClientConfig>, Error> {
    static CONFIG: LazyLock<Result<Arc<ClientConfig>, Error>> = LazyLock::new(|| {
        let mut provider = provider();
        // C tor takes X25519, and would spend a round trip on refusing anything newer.
        provider.kx_groups = vec![&kx::X25519, &kx::P256];
        let verifier = AnyCertificate(provider.signature_verification_algorithms);
        let mut config = ClientConfig::builder_with_details(provider.into(), Arc::new(NoClock))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config.into())
    });
    CONFIG.clone()
}

pub(super) fn connect(secrets: Arc<TrafficSecrets>) -> Result<Connection, Error> {
    let mut config = ClientConfig::clone(&*client_config()?);
    (config.enable_secret_extraction, config.key_log) = (true, secrets);
    let name = ServerName::try_from(random_host_name(&mut rand::rng(), "com"))
        .map_err(|_| Error::UnsupportedNameType)?;
    Ok(ClientConnection::new(config.into(), name)?.into())
}

pub(crate) struct ServerTls(ServerConfig);

impl ServerTls {
    pub(crate) fn new(certificate: &[u8], pkcs8: &[u8]) -> Result<Self, Error> {
        let provider = provider();
        let key = signing_key(&provider, pkcs8)?;
        let key = CertifiedKey::new(vec![certificate.to_vec().into()], key);
        let mut config = ServerConfig::builder_with_details(provider.into(), Arc::new(NoClock))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.ignore_client_order = true;
        // Resumption would link a client's connections to each other (tor-spec §2.2).
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.enable_secret_extraction = true;
        Ok(Self(config))
    }

    pub(super) fn accept(&self, secrets: Arc<TrafficSecrets>) -> Result<Connection, Error> {
        let mut config = self.0.clone();
        config.key_log = secrets;
        Ok(ServerConnection::new(config.into())?.into())
    }
}

/// graviola takes the first prime to be the larger, and otherwise fails some signatures at random.
fn signing_key(provider: &CryptoProvider, pkcs8: &[u8]) -> Result<Arc<dyn SigningKey>, Error> {
    let reordered = RsaPrivateKey::from_pkcs8_der(pkcs8).ok().and_then(|key| {
        let (larger, smaller) = (key.primes().iter().max()?, key.primes().iter().min()?);
        let key = RsaPrivateKey::from_p_q(larger.clone(), smaller.clone(), key.e().clone());
        key.ok()?.to_pkcs8_der().ok()
    });
    let der = reordered.ok_or_else(|| Error::General("the TLS key is damaged".into()))?;
    provider
        .key_provider
        .load_private_key(PrivatePkcs8KeyDer::from(der.as_bytes().to_vec()).into())
}

/// AES-128 comes first: it is the cheapest, and as strong as the cells inside.
fn provider() -> CryptoProvider {
    CryptoProvider {
        cipher_suites: vec![
            suites::TLS13_AES_128_GCM_SHA256,
            suites::TLS13_AES_256_GCM_SHA384,
            suites::TLS13_CHACHA20_POLY1305_SHA256,
            suites::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
            suites::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
            suites::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
            suites::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
            suites::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
            suites::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
        ],
        ..rustls_graviola::default_provider()
    }
}

/// Catches one connection's TLS 1.3 traffic secrets, from which later keys are derived. rustls
/// gives the keys alone to a connection that can also export keying material.
#[derive(Default)]
pub(super) struct TrafficSecrets(Mutex<[Zeroizing<Vec<u8>>; 2]>);

impl TrafficSecrets {
    const LABELS: [&str; 2] = ["CLIENT_TRAFFIC_SECRET_0", "SERVER_TRAFFIC_SECRET_0"];

    /// The client's secret and the server's.
    pub(super) fn take(&self) -> [Zeroizing<Vec<u8>>; 2] {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl KeyLog for TrafficSecrets {
    fn will_log(&self, label: &str) -> bool {
        Self::LABELS.contains(&label)
    }

    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        if let Some(side) = Self::LABELS.iter().position(|known| *known == label) {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)[side] = secret.to_vec().into();
        }
    }
}

impl std::fmt::Debug for TrafficSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TrafficSecrets").finish_non_exhaustive()
    }
}

/// rustls needs the time only for certificates' dates and for resumption. Neither is used.
#[derive(Debug)]
struct NoClock;

impl TimeProvider for NoClock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(std::time::Duration::ZERO))
    }
}

/// Accepts any certificate, provided that the peer holds its key.
#[derive(Debug)]
pub(super) struct AnyCertificate(pub(super) WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_whose_second_prime_is_larger_always_signs() {
        let key = crate::testing::stored_keys(0).1.tls_key_for_tests();
        let (small, large) = (
            key.primes().iter().min().unwrap(),
            key.primes().iter().max().unwrap(),
        );
        let key = RsaPrivateKey::from_p_q(small.clone(), large.clone(), key.e().clone()).unwrap();
        let key = signing_key(&provider(), key.to_pkcs8_der().unwrap().as_bytes()).unwrap();
        let signer = key
            .choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])
            .unwrap();
        assert!((0..=255).all(|message| signer.sign(&[message]).is_ok()));
    }
}
