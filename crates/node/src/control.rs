//! The first thread: it starts the relay, then looks after its keys and its directory.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use attest::Sealer;
use futures::task::SpawnExt;
use host_link::{Fatal, Frame, KeyFile, LinkId, LogEvent, Status, ToEnclave};
use origin::{DirectoryClient, Origin, Terms};
use relay_core::unstable::{all_entries, entry_of};
use relay_core::{
    Config, DirectoryAction, DirectoryAgent, Flavor, Notice, Now, Relay, RequestId, SelfTest,
    Server,
};

use crate::attestor::Attestor;
use crate::authority::Authority;
use crate::cache::{Cache, Reader};
use crate::credentials::Credentials;
use crate::crew::Crew;
use crate::letters::{ToControl, ToWorker};
use crate::load::Teller;
use crate::mail::{Mailbox, mailbox};
use crate::port::{Port, broken, out_of_turn, refused};
use crate::threads::Threads;
use crate::vault::{Vault, key_failure};
use crate::voting_keys::VotingKeys;
use crate::{Link, Settings, notices, wiring};

type Response = (RequestId, Result<Vec<u8>, String>);

struct Control {
    settings: Settings,
    heap: Option<usize>,
    vault: Vault,
    attestor: Option<Attestor>,
    authority: Option<Authority>,
    cache: Cache,
    agent: DirectoryAgent,
    origin: Origin,
    client: DirectoryClient,
    credentials: Option<Arc<Credentials>>,
    responses: (mpsc::Sender<Response>, mpsc::Receiver<Response>),
    mailbox: Mailbox<ToControl>,
    crew: Crew,
    /// The last that the host was given.
    descriptor: String,
}

pub(crate) fn run(
    port: &mut Port,
    sealer: Sealer,
    heap: Option<usize>,
    link: &mut dyn FnMut(LinkId) -> Box<dyn Link>,
    threads: &mut Threads,
) -> Result<Infallible, Fatal> {
    let ToEnclave::Settings(options) = port.expect()? else {
        return Err(out_of_turn());
    };
    let settings = Settings::parse(&options).map_err(refused)?;
    if let Some(own) = settings.client() {
        return crate::client::run(port, &sealer, heap, (&settings, own));
    }
    let vault = Vault::open(port, sealer, &settings)?;
    let voting = settings
        .authority()
        .map(|own| VotingKeys::open(port, &vault, own).map(|keys| (own, keys)))
        .transpose()?;
    vault.announce(port, &settings);

    let (keys, now) = (vault.keys(), port.clock.now());
    let tls = relay_core::unstable::tls_client_config().map_err(refused)?;
    let origin = Origin::new(tls, host_link::SEND_WINDOW, now.monotonic(), now.wall());
    let credentials = Credentials::new(&settings.config(heap));
    let client = DirectoryClient::new(origin.runtime())
        .with_credentials(credentials.clone().map(|ours| ours as _));
    let mut authority = voting
        .map(|voting| Authority::new(port, &vault, voting, heap, (origin.runtime(), &client)))
        .transpose()?;
    let config = config_of(&settings, heap, authority.as_ref());
    let teller = Teller::new(&config, heap);
    let workers = settings.workers(heap).into();
    let mut relays = Relay::workers(config.clone(), keys.clone(), now, workers).map_err(refused)?;
    vault.restore_history(port, &mut relays)?;
    let mut agent = DirectoryAgent::new(config, keys.clone(), now).map_err(refused)?;
    agent.set_report(relays[0].current_report());
    let cache = Cache::new(vault.cache_key());
    let restore = |records: &mut dyn Iterator<Item = _>| agent.restore(now, records);
    cache.restore(port, restore, |port, record| {
        authority
            .iter_mut()
            .try_for_each(|authority| authority.restore(port, &vault, &cache, record))
    })?;
    if let Some(authority) = &mut authority {
        authority.set_consensus(port.clock.now(), agent.directory(), Flavor::Full);
    }

    let (own_address, own_mailbox) = mailbox(LinkId::Control, &threads.doorbell);
    let crew = Crew::start(relays, teller, (own_address, threads), (&port.clock, link))?;

    let control = Control {
        client,
        credentials,
        authority,
        responses: mpsc::channel(),
        mailbox: own_mailbox,
        attestor: Attestor::new(settings.testing_network()),
        settings,
        heap,
        vault,
        cache,
        agent,
        origin,
        crew,
        descriptor: String::new(),
    };
    control.run(port)
}

