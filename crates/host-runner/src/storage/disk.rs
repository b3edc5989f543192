//! Reading and writing single files, within limits and safe from a crash.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::error::Error;

/// Far more than any key file, and far less than a frame.
pub(super) const LONGEST_KEY_FILE: u64 = 1 << 20;
/// For a vote, a bandwidth file or a history of relays. It fits in a frame.
pub(crate) const LONGEST_DOCUMENT: u64 = 15 << 20;

/// Reads a file of at most 1 MiB, which has to be there.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    read_present(path, LONGEST_KEY_FILE)
}

pub(crate) fn read_present(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    read_within(path, limit)?.ok_or_else(|| missing(path))
}

pub(super) fn too_long(limit: u64) -> io::Error {
    io::Error::other(format!("it is longer than {} MiB", limit >> 20))
}

pub(super) fn missing(path: &Path) -> Error {
    Error::file("read", path, &io::Error::other("there is no such file"))
}

pub(crate) fn read_key_file(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    read_within(path, LONGEST_KEY_FILE)
}

/// `None` only if nothing is there: a key that cannot be read must never be made anew.
pub(crate) fn read_within(path: &Path, limit: u64) -> Result<Option<Vec<u8>>, Error> {
    let read = || {
        // This sees a link to a disk that is not mounted, which opening would take for no file.
        if fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        let mut contents = Vec::new();
        let mut file = File::open(path)?.take(limit);
        file.read_to_end(&mut contents)?;
        match file.limit() {
            0 => Err(too_long(limit)),
            _ => Ok(Some(contents)),
        }
    };
    read().map_err(|error| Error::file("read", path, &error))
}

/// After a crash at any point, the file has either its old or its new contents.
pub(crate) fn replace_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let draft = path.with_added_extension("tmp");
    let replace = || {
        // A leftover would keep its permissions. If it stays, creating fails and says why.
        let _ = fs::remove_file(&draft);
        let mut file = private_file().create_new(true).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    replace().map_err(|error| {
        let _ = fs::remove_file(&draft);
        Error::file("write", path, &error)
    })
}

/// As [`replace_file`], for a file that others may need to read.
pub(crate) fn publish_file(path: &Path, contents: &[u8], mode: u32) -> Result<(), Error> {
    replace_file(path, contents).and_then(|()| set_mode(path, mode))
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<(), Error> {
    let set = fs::set_permissions(path, Permissions::from_mode(mode));
    set.map_err(|error| Error::file("set the permissions of", path, &error))
}

/// As [`replace_file`], for a secret that must not take another's place.
pub(crate) fn create_file(path: &Path, contents: &[u8]) -> Result<(), Error> {
    match fs::symlink_metadata(path) {
        Ok(_) => Err(Error::new(format!(
            "{} exists already, and was left alone.",
            path.display()
        ))),
        Err(_) => replace_file(path, contents),
    }
}

/// It is no error if there is no such file.
pub(super) fn remove_file(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

pub(super) fn lock(root: &Path) -> Result<File, Error> {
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

pub(crate) fn make_private_folder(path: &Path) -> Result<(), Error> {
    let make = || {
        if !path.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            sync_parent(path)?;
        }
        fs::set_permissions(path, Permissions::from_mode(0o700))
    };
    make().map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::PermissionDenied => " It has to belong to the user that the relay runs as.",
            _ => "",
        };
        Error::new(format!(
            "{}{advice}",
            Error::file("make a private folder at", path, &error)
        ))
    })
}

pub(super) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
