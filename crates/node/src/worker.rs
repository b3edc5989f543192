//! The thread that cells pass through: frames in, [`Relay`], frames out.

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

pub(crate) struct Worker {
    relay: Relay,
    teller: Teller,
    mailbox: Mailbox<ToWorker>,
    control: Address<ToControl>,
    jobs: Sender<Job>,
    pub(crate) own_traffic: OwnTraffic,
    report: Latest<Report>,
    history: Latest<Vec<u8>>,
}

impl Worker {
    pub(crate) fn new(
        relay: Relay,
        teller: Teller,
        mailbox: Mailbox<ToWorker>,
        control: Address<ToControl>,
        jobs: Sender<Job>,
    ) -> Self {
        Self {
            relay,
            teller,
            mailbox,
            control,
            jobs,
            own_traffic: OwnTraffic::default(),
            report: Latest::new(),
            history: Latest::new(),
        }
    }

    pub(crate) fn run(mut self, port: &mut Port) -> Result<Infallible, Fatal> {
        loop {
            self.read_frames(port)?;
            self.read_letters(port)?;
            self.write_frames(port)?;
            let next_load = self.teller.poll(port, &self.relay);
            port.turn(self.relay.poll_timeout().min(next_load))?;
        }
    }

    fn read_letters(&mut self, port: &mut Port) -> Result<(), Fatal> {
        let (relay, now) = (&mut self.relay, port.clock.now());
        for letter in self.mailbox.collect() {
            match letter {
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
                        self.teller.set_config(&config);
                        if !config.is_draining {
                            port.log(LogEvent::Reloaded);
                        }
                        relay.set_config(now, config).map_err(refused)?;
                    }
                }
            }
        }
        if self.own_traffic.iter().any(|bytes| bytes.load(Relaxed) > 0) {
            let [read, written] = self
                .own_traffic
                .each_ref()
                .map(|bytes| bytes.swap(0, Relaxed));
            relay.handle(now, Event::OwnTraffic(read, written));
        }
        Ok(())
    }

    fn read_frames(&mut self, port: &mut Port) -> Result<(), Fatal> {
        let mut now = port.clock.now();
        while let Some(frame) = port.incoming.next_frame().map_err(broken)? {
            let event = match frame {
                Frame::Data(link::DATAGRAMS, body) => {
                    let train =
                        Train::parse(body).ok_or_else(|| broken("it sent malformed datagrams"))?;
                    for datagram in train.datagrams() {
                        self.relay
                            .handle(now, Event::Datagram(train.peer, datagram));
                    }
                    continue;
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

    fn write_frames(&mut self, port: &mut Port) -> Result<(), Fatal> {
        let relay = &mut self.relay;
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
                Command::Run(job) => self
                    .jobs
                    .send(job)
                    .map_err(|_| broken("the job thread has gone"))?,
                Command::Load(load, names) => self.control.send(ToControl::Load(load, names)),
                Command::Refer(referral) => self.control.send(ToControl::Refer(referral)),
                Command::Store(record) => {
                    self.control
                        .update(&self.history, record, ToControl::History)
                }
                Command::Report(report) => {
                    self.control.update(&self.report, report, ToControl::Report)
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
