//! C tor's `keys` folder. Most files are a header of 32 bytes and a body.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use attest::Zeroizing;
use relay_core::{Identity, OfflineKey};
use rsa::RsaPrivateKey;
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};
use tor_llcrypto::pk::ed25519::ExpandedKeypair;

use super::{Passphrase, passphrase_box};
use crate::error::Error;
use crate::storage::{read_key_file, replace_file};

/// A file's name, and the type and tag in its header.
pub(super) struct Kind(pub(super) &'static str, &'static str);

pub(super) const RSA: &str = "secret_id_key";
pub(super) const MASTER: Kind = Kind("ed25519_master_id_secret_key", "ed25519v1-secret: type0");
pub(super) const BOXED: Kind = Kind(
    "ed25519_master_id_secret_key_encrypted",
    "Boxed Ed25519 key: master",
);
pub(super) const PUBLIC: Kind = Kind("ed25519_master_id_public_key", "ed25519v1-public: type0");
pub(super) const SIGNING: Kind = Kind("ed25519_signing_secret_key", "ed25519v1-secret: type4");
pub(super) const CERTIFICATE: Kind = Kind("ed25519_signing_cert", "ed25519v1-cert: type4");
pub(super) const FAMILY: Kind = Kind("secret_family_key", "ed25519v1-secret: fmly-id");
pub(super) const SERVICE: Kind = Kind("hs_ed25519_secret_key", "ed25519v1-secret: type0");

impl Kind {
    pub(super) fn file(&self, body: &[u8]) -> Zeroizing<Vec<u8>> {
        let mut header = format!("== {} ==", self.1).into_bytes();
        header.resize(32, 0);
        [&header, body].concat().into()
    }
}

pub(super) struct Folder(PathBuf);

impl Folder {
    pub(super) fn of(data_directory: &Path) -> Self {
        Self(data_directory.join("keys"))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    /// The name of some file that is part of an identity.
    pub(super) fn any_part(&self) -> Option<&'static str> {
        [RSA, MASTER.0, BOXED.0, PUBLIC.0, CERTIFICATE.0]
            .into_iter()
            .find(|name| self.has(name))
    }

    pub(super) fn write(&self, kind: &Kind, body: &[u8]) -> Result<(), Error> {
        replace_file(&self.path(kind.0), &kind.file(body))
    }

