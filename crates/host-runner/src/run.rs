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
use crate::link::{HostLink, listen};
use crate::log::Log;
use crate::storage::DataDirectory;

/// Runs a relay until SIGTERM or SIGINT, or until it fails, which is also logged.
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
    let mut listeners = Vec::new();
    for &address in &config.listen_addresses {
        listeners.push(listen(address)?);
        log.write(
            Severity::Notice,
            format_args!("Opened OR listener on {address}."),
        );
    }
    let (host, failures) = Host::new(Arc::clone(log), data, config.host.name_servers)?;
    let links = HostLink::all(&host, listeners, config.settings).map_err(cannot_start)?;
    match enclave {
        Some(enclave) => enclave.start(&host, links)?,
        None => start_without_enclave(&host, links)?,
    }

    let outcome = runtime.block_on(signals.wait(failures, log));
    host.cache.sync();
    outcome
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

    /// Waits for a reason to stop.
    async fn wait(
        mut self,
        mut failures: UnboundedReceiver<Error>,
        log: &Log,
    ) -> Result<(), Error> {
        let name = loop {
            tokio::select! {
                Some(failure) = failures.recv() => return Err(failure),
                _ = self.terminate.recv() => break "SIGTERM",
                _ = self.interrupt.recv() => break "SIGINT",
                // Scripts written for C tor send this, and must not kill the relay with it.
                _ = self.hangup.recv() => log.write(
                    Severity::Notice,
                    "Ignoring SIGHUP. Restart the relay to change its configuration.",
                ),
            }
        };
        log.write(
            Severity::Notice,
            format_args!("Caught {name}; exiting cleanly."),
        );
        Ok(())
    }
}
