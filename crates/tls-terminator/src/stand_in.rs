//! The key that a server loads: the true public half, with 1 for each secret number.
//!
//! libcrypto matches it to the certificate, and our library knows it by those ones.

use anyhow::{Context, Result};
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::SubjectPublicKeyInfoRef;
use yasna::Tag;

pub(crate) const NOTICE: &str = "This holds no secret.";
const RSA: &str = "1.2.840.113549.1.1.1";

/// In PKCS #8 and PEM, after a line that says what it is.
pub(crate) fn pem(key: &tls_link::Key) -> Result<String> {
    let der = der(&key.public_key).context("bug: the enclave's public key is malformed")?;
    let origin = if key.is_imported {
        "was imported into"
    } else {
        "was made in"
    };
    let block = crate::certificate::pem("PRIVATE KEY", &der);
    Ok(format!(
        "{NOTICE} It stands for a key that {origin} an enclave.\n{block}"
    ))
}

fn der(public_key: &[u8]) -> Option<Vec<u8>> {
    let info = SubjectPublicKeyInfoRef::from_der(public_key).ok()?;
    let public = info.subject_public_key.raw_bytes();
    let private = if info.algorithm.oid.to_string() == RSA {
        let numbers =
            yasna::parse_der(public, |it| it.collect_sequence_of(|it| it.read_der())).ok()?;
        sequence(|it| {
            it.next().write_u8(0);
            numbers
                .iter()
                .for_each(|number| it.next().write_der(number));
            // The private exponent, the primes, their exponents and the coefficient.
            (0..6).for_each(|_| it.next().write_u8(1));
        })
    } else {
        let mut one = vec![0; public.len() / 2];
        *one.last_mut()? = 1;
        sequence(|it| {
            it.next().write_u8(1);
            it.next().write_bytes(&one);
            it.next().write_tagged(Tag::context(1), |it| {
                it.write_bitvec_bytes(public, 8 * public.len())
            });
        })
    };
    let algorithm = info.algorithm.to_der().ok()?;
    Some(sequence(|it| {
        it.next().write_u8(0);
        it.next().write_der(&algorithm);
        it.next().write_bytes(&private);
    }))
}

fn sequence(fill: impl FnOnce(&mut yasna::DERWriterSeq)) -> Vec<u8> {
    yasna::construct_der(|it| it.write_sequence(fill))
}
