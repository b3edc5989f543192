//! Why an enclave program could not be compiled.

use std::io;
use std::path::{Path, PathBuf};

use super::TARGET;

/// Why an enclave program could not be compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The program is being built for this target, which cannot host an enclave.
    #[error("the enclave runs only on x86-64 Linux with glibc, and this build is for {0}")]
    UnsupportedPlatform(String),
    /// The toolchain lacks the SGX target.
    #[error(
        "the Rust target {TARGET} is not installed. Install it with\n\n    \
         rustup target add {TARGET}\n\nor, without rustup, with\n\n    {}",
        .installer.display()
    )]
    #[non_exhaustive]
    MissingTarget {
        /// The repository's script that installs it.
        installer: PathBuf,
    },
    /// No folder above this one holds the enclave's workspace.
    #[error("no enclave/Cargo.toml above {}: build from the whole repository", .0.display())]
    NoSources(PathBuf),
    /// Cargo's variables for build scripts are not set.
    #[error("this must be called from a build script")]
    NotABuildScript,
    /// Cargo failed, and has said why.
    #[error(
        "cargo could not build the enclave; its messages are above. If they say that the lock \
         file is out of date, run\n\n    cargo update --workspace --manifest-path enclave/Cargo.toml"
    )]
    Cargo,
    /// This file could not be read, written or run.
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

pub(super) fn at(path: &(impl AsRef<Path> + ?Sized)) -> impl FnOnce(io::Error) -> BuildError {
    move |error| BuildError::Io(path.as_ref().to_owned(), error)
}
