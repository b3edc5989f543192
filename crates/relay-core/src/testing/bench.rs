//! One relay, and scripted neighbours that can send it any cell.
//!
//! The bench answers handshake jobs itself, with keys that it knows. So it needs no public-key
//! cryptography, and the relay needs no back door.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use super::neighbour::Neighbour;
use super::{after, keys};
use crate::circuit::{Cipher, Created, KeyCache};
use crate::job::{Outcome, Work};
use crate::link::{Link, Progress, StepOutcome};
use crate::{Command, Config, ConnId, Event, Job, JobResult, Parcel, QueryId, Relay, Report};

pub(crate) const SEED: [u8; Cipher::SEED_LEN] = {
    let (mut seed, mut at) = ([0; Cipher::SEED_LEN], 0);
    while at < seed.len() {
        seed[at] = at as u8;
        at += 1;
    }
    seed
};

/// A worker's numbers for connections and look-ups have its index in their upper half here.
pub(crate) const WORKER: u64 = 1 << 32;

pub(crate) struct Bench {
    /// The first worker.
    pub(crate) relay: Relay,
    pub(crate) others: Vec<Relay>,
    /// The parcels for one worker, while it is kept asleep.
    pub(crate) undelivered: Option<(usize, Vec<Parcel>)>,
    pub(crate) elapsed: Duration,
    pub(crate) neighbours: BTreeMap<ConnId, Neighbour>,
    /// The commands that the bench has not dealt with itself.
    pub(crate) commands: Vec<Command>,
    /// What was sent on connections that are not channels.
    pub(crate) exited: BTreeMap<ConnId, Vec<u8>>,
    pub(crate) read_credit: BTreeMap<ConnId, usize>,
    /// Connections whose bytes are not reported as sent, with how many are owed.
    pub(crate) stalled: BTreeMap<ConnId, u32>,
    /// What the next circuit handshake agrees on.
    pub(crate) sendme_increment: Option<u8>,
    /// Cells that neighbours keep back for one record, while this is set.
    pub(super) corked: Option<Vec<u8>>,
    /// The latest.
    pub(crate) report: Report,
    /// Where the next neighbour says that the relay is.
    pub(crate) seen_at: Option<IpAddr>,
    /// Jobs that have been put off, while this is set.
    pub(crate) held_jobs: Option<Vec<Job>>,
    pub(crate) referrals: Vec<crate::Referral>,
    pub(super) next_link: Option<Box<Link>>,
    pub(super) last_conn: u64,
    pub(super) cache: KeyCache,
}

impl Bench {
    pub(crate) fn new(config: Config) -> Self {
        Self::with_workers(config, 1)
    }

    /// They take new neighbours in turn.
    pub(crate) fn with_workers(config: Config, count: usize) -> Self {
        let mut others = Relay::workers(config, keys(0), after(Duration::ZERO), count).unwrap();
        Self {
            relay: others.remove(0),
            others,
            undelivered: None,
            cache: KeyCache::default(),
            elapsed: Duration::ZERO,
            neighbours: BTreeMap::new(),
            commands: Vec::new(),
            exited: BTreeMap::new(),
            read_credit: BTreeMap::new(),
            stalled: BTreeMap::new(),
            sendme_increment: None,
            corked: None,
            report: Report::default(),
            seen_at: None,
            held_jobs: None,
            referrals: Vec::new(),
            next_link: None,
            last_conn: 1,
        }
    }

    pub(crate) fn worker(&mut self, index: usize) -> &mut Relay {
        match index.checked_sub(1) {
            None => &mut self.relay,
            Some(other) => &mut self.others[other],
        }
    }

    /// Gives the relay an event, and carries out all that follows from it.
    pub(crate) fn event(&mut self, mut event: Event<'_>) {
        let count = 1 + self.others.len();
        let worker = match &mut event {
            Event::Accepted(ConnId(id), _)
            | Event::Connected(ConnId(id))
            | Event::Received(ConnId(id), _)
            | Event::Sent(ConnId(id), _)
            | Event::Closed(ConnId(id), _)
            | Event::Resolved(QueryId(id), _) => std::mem::replace(id, *id % WORKER) / WORKER,
            Event::Datagrams(_, _, [first, ..]) => (*first).into(),
            Event::Timeout => {
                (1..count).for_each(|other| self.deliver(other, Event::Timeout));
                0
            }
            _ => 0,
        };
        self.deliver(worker as usize % count, event);
    }

