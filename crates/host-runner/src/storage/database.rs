//! The cache's records in sled, which may fail or panic.

use std::fs::{self, File};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use host_link::{CacheKey, Severity};
use sled::Db;

use super::cache::Records;
use crate::error::Error;
use crate::log::Log;

/// The enclave keeps what it often needs, so sled has no need to.
const MEMORY: u64 = 1 << 20;
/// A file that says that the store failed while in use.
const FAULT_MARK: &str = "failed";

pub(super) struct Database {
    db: Db,
    folder: PathBuf,
}

impl Database {
    /// Opens the store, or sets it aside and starts another.
    pub(super) fn open(folder: PathBuf, log: &Log) -> Result<Self, Error> {
        let db = open_store(&folder).or_else(|cause| {
            if is_lack_of_space(&cause) {
                return Err(Error::file("open the cache in", &folder, &cause));
            }
            let aside = folder.with_extension("damaged");
            // Only the latest is kept. If an older one stays, renaming fails and says why.
            let _ = fs::remove_dir_all(&aside);
            fs::rename(&folder, &aside).map_err(|e| Error::file("set aside", &folder, &e))?;
            let aside = aside.display();
            log.write(
                Severity::Warn,
                format_args!("The cache is damaged ({cause}). It was moved to {aside}."),
            );
            open_store(&folder).map_err(|error| Error::file("make a cache in", &folder, &error))
        })?;
        Ok(Self { db, folder })
    }

    /// After a fault, the store is replaced at the next start.
    fn attempt<T>(&self, operation: impl FnOnce(&Db) -> sled::Result<T>) -> io::Result<T> {
        without_panic(|| operation(&self.db)).inspect_err(|cause| {
            if !is_lack_of_space(cause) {
                // Without the mark, the next run meets the fault again and does the same.
                let _ = File::create(self.folder.join(FAULT_MARK));
            }
        })
    }
}

impl Records for Database {
    fn keys(&self) -> io::Result<Vec<CacheKey>> {
        let keys = self.attempt(|db| db.iter().keys().collect::<Result<Vec<_>, _>>())?;
        let whole = keys.iter().filter_map(|key| key.as_ref().try_into().ok());
        Ok(whole.map(CacheKey).collect())
    }

    fn get(&self, key: CacheKey) -> io::Result<Option<Vec<u8>>> {
        Ok(self
            .attempt(|db| db.get(key.0))?
            .map(|value| value.to_vec()))
    }

    fn set(&self, key: CacheKey, value: Option<Vec<u8>>) -> io::Result<()> {
        let old = self.attempt(|db| match value {
            Some(value) => db.insert(key.0, value),
            None => db.remove(key.0),
        });
        old.map(drop)
    }

    fn flush(&self) -> io::Result<()> {
        self.attempt(|db| db.flush()).map(drop)
    }

    /// Sled's own flush does not outlive a power cut.
    fn sync(&self) -> io::Result<()> {
        self.attempt(|_| Ok(sync_tree(&self.folder)?))
    }
}

fn open_store(folder: &Path) -> io::Result<Db> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.ends_with(FAULT_MARK) {
            return Err(io::Error::other("it failed in the last run"));
        }
        // A crash leaves a half-written snapshot, which sled would report as corruption.
        if path.extension().is_some_and(|end| end == "generating") {
            fs::remove_file(path)?;
        }
    }
    let config = sled::Config::new()
        .path(folder)
        .cache_capacity(MEMORY)
        .flush_every_ms(None);
    without_panic(|| config.open())
}

/// It is no fault of the store's.
fn is_lack_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

/// Sled meets some kinds of damage with a panic.
fn without_panic<T>(operation: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    match panic::catch_unwind(AssertUnwindSafe(operation)) {
        Ok(outcome) => Ok(outcome?),
        Err(_) => Err(io::Error::other("sled panicked")),
    }
}

fn sync_tree(path: &Path) -> io::Result<()> {
    let sync = || {
        if path.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
        }
        File::open(path)?.sync_all()
    };
    match sync() {
        // Sled removes its old files in the background.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