    fn read(&self, kind: &Kind) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
        let body = |file: Zeroizing<Vec<u8>>| {
            file.strip_prefix(&kind.file(&[])[..])
                .map(|body| body.to_vec().into())
                .ok_or_else(|| self.damaged(kind.0))
        };
        read_key_file(&self.path(kind.0))?
            .map(Zeroizing::new)
            .map(body)
            .transpose()
    }

    /// The identity in these files, if there is any part of one.
    pub(super) fn identity(
        &self,
        is_offline: bool,
        passphrase: &Passphrase,
    ) -> Result<Option<Identity>, Error> {
        if self.any_part().is_none() {
            return Ok(None);
        }
        let pem = read_key_file(&self.path(RSA))?.ok_or_else(|| self.missing(RSA, ""))?;
        let rsa = parse_rsa(&Zeroizing::new(pem)).ok_or_else(|| self.damaged(RSA))?;
        let identity = if is_offline {
            let master = self.signing_key()?.0.master();
            self.check_public(&master, CERTIFICATE.0)?;
            Identity::import_offline(&rsa, &master)
        } else {
            let advice = " If it is kept on another machine, set OfflineMasterKey 1.";
            let master = self
                .master(passphrase)?
                .ok_or_else(|| self.missing(MASTER.0, advice))?;
            Identity::import(&rsa, &Zeroizing::new(master.to_secret_key_bytes()))
        };
        identity.map(Some).map_err(|_| self.damaged(RSA))
    }

    pub(super) fn master(&self, passphrase: &Passphrase) -> Result<Option<ExpandedKeypair>, Error> {
        let (name, secret) = match (self.read(&MASTER)?, self.read(&BOXED)?) {
            (Some(plain), _) => (MASTER.0, plain),
            (None, Some(boxed)) => (BOXED.0, self.open_box(&boxed, passphrase)?),
            (None, None) => return Ok(None),
        };
        let key = secret[..]
            .try_into()
            .ok()
            .and_then(ExpandedKeypair::from_secret_key_bytes);
        let key = key.ok_or_else(|| self.damaged(name))?;
        self.check_public(key.public().as_bytes(), name)?;
        // With no public file, only the certificate can show that the secret is intact.
        if !self.has(PUBLIC.0)
            && self
                .signing_key()
                .is_ok_and(|(signing, _)| signing.master() != *key.public().as_bytes())
        {
            return Err(self.mismatch(name, CERTIFICATE.0));
        }
        Ok(Some(key))
    }

    fn open_box(&self, boxed: &[u8], passphrase: &Passphrase) -> Result<Zeroizing<Vec<u8>>, Error> {
        let path = self.path(BOXED.0);
        let shown = path.display();
        if *passphrase == Passphrase::None {
            return Err(Error::new(format!(
                "{shown} needs its passphrase. To import it, run `sealion --list-fingerprint` with \
                 this torrc once. To leave it locked and publish no quote, set OfflineMasterKey 1."
            )));
        }
        let passphrase = passphrase.read("Enter the master key's passphrase: ")?;
        passphrase_box::open(boxed, &passphrase)
            .map_err(|cause| Error::new(format!("Cannot open {shown}: {cause}.")))
    }

    /// The key, and its bytes as the enclave takes them.
    fn signing_key(&self) -> Result<(OfflineKey, Zeroizing<Vec<u8>>), Error> {
        let advice =
            " With OfflineMasterKey 1, `sealion --keygen` makes it where the master key is.";
        let needed = |kind: &Kind| self.read(kind)?.ok_or_else(|| self.missing(kind.0, advice));
        let (secret, certificate) = (needed(&SIGNING)?, needed(&CERTIFICATE)?);
        let key = OfflineKey::new(
            secret[..].try_into().map_err(|_| self.damaged(SIGNING.0))?,
            &certificate,
        );
        let key = key.map_err(|_| self.mismatch(SIGNING.0, CERTIFICATE.0))?;
        Ok((key, [&secret[..], &certificate].concat().into()))
    }

    fn check_public(&self, master: &[u8; 32], source: &str) -> Result<(), Error> {
        match self.read(&PUBLIC)? {
            Some(public) if public[..] != master[..] => Err(self.mismatch(source, PUBLIC.0)),
            _ => Ok(()),
        }
    }

    pub(super) fn missing(&self, name: &str, advice: &str) -> Error {
        Error::new(format!(
            "{} is missing, and a relay needs its whole identity. Nothing was changed. Restore the file from a backup.{advice}",
            self.path(name).display()
        ))
    }

    fn damaged(&self, name: &str) -> Error {
        Error::new(format!(
            "{} is damaged, or is not such a key. Restore it from a backup.",
            self.path(name).display()
        ))
    }

    fn mismatch(&self, one: &str, other: &str) -> Error {
        Error::new(format!(
            "{} does not belong with {other}. Restore both from one backup.",
            self.path(one).display()
        ))
    }
}

/// From PEM, after which C tor writes a NUL, to DER.
pub(crate) fn parse_rsa(pem: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let key =
        RsaPrivateKey::from_pkcs1_pem(str::from_utf8(pem).ok()?.trim_end_matches('\0').trim())
            .ok()?;
    Some(key.to_pkcs1_der().ok()?.to_bytes())
}

/// The signing key and its certificate, for a relay whose master key is offline.
pub(crate) fn offline_signing_key(data_directory: &Path) -> Result<Zeroizing<Vec<u8>>, Error> {
    Ok(Folder::of(data_directory).signing_key()?.1)
}

/// When that certificate ends.
pub(crate) fn offline_key_expiry(data_directory: &Path) -> Result<SystemTime, Error> {
    Ok(Folder::of(data_directory).signing_key()?.0.expires())
}

/// Fails if C tor's keys were put beside a sealed identity that is not theirs.
pub(crate) fn check_same_relay(data_directory: &Path, fingerprint: &str) -> Result<(), Error> {
    let path = Folder::of(data_directory).path(RSA);
    let rsa = read_key_file(&path)
        .ok()
        .flatten()
        .and_then(|pem| parse_rsa(&Zeroizing::new(pem)));
    match rsa
        .and_then(|rsa| Identity::import_offline(&rsa, &[0; 32]).ok())
        .map(|theirs| theirs.fingerprint())
    {
        Some(theirs) if theirs != fingerprint => Err(Error::new(format!(
            "{} is of the relay {theirs}, but the identity that is sealed beside it is {fingerprint}. \
             Move the keys that you mean to a DataDirectory of their own.",
            path.display()
        ))),
        _ => Ok(()),
    }
}
