//! TLS certificates that carry a quote for their own key, in the interoperable form that Gramine
//! uses.
//!
//! The extension 2.23.133.5.4.9 holds CBOR tag 60000 over two byte strings: the quote, and a map
//! whose `pubkey-hash` names the certificate's key. The quote's report has that map's SHA-256.

use std::ops::Range;
use std::time::SystemTime;

use ciborium::Value;
use rcgen::{CertificateParams, CustomExtension, DnType, PublicKeyData};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::signer::{Signer, not_made};
use crate::{Quote, Refusal};

const EVIDENCE: [u64; 6] = [2, 23, 133, 5, 4, 9];
const INTEL_QUOTE: u64 = 60_000;
const KEY_HASH: &str = "pubkey-hash";
/// From IANA's registry of named information hash algorithms.
const SHA_256: u8 = 1;
const SHA_384: u8 = 7;
const SHA_512: u8 = 8;
const LONGEST: usize = 64 * 1024;

/// Makes a self-signed certificate in DER for a P-256 key and some host names. `quote` is given
/// the report data, and has to return a quote over it.
pub fn certificate(
    secret: &[u8; 32],
    names: &[String],
    valid: Range<SystemTime>,
    quote: impl FnOnce([u8; 64]) -> Result<Quote, Refusal>,
) -> Result<Vec<u8>, Refusal> {
    let key = Signer::new(secret)?;
    let digest = Sha256::digest(key.subject_public_key_info());
    let hash = encode(Value::Array(vec![SHA_256.into(), digest[..].into()]));
    let claims = encode(Value::Map(vec![(KEY_HASH.into(), hash.into())]));
    let quote = quote(report_data(&claims))?;
    let evidence = Value::Array(vec![quote.as_bytes().into(), claims.into()]);

    let mut params = CertificateParams::new(names).map_err(not_made)?;
    params.distinguished_name.push(
        DnType::CommonName,
        names.first().map_or("RATLS", String::as_str),
    );
    params.serial_number = Some([&[1], &digest[..15]].concat().into());
    (params.not_before, params.not_after) = (valid.start.into(), valid.end.into());
    params.custom_extensions = vec![CustomExtension::from_oid_content(
        &EVIDENCE,
        encode(Value::Tag(INTEL_QUOTE, evidence.into())),
    )];
    Ok(params.self_signed(&key).map_err(not_made)?.der().to_vec())
}

/// The quote in a certificate of at most 64 KiB, if it is for that certificate's key.
///
/// It has still to be appraised and judged. The certificate's own signature and dates mean
/// nothing, and are not checked: the TLS handshake proves that the peer has the key.
pub fn quote_in(der: &[u8]) -> Result<Quote, Refusal> {
    let bad = |why: &str| Refusal::Carrier(format!("the certificate {why}"));
    let certificate = Some(der)
        .filter(|der| der.len() <= LONGEST)
        .and_then(|der| Certificate::from_der(der).ok());
    let certificate = certificate.ok_or_else(|| bad("is not X.509 in DER"))?;
    let signed = certificate.tbs_certificate();
    let mut extensions = signed.extensions().into_iter().flatten();
    let evidence =
        extensions.find(|extension| extension.extn_id.arcs().map(u64::from).eq(EVIDENCE));
    let evidence = evidence
        .ok_or_else(|| bad("carries no quote"))?
        .extn_value
        .as_bytes();
    let [quote, claims] = open_evidence(evidence).ok_or_else(|| bad("has malformed evidence"))?;

    let quote = Quote::from_bytes(&quote)?;
    let key = signed
        .subject_public_key_info()
        .to_der()
        .unwrap_or_default();
    if quote.report_data() != report_data(&claims) {
        Err(Refusal::OtherClaims)
    } else if names_key(&claims, &key) != Some(true) {
        Err(Refusal::OtherKey("certificate's key"))
    } else {
        Ok(quote)
    }
}

fn open_evidence(evidence: &[u8]) -> Option<[Vec<u8>; 2]> {
    let (_, inner) = decode(evidence)?
        .into_tag()
        .ok()
        .filter(|(tag, _)| *tag == INTEL_QUOTE)?;
    let [quote, claims] = inner.into_array().ok()?.try_into().ok()?;
    Some([quote.into_bytes().ok()?, claims.into_bytes().ok()?])
}

fn names_key(claims: &[u8], key: &[u8]) -> Option<bool> {
    let mut claims = decode(claims)?.into_map().ok()?.into_iter();
    let (_, entry) = claims.find(|(name, _)| name.as_text() == Some(KEY_HASH))?;
    let [algorithm, hash] = decode(entry.as_bytes()?)?
        .into_array()
        .ok()?
        .try_into()
        .ok()?;
    let expected = match algorithm.as_integer()?.try_into().ok()? {
        SHA_256 => Sha256::digest(key).to_vec(),
        SHA_384 => Sha384::digest(key).to_vec(),
        SHA_512 => Sha512::digest(key).to_vec(),
        _ => return None,
    };
    Some(*hash.as_bytes()? == expected)
}

fn report_data(claims: &[u8]) -> [u8; 64] {
    let mut data = [0; 64];
    data[..32].copy_from_slice(&Sha256::digest(claims));
    data
}

fn encode(value: Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Only the writer can make this fail, and a vector does not.
    let _ = ciborium::into_writer(&value, &mut bytes);
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Value> {
    ciborium::de::from_reader_with_recursion_limit(&mut bytes, 8)
        .ok()
        .filter(|_| bytes.is_empty())
}
