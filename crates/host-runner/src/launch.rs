//! The steps from a configuration to a running node, for the command and for embedders alike.

use std::fs::File;
use std::io;
use std::sync::Arc;

use host_link::{Door, Severity};
use socket2::Socket;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::config::{Config, EnclaveMode};
use crate::dns::Resolver;
use crate::enclave::Enclave;
use crate::error::Error;
use crate::host::Host;
use crate::keys::{self, Seed, Unlock};
use crate::link::{HostLink, Listening, open_door};
use crate::log::Log;
use crate::metrics::MetricsPort;
use crate::service::{Service, Supervisor, confinement};
use crate::storage::{Cache, DataDirectory};
use crate::{bridge, control, cpu};

/// Whose process it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenancy {
    /// The relay's own, which it may confine, and speak for to systemd.
    Owner,
    Guest,
}

impl Tenancy {
    pub(crate) fn of(config: &Config) -> Self {
        match config.source.is_programs {
            true => Self::Guest,
            false => Self::Owner,
        }
    }
}

/// The sockets for each of the configuration's listeners, or why there are none.
pub(crate) type Doors = Vec<Result<Vec<Socket>, Error>>;

pub(crate) fn open_doors(config: &Config) -> Doors {
    let open = |wanted: &node::Listener| open_door(wanted.address, wanted.door, config.workers());
    config.parsed.listeners().iter().map(open).collect()
}

/// Starts the node, and on the present runtime the host's own ports.
pub(crate) fn launch(
    config: &Config,
    doors: Doors,
    log: &Arc<Log>,
    (tenancy, resolver): (Tenancy, Option<Resolver>),
) -> Result<Supervisor, Error> {
    let version = env!("CARGO_PKG_VERSION");
    log.write(
        Severity::Notice,
        format_args!("Sealion {version} is starting."),
    );
    for (severity, text) in &config.listing.remarks {
        log.write(*severity, text);
    }
    let unlock = Unlock::default();
    let mut launch = Launch::inspect(config, &unlock, log)?;
    let data = launch.open_data()?;
    let listeners = accept_listeners(config.parsed.listeners(), doors, log)?;
    let metrics = MetricsPort::open(&config.host.metrics, log)?;
    let controllers = control::Listeners::open(&config.host.control, log)?;
    if tenancy == Tenancy::Owner {
        confinement::enter(config, log);
    }
    let (host, failures) = launch.open_host(data, tenancy)?;
    if let Some(resolver) = resolver {
        host.resolver.get_or_init(|| resolver);
    }
    bridge::start(config, &host)?;
    let (service, orders) = Service::new(Arc::clone(&host), config.clone());
    // No task holds a port yet, so a failure frees them all before it is told.
    launch
        .start(&host, listeners)
        .inspect_err(|_| host.halt())?;
    if let Some(metrics) = metrics {
        host.lifetime.task(metrics.serve(Arc::clone(&service)));
    }
    let files = controllers.serve(&service);
    Ok(Supervisor::new(service, tenancy, (orders, failures), files))
}

/// A node that this machine can run.
pub(crate) struct Launch<'a> {
    config: &'a Config,
    unlock: &'a Unlock,
    log: &'a Arc<Log>,
    enclave: Option<Enclave>,
    seed: Option<Seed>,
}

impl<'a> Launch<'a> {
    /// Checks the machine and the keys, and writes nothing.
    pub(crate) fn inspect(
        config: &'a Config,
        unlock: &'a Unlock,
        log: &'a Arc<Log>,
    ) -> Result<Self, Error> {
        cpu::check()?;
        let enclave = match config.host.mode {
            EnclaveMode::None => None,
            EnclaveMode::Hardware | EnclaveMode::Emulated => Some(Enclave::choose(config)?),
        };
        let seed = (!config.parsed.is_client()).then(|| Seed::find(config, unlock));
        let seed = seed.transpose()?.flatten();
        Ok(Self {
            config,
            unlock,
            log,
            enclave,
            seed,
        })
    }

    pub(crate) fn open_data(&self) -> Result<DataDirectory, Error> {
        let options = &self.config.host;
        let data = DataDirectory::open(&options.data_directory, options.store.clone())?;
        if options.service.is_group_readable && data.store.is_disk() {
            data.open_to_group()?;
        }
        Ok(data)
    }

    pub(crate) fn open_host(
        &mut self,
        mut data: DataDirectory,
        tenancy: Tenancy,
    ) -> Result<(Arc<Host>, UnboundedReceiver<Error>), Error> {
        let (config, log) = (self.config, self.log);
        if let Some(seed) = self.seed.take() {
            seed.offer(config, &data, log)?;
        }
        data.services = keys::open_services(config, self.unlock, log)?;
        keys::warn_of_recovery_key(config, log);
        let cache = match tenancy {
            Tenancy::Owner => Cache::in_sled(&data, Arc::clone(log))?,
            Tenancy::Guest => Cache::without_threads(&data, Arc::clone(log))?,
        };
        let (servers, sources) = (
            config.host.name_servers.clone(),
            config.host.sources.clone(),
        );
        Ok(Host::new(Arc::clone(log), (data, cache), servers, sources))
    }

    pub(crate) fn start(self, host: &Arc<Host>, listeners: Vec<Listening>) -> Result<(), Error> {
        let config = self.config;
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
        match self.enclave {
            Some(enclave) => enclave.start(host, links),
            None => start_without_enclave(host, links),
        }
    }
}

pub(crate) fn cannot_start(error: io::Error) -> Error {
    Error::new(format!("Cannot start: {error}."))
}

fn accept_listeners(
    wanted: &[node::Listener],
    sockets: Doors,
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
        "Running without an enclave: whoever runs this machine can read this node's keys and cells.",
    );
    host.run_node(move |_| {
        let mut links = Vec::from_iter(links.into_iter().map(Some));
        node::run(attest::Sealer::unprotected(), None, |id| {
            match links.get_mut(id.index()).and_then(Option::take) {
                Some(link) => Box::new(link),
                None => Box::new(io::empty()),
            }
        });
    })
}