    pub(crate) fn deliver(&mut self, worker: usize, event: Event<'_>) {
        let mut parcels = VecDeque::new();
        self.turn(worker, event, &mut parcels);
        while let Some((to, parcel)) = parcels.pop_front() {
            match &mut self.undelivered {
                Some((asleep, waiting)) if *asleep == to => waiting.push(parcel),
                _ => self.turn(to, Event::Parcel(parcel), &mut parcels),
            }
        }
    }

    fn turn(&mut self, worker: usize, event: Event<'_>, parcels: &mut VecDeque<(usize, Parcel)>) {
        let now = after(self.elapsed);
        let named = |id: u64| id + worker as u64 * WORKER;
        self.worker(worker).handle(now, event);
        let mut bytes = Vec::new();
        loop {
            while let Some(own) = self.worker(worker).poll_transmit(&mut bytes) {
                let (conn, len) = (ConnId(named(own.0)), bytes.len() as u32);
                match self.stalled.get_mut(&conn) {
                    Some(owed) => *owed += len,
                    None => self.worker(worker).handle(now, Event::Sent(own, len)),
                }
                match self.neighbours.get_mut(&conn) {
                    Some(neighbour) => neighbour.read(&mut bytes),
                    None => self.exited.entry(conn).or_default().extend(&bytes),
                }
                bytes.clear();
            }
            let Some(mut command) = self.worker(worker).poll_command() else {
                return;
            };
            if let Command::Connect(ConnId(id), ..)
            | Command::Read(ConnId(id), _)
            | Command::Close(ConnId(id))
            | Command::Resolve(QueryId(id), _) = &mut command
            {
                *id = named(*id);
            }
            match (command, &mut self.held_jobs) {
                (Command::Run(job), Some(held)) => held.push(job),
                (Command::Run(job), None) => {
                    let result = self.run(job);
                    self.worker(worker).handle(now, Event::JobDone(result));
                }
                (Command::Pass(to, parcel), _) => parcels.push_back((to, parcel)),
                (Command::Refer(referral), _) => self.referrals.push(referral),
                (Command::Read(conn, bytes), _) => {
                    *self.read_credit.entry(conn).or_default() += bytes as usize
                }
                (Command::Report(report), _) => self.report = report,
                (command, _) => self.commands.push(command),
            }
        }
    }

    fn run(&mut self, job: Job) -> JobResult {
        JobResult(Box::new(match (*job.0, self.next_link.take()) {
            (Work::Link(key, _), Some(link)) => {
                let (output, progress) = (Vec::new(), Ok(Progress::Open(link)));
                Outcome::Link(key, StepOutcome { output, progress })
            }
            (Work::Create(channel, key, _), _) => {
                let created = Created::for_tests(&SEED, self.sendme_increment);
                Outcome::Create(channel, key, Some(created.into()))
            }
            (work, _) => return Job(work.into()).run(),
        }))
    }

    pub(crate) fn wait(&mut self, duration: Duration) {
        self.elapsed += duration;
        self.event(Event::Timeout);
    }

    /// Lets a stalled connection's bytes leave.
    pub(crate) fn unstall(&mut self, conn: ConnId) {
        if let Some(owed) = self.stalled.remove(&conn) {
            self.event(Event::Sent(conn, owed));
        }
    }

    /// Delivers as much of `bytes` as the relay has allowed, and says how much that was.
    pub(crate) fn offer(&mut self, conn: ConnId, bytes: &mut [u8]) -> usize {
        let credit = self.read_credit.entry(conn).or_default();
        let len = bytes.len().min(*credit);
        *credit -= len;
        self.event(Event::Received(conn, &mut bytes[..len]));
        len
    }
}
