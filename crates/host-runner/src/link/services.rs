//! Does what the enclave asks on one link, and gathers what it has to be told.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use host_link::{
    Answer, AuthorityEvent, Batch, ClientEvent, CloseReason, Door, KeyFile, LinkId, LogEvent,
    LookupError, Question, Severity, ToEnclave, ToHost, Train,
};

use tokio::net::TcpStream;

use super::connections::Connections;
use super::datagrams::Datagrams;
use super::delivery::Delivery;
use super::frames::Piece;
use super::listeners::{Listeners, Listening};
use super::timer::Timer;
use crate::dns::Lookups;
use crate::error::Error;
use crate::host::Host;
use crate::names::KEYS_ONLY;
use crate::storage::{Cursor, LONGEST_DOCUMENT, key_path, read_present};

pub(super) struct Services {
    host: Arc<Host>,
    id: LinkId,
    /// Set on the control link once the enclave has read its cache, the last step of its start.
    takes_mail: bool,
    connections: Connections,
    listeners: Listeners,
    datagrams: Datagrams,
    /// The start of a frame of datagrams that came in more than one write.
    train: Vec<u8>,
    lookups: Lookups,
    timer: Timer,
    /// Messages that wait for the next batch.
    outbox: Batch,
    /// Room to encode the time, which goes ahead of the outbox.
    time: Batch,
    /// How far the cache has been sent, while that is under way.
    cache_cursor: Option<Cursor>,
    cache_changed: bool,
}

impl Services {
    pub(super) fn new(host: Arc<Host>, id: LinkId, listeners: Vec<Listening>) -> io::Result<Self> {
        let (udp, listeners): (Vec<_>, _) = listeners
            .into_iter()
            .partition(|(_, door)| *door == Door::Dtls);
        Ok(Self {
            datagrams: Datagrams::new(udp.into_iter().map(|(socket, _)| socket.into()).collect())?,
            train: Vec::new(),
            connections: Connections::new(Arc::clone(host.doorbell(id)), Arc::clone(&host.counts)),
            listeners: Listeners::new(listeners)?,
            lookups: Lookups::new(host.name_servers.clone(), host.resolver.get().cloned()),
            timer: Timer::new(host.epoch),
            outbox: Batch::default(),
            time: Batch::default(),
            cache_cursor: None,
            cache_changed: false,
            takes_mail: false,
            host,
            id,
        })
    }

    pub(super) fn tell(&mut self, message: &ToEnclave) {
        self.outbox.message(message);
    }

