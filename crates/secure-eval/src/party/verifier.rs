//! Judges the enclave inside the handshake, so that a false one learns not even the party's key.

use std::sync::Arc;

use anyhow::Result;
use attest::ra_tls;
use enclave_service::{Mode, Trust};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, PeerIncompatible, SignatureScheme,
};

#[derive(Clone, Debug)]
pub(crate) struct Verifier {
    mode: Mode,
    trust: Trust,
    /// This program's measurement, if that has been worked out.
    own: Option<[u8; 32]>,
}

impl Verifier {
    pub(crate) fn new(mode: Mode, trust: &Trust, own: Option<[u8; 32]>) -> Self {
        let trust = trust.clone();
        Self { mode, trust, own }
    }

    fn judge(&self, certificate: &[u8]) -> Result<()> {
        let quote = ra_tls::quote_in(certificate)?;
        let found = self.trust.appraise(self.mode, &quote)?;
        self.trust
            .judge(self.mode, &quote, &found, || match self.own {
                Some(own) => Ok(vec![own]),
                None => Ok(vec![crate::host::image()?.mrenclave().0]),
            })
    }
}

/// The reason, if this verifier has refused the server.
pub(super) fn refusal(error: &Error) -> Option<String> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(cause)) => Some(format!("{:#}", cause.0)),
        _ => None,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self
            .judge(certificate)
            .map(|()| ServerCertVerified::assertion());
        verdict.map_err(|cause| {
            CertificateError::Other(OtherError(Arc::from(cause.into_boxed_dyn_error()))).into()
        })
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
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = rustls_graviola::default_provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}
