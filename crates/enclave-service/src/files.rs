//! Files that are read within a limit, and written whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The mode of a file for its owner alone.
pub const PRIVATE: u32 = 0o600;
/// The mode of one that all may read.
pub const PUBLIC: u32 = 0o644;

const MAX_FILE_LEN: u64 = 32 << 20;

/// What a folder holds, in order of name.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Fails if it is over 32 MiB.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_end(&mut contents))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        contents.len() as u64 <= MAX_FILE_LEN,
        "{} is over 32 MiB",
        path.display()
    );
    Ok(contents)
}

/// Fails if there is such a file.
pub fn create(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    write(path, contents, mode, |file| file.persist_noclobber(path))
}

/// Takes the place of any such file.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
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
