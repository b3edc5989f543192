//! The data folder: its lock, the key files and the cache.

mod cache;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use host_link::KeyFile;

pub(crate) use self::cache::{Cache, Cursor};
use crate::error::Error;

/// Far more than any key file, and far less than a frame.
const LONGEST_KEY_FILE: u64 = 1 << 20;

/// A data folder that no other process is using.
pub(crate) struct DataDirectory {
    root: PathBuf,
    _lock: File,
}

impl DataDirectory {
    /// Makes the folder if need be, locks it, and closes it to other users.
    pub(crate) fn open(root: &Path) -> Result<Self, Error> {
        make_private_folder(root)?;
        let lock = lock(root)?;
        make_private_folder(&root.join("keys"))?;
        Ok(Self {
            root: root.to_owned(),
            _lock: lock,
        })
    }

    pub(crate) fn key_path(&self, file: KeyFile) -> PathBuf {
        self.root.join(match file {
            KeyFile::Identity => "keys/identity.sealed",
            KeyFile::Working => "keys/working.sealed",
            KeyFile::History => "keys/history.sealed",
        })
    }

    pub(crate) fn load_keys(&self, file: KeyFile) -> Result<Option<Vec<u8>>, Error> {
        read_key_file(&self.key_path(file))
    }

    pub(crate) fn save_keys(&self, file: KeyFile, contents: &[u8]) -> Result<(), Error> {
        replace_file(&self.key_path(file), contents)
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
            replace_file(&self.root.join(name), line.as_bytes())?;
        }
        Ok(())
    }
}

/// `None` only if nothing is there: a key that cannot be read must never be made anew.
pub(crate) fn read_key_file(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let read = || {
        // This sees a link to a disk that is not mounted, which opening would take for no file.
        if fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        let mut contents = Vec::new();
        let mut file = File::open(path)?.take(LONGEST_KEY_FILE);
        file.read_to_end(&mut contents)?;
        match file.limit() {
            0 => Err(io::Error::other("it is too long to be a key file")),
            _ => Ok(Some(contents)),
        }
    };
    read().map_err(|error| Error::file("read", path, &error))
}

/// After a crash at any point, the file has either its old or its new contents.
pub(crate) fn replace_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let replace = || {
        let draft = path.with_added_extension("tmp");
        // A leftover would keep its permissions. If it stays, creating fails and says why.
        let _ = fs::remove_file(&draft);
        let mut file = private_file().create_new(true).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    replace().map_err(|error| Error::file("write", path, &error))
}

fn lock(root: &Path) -> Result<File, Error> {
    let path = root.join("lock");
    let file = private_file().create(true).open(&path);
    let file = file.map_err(|error| Error::file("write", &path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::new(format!(
            "Another relay is using {}. Stop it, or choose another DataDirectory.",
            root.display()
        ))),
        Err(TryLockError::Error(error)) => Err(Error::file("lock", &path, &error)),
    }
}

fn make_private_folder(path: &Path) -> Result<(), Error> {
    let make = || {
        if !path.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            sync_parent(path)?;
        }
        fs::set_permissions(path, Permissions::from_mode(0o700))
    };
    make().map_err(|error| Error::file("make a private folder at", path, &error))
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
