//! The data folder: its lock, the key files and the cache.

mod cache;
mod custom;
mod database;
mod disk;
mod service;
mod store;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use attest::Zeroizing;
use host_link::KeyFile;

pub(crate) use self::cache::{Cache, Cursor};
pub use self::custom::{MemoryStorage, Storage};
pub(crate) use self::disk::{
    LONGEST_DOCUMENT, create_file, make_private_folder, publish_file, read_file, read_key_file,
    read_present, read_within, replace_file, set_mode,
};
pub(crate) use self::service::ServiceFolder;
pub(crate) use self::store::Store;
use crate::error::Error;

/// A data folder that no other process is using.
pub(crate) struct DataDirectory {
    root: PathBuf,
    pub(crate) store: Store,
    /// An identity for the enclave to seal, in place of any that is there.
    seed: Mutex<Option<Zeroizing<Vec<u8>>>>,
    pub(crate) services: Vec<ServiceFolder>,
    _lock: Option<File>,
}

impl DataDirectory {
    /// Makes the folder if need be, locks it, and closes it to other users.
    pub(crate) fn open(root: &Path, store: Store) -> Result<Self, Error> {
        store.make_folder(root)?;
        let lock = store.is_disk().then(|| disk::lock(root)).transpose()?;
        store.make_folder(&root.join("keys"))?;
        Ok(Self {
            root: root.to_owned(),
            store,
            seed: Mutex::default(),
            services: Vec::new(),
            _lock: lock,
        })
    }

    pub(crate) fn open_to_group(&self) -> Result<(), Error> {
        set_mode(&self.root, 0o750)
    }

    /// Whether a relay is running in `root`.
    pub(crate) fn is_in_use(root: &Path) -> bool {
        File::open(root.join("lock")).is_ok_and(|file| file.try_lock().is_err())
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn service(&self, number: u8) -> Result<&ServiceFolder, Error> {
        let found = self.services.get(usize::from(number));
        found.ok_or_else(|| Error::broken_link("it named an onion service that is not there"))
    }

    /// It is held until the enclave has stored an identity.
    pub(crate) fn seed(&self) -> MutexGuard<'_, Option<Zeroizing<Vec<u8>>>> {
        self.seed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn load_keys(&self, file: KeyFile) -> Result<Option<Vec<u8>>, Error> {
        match (file, &*self.seed()) {
            (KeyFile::Seed, seed) => Ok(seed.as_deref().cloned()),
            (KeyFile::Identity, Some(_)) => Ok(None),
            (KeyFile::ServiceSeed(number), _) => Ok(self.service(number)?.take_seed()),
            (KeyFile::Service(number) | KeyFile::ServiceRecovery(number), _) => self
                .store
                .read(&key_path(&self.service(number)?.path, file)),
            (KeyFile::RelayHistory, _) => self
                .store
                .read_within(&key_path(&self.root, file), LONGEST_DOCUMENT),
            _ => self.store.read(&key_path(&self.root, file)),
        }
    }

    pub(crate) fn save_keys(&self, file: KeyFile, contents: &[u8]) -> Result<(), Error> {
        if matches!(
            file,
            KeyFile::Seed | KeyFile::ServiceSeed(_) | KeyFile::Bandwidths
        ) {
            return Err(Error::broken_link(
                "it asked to store what it may only read",
            ));
        }
        if let KeyFile::Service(number) | KeyFile::ServiceRecovery(number) = file {
            return self.service(number)?.save(file, contents);
        }
        let path = key_path(&self.root, file);
        if file == KeyFile::Interim && contents.is_empty() {
            return self.store.remove(&path);
        } else if file == KeyFile::Recovery {
            self.store.keep_old(&path)?;
        }
        self.store.replace(&path, contents)?;
        self.seed().take_if(|_| file == KeyFile::Identity);
        Ok(())
    }

    /// Writes the two files in which scripts expect to find a relay's identity.
    pub(crate) fn save_fingerprints(
        &self,
        nickname: &str,
        rsa: &str,
        ed25519: &str,
    ) -> Result<(), Error> {
        for (name, id) in [("fingerprint", rsa), ("fingerprint-ed25519", ed25519)] {
            let line = format!("{nickname} {id}\n");
            let path = self.root.join(name);
            if self.store.read(&path).ok().flatten().as_deref() != Some(line.as_bytes()) {
                self.store.replace(&path, line.as_bytes())?;
            }
        }
        Ok(())
    }
}

/// For an onion service's files, `root` is that service's folder.
pub(crate) fn key_path(root: &Path, file: KeyFile) -> PathBuf {
    root.join("keys").join(match file {
        KeyFile::Service(_) | KeyFile::ServiceSeed(_) => {
            return root.join("hs_ed25519_secret_key.sealed");
        }
        KeyFile::ServiceRecovery(_) => return root.join("hs_ed25519_secret_key.recovery"),
        KeyFile::Client => "client.sealed",
        KeyFile::Guards => "guards.sealed",
        KeyFile::Identity | KeyFile::Seed => "identity.sealed",
        KeyFile::Voting => "voting.sealed",
        KeyFile::RelayHistory => "relays.sealed",
        KeyFile::CertificateRequest => "authority_request",
        KeyFile::Bandwidths => "bandwidths",
        KeyFile::Working => "working.sealed",
        KeyFile::History => "history.sealed",
        KeyFile::Interim => "interim.sealed",
        KeyFile::Recovery => "identity.recovery",
    })
}
