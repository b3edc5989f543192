//! The first thread: it starts the relay, then looks after its keys and its directory.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::mpsc;

use attest::Sealer;
use futures::task::SpawnExt;
use host_link::{CloseReason, Fatal, Frame, LinkId, ToEnclave, ToHost};
use origin::{DirectoryClient, Origin};
use relay_core::{
    Directory, DirectoryAction, DirectoryAgent, Keys, Notice, Relay, RequestId, Usage,
};

use crate::cache::Cache;
use crate::mail::{Address, Doorbell, Latest, mailbox};
use crate::port::{Port, broken, conn_id, out_of_turn};
use crate::vault::{Vault, key_failure};
use crate::worker::{Letter, Worker};
use crate::{Link, Settings, jobs, notices, panic};

type Response = (RequestId, Result<Vec<u8>, String>);

struct Control {
    vault: Vault,
    cache: Cache,
    agent: DirectoryAgent,
    origin: Origin,
    client: DirectoryClient,
    responses: (mpsc::Sender<Response>, mpsc::Receiver<Response>),
    worker: Address<Letter>,
    update: Latest<(Keys, Directory)>,
    usage: Latest<Usage>,
}

pub(crate) fn run(
    port: &mut Port,
    sealer: Sealer,
    heap: Option<usize>,
    relay_link: Box<dyn Link>,
    doorbell: Doorbell,
) -> Result<Infallible, Fatal> {
    let ToEnclave::Settings(options) = port.expect()? else {
        return Err(out_of_turn());
    };
    let refused = |error: &dyn std::fmt::Display| Fatal::Settings(error.to_string());
    let settings = Settings::parse(&options).map_err(|error| refused(&error))?;
    let config = settings.config(heap);
    let vault = Vault::open(port, sealer, &settings)?;
    let cache = Cache::new(vault.cache_key());
    let records = cache.load(port, config.memory_limit)?;

    let now = port.clock.now();
    let relay =
        Relay::new(config.clone(), vault.keys().clone(), now).map_err(|error| refused(&error))?;
    let mut agent =
        DirectoryAgent::new(config, vault.keys().clone(), now).map_err(|error| refused(&error))?;
    agent.restore(now, records);

    let (worker, letters) = mailbox(LinkId::Relay, &doorbell);
    let (job_sender, job_queue) = mpsc::channel();
    let (address, usage) = (worker.clone(), Latest::new());
    panic::spawn("jobs", &doorbell, move || jobs::run(job_queue, address))?;
    let state = Worker {
        relay,
        mailbox: letters,
        jobs: job_sender,
        usage: usage.clone(),
    };
    let mut relay_port = Port::new(relay_link, port.clock.clone());
    panic::spawn("relay", &doorbell, move || {
        let Err(fatal) = state.run(&mut relay_port);
        relay_port.stop(fatal);
    })?;

    let tls = relay_core::unstable::tls_client_config().map_err(|error| refused(&error))?;
    let origin = Origin::new(tls, host_link::SEND_WINDOW, now.monotonic(), now.wall());
    let control = Control {
        client: DirectoryClient::new(origin.runtime()),
        responses: mpsc::channel(),
        update: Latest::new(),
        vault,
        cache,
        agent,
        origin,
        worker,
        usage,
    };
    control.run(port)
}

impl Control {
    fn run(mut self, port: &mut Port) -> Result<Infallible, Fatal> {
        loop {
            self.read_frames(port)?;
            self.vault.renew(port, self.agent.directory())?;
            if let Some(usage) = self.usage.take() {
                self.agent.set_usage(usage);
            }
            while self.work(port)? {}
            while let Some(command) = self.origin.poll_command() {
                match command {
                    origin::Command::Connect(id, peer) => port.tell(ToHost::Connect {
                        conn: conn_id(id),
                        peer,
                    }),
                    origin::Command::Send(id, bytes) => port.outgoing.data(conn_id(id), &bytes),
                    origin::Command::Read(id, bytes) => port.tell(ToHost::Credit {
                        conn: conn_id(id),
                        bytes,
                    }),
                    origin::Command::Close(id) => port.tell(ToHost::Close(conn_id(id))),
                }
            }
            let deadline = self.agent.poll_timeout();
            port.turn(
                self.origin
                    .poll_timeout()
                    .map_or(deadline, |other| deadline.min(other)),
            )?;
        }
    }

    fn read_frames(&mut self, port: &mut Port) -> Result<(), Fatal> {
        while let Some(frame) = port.incoming.next_frame().map_err(broken)? {
            match frame {
                Frame::Data(conn, bytes) => self.origin.received(conn.0.get(), bytes),
                Frame::Message(ToEnclave::Time { monotonic, unix }) => {
                    port.clock.set(monotonic, unix)
                }
                Frame::Message(ToEnclave::Connected(conn)) => self.origin.connected(conn.0.get()),
                Frame::Message(ToEnclave::Credit { conn, bytes }) => {
                    self.origin.sent(conn.0.get(), bytes)
                }
                Frame::Message(ToEnclave::Closed(conn, why)) => {
                    self.origin.closed(conn.0.get(), error_kind(why))
                }
                Frame::Message(ToEnclave::Saved) => {
                    self.agent.set_keys(self.vault.saved()?.clone());
                    self.update_worker();
                }
                Frame::Message(_) => return Err(out_of_turn()),
            }
        }
        Ok(())
    }

    /// Lets the circuits and the agent each take a step, and says whether that led to more.
    fn work(&mut self, port: &mut Port) -> Result<bool, Fatal> {
        let now = port.clock.now();
        self.origin.run(now.monotonic(), now.wall());
        for (id, response) in self.responses.1.try_iter() {
            self.agent
                .handle_response(now, id, response.as_deref().map_err(String::as_str));
        }
        self.agent.handle_timeout(now).map_err(key_failure)?;
        let mut has_new_requests = false;
        while let Some(action) = self.agent.poll_action() {
            match action {
                DirectoryAction::Request(id, authority, request) => {
                    let (client, responses) = (self.client.clone(), self.responses.0.clone());
                    let exchange = async move {
                        let response = client
                            .exchange(authority.orport(), authority.relay_identity(), &request)
                            .await;
                        let _ = responses.send((id, response.map_err(|error| error.to_string())));
                    };
                    self.origin.runtime().spawn(exchange).map_err(broken)?;
                    has_new_requests = true;
                }
                DirectoryAction::Serve(_) => self.update_worker(),
                DirectoryAction::Store(name, record) => self.cache.put(port, &name, &record)?,
                DirectoryAction::Forget(name) => self.cache.remove(port, &name),
                DirectoryAction::Notify(notice) => {
                    if let Notice::Consensus { valid_after, .. } = notice {
                        port.clock.raise_floor(valid_after);
                    }
                    notices::log(port, notice);
                }
                _ => {}
            }
        }
        Ok(has_new_requests)
    }

    fn update_worker(&self) {
        if self
            .update
            .put((self.vault.keys().clone(), self.agent.directory().clone()))
        {
            self.worker.send(Letter::Update(self.update.clone()));
        }
    }
}

fn error_kind(reason: CloseReason) -> Option<ErrorKind> {
    Some(match reason {
        CloseReason::Finished => return None,
        CloseReason::Refused => ErrorKind::ConnectionRefused,
        CloseReason::Reset => ErrorKind::ConnectionReset,
        CloseReason::TimedOut => ErrorKind::TimedOut,
        CloseReason::Unreachable => ErrorKind::HostUnreachable,
        CloseReason::Exhausted => ErrorKind::OutOfMemory,
        CloseReason::Other => ErrorKind::Other,
    })
}
