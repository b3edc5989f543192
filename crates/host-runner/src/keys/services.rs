//! Decides where each onion service's key comes from. A new one is made only where there is no
//! trace of one.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use attest::Zeroizing;
use host_link::{KeyFile, Severity};
use node::ServiceRecord;

use super::c_tor::SERVICE;
use super::{Unlock, recovery};
use crate::config::{Config, EnclaveMode};
use crate::error::Error;
use crate::log::Log;
use crate::storage::{ServiceFolder, key_path, read_file};

pub(crate) fn open_services(
    config: &Config,
    unlock: &Unlock,
    log: &Log,
) -> Result<Vec<ServiceFolder>, Error> {
    let open = |folder: &std::path::PathBuf| {
        refuse_client_keys(folder)?;
        let seed = seed(config, unlock, folder, log)?;
        ServiceFolder::open(
            &config.host.store,
            folder,
            seed.map(|record| record.to_bytes()),
        )
    };
    config.host.services.iter().flatten().map(open).collect()
}

/// `None` if the sealed key is to be used as it is.
fn seed(
    config: &Config,
    unlock: &Unlock,
    folder: &Path,
    log: &Log,
) -> Result<Option<ServiceRecord>, Error> {
    let [sealed, copy] =
        [KeyFile::Service(0), KeyFile::ServiceRecovery(0)].map(|file| key_path(folder, file));
    let failed = |path: &Path, cause: &dyn ToString| {
        Error::new(format!(
            "Cannot open {}: {}. Nothing was changed.",
            path.display(),
            cause.to_string()
        ))
    };
    if let Some(key) = &unlock.recovery_key {
        let bytes = recovery::read(key)?
            .open(&read_file(&copy)?)
            .map_err(|error| failed(&copy, &error))?;
        return ServiceRecord::from_bytes(&bytes)
            .map(Some)
            .map_err(|cause| failed(&copy, &cause));
    }
    if let Some(file) = config.host.store.read(&sealed)? {
        return Ok(
            ServiceRecord::from_clear_file(&file).filter(|_| config.host.mode != EnclaveMode::None)
        );
    }
    let theirs = folder.join(SERVICE.0);
    let key = match config.host.store.read(&theirs)?.map(Zeroizing::new) {
        Some(file) => {
            let key = file
                .strip_prefix(&SERVICE.file(&[])[..])
                .and_then(|key| key.try_into().ok());
            let key = key.ok_or_else(|| failed(&theirs, &"it is not a key in C tor's format"))?;
            let text = format_args!(
                "Importing {}. It is left as it is, so move it off this machine.",
                theirs.display()
            );
            log.write(Severity::Notice, text);
            Some(Zeroizing::new(key))
        }
        None => {
            let traces = [
                copy,
                folder.join("hostname"),
                folder.join("hs_ed25519_public_key"),
            ];
            if let Some(trace) = traces.iter().find(|path| config.host.store.has(path)) {
                return Err(Error::new(format!(
                    "{} is missing, although {} is there. Nothing was changed. Restore it, or run `sealion \
                     --recover RECOVERY_KEY_FILE` with this torrc. For a new address, use another folder.",
                    sealed.display(),
                    trace.display()
                )));
            }
            None
        }
    };
    let recovery = recovery::public_key(&config.host)?;
    Ok(Some(ServiceRecord { recovery, key }))
}

/// Ignoring them would open a private service to all.
fn refuse_client_keys(folder: &Path) -> Result<(), Error> {
    let keys = folder.join("authorized_clients");
    let entries = match fs::read_dir(&keys).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(|error| Error::file("read", &keys, &error))?,
    };
    let mut paths = entries.iter().map(fs::DirEntry::path);
    match paths.find(|path| path.extension().is_some_and(|end| end == "auth")) {
        None => Ok(()),
        Some(path) => Err(Error::new(format!(
            "{} limits the service to certain clients, which Sealion cannot do. Remove it to serve everyone.",
            path.display()
        ))),
    }
}
