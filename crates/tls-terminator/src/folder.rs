//! The folder of the keys, and how its files are read and written.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enclave_service::files::{PUBLIC, entries, read, replace};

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

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libssl.so.3"));

#[derive(Clone)]
pub(crate) struct Folder(pub(crate) PathBuf);

impl Folder {
    pub(crate) fn parse(path: &str) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// Those that hold a key: this one, and then its subfolders.
    pub(crate) fn sites(&self) -> Vec<PathBuf> {
        let all = [self.0.clone()].into_iter().chain(entries(&self.0));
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
