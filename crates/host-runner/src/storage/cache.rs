//! The enclave's cache, in sled. It may lose anything, so no fault in it stops the relay.

use std::fs::{self, File};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use host_link::{CacheKey, CacheRecord, MAX_BODY, Severity};
use sled::{Db, IVec};

use super::DataDirectory;
use crate::error::Error;
use crate::log::Log;

/// The enclave keeps what it often needs, so sled has no need to.
const MEMORY: u64 = 1 << 20;
/// Leaves room in a frame for the record's key.
const LONGEST_RECORD: usize = MAX_BODY - 64;
/// A file that says that the store failed while in use.
const FAULT_MARK: &str = "failed";

pub(crate) struct Cache {
    db: Db,
    folder: PathBuf,
    failed: AtomicBool,
    log: Arc<Log>,
}

/// A place in the cache. It holds nothing of sled's open.
pub(crate) enum Cursor {
    /// All records after this key.
    After(IVec),
    Chosen(std::vec::IntoIter<CacheKey>),
}

impl Cursor {
    /// At the start of the records with these keys, or of all.
    pub(crate) fn new(keys: Option<Vec<CacheKey>>) -> Self {
        keys.map_or(Self::After(IVec::default()), |keys| {
            Self::Chosen(keys.into_iter())
        })
    }
}

impl Cache {
    /// Opens the store, or sets it aside and starts another.
    pub(crate) fn open(data: &DataDirectory, log: Arc<Log>) -> Result<Self, Error> {
        let folder = data.root.join("cache");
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
        Ok(Self {
            db,
            folder,
            failed: AtomicBool::new(false),
            log,
        })
    }

    /// The record after `cursor`, which moves on to it.
    pub(crate) fn next(&self, cursor: &mut Cursor) -> Option<CacheRecord> {
        loop {
            let found = match cursor {
                Cursor::After(last) => {
                    let (key, value) = self.attempt(|db| db.get_gt(&*last))??;
                    *last = key;
                    last.as_ref().try_into().ok().map(CacheKey).zip(Some(value))
                }
                Cursor::Chosen(keys) => {
                    let key = keys.next()?;
                    Some(key).zip(self.attempt(|db| db.get(key.0))?)
                }
            };
            if let Some((key, value)) = found.filter(|(_, value)| value.len() <= LONGEST_RECORD) {
                return Some(CacheRecord(key, value.to_vec()));
            }
        }
    }

    /// Stores a record, or with `None` removes it.
    pub(crate) fn set(&self, key: CacheKey, value: Option<Vec<u8>>) {
        self.attempt(|db| match value {
            Some(value) => db.insert(key.0, value),
            None => db.remove(key.0),
        });
    }

    /// Makes the changes so far outlive the process.
    pub(crate) fn flush(&self) {
        self.attempt(|db| db.flush());
    }

    /// Makes them outlive a power cut too, which sled's own flush does not.
    pub(crate) fn sync(&self) {
        self.flush();
        self.attempt(|_| Ok(sync_tree(&self.folder)?));
    }

    /// After a first fault, the store is left alone and is replaced at the next start.
    fn attempt<T>(&self, operation: impl FnOnce(&Db) -> sled::Result<T>) -> Option<T> {
        if self.failed.load(Ordering::Relaxed) {
            return None;
        }
        let outcome = without_panic(|| operation(&self.db));
        if let Err(cause) = &outcome {
            self.failed.store(true, Ordering::Relaxed);
            if !is_lack_of_space(cause) {
                // Without the mark, the next run meets the fault again and does the same.
                let _ = File::create(self.folder.join(FAULT_MARK));
            }
            self.log.write(
                Severity::Warn,
                format_args!("The cache has failed ({cause}). It is off until the next start."),
            );
        }
        outcome.ok()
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
