//! A thread that cells pass through: frames in, [`Relay`], frames out.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use host_link::{self as link, Fatal, Frame, LogEvent, ToEnclave, ToHost, Train};
use relay_core::{
    Answer, CloseReason, Command, ConnId, Event, Job, LookupError, Purpose, QueryId, Question,
    Relay, Report,
};

use crate::letters::{OwnTraffic, ToControl, ToWorker};
use crate::load::Teller;
use crate::mail::{Address, Latest, Mailbox};
use crate::notices;
use crate::port::{Port, broken, conn_id, out_of_turn, refused};

const _: () = assert!(link::SEND_WINDOW == relay_core::SEND_WINDOW);

/// A turn that brings fewer bytes than this leaves time for a few brief jobs.
const QUIET_TURN: usize = 16 * 1024;
const BRIEF_JOBS: usize = 4;

/// What every worker has a copy of.
#[derive(Clone)]
pub(crate) struct Shared {
    control: Address<ToControl>,
    pub(crate) workers: Vec<Address<ToWorker>>,
    pub(crate) own_traffic: OwnTraffic,
    report: Latest<Report>,
    history: Latest<Vec<u8>>,
}

impl Shared {
    pub(crate) fn new(control: Address<ToControl>, workers: Vec<Address<ToWorker>>) -> Self {
        Self {
            control,
            workers,
            own_traffic: OwnTraffic::default(),
            report: Latest::new(),
            history: Latest::new(),
        }
    }
}

pub(crate) struct Worker {
    index: usize,
    relay: Relay,
    /// One worker speaks for all.
    teller: Option<Teller>,
    mailbox: Mailbox<ToWorker>,
    shared: Shared,
    jobs: Sender<Job>,
    /// Those that this thread will run itself.
    brief_jobs: Vec<Job>,
    /// What this turn has brought.
    bytes: usize,
}

impl Worker {
    pub(crate) fn new(
        (index, relay): (usize, Relay),
        teller: Option<Teller>,
        mailbox: Mailbox<ToWorker>,
        shared: &Shared,
        jobs: Sender<Job>,
    ) -> Self {
        Self {
            index,
            relay,
            teller,
            mailbox,
            shared: shared.clone(),
            jobs,
            brief_jobs: Vec::new(),
            bytes: 0,
        }
    }

    pub(crate) fn run(mut self, port: &mut Port) -> Result<Infallible, Fatal> {
        loop {
            self.bytes = 0;
            self.read_frames(port)?;
            self.read_letters(port)?;
            let has_time = self.bytes < QUIET_TURN;
            self.write_frames(port, if has_time { BRIEF_JOBS } else { 0 })?;
            if !self.brief_jobs.is_empty() {
                // The cells of this turn do not wait for them.
                port.flush()?;
                for job in self.brief_jobs.drain(..) {
                    self.relay
                        .handle(port.clock.now(), Event::JobDone(job.run()));
                }
                self.write_frames(port, 0)?;
            }
            let next_load = (self.teller.as_mut()).map(|teller| teller.poll(port, &self.relay));
            port.turn(
                next_load
                    .into_iter()
                    .fold(self.relay.poll_timeout(), Ord::min),
            )?;
        }
    }

    fn read_letters(&mut self, port: &mut Port) -> Result<(), Fatal> {
        let (relay, now) = (&mut self.relay, port.clock.now());
        for letter in self.mailbox.collect() {
            match letter {
                ToWorker::Parcel(parcel) => {
                    self.bytes += parcel.size();
                    relay.handle(now, Event::Parcel(parcel));
                }
                ToWorker::JobDone(result) => relay.handle(now, Event::JobDone(result)),
                ToWorker::Loaded(load, records) => relay.handle(now, Event::Loaded(load, records)),
                ToWorker::Answered(reply) => relay.handle(now, Event::Answered(reply)),
                ToWorker::Update(latest) => {
                    if let Some((keys, directory)) = latest.take() {
                        relay.handle(now, Event::Keys(keys));
                        relay.handle(now, Event::Directory(directory));
                    }
                }
                ToWorker::Config(latest) => {
                    if let Some(config) = latest.take() {
                        if let Some(teller) = &mut self.teller {
                            teller.set_config(&config);
                            if !config.is_draining {
                                port.log(LogEvent::Reloaded);
                            }
                        }
                        relay.set_config(now, config).map_err(refused)?;
                    }
                }
            }
        }
        let own_traffic = &self.shared.own_traffic;
        if own_traffic.iter().any(|bytes| bytes.load(Relaxed) > 0) {
            let [read, written] = own_traffic.each_ref().map(|bytes| bytes.swap(0, Relaxed));
            relay.handle(now, Event::OwnTraffic(read, written));
        }
        Ok(())
    }