    /// An error means that the relay must stop.
    pub(super) fn act_on(&mut self, piece: Piece<'_>) -> Result<(), Error> {
        let message = match piece {
            Piece::Data(conn, bytes) => return self.connections.send(conn, bytes),
            Piece::Datagrams(part, is_last) => return self.send_datagrams(part, is_last),
            Piece::Message(message) => message,
        };
        match message {
            ToHost::Connect { conn, peer, .. }
                if self.host.is_sealed_off() && !peer.ip().to_canonical().is_loopback() =>
            {
                self.tell(&ToEnclave::Closed(conn, CloseReason::Unreachable));
            }
            ToHost::Connect {
                conn,
                peer,
                is_exit,
            } => {
                let source = self.host.sources.choose(peer.ip(), is_exit);
                self.connections
                    .connect(conn, (source, peer), is_exit, &mut self.outbox)?;
            }
            ToHost::Credit { conn, bytes } => self.connections.grant(conn, bytes),
            ToHost::Close(conn) => self.connections.close(conn),
            ToHost::Resolve { query, question }
                if self.host.is_sealed_off() && self.host.resolver.get().is_none() =>
            {
                let is_local = matches!(question, Question::Addresses { name, .. } if name.eq_ignore_ascii_case("localhost"));
                let answer = is_local.then(|| Answer::Addresses(vec![[127, 0, 0, 1].into()], 300));
                self.tell(&ToEnclave::Resolved {
                    query,
                    answer: answer.ok_or(LookupError::NotFound),
                });
            }
            ToHost::Resolve { query, question } => {
                if let Err(error) = self.lookups.start(query, question, &self.host.log) {
                    let answer = Err(error);
                    self.tell(&ToEnclave::Resolved { query, answer });
                }
            }
            ToHost::SetTimer(micros) => self.timer.set(Duration::from_micros(micros)),
            ToHost::Wake(link) => self.host.doorbell(link).ring(),
            ToHost::LoadKeys(KeyFile::Bandwidths) => {
                let contents = self
                    .host
                    .bandwidths
                    .get()
                    .map(|path| read_present(path, LONGEST_DOCUMENT))
                    .transpose();
                let contents = contents.inspect_err(|error| {
                    self.host.log.write(
                        Severity::Warn,
                        format_args!("Voting without V3BandwidthsFile. {error}"),
                    )
                });
                self.tell(&ToEnclave::Keys(contents.unwrap_or_default()));
            }
            ToHost::LoadKeys(file) => {
                let contents = self.host.data.load_keys(file)?;
                self.tell(&ToEnclave::Keys(contents));
            }
            ToHost::SaveKeys(file, contents) => {
                match self.host.data.save_keys(file, &contents) {
                    Err(error)
                        if matches!(
                            file,
                            KeyFile::History | KeyFile::RelayHistory | KeyFile::Guards
                        ) =>
                    {
                        self.host.log.write(Severity::Warn, error)
                    }
                    outcome => outcome?,
                }
                self.tell(&ToEnclave::Saved(file));
            }
            ToHost::LoadCache(keys) => self.cache_cursor = Some(self.host.cache.cursor(keys)),
            ToHost::SetCache(key, value) => {
                self.host.cache.set(key, value);
                self.cache_changed = true;
            }
            ToHost::Quote(report) => self.host.quote(report),
            ToHost::Log(event) => self.log(&event)?,
            ToHost::Fatal(fatal) => self.host.stop(Error::new(fatal.to_string())),
        }
        Ok(())
    }

    fn send_datagrams(&mut self, part: &[u8], is_last: bool) -> Result<(), Error> {
        if !is_last || !self.train.is_empty() {
            self.train.extend_from_slice(part);
        }
        if is_last {
            let body = if self.train.is_empty() {
                part
            } else {
                &self.train
            };
            let train =
                Train::parse(body).ok_or(Error::broken_link("it sent malformed datagrams"))?;
            if !self.host.is_sealed_off() || train.peer.ip().is_loopback() {
                self.datagrams.send(train, &self.host.counts.dtls);
            }
            self.train.clear();
        }
        Ok(())
    }

    fn log(&self, event: &LogEvent) -> Result<(), Error> {
        if let LogEvent::Identity {
            nickname,
            rsa,
            ed25519,
        } = event
        {
            if self.host.data.store.is_disk() {
                crate::keys::check_same_relay(self.host.data.root(), rsa)?;
            }
            self.host.data.save_fingerprints(nickname, rsa, ed25519)?;
            if self.host.wants_only_keys.get().is_some() {
                self.host
                    .standing
                    .send_modify(|standing| standing.note(event));
                // Nothing that follows is acted on, so no connection is made.
                return Err(Error::new(KEYS_ONLY));
            }
        }
        let root = self.host.data.root();
        match event {
            // The cause may be a slip in the torrc, and these are worth going back to.
            LogEvent::Authority(AuthorityEvent::VotingKeysLost(_)) => self
                .host
                .data
                .store
                .keep_old(&key_path(root, KeyFile::Voting))?,
            LogEvent::Client(ClientEvent::GuardsLost(_)) => self
                .host
                .data
                .store
                .keep_old(&key_path(root, KeyFile::Guards))?,
            LogEvent::Client(ClientEvent::Address(service, address)) => {
                self.host.data.service(*service)?.take_address(address)?
            }
            LogEvent::Client(ClientEvent::KeysReady)
                if self.host.wants_only_keys.get().is_some() =>
            {
                return Err(Error::new(KEYS_ONLY));
            }
            _ => self.host.counts.dtls.note(event, &self.host.log),
        }
        self.host.note(event);
        Ok(())
    }

