//! The state machine: takes each input to the part that it concerns.

mod ballot;
mod errands;
mod intake;
mod records;
mod round;
mod serve;
mod signatures;
mod votes;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use attest::{Collateral, Quote};

use self::errands::Errand;
use self::round::{Latest, Round};
use crate::document::{Bandwidths, Descriptor};
use crate::randomness::Randomness;
use crate::relays::{Examiner, Relays};
use crate::{
    Action, Config, ErrandId, Id, Notice, Result, Signer, Vote, require, system_time, unix,
};

/// Anyone can provoke some notices, so a round has only so many of those.
const COMPLAINTS: u32 = 40;

/// A directory authority that does no I/O and reads no clock. See the [crate's page](crate).
///
/// A call may spend a second on a vote or a consensus. Call [`Authority::handle_timeout`] between
/// requests, and no number of them can make it miss a round.
pub struct Authority {
    config: Config,
    signer: Option<Signer>,
    /// It never goes back.
    now: u64,
    started: u64,
    relays: Relays,
    examiner: Examiner,
    bandwidths: Option<Bandwidths>,
    randomness: Randomness,
    latest: Option<Latest>,
    round: Round,
    /// Those of this round and the last, by valid-after time and voter.
    votes: BTreeMap<(u64, Id), Vote>,
    /// The running relays in our last two votes, newest first.
    voted_on: [Vec<Arc<Descriptor>>; 2],
    /// The last consensus that was made here, by [`Flavor`](crate::Flavor).
    published: [Vec<Arc<str>>; 2],
    /// The descriptors that each voter has and we lack: identity, digest and time.
    wanted: BTreeMap<Id, Vec<(Id, Id, u64)>>,
    /// Why each other authority is not attested, as the operator was last told.
    peer_refusals: HashMap<Id, Option<String>>,
    errands: HashMap<ErrandId, Errand>,
    last_errand: u64,
    last_reminder: u64,
    complaints: u32,
    actions: VecDeque<Action>,
}

impl Authority {
    /// It knows no relays, and votes only once it has a [`Signer`]. It leaves out a vote that is
    /// already due, since it may have cast one before it was restarted.
    pub fn new(config: Config, now: SystemTime) -> Result<Self> {
        config.check()?;
        let now = unix(now);
        let mut authority = Self {
            round: Round::after(now, &config, None),
            config,
            signer: None,
            now,
            started: now,
            relays: Relays::default(),
            examiner: Examiner::default(),
            bandwidths: None,
            randomness: Randomness::default(),
            latest: None,
            votes: BTreeMap::new(),
            voted_on: Default::default(),
            published: Default::default(),
            wanted: BTreeMap::new(),
            peer_refusals: HashMap::new(),
            errands: HashMap::new(),
            last_errand: 0,
            last_reminder: 0,
            complaints: 0,
            actions: VecDeque::new(),
        };
        authority.relays.history.advance(now);
        Ok(authority)
    }

    /// Goes on under another configuration, with the same peers and the same trust.
    pub fn set_config(&mut self, now: SystemTime, config: Config) -> Result<()> {
        config.check()?;
        let old = &self.config;
        let is_same = (old.identity, &old.peers, &old.trust)
            == (config.identity, &config.peers, &config.trust);
        require(
            is_same,
            "the authorities and what is demanded of enclaves cannot change while it runs",
        )?;
        self.config = config;
        self.advance_to(now);
        self.relays.review(self.now, &self.config);
        self.reschedule();
        Ok(())
    }

    /// Signs with this key from now on.
    pub fn set_signer(&mut self, signer: Signer) -> Result<()> {
        require(
            signer.identity() == self.config.identity,
            "the certificate is from another identity than our v3ident",
        )?;
        self.signer = Some(signer);
        self.last_reminder = 0;
        self.remind();
        Ok(())
    }

    /// Takes a verified consensus of either flavour that came from elsewhere. Rounds go by the
    /// newest one's timing.
    pub fn set_consensus(&mut self, now: SystemTime, text: &str) -> Result<()> {
        self.advance_to(now);
        self.adopt(Latest::read(text)?);
        self.reschedule();
        Ok(())
    }

    /// Takes the answer to [`Action::ReadBandwidths`], which is `None` if there is no such file.
    pub fn set_bandwidths(&mut self, now: SystemTime, file: Option<&[u8]>) {
        self.advance_to(now);
        self.bandwidths = None;
        let is_fresh =
            |file: &Bandwidths| require(!file.is_stale(self.now), "it is over three days old");
        match file
            .map(|file| Bandwidths::parse(file).and_then(|file| is_fresh(&file).map(|()| file)))
        {
            Some(Err(cause)) => self.notify(Notice::BandwidthsUnused {
                cause: cause.to_string(),
            }),
            read => self.bandwidths = read.and_then(Result::ok),
        }
    }

    /// Takes the collateral of our own quote, which spares asking a relay with the same CPU.
    pub fn add_collateral(&mut self, now: SystemTime, quote: &Quote, collateral: Collateral) {
        self.advance_to(now);
        // Collateral that is no good is simply not kept.
        let time = crate::system_time(self.now);
        let _ = (self.examiner.0).offer(quote, collateral, &self.config.policy, time);
    }

    /// Does whatever is due. Call it after the other methods, and at [`Authority::poll_timeout`].
    pub fn handle_timeout(&mut self, now: SystemTime) {
        self.advance_to(now);
        self.run_round();
        (0..2).for_each(|lane| self.test_relays(lane));
        self.examine_relays();
    }

    /// When to call [`Authority::handle_timeout`]. It may be a time that has passed.
    pub fn poll_timeout(&self) -> SystemTime {
        let tests = [0, 1].map(|lane| {
            self.relays.tests[lane]
                .next()
                .filter(|_| self.has_room_for_test(lane))
        });
        let others = tests
            .into_iter()
            .flatten()
            .chain(self.relays.examinations.next());
        system_time(others.fold(self.round.due(), u64::min))
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.forget_dropped();
        self.actions.pop_front()
    }

    fn advance_to(&mut self, now: SystemTime) {
        self.now = self.now.max(unix(now));
        self.relays.history.advance(self.now);
    }

    fn notify(&mut self, notice: Notice) {
        self.actions.push_back(Action::Notify(notice));
    }

    fn complain(&mut self, notice: Notice) {
        if self.complaints < COMPLAINTS {
            self.complaints += 1;
            self.notify(notice);
        }
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}