    fn read_frames(&mut self, port: &mut Port) -> Result<(), Fatal> {
        let mut now = port.clock.now();
        while let Some(frame) = port.incoming.next_frame().map_err(broken)? {
            if let Frame::Data(_, bytes) = &frame {
                self.bytes += bytes.len();
            }
            let event = match frame {
                Frame::Data(link::DATAGRAMS, body) => {
                    let Train { peer, size, .. } =
                        Train::parse(body).ok_or_else(|| broken("it sent malformed datagrams"))?;
                    Event::Datagrams(peer, size.into(), &mut body[Train::HEADER_LEN..])
                }
                Frame::Data(conn, bytes) => Event::Received(ConnId(conn.0.get()), bytes),
                Frame::Message(ToEnclave::Time { monotonic, unix }) => {
                    port.clock.set(monotonic, unix);
                    now = port.clock.now();
                    Event::Timeout
                }
                Frame::Message(message) => event(message).ok_or_else(out_of_turn)?,
            };
            self.relay.handle(now, event);
        }
        Ok(())
    }

    fn write_frames(&mut self, port: &mut Port, brief_jobs: usize) -> Result<(), Fatal> {
        let (relay, shared) = (&mut self.relay, &self.shared);
        while port
            .outgoing
            .data_with(|out| relay.poll_transmit(out).map(|conn| conn_id(conn.0)))
        {
            port.flush_if_full()?;
        }
        while let Some(command) = relay.poll_command() {
            match command {
                Command::Connect(conn, peer, purpose) => port.tell(ToHost::Connect {
                    conn: conn_id(conn.0),
                    peer,
                    is_exit: purpose == Purpose::Exit,
                }),
                Command::Read(conn, bytes) => port.tell(ToHost::Credit {
                    conn: conn_id(conn.0),
                    bytes,
                }),
                Command::Close(conn) => port.tell(ToHost::Close(conn_id(conn.0))),
                Command::Send(datagrams) => {
                    let (peer, size, bytes) =
                        (datagrams.peer, datagrams.size as u16, &datagrams.bytes);
                    port.outgoing.train(Train { peer, size, bytes });
                    port.flush_if_full()?;
                }
                Command::Resolve(QueryId(query), asked) => {
                    question(asked)
                        .into_iter()
                        .for_each(|question| port.tell(ToHost::Resolve { query, question }));
                }
                Command::Pass(worker, parcel) => {
                    // With this link's next batch, which takes no lock and no crossing of its own.
                    if let Some(wake) = shared.workers[worker].leave(ToWorker::Parcel(parcel)) {
                        port.tell(wake);
                    }
                }
                Command::Run(job) if job.is_brief() && self.brief_jobs.len() < brief_jobs => {
                    self.brief_jobs.push(job)
                }
                Command::Run(job) => self
                    .jobs
                    .send(job)
                    .map_err(|_| broken("the job thread has gone"))?,
                Command::Load(load, names) => shared
                    .control
                    .send(ToControl::Load(self.index, load, names)),
                Command::Refer(referral) => {
                    shared.control.send(ToControl::Refer(self.index, referral))
                }
                Command::Store(record) => {
                    shared
                        .control
                        .update(&shared.history, record, ToControl::History)
                }
                Command::Report(report) => {
                    shared
                        .control
                        .update(&shared.report, report, ToControl::Report)
                }
                Command::Notify(notice) => notices::log(port, notice),
                _ => {}
            }
        }
        Ok(())
    }
}

fn event(message: ToEnclave) -> Option<Event<'static>> {
    let id = |conn: link::ConnId| ConnId(conn.0.get());
    Some(match message {
        ToEnclave::Accepted { conn, peer, door } => match door {
            link::Door::Directory => Event::AcceptedDirectory(id(conn), peer),
            link::Door::Or => Event::Accepted(id(conn), peer),
            link::Door::Dtls | link::Door::Socks(_) => return None,
        },
        ToEnclave::Connected(conn) => Event::Connected(id(conn)),
        ToEnclave::Credit { conn, bytes } => Event::Sent(id(conn), bytes),
        ToEnclave::Closed(conn, reason) => Event::Closed(id(conn), close_reason(reason)),
        ToEnclave::Resolved { query, answer } => Event::Resolved(
            QueryId(query),
            match answer {
                Ok(link::Answer::Addresses(addresses, ttl)) => {
                    Ok(Answer::Addresses(addresses, ttl))
                }
                Ok(link::Answer::Name(name, ttl)) => Ok(Answer::Name(name, ttl)),
                Err(link::LookupError::NotFound) => Err(LookupError::NotFound),
                Err(link::LookupError::Transient) => Err(LookupError::Transient),
            },
        ),
        _ => return None,
    })
}

fn close_reason(reason: link::CloseReason) -> CloseReason {
    match reason {
        link::CloseReason::Finished => CloseReason::Finished,
        link::CloseReason::Refused => CloseReason::Refused,
        link::CloseReason::Reset => CloseReason::Reset,
        link::CloseReason::TimedOut => CloseReason::TimedOut,
        link::CloseReason::Unreachable => CloseReason::Unreachable,
        link::CloseReason::Exhausted => CloseReason::Exhausted,
        link::CloseReason::Other => CloseReason::Other,
    }
}

fn question(question: Question) -> Option<link::Question> {
    match question {
        Question::Ipv4(name) => Some(link::Question::Addresses { name, ipv6: false }),
        Question::AnyIp(name) => Some(link::Question::Addresses { name, ipv6: true }),
        Question::Name(address) => Some(link::Question::Name(address)),
        _ => None,
    }
}
