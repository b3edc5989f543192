//! The recovery key's file: one line, with a label that has the version, and the secret in hex.

use std::path::{Path, PathBuf};

use attest::{RecoveryKey, RecoveryPublicKey, Zeroizing};
use hex::FromHex;
use host_link::{KeyFile, Severity};

use super::generate::not_made;
use crate::config::{Config, EnclaveMode, HostOptions};
use crate::error::Error;
use crate::log::Log;
use crate::storage::{Store, create_file, key_path};

const LABEL: &str = "sealion-recovery-key-v1";

/// Writes a new recovery key to `path`, and gives the value for `RecoveryPublicKey`.
pub fn make_recovery_key(path: &Path) -> Result<String, Error> {
    let key = RecoveryKey::generate().map_err(not_made)?;
    create_file(path, file_of(&key).as_bytes())?;
    Ok(hex::encode(key.public().0))
}

fn file_of(key: &RecoveryKey) -> Zeroizing<String> {
    format!("{LABEL} {}\n", hex::encode(key.as_bytes())).into()
}

pub(super) fn read(path: &Path) -> Result<RecoveryKey, Error> {
    read_from(&Store::default(), path)
}

fn read_from(store: &Store, path: &Path) -> Result<RecoveryKey, Error> {
    parse(&Zeroizing::new(store.read_present(path)?)).ok_or_else(|| {
        Error::new(format!(
            "{} is not a recovery key, which is `{LABEL}` and 64 hex digits.",
            path.display()
        ))
    })
}

/// It may have been typed in from paper, so spaces and line endings do not matter.
pub(super) fn parse(file: &[u8]) -> Option<RecoveryKey> {
    let text = str::from_utf8(file)
        .ok()?
        .trim_start_matches('\u{feff}')
        .trim_start();
    let digits = Zeroizing::new(
        text.strip_prefix(LABEL)?
            .split_whitespace()
            .collect::<String>(),
    );
    Some(RecoveryKey::from_bytes(&FromHex::from_hex(&*digits).ok()?))
}

/// `RecoveryPublicKey`, or else the one in the data folder, which is made if need be.
pub(super) fn public_key(host: &HostOptions) -> Result<RecoveryPublicKey, Error> {
    if let Some(key) = host.recovery {
        return Ok(key);
    }
    let (store, path) = (&host.store, local_path(&host.data_directory));
    if !store.has(&path) {
        let key = RecoveryKey::generate().map_err(not_made)?;
        store.replace(&path, file_of(&key).as_bytes())?;
    }
    Ok(read_from(store, &path)?.public())
}

/// Warns of one that is on this machine, and of a `RecoveryPublicKey` that has come too late.
pub(crate) fn warn_of_recovery_key(config: &Config, log: &Log) {
    let (root, store) = (&config.host.data_directory, &config.host.store);
    let copy = store
        .read_present(&key_path(root, KeyFile::Recovery))
        .unwrap_or_default();
    if let (Some(wanted), Some(fixed)) = (config.host.recovery, RecoveryPublicKey::of_copy(&copy))
        && wanted != fixed
    {
        let text = format_args!(
            "RecoveryPublicKey is ignored: this identity's was fixed as {} when it was made. Keep that key.",
            hex::encode(fixed.0)
        );
        log.write(Severity::Warn, text);
    }
    let path = local_path(root);
    if config.host.mode != EnclaveMode::None && store.has(&path) {
        let text = format_args!(
            "Move {} to a safe place off this machine. Whoever holds it can read this relay's \
             identity keys, and without it they cannot move to another CPU.",
            path.display()
        );
        log.write(Severity::Warn, text);
    }
}

fn local_path(root: &Path) -> PathBuf {
    root.join("keys/recovery.key")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_be_retyped_but_not_cut() {
        let text = format!("\u{feff}{LABEL}\r\n{}\r\n", "aB ".repeat(32));
        assert_eq!(parse(text.as_bytes()).unwrap().as_bytes(), &[0xab; 32]);
        assert!((0..text.trim_end().len()).all(|len| parse(&text.as_bytes()[..len]).is_none()));
    }
}
