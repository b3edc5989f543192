//! An onion service's folder.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use attest::Zeroizing;
use host_link::KeyFile;

use super::{Store, key_path};
use crate::error::Error;

pub(crate) struct ServiceFolder {
    pub(super) path: PathBuf,
    store: Store,
    /// A key for the enclave to seal, in place of any that is there.
    seed: Mutex<Option<Zeroizing<Vec<u8>>>>,
    /// Once the enclave has named it.
    address: Mutex<String>,
}

impl ServiceFolder {
    pub(crate) fn open(
        store: &Store,
        path: &Path,
        seed: Option<Zeroizing<Vec<u8>>>,
    ) -> Result<Self, Error> {
        store.make_folder(path)?;
        Ok(Self {
            path: path.into(),
            store: store.clone(),
            seed: seed.into(),
            address: Mutex::default(),
        })
    }

    pub(super) fn take_seed(&self) -> Option<Vec<u8>> {
        Some(self.seed.lock().ok()?.take()?.to_vec())
    }

    /// Fails if `hostname` has another. That file is written only once the key is stored.
    pub(crate) fn take_address(&self, address: &str) -> Result<(), Error> {
        let path = self.path.join("hostname");
        if let Some(old) = self
            .store
            .read(&path)?
            .filter(|old| old.trim_ascii() != address.as_bytes())
        {
            return Err(Error::new(format!(
                "{} has {:.62}, but the key in that folder is for {address}. Nothing was changed.",
                path.display(),
                String::from_utf8_lossy(&old).trim()
            )));
        }
        if let Ok(mut own) = self.address.lock() {
            *own = format!("{address}\n");
        }
        match self.store.has(&key_path(&self.path, KeyFile::Service(0))) {
            true => self.write_hostname(),
            false => Ok(()),
        }
    }

    pub(super) fn save(&self, file: KeyFile, contents: &[u8]) -> Result<(), Error> {
        let path = key_path(&self.path, file);
        // A copy of a key that was in clear would undo its sealing.
        if self
            .store
            .read(&path)?
            .is_some_and(|old| node::ServiceRecord::from_clear_file(&old).is_none())
        {
            self.store.keep_old(&path)?;
        }
        self.store.replace(&path, contents)?;
        self.write_hostname()
    }

    fn write_hostname(&self) -> Result<(), Error> {
        let path = self.path.join("hostname");
        match self.address.lock() {
            Ok(address) if !self.store.has(&path) => self.store.replace(&path, address.as_bytes()),
            _ => Ok(()),
        }
    }
}