impl Control {
    fn run(mut self, port: &mut Port) -> Result<Infallible, Fatal> {
        loop {
            self.read_frames(port)?;
            self.read_letters(port)?;
            self.vault
                .renew(port, self.agent.directory(), &self.settings)?;
            while self.work(port)? {}
            let next_quote = self
                .attestor
                .as_mut()
                .and_then(|attestor| attestor.poll(port, &mut self.agent));
            self.crew.shared.own_traffic[1].fetch_add(wiring::forward(port, &self.origin), Relaxed);
            let next_step = self
                .authority
                .as_ref()
                .map(|authority| authority.poll_timeout(port.clock.now()));
            let others = [self.origin.poll_timeout(), next_quote, next_step]
                .into_iter()
                .flatten();
            port.turn(others.fold(self.agent.poll_timeout(), Ord::min))?;
        }
    }

    fn read_frames(&mut self, port: &mut Port) -> Result<(), Fatal> {
        while let Some(frame) = port.incoming.next_frame().map_err(broken)? {
            match frame {
                Frame::Data(conn, bytes) => {
                    self.crew.shared.own_traffic[0].fetch_add(bytes.len() as u64, Relaxed);
                    self.origin.received(conn.0.get(), bytes);
                }
                Frame::Message(message) => self.read_message(port, message)?,
            }
        }
        Ok(())
    }

