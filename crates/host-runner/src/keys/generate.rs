//! `--keygen` and `--keygen-family`, which write C tor's files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use attest::Zeroizing;
use host_link::KeyFile;
use relay_core::FamilyKey;
use rsa::pkcs1::{EncodeRsaPrivateKey, LineEnding};
use tor_cert::{CertType, CertifiedKey, Ed25519Cert};
use tor_llcrypto::pk::ed25519::{ExpandedKeypair, Keypair};
use tor_llcrypto::pk::rsa::KeyPair;

use super::c_tor::{BOXED, CERTIFICATE, FAMILY, Folder, MASTER, PUBLIC, RSA, SIGNING};
use super::seed::refuse_any_trace;
use super::{Passphrase, passphrase_box};
use crate::config::{ConfigSource, HostOptions};
use crate::error::Error;
use crate::storage::{create_file, key_path, make_private_folder, replace_file};

/// Makes and certifies a signing key in the configuration's data folder, and says when it expires.
///
/// In a folder with no keys, it first makes an identity. `new_passphrase` replaces the master key's.
pub fn make_signing_key(
    source: &ConfigSource,
    passphrase: &Passphrase,
    new_passphrase: Option<&Passphrase>,
) -> Result<SystemTime, Error> {
    let options = HostOptions::load(source)?;
    let root = &options.data_directory;
    let folder = Folder::of(root);
    let master = match folder.master(passphrase)? {
        Some(master) => {
            if let Some(new) = new_passphrase {
                store_master(&folder, &master, &new.read_new()?)?;
            }
            master
        }
        None => make_identity(root, &folder, new_passphrase.unwrap_or(passphrase))?,
    };
    let (signing, expires) = (new_key(), SystemTime::now() + options.signing_key_life);
    let certificate = Ed25519Cert::builder()
        .cert_type(CertType::IDENTITY_V_SIGNING)
        .cert_key(CertifiedKey::Ed25519(signing.public().into()))
        .signing_key(master.public().into())
        .expiration(expires)
        .encode_and_sign(&master)
        .map_err(not_made)?;
    folder.write(&PUBLIC, master.public().as_bytes())?;
    folder.write(&SIGNING, &Zeroizing::new(signing.to_secret_key_bytes())[..])?;
    folder.write(&CERTIFICATE, &certificate)?;
    Ok(expires)
}

/// Unlike C tor's, it has the RSA key too, since a relay refuses half an identity.
fn make_identity(
    root: &Path,
    folder: &Folder,
    passphrase: &Passphrase,
) -> Result<ExpandedKeypair, Error> {
    if key_path(root, KeyFile::Identity).exists() || folder.any_part().is_some() {
        return Err(folder.missing(
            MASTER.0,
            " A relay with a sealed master key renews its signing key by itself.",
        ));
    }
    refuse_any_trace(root)?;
    let (passphrase, master) = (passphrase.read_new()?, new_key());
    let rsa = KeyPair::generate(&mut rand::rng()).map_err(not_made)?;
    let pem = rsa
        .as_key()
        .to_pkcs1_pem(LineEnding::LF)
        .map_err(not_made)?;
    make_private_folder(root)?;
    make_private_folder(&root.join("keys"))?;
    create_file(&folder.path(RSA), pem.as_bytes())?;
    store_master(folder, &master, &passphrase)
        .inspect_err(|_| drop(fs::remove_file(folder.path(RSA))))?;
    Ok(master)
}

fn store_master(folder: &Folder, master: &ExpandedKeypair, passphrase: &[u8]) -> Result<(), Error> {
    let secret = Zeroizing::new(master.to_secret_key_bytes());
    let other = if passphrase.is_empty() {
        folder.write(&MASTER, &secret[..])?;
        BOXED.0
    } else {
        folder.write(&BOXED, &passphrase_box::seal(&secret, passphrase))?;
        MASTER.0
    };
    let path = folder.path(other);
    if folder.has(other) {
        fs::remove_file(&path).map_err(|error| Error::file("remove", &path, &error))?;
    }
    Ok(())
}

/// Writes `NAME.secret_family_key` and `NAME.public_family_id`, and gives the value for `FamilyId`.
pub fn make_family_key(name: &str) -> Result<String, Error> {
    let file = FAMILY.file(&Zeroizing::new(new_key().to_secret_key_bytes())[..]);
    let id = FamilyKey::from_bytes(&file).map_err(not_made)?.id();
    let path = |ending| PathBuf::from(format!("{name}.{ending}"));
    create_file(&path(FAMILY.0), &file)?;
    replace_file(&path("public_family_id"), format!("{id}\n").as_bytes())?;
    Ok(id)
}

fn new_key() -> ExpandedKeypair {
    (&Keypair::generate(&mut rand::rng())).into()
}

pub(super) fn not_made(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("Cannot make a key: {cause}."))
}
