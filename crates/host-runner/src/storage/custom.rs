//! Storage that an embedder supplies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

/// Holds a relay's keys and its cache, in place of its `DataDirectory`.
///
/// Names are relative paths such as `keys/identity.sealed`. Those under `cache/` may be lost at any
/// time, and the others are the relay's identity and history. With [`EnclaveMode::None`] they are
/// in clear. Calls come from the relay's own threads and may block. No two relays may share one.
///
/// [`EnclaveMode::None`]: crate::EnclaveMode::None
pub trait Storage: Send + Sync + 'static {
    /// `None` only if there is no such record. A key that cannot be read must be an error, or the
    /// relay may make another.
    fn load(&self, name: &str) -> io::Result<Option<Vec<u8>>>;

    /// After a crash, the record has either its old or its new contents.
    fn save(&self, name: &str, contents: &[u8]) -> io::Result<()>;

    /// It is no error if there is no such record.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// The whole names of the records that start with `prefix`, in any order.
    fn list(&self, prefix: &str) -> io::Result<Vec<String>>;
}

/// Storage that lasts as long as any clone of it does.
#[derive(Clone, Default)]
pub struct MemoryStorage(Arc<Mutex<BTreeMap<String, Vec<u8>>>>);

impl MemoryStorage {
    fn records(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Storage for MemoryStorage {
    fn load(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.records().get(name).cloned())
    }

    fn save(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.records().insert(name.into(), contents.into());
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.records().remove(name);
        Ok(())
    }

    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        let records = self.records();
        let names = records.keys().filter(|name| name.starts_with(prefix));
        Ok(names.cloned().collect())
    }
}

impl fmt::Debug for MemoryStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStorage").finish_non_exhaustive()
    }
}
