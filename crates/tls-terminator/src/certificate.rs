//! What we read in a certificate.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

pub(crate) struct Certificate {
    /// In DER, from this one up.
    pub(crate) chain: Vec<Vec<u8>>,
    pub(crate) public_key: Vec<u8>,
    pub(crate) names: Vec<String>,
    pub(crate) is_marked_imported: bool,
}

impl Certificate {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = enclave_service::files::read(path)?;
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
        let chain: Result<_, _> = CertificateDer::pem_slice_iter(text)
            .map(|der| der.map(|der| der.to_vec()))
            .collect();
        (chain.ok().and_then(Self::parse))
            .with_context(|| format!("{} is not a certificate in PEM", path.display()))
    }

    pub(crate) fn parse(chain: Vec<Vec<u8>>) -> Option<Self> {
        let parsed = x509_cert::Certificate::from_der(chain.first()?).ok()?;
        let signed = parsed.tbs_certificate();
        let others = signed.get_extension::<SubjectAltName>().ok()?;
        let names = others
            .iter()
            .flat_map(|(_, names)| &names.0)
            .filter_map(|name| match name {
                GeneralName::DnsName(name) => Some(name.to_string().to_ascii_lowercase()),
                GeneralName::IpAddress(bytes) => address(bytes.as_bytes()).map(|it| it.to_string()),
                _ => None,
            });
        Some(Self {
            public_key: signed.subject_public_key_info().to_der().ok()?,
            names: names.collect(),
            is_marked_imported: signed.subject().to_string().contains(tls_core::IMPORTED),
            chain,
        })
    }

    /// Whether the enclave has made it, and not an authority.
    pub(crate) fn is_ours(&self) -> bool {
        self.is_marked_imported || attest::ra_tls::quote_in(&self.chain[0]).is_ok()
    }

    pub(crate) fn is_for(&self, host: &str) -> bool {
        let wildcard = host
            .split_once('.')
            .map(|(_, domain)| format!("*.{domain}"));
        let forms = [Some(host), wildcard.as_deref()].into_iter().flatten();
        forms.into_iter().any(|form| {
            self.names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(form))
        })
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub(crate) fn pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}
