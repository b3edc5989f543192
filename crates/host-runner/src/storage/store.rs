//! Where a relay's state is: on the disk, or in an embedder's storage under the same paths.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::{Storage, disk};
use crate::error::Error;

#[derive(Clone, Default)]
pub(crate) struct Store(pub(crate) Option<Arc<dyn Storage>>);

impl Store {
    pub(crate) fn is_disk(&self) -> bool {
        self.0.is_none()
    }

    /// A file of at most 1 MiB. `None` only if nothing is there.
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        self.read_within(path, disk::LONGEST_KEY_FILE)
    }

    pub(crate) fn read_present(&self, path: &Path) -> Result<Vec<u8>, Error> {
        self.read(path)?.ok_or_else(|| disk::missing(path))
    }

    pub(super) fn read_within(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        let Some(own) = &self.0 else {
            return disk::read_within(path, limit);
        };
        let loaded = match own.load(&path.to_string_lossy()) {
            Ok(Some(contents)) if contents.len() as u64 >= limit => Err(disk::too_long(limit)),
            other => other,
        };
        loaded.map_err(|error| Error::file("read", path, &error))
    }

    /// What cannot be read counts as being there.
    pub(crate) fn has(&self, path: &Path) -> bool {
        match self.0 {
            Some(_) => !matches!(self.read(path), Ok(None)),
            None => path.symlink_metadata().is_ok(),
        }
    }

    pub(crate) fn replace(&self, path: &Path, contents: &[u8]) -> Result<(), Error> {
        let Some(own) = &self.0 else {
            return disk::replace_file(path, contents);
        };
        let saved = own.save(&path.to_string_lossy(), contents);
        saved.map_err(|error| Error::file("write", path, &error))
    }

    pub(super) fn remove(&self, path: &Path) -> Result<(), Error> {
        let removed: io::Result<()> = match &self.0 {
            Some(own) => own.remove(&path.to_string_lossy()),
            None => disk::remove_file(path),
        };
        removed.map_err(|error| Error::file("remove", path, &error))
    }

    /// Copies a file that is about to be replaced, if there is one, to the first free `NAME.old-N`.
    pub(crate) fn keep_old(&self, path: &Path) -> Result<(), Error> {
        let Some(contents) = self.read(path)? else {
            return Ok(());
        };
        let name = |number: u16| path.with_added_extension(format!("old-{number}"));
        let free = (1..u16::MAX).map(name).find(|old| !self.has(old));
        let is_full = || Error::file("keep a copy of", path, &io::Error::other("it has too many"));
        self.replace(&free.ok_or_else(is_full)?, &contents)
    }

    pub(super) fn make_folder(&self, path: &Path) -> Result<(), Error> {
        match self.0 {
            Some(_) => Ok(()),
            None => disk::make_private_folder(path),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_disk() { "Disk" } else { "Storage" })
    }
}
