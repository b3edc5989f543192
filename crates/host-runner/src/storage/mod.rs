//! The data folder: its lock, the key files and the cache.

mod cache;
mod service;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use attest::Zeroizing;
use host_link::KeyFile;

pub(crate) use self::cache::{Cache, Cursor};
pub(crate) use self::service::ServiceFolder;
use crate::error::Error;

/// Far more than any key file, and far less than a frame.
const LONGEST_KEY_FILE: u64 = 1 << 20;
/// For a vote, a bandwidth file or a history of relays. It fits in a frame.
pub(crate) const LONGEST_DOCUMENT: u64 = 15 << 20;

/// A data folder that no other process is using.
pub(crate) struct DataDirectory {
    root: PathBuf,
    /// An identity for the enclave to seal, in place of any that is there.
    seed: Mutex<Option<Zeroizing<Vec<u8>>>>,
    pub(crate) services: Vec<ServiceFolder>,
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
            (KeyFile::Service(number) | KeyFile::ServiceRecovery(number), _) => {
                read_key_file(&key_path(&self.service(number)?.path, file))
            }
            (KeyFile::RelayHistory, _) => {
                read_within(&key_path(&self.root, file), LONGEST_DOCUMENT)
            }
            _ => read_key_file(&key_path(&self.root, file)),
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
            return fs::remove_file(&path).map_err(|error| Error::file("remove", &path, &error));
        } else if file == KeyFile::Recovery {
            keep_old(&path)?;
        }
        replace_file(&path, contents)?;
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
            if fs::read_to_string(&path).ok().as_ref() != Some(&line) {
                replace_file(&path, line.as_bytes())?;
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

/// Reads a file of at most 1 MiB, which has to be there.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    read_present(path, LONGEST_KEY_FILE)
}

pub(crate) fn read_present(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    read_within(path, limit)?.ok_or_else(|| {
        Error::new(format!(
            "Cannot read {}: there is no such file.",
            path.display()
        ))
    })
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
            0 => Err(io::Error::other(format!(
                "it is longer than {} MiB",
                limit >> 20
            ))),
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

/// Copies a file that is about to be replaced, if there is one, to the first free `NAME.old-N`.
pub(crate) fn keep_old(path: &Path) -> Result<(), Error> {
    let Some(contents) = read_key_file(path)? else {
        return Ok(());
    };
    let name = |number: u16| path.with_added_extension(format!("old-{number}"));
    let free = (1..u16::MAX).map(name).find(|old| !old.exists());
    create_file(&free.unwrap_or_else(|| name(1)), &contents)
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

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