    fn read_message(&mut self, port: &mut Port, message: ToEnclave) -> Result<(), Fatal> {
        let Some(message) = wiring::deliver(port, &self.origin, message) else {
            return Ok(());
        };
        match message {
            ToEnclave::Saved(
                KeyFile::History
                | KeyFile::Interim
                | KeyFile::RelayHistory
                | KeyFile::Voting
                | KeyFile::CertificateRequest,
            ) => {}
            ToEnclave::Keys(file) => self
                .authority
                .as_mut()
                .ok_or_else(out_of_turn)?
                .set_bandwidths(port.clock.now(), file.as_deref())?,
            ToEnclave::Quoted(answer) => {
                let evidence = self.attestor.as_mut().ok_or_else(out_of_turn)?.handle(
                    port,
                    &mut self.agent,
                    answer,
                )?;
                if let Some((authority, evidence)) = self.authority.as_mut().zip(evidence) {
                    authority.add_collateral(port.clock.now(), evidence);
                }
            }
            ToEnclave::Saved(KeyFile::Working) => {
                self.agent.set_keys(self.vault.saved()?.clone());
                self.update_workers();
            }
            ToEnclave::Cached(Some(record)) => self.cache.received(record),
            ToEnclave::Cached(None) => match self.cache.finish(port)? {
                (Reader::Agent, records) => {
                    self.agent.handle_loaded(records.first().map(Vec::as_slice))
                }
                (Reader::Worker(worker, load), records) => {
                    self.crew.send(worker, ToWorker::Loaded(load, records))
                }
            },
            ToEnclave::Settings(options) => self.reload(port, &options)?,
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    /// An honest host has made these checks already, and kept the old settings if they failed.
    fn reload(&mut self, port: &mut Port, options: &[(String, String)]) -> Result<(), Fatal> {
        let new = Settings::parse(options).map_err(refused)?;
        if let Some(name) = self.settings.needs_restart(&new) {
            return Err(refused(format!(
                "{name} cannot change while the relay runs"
            )));
        }
        if let Some((authority, own)) = self.authority.as_mut().zip(new.authority()) {
            authority.reload(port, &self.vault, own)?;
        }
        let config = config_of(&new, self.heap, self.authority.as_ref());
        self.agent.set_config(config.clone()).map_err(refused)?;
        self.crew.set_config(&config);
        self.vault.reload(port, &new);
        self.settings = new;
        Ok(())
    }

    fn read_letters(&mut self, port: &mut Port) -> Result<(), Fatal> {
        // Gathered first, or a flood of requests could keep this thread from the round.
        for letter in self.mailbox.collect().collect::<Vec<_>>() {
            match letter {
                ToControl::Refer(worker, referral) => {
                    if let Some(authority) = &mut self.authority {
                        self.crew.send(
                            worker,
                            ToWorker::Answered(authority.answer(port.clock.now(), referral)),
                        );
                    }
                }
                ToControl::Load(worker, load, names) => {
                    self.cache.read(port, Reader::Worker(worker, load), &names)
                }
                ToControl::Report(latest) => latest
                    .take()
                    .into_iter()
                    .for_each(|report| self.agent.set_report(report)),
                ToControl::History(latest) => latest.take().iter().try_for_each(|record| {
                    self.vault.save_signed(port, KeyFile::History, record)
                })?,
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
        let mut has_new_requests = false;
        if let Some(authority) = &mut self.authority {
            let progress = authority.work(port, &self.vault, &self.cache)?;
            has_new_requests = progress.has_new_requests;
            if progress.has_published {
                self.agent.fetch_own_consensus(now);
            }
        }
        self.agent.handle_timeout(now).map_err(key_failure)?;
        while let Some(action) = self.agent.poll_action() {
            match action {
                DirectoryAction::Request(id, server, request) => {
                    self.start_request(now, id, server, request)?;
                    has_new_requests = true;
                }
                DirectoryAction::SelfTest(test) => {
                    self.start_self_test(test)?;
                    has_new_requests = true;
                }
                DirectoryAction::Load(name) => self.cache.read(port, Reader::Agent, &[name]),
                DirectoryAction::Serve(_) => {
                    self.update_workers();
                    self.tell_descriptor(port);
                }
                DirectoryAction::Store(name, record) => self.cache.put(port, &name, &record)?,
                DirectoryAction::Forget(name) => self.cache.remove(port, &name),
                DirectoryAction::Notify(notice) => {
                    if let Notice::Consensus {
                        valid_after,
                        flavor,
                        ..
                    } = notice
                    {
                        port.clock.raise_floor(valid_after);
                        if flavor == Flavor::Full {
                            self.tell_consensus(port);
                        }
                        if let Some(authority) = &mut self.authority {
                            authority.set_consensus(
                                port.clock.now(),
                                self.agent.directory(),
                                flavor,
                            );
                        }
                    }
                    notices::log(port, notice);
                }
                _ => {}
            }
        }
        Ok(has_new_requests)
    }

    fn start_request(
        &mut self,
        now: Now,
        id: RequestId,
        server: Server,
        request: Vec<u8>,
    ) -> Result<(), Fatal> {
        let (client, responses) = (self.client.clone(), self.responses.0.clone());
        if let Some(authority) = self
            .authority
            .as_mut()
            .filter(|_| server.identity == self.vault.rsa_identity())
        {
            return responses
                .send((id, Ok(authority.answer_itself(now, &request))))
                .map_err(broken);
        }
        let exchange = async move {
            let response = client
                .exchange(server.orport, server.identity, &request, Terms::default())
                .await;
            let _ = responses.send((id, response.map_err(|error| error.to_string())));
        };
        self.origin.runtime().spawn(exchange).map_err(broken)
    }

    fn start_self_test(&self, test: SelfTest) -> Result<(), Fatal> {
        let runtime = self.origin.runtime().clone();
        let attempt = async move {
            let (helper, keys) = (
                (test.helper, test.helper_identity),
                (test.rsa_identity, test.ed25519_identity, test.onion_key),
            );
            // The helper could answer over a channel that we dialled, so success proves nothing.
            let _ = origin::test_orport(&runtime, helper, test.orport, keys).await;
        };
        self.origin.runtime().spawn(attempt).map_err(broken)
    }

    fn tell_descriptor(&mut self, port: &mut Port) {
        let own = self.agent.directory().own_descriptor();
        if let Some(text) = own.filter(|text| *text != self.descriptor) {
            self.descriptor = text.into();
            port.log(LogEvent::Status(Status::Descriptor(text.into())));
        }
    }

    fn tell_consensus(&self, port: &mut Port) {
        let whole = self
            .agent
            .directory()
            .consensus(Flavor::Full)
            .unwrap_or_default();
        let text = match self.settings.shows_quote() {
            true => entry_of(whole, &self.vault.rsa_identity()).unwrap_or_default(),
            false => all_entries(whole),
        };
        port.log(LogEvent::Status(Status::Consensus(text.into())));
    }

    fn update_workers(&self) {
        if let Some(credentials) = &self.credentials {
            credentials.set(self.agent.passport());
        }
        self.crew.update(self.vault.keys(), self.agent.directory());
    }
}

fn config_of(settings: &Settings, heap: Option<usize>, authority: Option<&Authority>) -> Config {
    let mut config = settings.config(heap);
    if let Some((role, authority)) = config.authority.as_mut().zip(authority) {
        role.voting_key = authority.keys.claim();
    }
    config
}
