//! The files that options name. The enclave cannot open them, so it is given their contents.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::options;
use crate::error::Error;
use crate::keys::parse_rsa;
use crate::storage::{read_key_file, read_within};

const LONGEST_PAGE: u64 = 1 << 20;
const LONGEST_LIST: u64 = 4 << 20;

pub(super) fn front_page(value: &str) -> Result<String, String> {
    let (path, mut bytes) = (options::path(value)?, Vec::new());
    let read =
        File::open(&path).and_then(|file| file.take(LONGEST_PAGE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read {}: {error}", path.display()))? as u64 {
        ..=LONGEST_PAGE => Ok(String::from_utf8_lossy(&bytes).into()),
        _ => Err(format!("{} is longer than 1 MiB", path.display())),
    }
}

/// The contents of each family key file in `folder`, in hex.
pub(super) fn family_keys(folder: &Path) -> Result<Vec<String>, Error> {
    let entries = fs::read_dir(folder)
        .map_err(|error| Error::file("look for family keys in", folder, &error))?;
    let paths = entries.flatten().map(|entry| entry.path());
    let keys = paths.filter(|path| {
        path.extension()
            .is_some_and(|end| end == "secret_family_key")
    });
    keys.map(|path| Ok(hex::encode(read_key_file(&path)?.unwrap_or_default())))
        .collect()
}

/// Those of an authority's files that are there: the option for each, its path and its value.
pub(super) fn of_authority(root: &Path) -> Result<Vec<(&'static str, PathBuf, String)>, Error> {
    let mut found = Vec::new();
    for (option, name) in [
        (node::APPROVED_ROUTERS, "approved-routers"),
        (node::CERTIFICATE, "keys/authority_certificate"),
        (node::VOTING_KEY, "keys/authority_signing_key"),
    ] {
        let path = root.join(name);
        if let Some(bytes) = read_within(&path, LONGEST_LIST)? {
            let value = match option {
                node::VOTING_KEY => hex::encode(parse_rsa(&bytes).unwrap_or_default()),
                node::CERTIFICATE => crate::text::plain(&bytes),
                _ => String::from_utf8_lossy(&bytes).into(),
            };
            found.push((option, path, value));
        }
    }
    Ok(found)
}
