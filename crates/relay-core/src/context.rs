//! What every part of the relay may use.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use dtls_transport::{Endpoint, Token};
use rand::rngs::StdRng;
use tor_cell::chancell::RawCellBody;
use tor_cell::relaycell::StreamId;

use crate::channel::{ChannelKey, Spares};
use crate::circuit::{CircuitKey, KeyCache};
use crate::directory::Desk;
use crate::exit::{EdgeKey, Resolver};
use crate::job::Work;
use crate::limits::memory::Budget;
use crate::limits::{Tally, Wakefulness};
use crate::onion::OnionDescriptors;
use crate::params::Params;
use crate::sockets::Sockets;
use crate::workers::Seat;
use crate::{Command, Config, Directory, Job, Keys, Notice, Now, Statistics};

/// Jobs that may be out before new circuits and connections are refused: a second or two of work.
const MAX_JOBS: usize = 2048;

/// For keys that no peer chooses. The host could make its own collide, and slow only itself.
pub(crate) type QuickMap<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

/// A deadline too exact for the periodic sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Padding(ChannelKey),
    Allowance(ChannelKey),
    Upgrade(ChannelKey),
    CircuitPadding(CircuitKey),
    Pacing(EdgeKey, StreamId),
}

pub(crate) struct Context {
    pub(crate) now: Now,
    pub(crate) seat: Seat,
    /// With the addresses that have been found, and this worker's share of the memory.
    pub(crate) config: Config,
    pub(crate) keys: Keys,
    pub(crate) directory: Directory,
    pub(crate) params: Arc<Params>,
    pub(crate) sockets: Sockets,
    /// Made when DTLS is first turned on.
    pub(crate) endpoint: Option<Endpoint>,
    /// The channel of each DTLS session.
    pub(crate) sessions: QuickMap<Token, ChannelKey>,
    /// Scratch space for datagrams.
    pub(crate) train: Vec<u8>,
    /// And for cells that start here.
    pub(crate) bodies: Vec<RawCellBody>,
    pub(crate) resolver: Resolver,
    pub(crate) desk: Desk,
    pub(crate) onion_descriptors: OnionDescriptors,
    pub(crate) timers: BTreeSet<(Duration, Timer)>,
    pub(crate) budget: Budget,
    pub(crate) spares: Spares,
    pub(crate) key_cache: KeyCache,
    /// What the relay's meter has yet to be given.
    pub(crate) meter: Tally,
    /// Those that no other part keeps.
    pub(crate) counts: Statistics,
    pub(crate) wakefulness: Wakefulness,
    pub(crate) rng: StdRng,
    pub(crate) jobs_out: usize,
}

impl Context {
    pub(crate) fn new(config: Config, keys: Keys, now: Now) -> Self {
        Self {
            now,
            seat: Seat::first(1, now),
            budget: Budget::new(config.memory_limit),
            onion_descriptors: OnionDescriptors::new(
                config.memory_limit / OnionDescriptors::FRACTION,
            ),
            config,
            keys,
            directory: Directory::default(),
            params: Arc::default(),
            sockets: Sockets::default(),
            endpoint: None,
            sessions: QuickMap::default(),
            train: Vec::new(),
            bodies: Vec::new(),
            resolver: Resolver::default(),
            desk: Desk::default(),
            timers: BTreeSet::new(),
            spares: Spares::default(),
            key_cache: KeyCache::default(),
            meter: Tally::default(),
            counts: Statistics::default(),
            wakefulness: Wakefulness::Awake,
            rng: rand::make_rng(),
            jobs_out: 0,
        }
    }

    pub(crate) fn command(&mut self, command: Command) {
        self.sockets.commands.push_back(command);
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        self.command(Command::Notify(notice));
    }

    pub(crate) fn note_overload(&self) {
        self.seat.commons().overload.note(self.now);
    }

    /// Our UDP port and certificate, if DTLS is on.
    pub(crate) fn dtls(&self) -> Option<(u16, Endpoint)> {
        Some((self.config.dtls_port?.get(), self.endpoint.clone()?))
    }

    /// Takes the consensus's parameters, with the operator's over them.
    pub(crate) fn update_params(&mut self) {
        let params = self
            .directory
            .params()
            .overridden(|name| self.config.parameters.get(name).copied());
        if params != *self.params {
            self.params = Arc::new(params);
        }
    }

    /// Whether new connections and circuits are taken.
    pub(crate) fn is_open_to_more(&self) -> bool {
        self.wakefulness == Wakefulness::Awake && !self.config.is_draining
    }

    /// `None` if a connection from `address` is refused, and else whether it has been counted.
    pub(crate) fn admit_connection(&mut self, address: IpAddr) -> Option<bool> {
        if !self.is_open_to_more() {
            None
        } else if self
            .directory
            .roster()
            .is_some_and(|roster| roster.has_address(address))
        {
            Some(false)
        } else {
            self.seat
                .commons()
                .clients
                .connect(self.now, &self.params, address)
                .then_some(true)
        }
    }

    /// Whether new work that needs a job should be taken on.
    pub(crate) fn has_time_for_job(&self) -> bool {
        self.jobs_out < MAX_JOBS
    }

    pub(crate) fn run(&mut self, work: Work) {
        self.jobs_out += 1;
        self.command(Command::Run(Job(Box::new(work))));
    }
}
