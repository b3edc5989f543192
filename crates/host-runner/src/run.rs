//! A relay's life, from opening the log to flushing the cache.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::{env, io};

use host_link::{Door, Severity};
use socket2::Socket;
use tokio::runtime;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::config::{Config, EnclaveMode};
use crate::enclave::Enclave;
use crate::error::Error;
use crate::host::Host;
use crate::keys::{self, Seed, Unlock};
use crate::link::{HostLink, Listening, open_door};
use crate::log::{Destination, Log, LogOptions};
use crate::metrics::MetricsPort;
use crate::service::{DAEMON_MARK, Service, Supervisor, user};
use crate::storage::{DataDirectory, read_file};
use crate::{bridge, control, cpu};

pub(crate) const KEYS_ONLY: &str = "Only the keys were wanted.";

/// Runs a relay or a client until it is told to stop, or until it fails, which is also logged. It
/// takes C tor's signals, and with `User` changes the whole process's user.
///
/// An enclave cannot be stopped from outside, so the process should end when this returns.
/// It blocks, and must not be called from asynchronous code.
pub fn run(config: Config) -> Result<(), Error> {
    // These may need root, and the log must not be root's. So their failures wait for it.
    let open = |wanted: &node::Listener| open_door(wanted.address, wanted.door, config.workers());
    let sockets = Vec::from_iter(config.parsed.listeners().iter().map(open));
    user::change(&config)?;
    let log = Arc::new(Log::open(&config.host.log)?);
    serve(config, sockets, &log).map_err(|mut error| {
        log.write(Severity::Err, &error);
        error.printed = log.has_console() && env::var_os(DAEMON_MARK).is_none();
        error
    })
}

fn serve(
    config: Config,
    sockets: Vec<Result<Vec<Socket>, Error>>,
    log: &Arc<Log>,
) -> Result<(), Error> {
    let version = env!("CARGO_PKG_VERSION");
    log.write(
        Severity::Notice,
        format_args!("Sealion {version} is starting."),
    );
    for (severity, text) in &config.listing.remarks {
        log.write(*severity, text);
    }
    let (enclave, seed) = inspect(&config, &Unlock::default())?;
    raise_file_limit(log);

    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(cannot_start)?;
    let entered = runtime.enter();
    let supervisor = Supervisor::catch_signals().map_err(cannot_start)?;

    let data = open_data(&config)?;
    let listeners = accept_listeners(config.parsed.listeners(), sockets, log)?;
    let metrics = MetricsPort::open(&config.host.metrics, log)?;
    let controllers = control::Listeners::open(&config.host.control, log)?;
    let (host, failures) = open_host(&config, log, data, (seed, &Unlock::default()))?;
    bridge::start(&config, &host)?;
    let (service, orders) = Service::new(Arc::clone(&host), config);
    if let Some(metrics) = metrics {
        tokio::spawn(metrics.serve(Arc::clone(&service)));
    }
    let _files = controllers.serve(&service);
    drop(entered);
    start(&service.config(), &host, enclave, listeners)?;

    let outcome = runtime.block_on(supervisor.run(service, orders, failures));
    host.cache.sync();
    outcome
}

fn open_data(config: &Config) -> Result<DataDirectory, Error> {
    let data = DataDirectory::open(&config.host.data_directory)?;
    if config.host.service.is_group_readable {
        data.open_to_group()?;
    }
    Ok(data)
}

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

/// Opens, imports, recovers or makes the relay's keys as [`run`] would, and uses no network.
///
/// It logs to standard error. As with [`run`], the process should end afterwards.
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
    let log = Arc::new(Log::open(&LogOptions::only(Destination::Stderr))?);
    let (enclave, seed) = inspect(config, unlock)?;
    let data = open_data(config)?;
    let (host, mut failures) = open_host(config, &log, data, (seed, unlock))?;
    host.wants_only_keys.get_or_init(|| ());
    start(config, &host, enclave, Vec::new())?;
    let stop = failures.blocking_recv();
    Ok((
        host,
        stop.unwrap_or_else(|| Error::broken_link("it is gone")),
    ))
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

