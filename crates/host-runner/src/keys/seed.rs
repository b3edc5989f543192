//! Decides where a relay's identity comes from. A new one is made only where there is no trace of one.

use std::path::Path;

use host_link::{KeyFile, Severity};
use node::IdentityRecord;
use relay_core::Identity;

use super::c_tor::Folder;
use super::{Unlock, recovery};
use crate::config::{Config, EnclaveMode};
use crate::error::Error;
use crate::log::Log;
use crate::storage::{DataDirectory, Store, key_path, read_file};

/// What shows that Sealion has had an identity in a data folder.
const SEALED: [&str; 4] = [
    "keys/identity.recovery",
    "keys/working.sealed",
    "keys/history.sealed",
    "keys/interim.sealed",
];
/// What shows that it or C tor has.
const OTHERS: [&str; 4] = [
    "fingerprint",
    "keys/ed25519_signing_secret_key",
    "keys/secret_onion_key",
    "keys/secret_onion_key_ntor",
];

/// What the enclave is to seal as its identity.
pub(crate) enum Seed {
    New,
    Imported(Identity),
    /// From `EnclaveMode none`.
    Clear(IdentityRecord),
    Recovered(IdentityRecord),
}

impl Seed {
    /// `None` if the stored identity is to be used as it is. This writes nothing.
    pub(crate) fn find(config: &Config, unlock: &Unlock) -> Result<Option<Self>, Error> {
        let (root, store) = (&config.host.data_directory, &config.host.store);
        if let Some(key) = &unlock.recovery_key {
            let mut record = recover(root, key)?;
            if let Some(offline) = record
                .identity
                .as_mut()
                .filter(|identity| identity.is_offline() && !config.host.has_offline_master)
            {
                let whole = Folder::of(root).identity(false, &unlock.passphrase)?;
                let names =
                    |identity: &Identity| (identity.fingerprint(), identity.ed25519_fingerprint());
                let other = || {
                    Error::new(
                        "This identity's master key is not in the keys folder. Put it there, or set OfflineMasterKey 1.",
                    )
                };
                *offline = whole
                    .filter(|whole| names(whole) == names(offline))
                    .ok_or_else(other)?;
            }
            return Ok(Some(Self::Recovered(record)));
        }
        let stored = key_path(root, KeyFile::Identity);
        if let Some(file) = store.read(&stored)? {
            let clear = IdentityRecord::from_clear_file(&file)
                .filter(|_| config.host.mode != EnclaveMode::None);
            return Ok(clear.map(Self::Clear));
        }
        refuse_traces(store, root, &SEALED)?;
        let (is_offline, passphrase) = (config.host.has_offline_master, &unlock.passphrase);
        let theirs = store
            .is_disk()
            .then(|| Folder::of(root).identity(is_offline, passphrase));
        match theirs.transpose()?.flatten() {
            Some(identity) => Ok(Some(Self::Imported(identity))),
            None => refuse_traces(store, root, &OTHERS).map(|()| Some(Self::New)),
        }
    }

    /// Has `data` hand it to the enclave.
    pub(crate) fn offer(
        self,
        config: &Config,
        data: &DataDirectory,
        log: &Log,
    ) -> Result<(), Error> {
        let path = key_path(data.root(), KeyFile::Identity);
        let stored = data.store.read(&path)?;
        let with_recovery_key = |identity| -> Result<_, Error> {
            let recovery = recovery::public_key(&config.host)?;
            Ok(IdentityRecord { recovery, identity })
        };
        let (record, notice) = match self {
            // Another process has stored one since this one looked.
            Self::New | Self::Imported(_) if stored.is_some() => return Ok(()),
            Self::New => (with_recovery_key(None)?, "Making a new identity."),
            Self::Imported(identity) => (
                with_recovery_key(Some(identity))?,
                "Importing C tor's identity. Its files are left as they are, so move them off this machine if they are no longer needed here.",
            ),
            Self::Clear(record) => (
                record,
                "Sealing the identity that was made with EnclaveMode none. To go back, use `sealion --recover`.",
            ),
            Self::Recovered(record) => {
                data.store.keep_old(&path)?;
                (record, "Taking the identity from its recovery copy.")
            }
        };
        log.write(Severity::Notice, notice);
        *data.seed() = Some(record.to_bytes().map_err(super::generate::not_made)?);
        Ok(())
    }
}

/// Fails unless a new identity may be made in `root`, which has none.
pub(super) fn refuse_any_trace(root: &Path) -> Result<(), Error> {
    refuse_traces(&Store::default(), root, &[SEALED, OTHERS].concat())
}

fn refuse_traces(store: &Store, root: &Path, names: &[&str]) -> Result<(), Error> {
    match names
        .iter()
        .map(|name| root.join(name))
        .find(|path| store.has(path))
    {
        None => Ok(()),
        Some(trace) => Err(Error::new(format!(
            "{} is missing, although {} is there. Nothing was changed. Restore the keys from a \
             backup, or run `sealion --recover RECOVERY_KEY_FILE` with this torrc. For a new \
             identity, use another DataDirectory.",
            key_path(root, KeyFile::Identity).display(),
            trace.display()
        ))),
    }
}

fn recover(root: &Path, key: &Path) -> Result<IdentityRecord, Error> {
    let path = key_path(root, KeyFile::Recovery);
    let failed = |cause: &dyn std::fmt::Display| {
        Error::new(format!(
            "Cannot open {}: {cause}. Nothing was changed.",
            path.display()
        ))
    };
    let bytes = recovery::read(key)?
        .open(&read_file(&path)?)
        .map_err(|error| failed(&error))?;
    let record = IdentityRecord::from_bytes(&bytes).map_err(|error| failed(&error))?;
    record
        .identity
        .is_some()
        .then_some(record)
        .ok_or_else(|| failed(&"it holds no identity"))
}
