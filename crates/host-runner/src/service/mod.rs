//! The relay as its operator steers it: by signals, by systemd and through the control port.

pub(crate) mod confinement;
mod daemon;
mod heartbeat;
mod signals;
mod supervisor;
pub(crate) mod user;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use host_link::{Severity, ToEnclave};
use rustix::process::Pid;
use tokio::sync::mpsc::{self, Receiver, Sender};

pub(crate) use self::daemon::MARK as DAEMON_MARK;
pub use self::daemon::detach;
pub(crate) use self::signals::Signals;
pub(crate) use self::supervisor::Supervisor;
use crate::config::options::process_id;
use crate::config::{Config, Listing};
use crate::control::Events;
use crate::error::Error;
use crate::host::Host;

const LEAST_HEARTBEAT: u64 = 1800;
/// A longer time is taken for this, which no clock overflows on.
const LONGEST_TIME: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub(crate) struct ServiceOptions {
    pub(crate) user: Option<String>,
    pub(crate) is_group_readable: bool,
    is_daemon: bool,
    pid_file: Option<PathBuf>,
    owner: Option<Pid>,
    shutdown_wait: Duration,
    /// Zero for none.
    heartbeat: Duration,
}

impl ServiceOptions {
    pub(crate) fn read(listing: &Listing) -> Result<Self, Error> {
        let time = |name| Duration::from_secs(listing.number(name).min(LONGEST_TIME));
        if (1..LEAST_HEARTBEAT).contains(&listing.number("HeartbeatPeriod"))
            && !listing.flag("TestingTorNetwork")
        {
            return Err(listing.blame(
                "HeartbeatPeriod",
                "the value must be 0, or at least 30 minutes",
            ));
        }
        Ok(Self {
            user: listing.values("User").pop(),
            is_group_readable: listing.flag("DataDirectoryGroupReadable"),
            is_daemon: listing.flag("RunAsDaemon"),
            pid_file: listing.path("PidFile")?,
            owner: listing.last("__OwningControllerProcess", process_id)?,
            shutdown_wait: time("ShutdownWaitLength"),
            heartbeat: time("HeartbeatPeriod"),
        })
    }

    /// An option that is set, and that only a relay with a process of its own can follow.
    pub(crate) fn for_whole_process(&self) -> Option<&'static str> {
        let options = [
            ("User", self.user.is_some()),
            ("RunAsDaemon", self.is_daemon),
            ("PidFile", self.pid_file.is_some()),
        ];
        options
            .into_iter()
            .find_map(|(name, is_set)| is_set.then_some(name))
    }
}

/// What a signal asks for, from the kernel or from a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Reload,
    /// Each with what brought it about.
    Drain(&'static str),
    Halt(&'static str),
    Heartbeat,
    Debug,
}

/// A relay that is running.
pub(crate) struct Service {
    pub(crate) host: Arc<Host>,
    pub(crate) events: Events,
    pub(crate) orders: Sender<Order>,
    config: Mutex<Arc<Config>>,
    is_draining: AtomicBool,
}

impl Service {
    pub(crate) fn new(host: Arc<Host>, config: Config) -> (Arc<Self>, Receiver<Order>) {
        let (orders, receiver) = mpsc::channel(8);
        let service = Self {
            host,
            events: Events::default(),
            orders,
            config: Mutex::new(config.into()),
            is_draining: false.into(),
        };
        (service.into(), receiver)
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Puts other options in force, or else changes nothing.
    pub(crate) fn adopt(&self, listing: Listing, reopens_log: bool) -> Result<(), Error> {
        let old = self.config();
        let new = Arc::new(old.successor(listing)?);
        if reopens_log || new.host.log != old.host.log {
            self.host.log.reopen(&new.host.log)?;
        }
        for (severity, text) in new
            .listing
            .remarks
            .iter()
            .filter(|new| !old.listing.remarks.contains(new))
        {
            self.host.log.write(*severity, text);
        }
        *self.config.lock().unwrap_or_else(PoisonError::into_inner) = Arc::clone(&new);
        self.post_settings();
        self.events.config_changed(&old.listing, &new.listing);
        Ok(())
    }

    fn reload(&self) {
        let old = self.config();
        if let Err(error) = Listing::read(&old.source).and_then(|listing| self.adopt(listing, true))
        {
            // A rotation must work whatever state the torrc is in.
            let reopened = self.host.log.reopen(&old.host.log);
            self.host.log.write(
                Severity::Warn,
                format_args!("Keeping the old configuration: {error}"),
            );
            if let Some(other) = reopened
                .err()
                .filter(|other| other.to_string() != error.to_string())
            {
                self.host.log.write(Severity::Warn, other);
            }
        }
    }

    /// Says whether it was draining already.
    fn drain(&self) -> bool {
        let was_draining = self.is_draining.swap(true, Relaxed);
        self.post_settings();
        was_draining
    }

    fn post_settings(&self) {
        let mut settings = self.config().settings.clone();
        settings.extend(
            self.is_draining
                .load(Relaxed)
                .then(|| (node::DRAINING.into(), "1".into())),
        );
        self.host.post(ToEnclave::Settings(settings));
    }
}
