//! The enclave's cache. It may lose anything, so no fault in it stops the relay.

use std::fs::{self, DirEntry};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hex::FromHex;
use host_link::{CacheKey, CacheRecord, MAX_BODY, Severity};

use super::database::Database;
use super::{DataDirectory, Storage, disk};
use crate::error::Error;
use crate::log::Log;

/// Leaves room in a frame for the record's key.
const LONGEST_RECORD: usize = MAX_BODY - 64;
/// In an embedder's storage.
const PREFIX: &str = "cache/";

pub(crate) struct Cache {
    records: Box<dyn Records>,
    has_failed: AtomicBool,
    log: Arc<Log>,
}

/// The keys of the records that have yet to be sent.
pub(crate) type Cursor = std::vec::IntoIter<CacheKey>;

pub(super) trait Records: Send + Sync {
    fn keys(&self) -> io::Result<Vec<CacheKey>>;
    fn get(&self, key: CacheKey) -> io::Result<Option<Vec<u8>>>;
    fn set(&self, key: CacheKey, value: Option<Vec<u8>>) -> io::Result<()>;

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Cache {
    pub(crate) fn in_sled(data: &DataDirectory, log: Arc<Log>) -> Result<Self, Error> {
        let database = Database::open(data.root.join("cache"), &log)?;
        Ok(Self::new(Box::new(database), log))
    }

    /// For a relay in someone else's process, in which sled would leave threads that never end.
    pub(crate) fn without_threads(data: &DataDirectory, log: Arc<Log>) -> Result<Self, Error> {
        if let Some(storage) = &data.store.0 {
            return Ok(Self::new(Box::new(Arc::clone(storage)), log));
        }
        let folder = data.root.join("records");
        disk::make_private_folder(&folder)?;
        Ok(Self::new(Box::new(Files(folder)), log))
    }

    fn new(records: Box<dyn Records>, log: Arc<Log>) -> Self {
        Self {
            records,
            has_failed: false.into(),
            log,
        }
    }

    /// At the start of the records with these keys, or of all.
    pub(crate) fn cursor(&self, keys: Option<Vec<CacheKey>>) -> Cursor {
        let keys = keys.or_else(|| self.attempt(|records| records.keys()));
        keys.unwrap_or_default().into_iter()
    }

    /// The next record that is there.
    pub(crate) fn next(&self, cursor: &mut Cursor) -> Option<CacheRecord> {
        cursor.find_map(|key| {
            let value = self.attempt(|records| records.get(key))??;
            (value.len() <= LONGEST_RECORD).then_some(CacheRecord(key, value))
        })
    }

    /// Stores a record, or with `None` removes it.
    pub(crate) fn set(&self, key: CacheKey, value: Option<Vec<u8>>) {
        self.attempt(|records| records.set(key, value));
    }

    /// Makes the changes so far outlive the process.
    pub(crate) fn flush(&self) {
        self.attempt(|records| records.flush());
    }

    /// Makes them outlive a power cut too.
    pub(crate) fn sync(&self) {
        self.flush();
        self.attempt(|records| records.sync());
    }

    /// After a first fault, the records are left alone.
    fn attempt<T>(&self, operation: impl FnOnce(&dyn Records) -> io::Result<T>) -> Option<T> {
        if self.has_failed.load(Relaxed) {
            return None;
        }
        let outcome = operation(&*self.records).inspect_err(|cause| {
            self.has_failed.store(true, Relaxed);
            self.log.write(
                Severity::Warn,
                format_args!("The cache has failed ({cause}). It is off until the next start."),
            );
        });
        outcome.ok()
    }
}

fn key_named(name: &str) -> Option<CacheKey> {
    FromHex::from_hex(name).ok().map(CacheKey)
}

impl Records for Arc<dyn Storage> {
    fn keys(&self) -> io::Result<Vec<CacheKey>> {
        let key = |name: &String| key_named(name.strip_prefix(PREFIX)?);
        Ok(self.list(PREFIX)?.iter().filter_map(key).collect())
    }

    fn get(&self, key: CacheKey) -> io::Result<Option<Vec<u8>>> {
        self.load(&format!("{PREFIX}{}", hex::encode(key.0)))
    }

    fn set(&self, key: CacheKey, value: Option<Vec<u8>>) -> io::Result<()> {
        let name = format!("{PREFIX}{}", hex::encode(key.0));
        match value {
            Some(value) => self.save(&name, &value),
            None => self.remove(&name),
        }
    }
}

/// A folder with a file for each record. The enclave notices one that a crash has cut short.
struct Files(PathBuf);

impl Records for Files {
    fn keys(&self) -> io::Result<Vec<CacheKey>> {
        let entries = fs::read_dir(&self.0)?.collect::<io::Result<Vec<_>>>()?;
        let key = |entry: &DirEntry| key_named(entry.file_name().to_str()?);
        Ok(entries.iter().filter_map(key).collect())
    }

    fn get(&self, key: CacheKey) -> io::Result<Option<Vec<u8>>> {
        let path = self.0.join(hex::encode(key.0));
        Ok(disk::read_within(&path, MAX_BODY as u64).unwrap_or_default())
    }

    fn set(&self, key: CacheKey, value: Option<Vec<u8>>) -> io::Result<()> {
        let path = self.0.join(hex::encode(key.0));
        let mut file = disk::private_file();
        match value {
            Some(value) => file
                .create(true)
                .truncate(true)
                .open(path)?
                .write_all(&value),
            None => disk::remove_file(&path),
        }
    }
}
