//! The steps of a round, from one consensus to the next.

use std::collections::BTreeMap;

use super::Authority;
use super::signatures::Endorsement;
use crate::document::{Fields, Header, Lifetime};
use crate::randomness::Values;
use crate::schedule::{Schedule, Step};
use crate::{Action, Config, Consensus, Error, Flavor, Id, Notice, Result, Signer, Timing};

pub(super) struct Round {
    pub(super) schedule: Schedule,
    pub(super) next: Step,
    /// The one that voted, which also signs, although it may since have been replaced.
    pub(super) signer: Option<Signer>,
    pub(super) consensus: Option<Consensus>,
    /// Until there is a consensus, these may be on anything.
    pub(super) signatures: BTreeMap<(Flavor, Id), Endorsement>,
}

/// What matters here of the newest consensus.
pub(super) struct Latest {
    pub(super) lifetime: Lifetime,
    delays: [u32; 2],
    pub(super) values: Values,
    pub(super) parameters: BTreeMap<String, i32>,
}

impl Latest {
    pub(super) fn read(text: &str) -> Result<Self> {
        let fields = Fields::of_header(text)?;
        Ok(Self {
            lifetime: Lifetime::read(&fields)?,
            delays: Header::delays(&fields)?,
            values: Values::read(&fields),
            parameters: Header::parameters(&fields)?,
        })
    }

    pub(super) fn is_live(&self, now: u64) -> bool {
        (self.lifetime.valid_after..=self.lifetime.valid_until).contains(&now)
    }
}

impl Round {
    pub(super) fn after(now: u64, config: &Config, latest: Option<&Latest>) -> Self {
        let timing =
            latest
                .filter(|latest| latest.is_live(now))
                .map_or(config.initial_timing, |latest| Timing {
                    interval: (latest.lifetime.fresh_until - latest.lifetime.valid_after)
                        .min(crate::DAY) as u32,
                    vote_delay: latest.delays[0],
                    distribution_delay: latest.delays[1],
                });
        Self {
            schedule: Schedule::after(now, timing, config.start_offset),
            next: Step::Prepare,
            signer: None,
            consensus: None,
            signatures: BTreeMap::new(),
        }
    }

    pub(super) fn due(&self) -> u64 {
        self.schedule.due(self.next)
    }
}

impl Authority {
    pub(super) fn adopt(&mut self, new: Latest) {
        if self
            .latest
            .as_ref()
            .is_none_or(|old| old.lifetime.valid_after < new.lifetime.valid_after)
        {
            self.latest = Some(new);
        }
    }

    /// A round that is not yet under way follows a change in the timing.
    pub(super) fn reschedule(&mut self) {
        let new = Round::after(self.now, &self.config, self.latest.as_ref());
        if self.round.next <= Step::Vote
            && self.now < self.round.schedule.valid_after
            && new.schedule != self.round.schedule
        {
            self.round = new;
        }
    }

    pub(super) fn run_round(&mut self) {
        while self.round.due() <= self.now {
            self.round.next = match self.round.next {
                Step::Prepare => {
                    self.actions.push_back(Action::ReadBandwidths);
                    self.fetch_peer_descriptors();
                    Step::Vote
                }
                Step::Vote => {
                    if let Err(cause) = self.vote() {
                        self.notify(Notice::NotVoting {
                            cause: cause.to_string(),
                        });
                    }
                    Step::FetchVotes
                }
                Step::FetchVotes => {
                    self.fetch_votes();
                    Step::Compute
                }
                Step::Compute => {
                    if let Err(cause) = self.compute() {
                        self.notify(Notice::NoConsensus {
                            cause: cause.to_string(),
                        });
                    }
                    Step::FetchSignatures
                }
                Step::FetchSignatures => {
                    self.fetch_signatures();
                    Step::Publish
                }
                Step::Publish => {
                    if let Err(cause) = self.publish() {
                        self.notify(Notice::NoConsensus {
                            cause: cause.to_string(),
                        });
                    }
                    self.start_next_round();
                    Step::Prepare
                }
            };
        }
    }

    fn compute(&mut self) -> Result<()> {
        let missing = self
            .config
            .others()
            .filter(|peer| self.vote_of(&peer.voting_identity).is_none());
        let authorities: Vec<_> = missing.map(|peer| peer.nickname.clone()).collect();
        if !authorities.is_empty() {
            self.notify(Notice::VotesMissing { authorities });
        }
        let peers = self.config.peers.iter();
        let votes: Vec<_> = peers
            .filter_map(|peer| self.vote_of(&peer.voting_identity))
            .cloned()
            .collect();
        let consensus = Consensus::compute_as(
            &votes,
            self.config.peers.len(),
            self.randomness.is_second_try,
        )?;
        self.round
            .signatures
            .retain(|_, held| held.is_on(&consensus));
        self.round.consensus = Some(consensus);
        self.sign()
    }

    fn publish(&mut self) -> Result<()> {
        let Some(consensus) = self.round.consensus.take() else {
            return Ok(());
        };
        let counts = Flavor::ALL.map(|flavor| self.round.signatures_on(flavor).count());
        let (signatures, authorities) = (counts[0].max(counts[1]), self.config.peers.len());
        if signatures <= authorities / 2 {
            return Err(Error(format!(
                "only {signatures} of {authorities} authorities have signed the one made here"
            )));
        }
        self.adopt(Latest::read(consensus.text(Flavor::Full))?);
        for flavor in Flavor::ALL
            .into_iter()
            .filter(|flavor| counts[*flavor as usize] > authorities / 2)
        {
            self.published[flavor as usize] =
                consensus.signed(flavor, self.round.signatures_on(flavor));
        }
        self.notify(Notice::Published {
            relays: consensus.relays,
            signatures,
        });
        self.actions.push_back(Action::Published);
        Ok(())
    }

    fn start_next_round(&mut self) {
        self.forget_votes_but(self.round.schedule.valid_after);
        self.round = Round::after(self.now, &self.config, self.latest.as_ref());
        self.complaints = 0;
        self.relays.review(self.now, &self.config);
        self.actions
            .push_back(Action::StoreHistory(self.relays.history.to_bytes()));
        self.remind();
    }
}
