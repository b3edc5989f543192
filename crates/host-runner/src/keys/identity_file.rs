//! An authority's identity key on disk: PKCS#8 in PEM, under a passphrase if it has one.

use attest::Zeroizing;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockDecryptMut, KeyIvInit};
use dirauth::VotingKey;
use pkcs5::pbes2;
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::Pkcs12PbeParams;
use rand::RngExt;
use rsa::pkcs8::der::asn1::OctetStringRef;
use rsa::pkcs8::der::{AnyRef, Decode, Encode, Tag};
use rsa::pkcs8::{AlgorithmIdentifierRef, PrivateKeyInfo};

use super::generate::not_made;
use crate::error::Error;

const ITERATIONS: u32 = 600_000;
/// A damaged file must not take hours to refuse.
const MOST_ITERATIONS: u32 = 10 * ITERATIONS;

type Secret = Zeroizing<Vec<u8>>;

/// With PBKDF2 and AES, unless the passphrase is empty.
pub(super) fn seal(key: &VotingKey, passphrase: &[u8]) -> Result<Zeroizing<String>, Error> {
    let der = key.to_der().map_err(not_made)?;
    let plain = Zeroizing::new(
        PrivateKeyInfo::new(rsa::pkcs1::ALGORITHM_ID, &der)
            .to_der()
            .map_err(not_made)?,
    );
    let block = if passphrase.is_empty() {
        pem::Pem::new("PRIVATE KEY", &plain[..])
    } else {
        let (salt, iv): ([u8; 16], [u8; 16]) = rand::rng().random();
        let scheme =
            pbes2::Parameters::pbkdf2_sha256_aes256cbc(ITERATIONS, &salt, &iv).map_err(not_made)?;
        let sealed = scheme.encrypt(passphrase, &plain).map_err(not_made)?;
        let encode = || {
            let parts = [
                pkcs5::EncryptionScheme::from(scheme).to_der()?,
                OctetStringRef::new(&sealed)?.to_der()?,
            ];
            AnyRef::new(Tag::Sequence, &parts.concat())?.to_der()
        };
        pem::Pem::new("ENCRYPTED PRIVATE KEY", encode().map_err(not_made)?)
    };
    Ok(pem::encode_config(
        &block,
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
    .into())
}

/// Also reads what `tor-gencert` writes, which is under Triple DES even with no passphrase.
pub(super) fn open(
    file: &[u8],
    passphrase: impl FnOnce() -> Result<Secret, Error>,
) -> Result<VotingKey, Error> {
    let damaged = || Error::new("it is damaged, or is not an RSA key in PEM.");
    let block = pem::parse(file).map_err(|_| damaged())?;
    match block.tag() {
        "RSA PRIVATE KEY" => VotingKey::from_der(block.contents()).map_err(|_| damaged()),
        "PRIVATE KEY" => from_pkcs8(block.contents()).ok_or_else(damaged),
        "ENCRYPTED PRIVATE KEY" => {
            let (scheme, sealed) = AnyRef::from_der(block.contents())
                .and_then(|outer| {
                    outer.sequence(|parts| {
                        Ok((
                            AlgorithmIdentifierRef::decode(parts)?,
                            OctetStringRef::decode(parts)?,
                        ))
                    })
                })
                .map_err(|_| damaged())?;
            let plain = decrypt(scheme, sealed.as_bytes(), &passphrase()?);
            plain.and_then(|plain| from_pkcs8(&plain)).ok_or_else(|| {
                Error::new("the passphrase is wrong, or the cipher is neither tor-gencert's nor AES with PBKDF2.")
            })
        }
        _ => Err(damaged()),
    }
}

fn decrypt(scheme: AlgorithmIdentifierRef<'_>, sealed: &[u8], passphrase: &[u8]) -> Option<Secret> {
    if scheme.oid != pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC {
        let scheme = pkcs5::EncryptionScheme::try_from(scheme).ok()?;
        (scheme.pbes2()?.kdf.pbkdf2()?.iteration_count <= MOST_ITERATIONS).then_some(())?;
        return scheme.decrypt(passphrase, sealed).ok().map(Into::into);
    }
    let Pkcs12PbeParams { salt, iterations } = scheme.parameters?.decode_as().ok()?;
    let passphrase = str::from_utf8(passphrase).ok()?;
    ((1..=MOST_ITERATIONS).contains(&iterations.cast_unsigned()) && !salt.is_empty())
        .then_some(())?;
    let derive = |kind, len| {
        derive_key_utf8::<sha1::Sha1>(passphrase, salt.as_bytes(), kind, iterations, len)
            .ok()
            .map(Zeroizing::new)
    };
    let (key, iv) = (
        derive(Pkcs12KeyType::EncryptionKey, 24)?,
        derive(Pkcs12KeyType::Iv, 8)?,
    );
    let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &iv).ok()?;
    cipher
        .decrypt_padded_vec_mut::<Pkcs7>(sealed)
        .ok()
        .map(Into::into)
}

fn from_pkcs8(der: &[u8]) -> Option<VotingKey> {
    VotingKey::from_der(PrivateKeyInfo::from_der(der).ok()?.private_key).ok()
}
