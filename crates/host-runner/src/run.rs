//! A relay's life, from opening the log to flushing the cache.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use host_link::{Door, Severity, ToEnclave};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use socket2::Type;
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::config::{Config, EnclaveMode};
use crate::cpu;
use crate::enclave::Enclave;
use crate::error::Error;
use crate::host::Host;
use crate::keys::{self, Seed, Unlock};
use crate::link::{HostLink, Listening, listen};
use crate::log::{Destination, Log, LogTarget};
use crate::metrics::MetricsPort;
use crate::storage::{DataDirectory, read_file};

pub(crate) const KEYS_ONLY: &str = "Only the keys were wanted.";

/// Runs a relay or a client until SIGTERM or SIGINT, or until it fails, which is also logged.
/// SIGHUP makes it read its configuration again.
///
/// An enclave cannot be stopped from outside, so the process should end when this returns.
/// It blocks, and must not be called from asynchronous code.
pub fn run(config: Config) -> Result<(), Error> {
    let log = Arc::new(Log::open(config.log_targets())?);
    serve(config, &log).map_err(|mut error| {
        log.write(Severity::Err, &error);
        error.printed = log.has_console();
        error
    })
}

fn serve(config: Config, log: &Arc<Log>) -> Result<(), Error> {
    let version = env!("CARGO_PKG_VERSION");
    log.write(
        Severity::Notice,
        format_args!("Sealion {version} is starting."),
    );
    let (enclave, seed) = inspect(&config, &Unlock::default())?;
    raise_file_limit(log);

    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(cannot_start)?;
    let signals = runtime.block_on(async { Signals::catch() });
    let signals = signals.map_err(cannot_start)?;

    let data = DataDirectory::open(&config.data_directory)?;
    let listeners = open_listeners(config.parsed.listeners(), log)?;
    let metrics = runtime.block_on(async { MetricsPort::open(&config.host.metrics, log) })?;
    let (host, failures) = open_host(&config, log, data, (seed, &Unlock::default()))?;
    if let Some(metrics) = metrics {
        runtime.spawn(metrics.serve(Arc::clone(&host)));
    }
    start(&config, &host, enclave, listeners)?;

    let outcome = runtime.block_on(signals.wait(failures, &host, config));
    host.cache.sync();
    outcome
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
    let root = &config.data_directory;
    if config.parsed.is_client() {
        return Err(Error::new(
            "A client has no fingerprint. An onion service's address is in its `hostname` file.",
        ));
    } else if unlock.recovery_key.is_none() && DataDirectory::is_in_use(root) {
        return written_fingerprints(root);
    }
    let (host, stop) = open_keys(config, unlock)?;
    host.wanted_fingerprints
        .get()
        .and_then(OnceLock::get)
        .cloned()
        .ok_or(stop)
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
    let target = LogTarget {
        least: Severity::Notice,
        destination: Destination::Stderr,
    };
    let log = Arc::new(Log::open(&[target])?);
    let (enclave, seed) = inspect(config, unlock)?;
    let data = DataDirectory::open(&config.data_directory)?;
    let (host, mut failures) = open_host(config, &log, data, (seed, unlock))?;
    host.wanted_fingerprints.get_or_init(OnceLock::new);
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
    let links = HostLink::all(host, listeners, config.settings.clone()).map_err(cannot_start)?;
    match enclave {
        Some(enclave) => enclave.start(host, links),
        None => start_without_enclave(host, links),
    }
}

fn cannot_start(error: io::Error) -> Error {
    Error::new(format!("Cannot start: {error}."))
}

fn open_listeners(wanted: &[node::Listener], log: &Log) -> Result<Vec<Listening>, Error> {
    let mut listeners = Vec::new();
    for wanted in wanted {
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
        match listen(
            address,
            if wanted.door == Door::Dtls {
                Type::DGRAM
            } else {
                Type::STREAM
            },
        ) {
            Ok(socket) => {
                listeners.push((socket, wanted.door));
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

fn reload(host: &Host, config: &mut Config) {
    match config.reload() {
        Ok(new) => {
            host.post(ToEnclave::Settings(new.settings.clone()));
            *config = new;
        }
        Err(error) => host.log.write(
            Severity::Warn,
            format_args!("Keeping the old configuration: {error}"),
        ),
    }
}

fn start_without_enclave(host: &Arc<Host>, links: [HostLink; 3]) -> Result<(), Error> {
    host.log.write(
        Severity::Notice,
        "Running without an enclave: whoever runs this machine can read the relay's keys and cells.",
    );
    host.run_node(move || {
        let links = links.map(|link| Box::new(link) as Box<dyn node::Link>);
        node::run(attest::Sealer::unprotected(), None, links);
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

async fn ended(process: Option<Pid>) {
    let Some(process) = process else {
        return std::future::pending().await;
    };
    while test_kill_process(process) != Err(Errno::SRCH) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Reloads at each SIGHUP, until there is a reason to stop.
    async fn wait(
        mut self,
        mut failures: UnboundedReceiver<Error>,
        host: &Host,
        mut config: Config,
    ) -> Result<(), Error> {
        let name = loop {
            tokio::select! {
                Some(failure) = failures.recv() => return Err(failure),
                _ = self.terminate.recv() => break "SIGTERM",
                _ = self.interrupt.recv() => break "SIGINT",
                _ = self.hangup.recv() => reload(host, &mut config),
                () = ended(config.host.owner) => break "the end of the owning process",
            }
        };
        host.log.write(
            Severity::Notice,
            format_args!("Caught {name}; exiting cleanly."),
        );
        Ok(())
    }
}