    /// Called between batches, which spares sled a timer and lets the cache survive a kill.
    pub(super) fn flush_cache(&mut self) {
        if mem::take(&mut self.cache_changed) {
            self.host.cache.flush();
        }
    }

    /// Whether a batch is likely to be ready without waiting.
    pub(super) fn has_work(&self) -> bool {
        !self.outbox.as_bytes().is_empty()
            || self.cache_cursor.is_some()
            || self.connections.has_work()
            || self.datagrams.has_work()
    }

    /// Puts the time and all that is ready into `buffer`, and says how much of it that took.
    pub(super) fn poll_batch(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
        spill: &mut VecDeque<u8>,
    ) -> Poll<usize> {
        let rung = self.connections.answer_doorbell(cx.waker());
        // The control link has no ear for a connection until the enclave has started.
        if self.takes_mail || self.id != LinkId::Control {
            self.listeners
                .accept(cx, &self.host.log, |stream, peer, door| {
                    let is_shared = self.id != LinkId::Control;
                    match is_shared.then(|| self.host.handovers.choose()) {
                        Some(worker @ 1..) => {
                            // If that fails, the connection closes.
                            if let Ok(stream) = stream.into_std() {
                                self.host.hand_over(worker, (stream, peer, door));
                            }
                        }
                        _ => self
                            .connections
                            .accept(stream, peer, door, &mut self.outbox),
                    }
                });
        }
        if let (true, LinkId::Worker(worker)) = (rung, self.id) {
            for (stream, peer, door) in self.host.handovers.take(worker) {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    self.connections
                        .accept(stream, peer, door, &mut self.outbox);
                }
            }
        }
        if self.takes_mail {
            for message in self.host.mail().drain(..) {
                self.outbox.message(&message);
            }
        }
        while let Some((query, answer)) = self.lookups.next_answer(cx) {
            let outcome = match answer {
                Ok(_) => 0,
                Err(LookupError::NotFound) => 1,
                Err(LookupError::Transient) => 2,
            };
            self.host.counts.lookups[outcome].add(1);
            self.tell(&ToEnclave::Resolved { query, answer });
        }
        self.datagrams.receive(cx);
        let now = self.host.epoch.elapsed();
        let called = self.timer.fire(now) | rung;

        if called || self.has_work() {
            let mut delivery = Delivery::new(buffer, spill);
            self.time.message(&time(now));
            delivery.take_from(&mut self.time);
            let time_only = delivery.len();

            delivery.take_from(&mut self.outbox);
            self.datagrams
                .deliver(cx, &mut delivery, &self.host.counts.dtls);
            self.connections.take_turns(&mut delivery, &mut self.outbox);
            self.send_cache(&mut delivery);
            let leaving = called || delivery.len() > time_only;
            self.connections.report_credit(leaving, &mut self.outbox);
            // Credit that does not fit can go with the next batch, behind a fresh time.
            if self.outbox.as_bytes().len() <= delivery.room() {
                delivery.take_from(&mut self.outbox);
            }
            if leaving || delivery.len() > time_only {
                return Poll::Ready(delivery.len());
            }
            if self.has_work() {
                cx.waker().wake_by_ref();
            }
        }
        self.timer.arm(cx, now);
        Poll::Pending
    }

    fn send_cache(&mut self, delivery: &mut Delivery<'_>) {
        while delivery.room() > 0
            && let Some(cursor) = &mut self.cache_cursor
        {
            let record = self.host.cache.next(cursor);
            let is_over = self.cache_cursor.take_if(|_| record.is_none()).is_some();
            if is_over && !mem::replace(&mut self.takes_mail, true) {
                self.host.doorbell(self.id).ring();
                self.host
                    .standing
                    .send_modify(|standing| standing.has_started = true);
            }
            self.tell(&ToEnclave::Cached(record));
            delivery.take_from(&mut self.outbox);
        }
    }
}

fn time(monotonic: Duration) -> ToEnclave {
    let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
    ToEnclave::Time {
        monotonic: micros(monotonic),
        unix: SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros),
    }
}
