//! One thread: it takes a batch of frames from its link, and gives back all the replies at once.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::mem::take;
use std::sync::Arc;

use tls_link::frame::{self, TooLong};
use tls_link::{Action, Answer, Blob, Command, Failure, HOST, Reply, Request, VERSION};

use crate::session::{Output, Session};
use crate::shared::Shared;
use crate::{certificates, config};

/// Replies are written when they come to this, although the batch is not over.
const BATCH_LEN: usize = 2 * frame::MAX_LEN;

/// With this many eighths of the heap in use, no handshake goes on. That leaves room for the
/// connections that are open, which in turn fail above the second figure.
const HANDSHAKE_ROOM: usize = 6;
const SESSION_ROOM: usize = 7;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    /// By client, and then by that client's own number.
    sessions: BTreeMap<(u32, u32), Box<Session>>,
    out: Output,
}

impl Worker {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            sessions: BTreeMap::new(),
            out: Output::default(),
        }
    }

    /// Until the link ends, or its frames make no sense.
    pub(crate) fn serve(mut self, mut link: impl Read + Write, start_thread: &mut dyn FnMut(u8)) {
        let (mut input, mut filled, mut replies) = (vec![0; BATCH_LEN], 0, Vec::new());
        while let Ok(read @ 1..) = link.read(&mut input[filled..]) {
            filled += read;
            let mut used = 0;
            loop {
                let next = match frame::first_tagged(&input[used..filled]) {
                    Ok(next) => next,
                    Err(TooLong(_)) => return,
                };
                if next.is_none() || replies.len() >= BATCH_LEN {
                    if link.write_all(&replies).is_err() {
                        return;
                    }
                    replies.clear();
                }
                let Some(next) = next else { break };
                used += next.len;
                self.take(next.client, next.message, &mut replies, start_thread);
            }
            input.copy_within(used..filled, 0);
            filled -= used;
        }
    }

    pub(crate) fn take(
        &mut self,
        client: u32,
        message: &[u8],
        replies: &mut Vec<u8>,
        start_thread: &mut dyn FnMut(u8),
    ) {
        if client == HOST {
            if let Some(answer) = self.obey(message, start_thread).transpose() {
                frame::put(replies, Some(HOST), &answer);
            }
        } else if message.is_empty() {
            let theirs = (client, 0)..=(client, u32::MAX);
            self.sessions.extract_if(theirs, |_, _| true).for_each(drop);
        } else {
            self.out.news.failure = self.request(client, message).err();
            let reply = Reply {
                records: Blob(&self.out.records),
                plaintext: Blob(&self.out.plaintext),
                news: take(&mut self.out.news),
            };
            frame::put(replies, Some(client), &reply);
            self.out.records.clear();
            self.out.plaintext.clear();
        }
    }

    fn obey(
        &self,
        message: &[u8],
        start_thread: &mut dyn FnMut(u8),
    ) -> Result<Option<Answer>, String> {
        let Shared { keys, clock, .. } = &*self.shared;
        Ok(Some(
            match frame::decode(message).ok_or("the command is malformed")? {
                Command::Time(seconds) => {
                    clock.set(seconds);
                    return Ok(None);
                }
                Command::Thread(index) => {
                    start_thread(index);
                    return Ok(None);
                }
                Command::Generate => Answer::Key(keys.generate()?),
                Command::Import(der) => Answer::Key(keys.import(der.0)?),
                Command::Load(record) => Answer::Key(keys.load(record.0)?),
                Command::Report { public_key, target } => {
                    Answer::Report(certificates::report(&*keys.get(public_key.0)?, target.0)?)
                }
                Command::Certify {
                    public_key,
                    names,
                    quote,
                } => {
                    let (key, quote) = (keys.get(public_key.0)?, quote.map(|quote| quote.0));
                    Answer::Certified(certificates::certify(&key, &names, quote, clock.seconds())?)
                }
            },
        ))
    }

    fn request(&mut self, client: u32, message: &[u8]) -> Result<(), Failure> {
        if message.first() != Some(&VERSION) {
            return Err(Failure::daemon(
                "the library and the daemon are of different versions: restart the server",
            ));
        }
        let request = frame::decode::<Request>(message);
        let request = request.ok_or_else(|| Failure::daemon("the request is malformed"))?;
        for &session in &request.finished {
            self.sessions.remove(&(client, session));
        }
        let id = (client, request.session);
        let outcome = self.act(id, request.action);
        if outcome.is_err() {
            self.sessions.remove(&id);
        }
        outcome
    }

    fn act(&mut self, id: (u32, u32), action: Action) -> Result<(), Failure> {
        let Self {
            shared,
            sessions,
            out,
        } = self;
        let need_room = |eighths| match shared.heap.is_above(eighths) {
            true => Err(Failure::daemon(
                "the enclave is short of memory: try a larger size",
            )),
            false => Ok(()),
        };
        match &action {
            Action::None => return Ok(()),
            Action::Refuse(alert) => {
                let record = sessions
                    .remove(&id)
                    .and_then(|session| session.refuse(*alert));
                out.records.extend(record.unwrap_or_default());
                return Ok(());
            }
            Action::Accept(settings, server, _) => {
                need_room(HANDSHAKE_ROOM)?;
                let tls = config::server(shared, settings, server)?;
                sessions.insert(id, Session::new(tls).into());
            }
            Action::Connect {
                settings,
                name,
                lineage,
            } => {
                need_room(HANDSHAKE_ROOM)?;
                let tls = config::client(shared, settings, *name, lineage)?;
                sessions.insert(id, Session::new(tls).into());
            }
            _ => {}
        }
        let session = sessions.get_mut(&id);
        let session = session.ok_or_else(|| Failure::daemon("the enclave has no such session"))?;
        need_room(if session.is_handshaking() {
            HANDSHAKE_ROOM
        } else {
            SESSION_ROOM
        })?;
        let outcome = match action {
            Action::Accept(.., records) | Action::Receive(records) => {
                session.receive(records.0, out)
            }
            Action::Send(plaintext) => session.send(plaintext.0),
            Action::Shutdown => {
                session.shut_down();
                Ok(())
            }
            _ => Ok(()),
        };
        session.report(out);
        outcome
    }
}
