//! Runs an enclave only until it has its keys.

use std::path::Path;
use std::sync::Arc;

use crate::config::Config;
use crate::error::Error;
use crate::host::Host;
use crate::keys::Unlock;
use crate::launch::{Launch, Tenancy};
use crate::log::{Destination, Log, LogOptions};
use crate::service::user;
use crate::storage::{DataDirectory, read_file};

pub(crate) const KEYS_ONLY: &str = "Only the keys were wanted.";

/// A relay's names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fingerprints {
    /// Its `Nickname`.
    pub nickname: String,
    /// Its RSA identity's digest, in upper-case hex.
    pub rsa: String,
    /// Its Ed25519 identity, in unpadded base64.
    pub ed25519: String,
}

/// Opens, imports, recovers or makes the relay's keys as [`run`](crate::run) would, and uses no network.
///
/// It logs to standard error. It blocks, and must not be called from asynchronous code.
pub fn fingerprints(config: &Config, unlock: &Unlock) -> Result<Fingerprints, Error> {
    let root = &config.host.data_directory;
    if config.parsed.is_client() {
        return Err(Error::new(
            "A client has no fingerprint. An onion service's address is in its `hostname` file.",
        ));
    } else if unlock.recovery_key.is_none() && DataDirectory::is_in_use(root) {
        return written_fingerprints(root);
    }
    let (host, stop) = open_keys(config, unlock)?;
    host.standing().names.ok_or(stop)
}

/// With a recovery key, seals the keys of a client's onion services anew, as [`fingerprints`] does
/// a relay's. It says whether there was that to do, and logs their addresses.
pub fn recover_services(config: &Config, unlock: &Unlock) -> Result<bool, Error> {
    if !config.parsed.is_client() || unlock.recovery_key.is_none() {
        return Ok(false);
    }
    let (_, stop) = open_keys(config, unlock)?;
    (stop.to_string() == KEYS_ONLY).then_some(true).ok_or(stop)
}

/// Runs the enclave until it has its keys, and gives why it stopped.
fn open_keys(config: &Config, unlock: &Unlock) -> Result<(Arc<Host>, Error), Error> {
    user::change(config)?;
    let log = match config.source.is_programs {
        true => Log::open(&config.host.log)?,
        false => Log::open(&LogOptions::only(Destination::Stderr))?,
    };
    let log = Arc::new(log);
    let mut launch = Launch::inspect(config, unlock, &log)?;
    let data = launch.open_data()?;
    let (host, mut failures) = launch.open_host(data, Tenancy::of(config))?;
    host.wants_only_keys.get_or_init(|| ());
    launch.start(&host, Vec::new())?;
    let stop = failures.blocking_recv().unwrap_or_else(Error::vanished);
    host.halt();
    host.lifetime.join();
    Ok((host, stop))
}

/// Those that a running relay wrote when it started.
fn written_fingerprints(root: &Path) -> Result<Fingerprints, Error> {
    let words = |name| -> Result<_, Error> {
        let line = String::from_utf8_lossy(&read_file(&root.join(name))?).into_owned();
        let (nickname, id) = line.trim().split_once(' ').unwrap_or_default();
        Ok((nickname.to_owned(), id.to_owned()))
    };
    let ((nickname, rsa), (_, ed25519)) = (words("fingerprint")?, words("fingerprint-ed25519")?);
    Ok(Fingerprints {
        nickname,
        rsa,
        ed25519,
    })
}
