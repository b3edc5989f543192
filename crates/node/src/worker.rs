//! The thread that cells pass through: frames in, [`Relay`], frames out.

use std::convert::Infallible;
use std::sync::mpsc::Sender;

use host_link::{self as link, Fatal, Frame, ToEnclave, ToHost};
use relay_core::{
    Answer, CloseReason, Command, ConnId, Directory, Event, Job, JobResult, Keys, LookupError,
    QueryId, Question, Relay, Usage,
};

use crate::mail::{Latest, Mailbox};
use crate::notices;
use crate::port::{Port, broken, conn_id, out_of_turn};

const _: () = assert!(link::SEND_WINDOW == relay_core::SEND_WINDOW);

pub(crate) enum Letter {
    JobDone(JobResult),
    Update(Latest<(Keys, Directory)>),
}

pub(crate) struct Worker {
    pub(crate) relay: Relay,
    pub(crate) mailbox: Mailbox<Letter>,
    pub(crate) jobs: Sender<Job>,
    pub(crate) usage: Latest<Usage>,
}

impl Worker {
    pub(crate) fn run(mut self, port: &mut Port) -> Result<Infallible, Fatal> {
        loop {
            self.read_frames(port)?;
            let now = port.clock.now();
            for letter in self.mailbox.collect() {
                match letter {
                    Letter::JobDone(result) => self.relay.handle(now, Event::JobDone(result)),
                    Letter::Update(latest) => {
                        if let Some((keys, directory)) = latest.take() {
                            self.relay.handle(now, Event::Keys(keys));
                            self.relay.handle(now, Event::Directory(directory));
                        }
                    }
                }
            }
            self.write_frames(port)?;
            port.turn(self.relay.poll_timeout())?;
        }
    }

    fn read_frames(&mut self, port: &mut Port) -> Result<(), Fatal> {
        let mut now = port.clock.now();
        while let Some(frame) = port.incoming.next_frame().map_err(broken)? {
            let event = match frame {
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
                Command::Connect(conn, peer) => port.tell(ToHost::Connect {
                    conn: conn_id(conn.0),
                    peer,
                }),
                Command::Read(conn, bytes) => port.tell(ToHost::Credit {
                    conn: conn_id(conn.0),
                    bytes,
                }),
                Command::Close(conn) => port.tell(ToHost::Close(conn_id(conn.0))),
                Command::Resolve(QueryId(query), asked) => {
                    question(asked)
                        .into_iter()
                        .for_each(|question| port.tell(ToHost::Resolve { query, question }));
                }
                Command::Run(job) => self
                    .jobs
                    .send(job)
                    .map_err(|_| broken("the job thread has gone"))?,
                Command::Report(usage) => drop(self.usage.put(usage)),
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
        ToEnclave::Accepted { conn, peer } => Event::Accepted(id(conn), peer),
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
