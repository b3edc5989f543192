//! A relay's life, from opening the log to flushing the cache.

use std::io;
use std::sync::Arc;

use host_link::Severity;
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::config::{Config, EnclaveMode};
use crate::cpu;
use crate::enclave::Enclave;
use crate::error::Error;
use crate::host::Host;
use crate::link::{HostLink, Listening, listen};
use crate::log::Log;
use crate::storage::DataDirectory;

/// Runs a relay until SIGTERM or SIGINT, or until it fails, which is also logged.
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
    cpu::check()?;
    let enclave = match config.host.mode {
        EnclaveMode::None => None,
        EnclaveMode::Hardware | EnclaveMode::Emulated => Some(Enclave::choose(&config)?),
    };
    raise_file_limit(log);

    let cannot_start = |error| Error::new(format!("Cannot start: {error}."));
    let runtime = runtime::Builder::new_current_thread().enable_io().build();
    let runtime = runtime.map_err(cannot_start)?;
    let signals = runtime.block_on(async { Signals::catch() });
    let signals = signals.map_err(cannot_start)?;

    let data = DataDirectory::open(&config.data_directory)?;
    let listeners = open_listeners(config.parsed.listeners(), log)?;
    let (name_servers, sources) = (
        config.host.name_servers.clone(),
        config.host.sources.clone(),
    );
    let (host, failures) = Host::new(Arc::clone(log), data, name_servers, sources)?;
    let links = HostLink::all(&host, listeners, config.settings.clone()).map_err(cannot_start)?;
    match enclave {
        Some(enclave) => enclave.start(&host, links)?,
        None => start_without_enclave(&host, links)?,
    }

    let outcome = runtime.block_on(signals.wait(failures, &host, config));
    host.cache.sync();
    outcome
}

fn open_listeners(wanted: &[node::Listener], log: &Log) -> Result<Vec<Listening>, Error> {
    let mut listeners = Vec::new();
    for wanted in wanted {
        let (address, kind) = (
            wanted.address,
            if wanted.is_directory {
                "Directory"
            } else {
                "OR"
            },
        );
        match listen(address) {
            Ok(socket) => {
                listeners.push((socket, wanted.is_directory));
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
            host.send_settings(new.settings.clone());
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
            }
        };
        host.log.write(
            Severity::Notice,
            format_args!("Caught {name}; exiting cleanly."),
        );
        Ok(())
    }
}
