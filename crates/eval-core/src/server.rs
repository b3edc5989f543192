//! The enclave's loop. It takes each frame to its session or job, so a long circuit holds up no other.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use attest::{Quote, Refusal, Sealer};
use rustls::{ServerConfig, ServerConnection};

use crate::jobs::Jobs;
use crate::link::{MAX_LEN, MAX_PARTIES, PartyId, ToEnclave, ToHost};
use crate::session::Session;
use crate::{frame, tls};

/// The seconds in which a party has to shake hands and ask for a job.
const ARRIVAL_LIMIT: u64 = 60;
const BUFFER_LEN: usize = 512 << 10;

/// What only an enclave has.
pub struct Platform {
    /// For inputs that are left.
    pub sealer: Sealer,
    /// Makes a report over some data for the enclave that a TARGETINFO names.
    pub report: fn(&[u8], &[u8; 64]) -> Option<Vec<u8>>,
    /// The allocator's count of bytes.
    pub heap_used: &'static AtomicUsize,
}

/// Serves until the link ends, or the host breaks its rules.
pub fn run(platform: Platform, link: impl Read + Write) -> Option<std::convert::Infallible> {
    let mut host = Host {
        link,
        buffer: vec![0; BUFFER_LEN],
        unread: 0..0,
    };
    let (ToEnclave::Start(settings), target) = host.next(&mut Vec::new())? else {
        return None;
    };
    let target = target.to_vec();
    let config = tls::config(|data| {
        let mut quote = || {
            let mut frames = Vec::new();
            frame::put(
                &mut frames,
                &ToHost::Report,
                &(platform.report)(&target, &data)?,
            );
            match host.next(&mut frames)? {
                (ToEnclave::Quote, quote) => Quote::from_bytes(quote).ok(),
                _ => None,
            }
        };
        quote().ok_or(Refusal::OtherClaims)
    })?;
    let mut server = Server {
        config: config.into(),
        sessions: BTreeMap::new(),
        jobs: Jobs::new(platform.sealer, settings),
    };
    let mut peak = 0;
    loop {
        let (message, payload) = host.next(&mut server.jobs.context.to_host)?;
        server.handle(message, payload)?;
        let used = platform.heap_used.load(Relaxed);
        if used > peak {
            peak = used;
            server.jobs.context.tell_host(&ToHost::Heap(peak), &[]);
        }
        server.deliver();
    }
}

struct Host<L> {
    link: L,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl<L: Read + Write> Host<L> {
    /// Before it waits for a frame, or if they are many, it sends those in `frames`.
    fn next(&mut self, frames: &mut Vec<u8>) -> Option<(ToEnclave, &[u8])> {
        loop {
            let start = self.unread.start;
            let len = frame::first_len(&self.buffer[self.unread.clone()], MAX_LEN).ok()?;
            let is_whole = len <= self.unread.len();
            if !frames.is_empty() && (!is_whole || frames.len() > BUFFER_LEN) {
                self.link.write_all(&mem::take(frames)).ok()?;
            }
            if is_whole {
                self.unread.start += len;
                return frame::decode(&self.buffer[start..start + len]);
            }
            self.buffer.copy_within(self.unread.clone(), 0);
            self.buffer.resize(self.buffer.len().max(len), 0);
            let kept = self.unread.len();
            let read = self
                .link
                .read(&mut self.buffer[kept..])
                .ok()
                .filter(|&read| read > 0)?;
            self.unread = 0..kept + read;
        }
    }
}

struct Server {
    config: Arc<ServerConfig>,
    sessions: BTreeMap<PartyId, Session>,
    jobs: Jobs,
}

impl Server {
    fn handle(&mut self, message: ToEnclave, payload: &[u8]) -> Option<()> {
        match message {
            ToEnclave::Opened(party) => {
                if self.sessions.len() == MAX_PARTIES || self.sessions.contains_key(&party) {
                    return None;
                }
                let tls = ServerConnection::new(self.config.clone()).ok()?;
                self.sessions
                    .insert(party, Session::new(party, tls, self.jobs.context.now));
            }
            ToEnclave::Received(party) => {
                if let Some(session) = self.sessions.get_mut(&party) {
                    let outcome = session.receive(payload, &mut self.jobs);
                    session.send(&[], &mut self.jobs.context);
                    if let Err(deed) = outcome {
                        self.jobs.dismiss(party, &deed);
                    }
                }
            }
            ToEnclave::Closed(party) => self.jobs.dismiss(party, "has left"),
            ToEnclave::Answer(job, answer) => self.jobs.on_answer(job, answer, payload),
            ToEnclave::Time(now) => {
                for (&party, session) in &self.sessions {
                    if !self.jobs.is_seated(party)
                        && now.saturating_sub(session.opened) > ARRIVAL_LIMIT
                    {
                        self.jobs.dismiss(
                            party,
                            &format!("has asked for nothing in {ARRIVAL_LIMIT} s"),
                        );
                    }
                }
                self.jobs.on_time(now);
            }
            ToEnclave::Start(_) | ToEnclave::Quote => return None,
        }
        Some(())
    }

    fn deliver(&mut self) {
        let context = &mut self.jobs.context;
        for letter in mem::take(&mut context.to_parties) {
            if let Some(session) = self.sessions.get_mut(&letter.party) {
                session.send(&letter.frame, context);
            }
            if let Some(session) = letter
                .is_last
                .then(|| self.sessions.remove(&letter.party))
                .flatten()
            {
                session.close(context);
            }
        }
    }
}