/// Checks the machine and the keys, and writes nothing.
fn inspect(config: &Config, unlock: &Unlock) -> Result<(Option<Enclave>, Option<Seed>), Error> {
    cpu::check()?;
    let enclave = match config.host.mode {
        EnclaveMode::None => None,
        EnclaveMode::Hardware | EnclaveMode::Emulated => Some(Enclave::choose(config)?),
    };
    let seed = (!config.parsed.is_client()).then(|| Seed::find(config, unlock));
    Ok((enclave, seed.transpose()?.flatten()))
}

fn open_host(
    config: &Config,
    log: &Arc<Log>,
    mut data: DataDirectory,
    (seed, unlock): (Option<Seed>, &Unlock),
) -> Result<(Arc<Host>, UnboundedReceiver<Error>), Error> {
    if let Some(seed) = seed {
        seed.offer(config, &data, log)?;
    }
    data.services = keys::open_services(config, unlock, log)?;
    keys::warn_of_recovery_key(config, log);
    Host::new(
        Arc::clone(log),
        data,
        config.host.name_servers.clone(),
        config.host.sources.clone(),
    )
}

fn start(
    config: &Config,
    host: &Arc<Host>,
    enclave: Option<Enclave>,
    listeners: Vec<Listening>,
) -> Result<(), Error> {
    if let Some(path) = &config.host.bandwidths {
        host.bandwidths.get_or_init(|| path.clone());
    }
    host.stays_on_loopback
        .get_or_init(|| config.host.stays_on_loopback);
    if let Some(path) = &config.host.recording {
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| Error::file("open", path, &error))?;
        host.recording.get_or_init(|| file);
    }
    let workers = config.workers();
    if workers > 1 && !listeners.is_empty() {
        let text = format_args!("Relaying with {workers} workers.");
        host.log.write(Severity::Notice, text);
    }
    let links = HostLink::all(host, workers, listeners, config.settings.clone());
    let links = links.map_err(cannot_start)?;
    match enclave {
        Some(enclave) => enclave.start(host, links),
        None => start_without_enclave(host, links),
    }
}

fn cannot_start(error: io::Error) -> Error {
    Error::new(format!("Cannot start: {error}."))
}

fn accept_listeners(
    wanted: &[node::Listener],
    sockets: Vec<Result<Vec<Socket>, Error>>,
    log: &Log,
) -> Result<Vec<Listening>, Error> {
    let mut listeners = Vec::new();
    for (wanted, socket) in wanted.iter().zip(sockets) {
        let address = wanted.address;
        let kind = match wanted.door {
            Door::Or => "OR",
            Door::Directory => "Directory",
            Door::Dtls => "DTLS",
            Door::Socks(_) => "Socks",
        };
        if matches!(wanted.door, Door::Socks(_)) && !address.ip().is_loopback() {
            let text = format_args!(
                "Anyone who can reach {address} can use this client, and does so unencrypted."
            );
            log.write(Severity::Warn, text);
        }
        match socket {
            Ok(sockets) => {
                listeners.extend(sockets.into_iter().map(|socket| (socket, wanted.door)));
                log.write(
                    Severity::Notice,
                    format_args!("Opened {kind} listener on {address}."),
                );
            }
            Err(error) if wanted.is_optional => log.write(
                Severity::Notice,
                format_args!("{error} Going on without IPv6."),
            ),
            Err(error) => return Err(error),
        }
    }
    Ok(listeners)
}

fn start_without_enclave(host: &Arc<Host>, links: Vec<HostLink>) -> Result<(), Error> {
    host.log.write(
        Severity::Notice,
        "Running without an enclave: whoever runs this machine can read the relay's keys and cells.",
    );
    host.run_node(move || {
        let mut links = Vec::from_iter(links.into_iter().map(Some));
        node::run(attest::Sealer::unprotected(), None, |id| {
            match links.get_mut(id.index()).and_then(Option::take) {
                Some(link) => Box::new(link),
                None => Box::new(io::empty()),
            }
        });
        Ok(())
    })
}

/// A relay has a connection to nearly every other relay, and an exit has many more.
fn raise_file_limit(log: &Log) {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        let text = format_args!("Cannot raise the limit on open files: {error}.");
        log.write(Severity::Warn, text);
    }
}
