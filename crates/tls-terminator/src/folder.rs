//! The folder of the keys, and how its files are read and written.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub(crate) const SEALED: &str = "key.sealed";
pub(crate) const STAND_IN: &str = "key.pem";
pub(crate) const CERTIFICATE: &str = "cert.pem";
pub(crate) const REQUEST: &str = "request.csr";
/// The subfolder with the socket and the library.
pub(crate) const RUN: &str = "run";

/// The daemon locks this file, and writes in it if it is private.
pub(crate) const LOCK: &str = "lock";
pub(crate) const PRIVATE_DAEMON: &str = "the daemon belongs to another `exec` or `proxy`, and will \
    end with it. For two servers, run `sealion-tls serve --allow-user USER` first";

pub(crate) const PRIVATE: u32 = 0o600;
pub(crate) const PUBLIC: u32 = 0o644;

const MAX_FILE_LEN: u64 = 16 << 20;
static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libssl.so.3"));

#[derive(Clone)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    pub(crate) fn parse(path: &str) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// In order of name.
    pub(crate) fn entries(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
        paths.sort();
        paths
    }

    /// Those that hold a key: this one, and then its subfolders.
    pub(crate) fn sites(&self) -> Vec<PathBuf> {
        let all = [self.0.clone()].into_iter().chain(self.entries());
        all.filter(|folder| folder.join(SEALED).exists()).collect()
    }

    pub(crate) fn require_sites(&self) -> Result<Vec<PathBuf>> {
        let (sites, shown) = (self.sites(), self.0.display());
        ensure!(
            !sites.is_empty(),
            "there is no key in {shown}: make one with `sealion-tls keygen`"
        );
        Ok(sites)
    }

    /// Puts this version's library in its folder, which it gives.
    pub(crate) fn install_library(&self) -> Result<PathBuf> {
        let run = self.0.join(RUN);
        if !run.exists() {
            // Workers of any user look in it.
            fs::create_dir(&run)
                .and_then(|()| fs::set_permissions(&run, Permissions::from_mode(0o755)))
                .or_else(|error| if run.is_dir() { Ok(()) } else { Err(error) })
                .with_context(|| format!("cannot make {}", run.display()))?;
        }
        let path = run.join("libssl.so.3");
        if !read(&path).is_ok_and(|present| present == LIBRARY) {
            replace(&path, LIBRARY, PUBLIC)?;
        }
        Ok(run)
    }

    /// Gives a short path to the socket, however long the true one is.
    pub(crate) fn with_socket<T>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let run = File::open(self.0.join(RUN))?;
        work(format!("/proc/self/fd/{}/{}", run.as_raw_fd(), tls_client::SOCKET).as_ref())
    }

    pub(crate) fn has_private_daemon(&self) -> bool {
        let lock = self.0.join(RUN).join(LOCK);
        lock.metadata().is_ok_and(|it| it.len() > 0)
    }

    pub(crate) fn connect(&self) -> io::Result<UnixStream> {
        self.with_socket(|path| UnixStream::connect(path))
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_end(&mut contents))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        contents.len() as u64 <= MAX_FILE_LEN,
        "{} is over 16 MiB",
        path.display()
    );
    Ok(contents)
}

/// Fails if there is such a file.
pub(crate) fn create(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    write(path, contents, mode, |file| file.persist_noclobber(path))
}

pub(crate) fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    write(path, contents, mode, |file| file.persist(path))
}

/// A crash leaves all of the file or none.
fn write(
    path: &Path,
    contents: &[u8],
    mode: u32,
    put: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        put(file)?;
        File::open(folder)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
