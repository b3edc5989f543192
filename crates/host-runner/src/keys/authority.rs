//! The three steps by which an authority comes to vote. `docs/authority.md` goes through them.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use dirauth::{Certificate, VotingKey};
use host_link::KeyFile;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::generate::not_made;
use super::{Passphrase, Unlock, identity_file};
use crate::config::Config;
use crate::error::Error;
use crate::storage::{create_file, key_path, read_file, read_key_file, replace_file};
use crate::text::plain;

/// Writes a new identity key, which `tor-gencert` can use too, and gives the value for `v3ident`.
pub fn make_authority_identity(file: &Path, passphrase: &Passphrase) -> Result<String, Error> {
    let passphrase = passphrase.read_new()?;
    let key = VotingKey::generate_identity().map_err(not_made)?;
    create_file(
        file,
        identity_file::seal(&key, first_line(&passphrase))?.as_bytes(),
    )?;
    Ok(hex::encode_upper(key.fingerprint()))
}

/// Has the enclave make its next voting key if it has none, and gives the file that asks for that
/// key's certificate. It blocks, as [`fingerprints`](crate::fingerprints) does.
pub fn request_certificate(config: &Config, unlock: &Unlock) -> Result<PathBuf, Error> {
    if !config.parsed.is_authority() {
        return Err(Error::new(
            "Only an authority has a voting key: set V3AuthoritativeDirectory 1.",
        ));
    }
    let fingerprint = crate::fingerprints(config, unlock)?.rsa;
    let path = key_path(&config.host.data_directory, KeyFile::CertificateRequest);
    match read_file(&path)?.is_empty() {
        true => Err(Error::new(format!(
            "No DirAuthority line has this relay's fingerprint, {fingerprint}. Add one."
        ))),
        false => Ok(path),
    }
}

/// Grants a request with the identity key, for so many months, and says when that ends.
pub fn certify(
    identity: &Path,
    request: &Path,
    output: &Path,
    months: u8,
    passphrase: &Passphrase,
) -> Result<SystemTime, Error> {
    let wanted = plain(&read_file(request)?);
    if read_key_file(output)?.is_some_and(|old| Certificate::parse(&plain(&old)).is_err()) {
        return Err(Error::new(format!(
            "{} is not a certificate, and was left alone.",
            output.display()
        )));
    }
    let ask = || {
        passphrase
            .read("Enter the identity key's passphrase: ")
            .map(|typed| first_line(&typed).to_vec().into())
    };
    let key = identity_file::open(&read_file(identity)?, ask);
    let key =
        key.map_err(|cause| Error::new(format!("Cannot open {}: {cause}", identity.display())))?;
    let now = Timestamp::now();
    let until = now
        .to_zoned(TimeZone::UTC)
        .saturating_add(Span::new().months(months))
        .timestamp();
    let certificate = key.certify(&wanted, now.into(), until.into());
    let certificate = certificate
        .map_err(|cause| Error::new(format!("Cannot grant {}: {cause}.", request.display())))?;
    replace_file(output, certificate.as_str().as_bytes())?;
    Ok(certificate.expires())
}

/// This is all that `tor-gencert` reads of a passphrase.
fn first_line(passphrase: &[u8]) -> &[u8] {
    passphrase
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default()
}
