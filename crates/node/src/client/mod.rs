//! A client and its onion services, which need only the control thread.

mod keys;
mod vetting;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use attest::Sealer;
use host_link::{ClientEvent, Door, Fatal, Frame, KeyFile, LogEvent, ToEnclave};
use origin::{Client, ClientConfig, ClientNotice, DirectoryClient, Origin, ServiceConfig};
use relay_core::unstable::{ClientDirectory, is_private, tls_client_config};
use relay_core::{Authority, Config, Directory, DirectoryAction, Notice, RequestId};

pub use self::keys::ServiceRecord;
use self::vetting::Vetter;
use crate::attestor::Attestor;
use crate::cache::Cache;
use crate::credentials::Credentials;
use crate::port::{Port, broken, out_of_turn, refused};
use crate::settings::ClientSettings;
use crate::{Settings, notices, wiring};

const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The newest directory that the vetter has yet to take.
type Slot = Arc<Mutex<Option<Directory>>>;

/// What a task leaves for the loop.
enum Errand {
    Answer(RequestId, Result<Vec<u8>, String>),
    /// A cache record, and its name.
    Store(Vec<u8>, Vec<u8>),
    Log(ClientEvent),
}

struct Node<'a> {
    sealer: &'a Sealer,
    settings: &'a Settings,
    cache: Cache,
    directory: ClientDirectory,
    origin: Origin,
    client: Client,
    /// Both are there only with `RemoteAttestServer`.
    attestor: Option<Attestor>,
    credentials: Option<Arc<Credentials>>,
    errands: (mpsc::Sender<Errand>, mpsc::Receiver<Errand>),
    vetter: (Slot, futures::channel::mpsc::Sender<()>),
    has_news: bool,
    progress: u8,
}

pub(crate) fn run(
    port: &mut Port,
    sealer: &Sealer,
    heap: Option<usize>,
    (settings, own): (&Settings, &ClientSettings),
) -> Result<Infallible, Fatal> {
    let config = settings.config(heap);
    let mut services = Vec::new();
    for (number, service) in (0..).zip(&own.services) {
        services.push(ServiceConfig {
            key: keys::service_key(port, sealer, number)?,
            ports: service.ports.clone(),
        });
    }
    port.log(LogEvent::Client(ClientEvent::KeysReady));
    port.log(LogEvent::Client(ClientEvent::Progress(0)));
    let cache = Cache::new(&*keys::cache_key(port, sealer, settings)?);
    let (guards, now) = (keys::load_guards(port, sealer)?, port.clock.now());

    let origin = Origin::new(
        tls_client_config().map_err(refused)?,
        host_link::SEND_WINDOW,
        now.monotonic(),
        now.wall(),
    );
    let (runtime, credentials) = (origin.runtime(), Credentials::new(&config));
    let fetcher =
        DirectoryClient::new(runtime).with_credentials(credentials.clone().map(|ours| ours as _));
    let start = |state: Option<&[u8]>| {
        Client::new(runtime, client_config(&config, own), fetcher.clone(), state)
    };
    let client = match guards.map(|state| start(Some(&state?))) {
        Some(Ok(client)) => client,
        lost => {
            lost.and_then(Result::err)
                .into_iter()
                .for_each(|cause| port.log(LogEvent::Client(ClientEvent::GuardsLost(cause))));
            start(None).map_err(refused)?
        }
    };
    (0..)
        .zip(services)
        .for_each(|(number, service)| client.host(number, service));

    let mut directory = ClientDirectory::new(&config, now);
    let mut vetter = Vetter::new(&config);
    cache.restore(
        port,
        |records| directory.restore(now, records),
        |_, record| {
            vetter.restore(record);
            Ok(())
        },
    )?;
    let (errands, slot, (bell, ears)) = (
        mpsc::channel(),
        Slot::default(),
        futures::channel::mpsc::channel(0),
    );
    runtime.launch(vetter.run(
        client.clone(),
        runtime.clone(),
        (slot.clone(), ears),
        errands.0.clone(),
    ));
    let node = Node {
        attestor: credentials
            .as_ref()
            .and_then(|_| Attestor::new(config.testing_network)),
        vetter: (slot, bell),
        has_news: false,
        progress: 0,
        sealer,
        settings,
        cache,
        directory,
        origin,
        client,
        credentials,
        errands,
    };
    node.run(port)
}

fn client_config(config: &Config, own: &ClientSettings) -> ClientConfig {
    ClientConfig {
        ports: own.ports.iter().map(|(_, flags)| *flags).collect(),
        has_services: !own.services.is_empty(),
        timeout: own.timeout,
        needs_quotes: config.trust.checks_quotes,
        is_test_network: config.testing_network,
        is_public_network: config.authorities == Authority::public(),
        refuses: if config.testing_network {
            |_| false
        } else {
            is_private
        },
        memory_limit: config.memory_limit,
    }
}

