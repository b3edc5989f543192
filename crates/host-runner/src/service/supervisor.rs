//! The loop that steers a relay, from the start of the enclave until there is a reason to stop.

use std::fs;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use host_link::Severity;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use sd_notify::NotifyState;
use tokio::sync::mpsc::{Receiver, UnboundedReceiver};
use tokio::time::{Instant, interval, sleep, sleep_until};

use super::{Order, Service, heartbeat};
use crate::control::Files;
use crate::error::Error;
use crate::launch::Tenancy;
use crate::standing::Standing;
use crate::storage::publish_file;

/// The enclave stores its history as it starts to drain, and is given this long at least.
const LEAST_WAIT: Duration = Duration::from_secs(1);
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Supervisor {
    watch: Watch,
    orders: Receiver<Order>,
    failures: UnboundedReceiver<Error>,
    _files: Files,
}

/// What the loop keeps between turns.
struct Watch {
    service: Arc<Service>,
    tenancy: Tenancy,
    seen: Standing,
    last_heartbeat: Instant,
    /// When draining ends, and what began it.
    stops: Option<(Instant, &'static str)>,
}

impl Supervisor {
    pub(crate) fn new(
        service: Arc<Service>,
        tenancy: Tenancy,
        (orders, failures): (Receiver<Order>, UnboundedReceiver<Error>),
        files: Files,
    ) -> Self {
        let watch = Watch {
            service,
            tenancy,
            seen: Standing::default(),
            last_heartbeat: Instant::now(),
            stops: None,
        };
        Self {
            watch,
            orders,
            failures,
            _files: files,
        }
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.watch.service
    }

    pub(crate) async fn run(mut self) -> Result<(), Error> {
        let pid_file = self.service().config().host.service.pid_file.clone();
        if let Some(path) = &pid_file {
            publish_file(path, format!("{}\n", std::process::id()).as_bytes(), 0o644)?;
        }
        let outcome = self.wait().await;
        self.watch.notify(&[NotifyState::Stopping]);
        if let Some(path) = pid_file {
            let _ = fs::remove_file(path);
        }
        let cause = outcome?;
        self.watch
            .say(format_args!("Caught {cause}; exiting cleanly."));
        Ok(())
    }

    async fn wait(&mut self) -> Result<&'static str, Error> {
        let Self {
            watch,
            orders,
            failures,
            ..
        } = self;
        let mut standing = watch.service.host.standing.subscribe();
        standing.mark_changed();
        let mut watchdog = interval(WATCHDOG_INTERVAL);
        loop {
            let config = watch.service.config();
            let period = Some(config.host.service.heartbeat).filter(|period| !period.is_zero());
            let order = tokio::select! {
                Some(failure) = failures.recv() => return Err(failure),
                Some(order) = orders.recv() => order,
                () = ended(config.host.service.owner) => Order::Halt("the end of the owning process"),
                () = until(period.map(|period| watch.last_heartbeat + period)) => Order::Heartbeat,
                () = until(watch.stops.map(|(when, _)| when)) => Order::Halt(watch.stops.unzip().1.unwrap_or("")),
                // A client tells no load, so the host vouches for it.
                _ = watchdog.tick(), if config.parsed.is_client() => {
                    watch.notify(&[NotifyState::Watchdog]);
                    continue;
                }
                _ = standing.changed() => {
                    watch.look();
                    continue;
                }
            };
            if let Some(cause) = watch.obey(order) {
                return Ok(cause);
            }
        }
    }
}

impl Watch {
    /// Gives the reason to stop, if it is time to.
    fn obey(&mut self, order: Order) -> Option<&'static str> {
        let (service, config) = (&self.service, self.service.config());
        match order {
            Order::Halt(cause) => return Some(cause),
            Order::Drain(cause)
                if config.parsed.is_client() || !self.seen.has_started || service.drain() =>
            {
                return Some(cause);
            }
            Order::Drain(cause) => {
                let wait = config.host.service.shutdown_wait;
                self.stops = Some((Instant::now() + wait.max(LEAST_WAIT), cause));
                self.notify(&[NotifyState::Stopping]);
                self.say(format_args!(
                    "Taking no new connections or circuits, and stopping within {} seconds. Interrupt again to stop now.",
                    wait.as_secs()
                ));
            }
            Order::Reload => {
                let is_up = self.seen.has_started && self.stops.is_none();
                if let Some(now) = NotifyState::monotonic_usec_now().ok().filter(|_| is_up) {
                    self.notify(&[NotifyState::Reloading, now]);
                }
                service.reload();
                service.events.send("SIGNAL", "RELOAD");
                if is_up {
                    self.notify(&[NotifyState::Ready]);
                }
            }
            Order::Heartbeat => {
                self.last_heartbeat = Instant::now();
                heartbeat::lines(&service.host, &config)
                    .iter()
                    .for_each(|line| self.say(line));
                service.events.send("SIGNAL", "HEARTBEAT");
            }
            Order::Debug => {
                service.host.log.show_everything();
                service.events.send("SIGNAL", "DEBUG");
            }
        }
        None
    }

    /// Acts on what the enclave has told since the last look.
    fn look(&mut self) {
        let now = self.service.host.standing();
        if now.has_started && !self.seen.has_started {
            self.notify(&[NotifyState::Ready]);
        }
        if now.has_directory
            && !self.seen.has_directory
            && !self.service.config().parsed.is_client()
        {
            self.say("Bootstrapped 100% (done): Done");
        }
        if now.loads > self.seen.loads {
            self.notify(&[NotifyState::Watchdog]);
        }
        if let Some((when, _)) = self
            .stops
            .as_mut()
            .filter(|_| now.load.is_draining && now.load.circuits == 0)
        {
            *when = (*when).min(Instant::now() + LEAST_WAIT);
        }
        self.service.events.standing_changed(&self.seen, &now);
        self.seen = now;
    }

    fn say(&self, text: impl std::fmt::Display) {
        self.service.host.log.write(Severity::Notice, text);
    }

    /// Tells systemd, if that has asked to be told. It acts on silence by itself.
    fn notify(&self, states: &[NotifyState<'_>]) {
        if self.tenancy == Tenancy::Owner {
            let _ = sd_notify::notify(false, states);
        }
    }
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

async fn ended(process: Option<Pid>) {
    let Some(process) = process else {
        return pending().await;
    };
    while test_kill_process(process) != Err(Errno::SRCH) {
        sleep(Duration::from_secs(1)).await;
    }
}
