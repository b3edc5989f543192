//! Signing requests, and self-signed certificates with or without a quote.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use attest::{Quote, Refusal, Reporter, ra_tls};
use rcgen::{CertificateParams, DnType, PublicKeyData, SignatureAlgorithm};
use rustls::SignatureScheme;
use rustls::sign::Signer;
use tls_link::Certified;
use x509_cert::der::Decode;
use x509_cert::spki::SubjectPublicKeyInfoRef;

use crate::keys::PrivateKey;
use crate::shared::random;

/// The organisational unit in the certificate of an imported key, for which no quote can vouch.
pub const IMPORTED: &str = "imported key";

const MAX_NAMES: usize = 100;
const MAX_NAME_LEN: usize = 253;
const DAY: Duration = Duration::from_secs(86_400);

/// A report over the claims that [`certify`] will put in the certificate.
pub(crate) fn report(key: &PrivateKey, target: &[u8]) -> Result<Vec<u8>, String> {
    let reporter = Reporter::current().ok_or("this is no enclave")?;
    let data = report_data(key).ok_or("an imported key has no quote")?;
    let report = reporter.report(target, &data);
    report.ok_or_else(|| "the quoting enclave's target is malformed".into())
}

pub(crate) fn report_data(key: &PrivateKey) -> Option<[u8; 64]> {
    let mut asked = None;
    let _ = ra_tls::certificate(key.scalar.as_ref()?, &[], validity(0), |data| {
        asked = Some(data);
        Err(Refusal::OtherClaims)
    });
    asked
}

pub(crate) fn certify(
    key: &PrivateKey,
    names: &[&str],
    quote: Option<&[u8]>,
    now: u64,
) -> Result<Certified, String> {
    if !(1..=MAX_NAMES).contains(&names.len()) || names.iter().any(|n| n.len() > MAX_NAME_LEN) {
        return Err(format!(
            "a certificate has from 1 to {MAX_NAMES} names, of up to {MAX_NAME_LEN} bytes"
        ));
    }
    let names = Vec::from_iter(names.iter().map(ToString::to_string));
    let signer = AnySigner::new(key).ok_or("the key cannot sign")?;
    let mut params = CertificateParams::new(&*names).map_err(|error| error.to_string())?;
    params
        .distinguished_name
        .push(DnType::CommonName, &*names[0]);
    let request = params.serialize_request(&signer);
    let request = request.map_err(|error| error.to_string())?.der().to_vec();

    let valid = validity(now);
    let certificate = match (&key.scalar, quote) {
        (Some(scalar), Some(quote)) => ra_tls::certificate(scalar, &names, valid, |data| {
            Some(Quote::from_bytes(quote)?)
                .filter(|quote| quote.report_data() == data)
                .ok_or(Refusal::OtherClaims)
        })
        .map_err(|refusal| refusal.to_string())?,
        (None, None) => {
            let serial = random::<15>().ok_or("there are no random numbers")?;
            params.serial_number = Some([&[1], &serial[..]].concat().into());
            params
                .distinguished_name
                .push(DnType::OrganizationalUnitName, IMPORTED);
            (params.not_before, params.not_after) = (valid.start.into(), valid.end.into());
            let made = params.self_signed(&signer);
            made.map_err(|error| error.to_string())?.der().to_vec()
        }
        _ => return Err("a key has a quote if and only if it was made here".into()),
    };
    Ok(Certified {
        certificate,
        request,
    })
}

/// From a day ago, for peers whose clocks are slow, until a year from now.
fn validity(now: u64) -> Range<SystemTime> {
    let now = Duration::from_secs(now);
    SystemTime::UNIX_EPOCH + now.saturating_sub(DAY)..SystemTime::UNIX_EPOCH + now + 365 * DAY
}

/// One of rustls's keys, as rcgen wants it.
struct AnySigner {
    signer: Box<dyn Signer>,
    algorithm: &'static SignatureAlgorithm,
    public_key: Vec<u8>,
}

impl AnySigner {
    fn new(key: &PrivateKey) -> Option<Self> {
        use SignatureScheme::{ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, RSA_PKCS1_SHA256};
        let (signer, algorithm) = [
            (ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
            (ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
            (RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
        ]
        .into_iter()
        .find_map(|(scheme, algorithm)| Some((key.signing.choose_scheme(&[scheme])?, algorithm)))?;
        let info = key.signing.public_key()?;
        let info = SubjectPublicKeyInfoRef::from_der(&info).ok()?;
        Some(Self {
            signer,
            algorithm,
            public_key: info.subject_public_key.raw_bytes().into(),
        })
    }
}

impl PublicKeyData for AnySigner {
    fn der_bytes(&self) -> &[u8] {
        &self.public_key
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for AnySigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature = self.signer.sign(message);
        signature.map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