impl Node<'_> {
    fn run(mut self, port: &mut Port) -> Result<Infallible, Fatal> {
        loop {
            while let Some(frame) = port.incoming.next_frame().map_err(broken)? {
                match frame {
                    Frame::Data(conn, bytes) => self.origin.received(conn.0.get(), bytes),
                    Frame::Message(message) => self.read_message(port, message)?,
                }
            }
            while self.work(port)? {}
            self.report(port)?;
            let next_quote = (self.attestor.as_mut())
                .and_then(|attestor| attestor.poll(port, &mut self.directory));
            wiring::forward(port, &self.origin);
            let due = [
                self.origin.poll_timeout(),
                self.directory.poll_timeout(),
                next_quote,
            ];
            port.turn(
                due.into_iter()
                    .flatten()
                    .fold(port.clock.now().monotonic() + LONGEST_SLEEP, Ord::min),
            )?;
        }
    }

    fn read_message(&mut self, port: &mut Port, message: ToEnclave) -> Result<(), Fatal> {
        match wiring::deliver(port, &self.origin, message) {
            None | Some(ToEnclave::Saved(KeyFile::Guards)) => {}
            Some(ToEnclave::Accepted {
                conn,
                peer,
                door: Door::Socks(number),
            }) => {
                let socket = self.origin.accept(conn.0.get()).ok_or_else(out_of_turn)?;
                self.client.accept(socket, number, peer.ip());
            }
            Some(ToEnclave::Quoted(answer)) => {
                self.attestor.as_mut().ok_or_else(out_of_turn)?.handle(
                    port,
                    &mut self.directory,
                    answer,
                )?;
                self.credentials
                    .iter()
                    .for_each(|ours| ours.set(self.directory.passport()));
            }
            Some(ToEnclave::Settings(options)) => match self
                .settings
                .needs_restart(&Settings::parse(&options).map_err(refused)?)
            {
                Some(name) => {
                    return Err(refused(format!(
                        "{name} cannot change while the client runs"
                    )));
                }
                None => port.log(LogEvent::Reloaded),
            },
            Some(_) => return Err(out_of_turn()),
        }
        Ok(())
    }

    /// Lets the tasks and the directory each take a step, and says whether that led to more.
    fn work(&mut self, port: &mut Port) -> Result<bool, Fatal> {
        let (now, mut has_more) = (port.clock.now(), false);
        self.origin.run(now.monotonic(), now.wall());
        while let Ok(errand) = self.errands.1.try_recv() {
            match errand {
                Errand::Answer(id, answer) => self.directory.handle_response(
                    now,
                    id,
                    answer.as_deref().map_err(String::as_str),
                ),
                Errand::Store(record, name) => self.cache.put(port, &name, &record)?,
                Errand::Log(ClientEvent::Progress(percent)) => self.advance(port, percent),
                Errand::Log(event) => port.log(LogEvent::Client(event)),
            }
        }
        self.directory.handle_timeout(now);
        while let Some(action) = self.directory.poll_action() {
            match action {
                DirectoryAction::Request(id, server, request) => {
                    let (client, errands) = (self.client.clone(), self.errands.0.clone());
                    self.origin.runtime().launch(async move {
                        let answer = client
                            .fetch((server.orport, server.identity), &request)
                            .await;
                        drop(errands.send(Errand::Answer(
                            id,
                            answer.map_err(|error| error.to_string()),
                        )));
                    });
                    self.advance(port, 25);
                    has_more = true;
                }
                DirectoryAction::Serve(_) => self.has_news = true,
                DirectoryAction::Store(name, record) => self.cache.put(port, &name, &record)?,
                DirectoryAction::Forget(name) => self.cache.remove(port, &name),
                DirectoryAction::Notify(Notice::FetchFailed {
                    cause, failures, ..
                }) => {
                    port.log(LogEvent::Client(ClientEvent::FetchFailed(cause, failures)));
                }
                DirectoryAction::Notify(notice @ Notice::Consensus { valid_after, .. }) => {
                    port.clock.raise_floor(valid_after);
                    notices::log(port, notice);
                    self.advance(port, 50);
                }
                _ => {}
            }
        }
        if self.has_news
            && let (Some(directory), Ok(mut slot)) =
                (self.directory.settled(), self.vetter.0.lock())
        {
            (*slot, self.has_news, has_more) = (Some(directory.clone()), false, true);
            // If it is full, it is ringing already.
            let _ = self.vetter.1.try_send(());
        }
        Ok(has_more)
    }

    fn report(&mut self, port: &mut Port) -> Result<(), Fatal> {
        if let Some(state) = self.client.poll_state() {
            keys::save_guards(port, self.sealer, &state)?;
        }
        while let Some(notice) = self.client.poll_notice() {
            port.log(LogEvent::Client(match notice {
                ClientNotice::Ready => ClientEvent::Progress(100),
                ClientNotice::GuardRefused => ClientEvent::GuardRefused,
                ClientNotice::RequestFailed(cause) => ClientEvent::RequestFailed(cause),
                ClientNotice::Published(service, count) => ClientEvent::Published(service, count),
                ClientNotice::ServiceFailing(service, cause) => {
                    ClientEvent::ServiceFailing(service, cause)
                }
            }));
        }
        Ok(())
    }

    fn advance(&mut self, port: &mut Port, percent: u8) {
        if percent > self.progress {
            self.progress = percent;
            port.log(LogEvent::Client(ClientEvent::Progress(percent)));
        }
    }
}
