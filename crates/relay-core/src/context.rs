//! What every part of the relay may use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use tor_cell::relaycell::StreamId;

use crate::channel::ChannelKey;
use crate::exit::{EdgeKey, Resolver};
use crate::job::Work;
use crate::memory::Budget;
use crate::meter::Meter;
use crate::params::Params;
use crate::sockets::Sockets;
use crate::{Command, Config, Directory, Job, Keys, Notice, Now};

/// Jobs that may be out before new circuits and connections are refused: a second or two of work.
const MAX_JOBS: usize = 2048;

/// A deadline too exact for the periodic sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Padding(ChannelKey),
    Pacing(EdgeKey, StreamId),
}

pub(crate) struct Context {
    pub(crate) now: Now,
    pub(crate) config: Config,
    pub(crate) keys: Keys,
    pub(crate) directory: Directory,
    pub(crate) params: Arc<Params>,
    pub(crate) sockets: Sockets,
    pub(crate) resolver: Resolver,
    pub(crate) timers: BTreeSet<(Duration, Timer)>,
    pub(crate) budget: Budget,
    pub(crate) meter: Meter,
    pub(crate) rng: StdRng,
    pub(crate) jobs_out: usize,
}

impl Context {
    pub(crate) fn new(config: Config, keys: Keys, now: Now) -> Self {
        Self {
            now,
            budget: Budget::new(config.memory_limit),
            config,
            keys,
            directory: Directory::default(),
            params: Arc::default(),
            sockets: Sockets::default(),
            resolver: Resolver::default(),
            timers: BTreeSet::new(),
            meter: Meter::default(),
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

    /// Whether new work that needs a job should be taken on.
    pub(crate) fn has_time_for_job(&self) -> bool {
        self.jobs_out < MAX_JOBS
    }

    pub(crate) fn run(&mut self, work: Work) {
        self.jobs_out += 1;
        self.command(Command::Run(Job(Box::new(work))));
    }
}
