//! A relay that has the process to itself.

use std::env;
use std::sync::Arc;

use host_link::Severity;
use tokio::runtime;

use crate::config::Config;
use crate::error::Error;
use crate::launch::{Doors, Tenancy, cannot_start, launch, open_doors};
use crate::log::Log;
use crate::service::{DAEMON_MARK, Signals, user};

/// Runs a relay or a client as the `sealion` command does, until it is told to stop, or until it
/// fails, which is also logged. [`Relay`](crate::Relay) is for a process that has other work.
///
/// It takes C tor's signals, confines the process, and with `User` changes its user. It does not
/// wait for its threads, so the process should end when it returns. It blocks, and must not be
/// called from asynchronous code.
pub fn run(config: Config) -> Result<(), Error> {
    // These may need root, and the log must not be root's. So their failures wait for it.
    let doors = open_doors(&config);
    user::change(&config)?;
    let log = Arc::new(Log::open(&config.host.log)?);
    serve(&config, doors, &log).map_err(|mut error| {
        log.write(Severity::Err, &error);
        error.printed = log.has_console() && env::var_os(DAEMON_MARK).is_none();
        error
    })
}

fn serve(config: &Config, doors: Doors, log: &Arc<Log>) -> Result<(), Error> {
    raise_file_limit(log);
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(cannot_start)?;
    let entered = runtime.enter();
    let signals = Signals::catch().map_err(cannot_start)?;
    let supervisor = launch(config, doors, log, (Tenancy::Owner, None))?;
    let service = Arc::clone(supervisor.service());
    tokio::spawn(signals.forward(service.orders.clone()));
    drop(entered);

    let outcome = runtime.block_on(supervisor.run());
    service.host.cache.sync();
    outcome
}

/// A relay has a connection to nearly every other relay, and an exit has many more.
fn raise_file_limit(log: &Log) {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        let text = format_args!("Cannot raise the limit on open files: {error}.");
        log.write(Severity::Warn, text);
    }
}
