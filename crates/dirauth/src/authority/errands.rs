//! What an authority asks of others, and what it makes of the answers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use super::Authority;
use crate::relays::{Standing, TEST_PERIOD};
use crate::{Action, ErrandId, Error, HOUR, Id, Notice, Request, Result, Server, require};

/// Those out from each of the two agendas, and at one address.
const MAX_TESTS: usize = 128;
const MAX_TESTS_AT_ADDRESS: usize = 8;
/// How long a quote counts past its time, while its collateral is fetched.
const GRACE: u64 = HOUR;
/// Tests started, and quotes looked at, before the round is seen to again.
const TESTS_AT_ONCE: usize = 8;
const QUOTES_AT_ONCE: usize = 4;
const MAX_COLLATERAL_FETCHES: usize = 16;
const LONGEST_COLLATERAL: usize = 256 << 10;

/// No two that are equal are out at once, so a host that answers none cannot pile them up.
/// Authorities are named by their voting identities.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Errand {
    PostVote(Id),
    PostSignatures(Id),
    FetchVote {
        voter: Id,
        source: Id,
        rest: Vec<Id>,
    },
    FetchSignatures(Id),
    FetchDescriptors(Id),
    FetchPeer(Id),
    FetchCollateral(Id),
    /// With the agenda that it is from.
    Test(Id, SocketAddr, usize),
}

impl Errand {
    fn repeats(&self, other: &Self) -> bool {
        let key = |errand: &Self| match errand {
            Self::FetchVote { voter, source, .. } => Some((*voter, *source)),
            _ => None,
        };
        self == other || (key(self).is_some() && key(self) == key(other))
    }
}

impl Authority {
    /// Takes the body of a successful answer to an errand, or why there is none.
    pub fn handle_outcome(
        &mut self,
        now: SystemTime,
        id: ErrandId,
        outcome: std::result::Result<&str, &str>,
    ) {
        self.advance_to(now);
        let Some(errand) = self.errands.remove(&id) else {
            return;
        };
        let outcome = outcome.map_err(Error::new);
        match errand {
            Errand::PostVote(peer) | Errand::PostSignatures(peer) => {
                self.note_sent(&peer, outcome.map(drop))
            }
            Errand::FetchVote { voter, rest, .. } => {
                // A refusal has been noted, and another source may do better.
                let _ = outcome.and_then(|text| self.receive_vote(text, false));
                self.fetch_vote(voter, rest);
            }
            Errand::FetchSignatures(_) => {
                _ = outcome.and_then(|text| self.receive_signatures(text))
            }
            Errand::FetchPeer(_) => _ = outcome.and_then(|text| self.receive_descriptors(text)),
            Errand::FetchDescriptors(voter) => {
                if outcome
                    .and_then(|text| self.receive_descriptors(text))
                    .is_err()
                {
                    self.wanted.remove(&voter);
                }
                self.fetch_descriptors();
            }
            Errand::FetchCollateral(relay) => match outcome {
                Ok(json) => self.examine(relay, Some(json)),
                Err(cause) => {
                    self.set_standing(
                        relay,
                        Standing::Failed(format!("its collateral cannot be fetched: {cause}")),
                    );
                    self.examine_at(relay, self.now + self.config.retry_delay());
                }
            },
            Errand::Test(relay, orport, _) => match outcome {
                Ok(_) => {
                    let lifetime = self.latest.as_ref().map(|latest| latest.lifetime);
                    let penalty = lifetime.map_or(HOUR, |times| {
                        times.fresh_until.midpoint(times.valid_until) - times.valid_after
                    });
                    self.relays.reached(self.now, &relay, orport, penalty);
                }
                Err(_) => {
                    self.relays
                        .test_at(self.now, relay, self.now + self.config.retry_delay())
                }
            },
        }
    }

    pub(super) fn other_identities(&self) -> Vec<Id> {
        self.config
            .others()
            .map(|peer| peer.voting_identity)
            .collect()
    }

    pub(super) fn post_to_peers(&mut self, errand: fn(Id) -> Errand, path: &str, body: &Arc<str>) {
        for peer in self.other_identities() {
            let request = Request {
                path: path.into(),
                body: Some(body.clone()),
                longest_answer: 4096,
            };
            let started = self.ask_peer(errand(peer), &peer, request);
            self.note_sent(&peer, started);
        }
    }

    fn note_sent(&mut self, peer: &Id, outcome: Result<()>) {
        if let (Err(cause), Some(peer)) = (outcome, self.config.peer(peer)) {
            self.notify(Notice::NotSent {
                authority: peer.nickname.clone(),
                cause: cause.to_string(),
            });
        }
    }

    /// If votes are to stay in enclaves, nothing is posted but into one.
    pub(super) fn ask_peer(&mut self, errand: Errand, peer: &Id, request: Request) -> Result<()> {
        let peer = self
            .config
            .peer(peer)
            .ok_or_else(|| Error::new("it is no authority"))?;
        let is_private = self.config.trust.only_attested_authorities && request.body.is_some();
        let proof = is_private.then(|| self.proof_of(peer)).transpose();
        let claims = proof
            .map_err(|cause| Error(format!("it is not attested: {cause}")))?
            .map(|proof| &proof.claims);
        let server = Server {
            orport: peer.orport.into(),
            rsa_identity: peer.relay_identity,
            ed25519_identity: claims.map(|claims| claims.ed25519_identity),
            onion_key: claims.map(|claims| claims.ntor_key),
        };
        self.start(errand, |id| Action::Request(id, server, request))
    }

    fn start(&mut self, errand: Errand, action: impl FnOnce(ErrandId) -> Action) -> Result<()> {
        require(
            !self.errands.values().any(|other| other.repeats(&errand)),
            "it has yet to answer the last one",
        )?;
        self.last_errand += 1;
        self.errands.insert(ErrandId(self.last_errand), errand);
        self.actions.push_back(action(ErrandId(self.last_errand)));
        Ok(())
    }

    fn count(&self, is_kind: impl Fn(&Errand) -> bool) -> usize {
        self.errands
            .values()
            .filter(|errand| is_kind(errand))
            .count()
    }

    pub(super) fn has_room_for_test(&self, lane: usize) -> bool {
        self.count(|errand| matches!(errand, Errand::Test(.., own) if *own == lane)) < MAX_TESTS
    }

    pub(super) fn test_relays(&mut self, lane: usize) {
        for _ in 0..TESTS_AT_ONCE {
            let due = self
                .has_room_for_test(lane)
                .then(|| self.relays.tests[lane].take_due(self.now));
            let Some((identity, relay)) = due
                .flatten()
                .and_then(|identity| Some((identity, self.relays.get(&identity)?)))
            else {
                return;
            };
            let descriptor = relay.descriptor.clone();
            let is_tested = self.config.tests_reachability
                && relay.is_admitted(&self.config)
                && !self.config.is_own(&identity);
            let beside = self.count(|errand| matches!(errand, Errand::Test(_, orport, _) if orport.ip() == descriptor.router.address));
            let must_wait = self.config.relays_per_address > 0 && beside >= MAX_TESTS_AT_ADDRESS;
            self.relays.test_at(
                self.now,
                identity,
                self.now + if must_wait { 60 } else { TEST_PERIOD },
            );
            let ipv6 = descriptor
                .ipv6
                .filter(|_| self.config.has_ipv6)
                .map(|port| descriptor.at(port));
            for server in [descriptor.at(descriptor.orport())]
                .into_iter()
                .chain(ipv6)
                .filter(|_| is_tested && !must_wait)
            {
                // If the last test is still out, it serves.
                let _ = self.start(Errand::Test(identity, server.orport, lane), |id| {
                    Action::Probe(id, server)
                });
            }
        }
    }

    pub(super) fn examine_relays(&mut self) {
        for _ in 0..QUOTES_AT_ONCE {
            if let Some(identity) = self.relays.examinations.take_due(self.now) {
                self.examine(identity, None);
            }
        }
    }

    /// The standing that a relay has stays while its collateral is fetched.
    pub(super) fn examine(&mut self, identity: Id, collateral: Option<&str>) {
        let Some(descriptor) = self
            .relays
            .get(&identity)
            .map(|relay| relay.descriptor.clone())
        else {
            return;
        };
        self.relays.examinations.remove(&identity);
        let has_consensus = self
            .latest
            .as_ref()
            .is_some_and(|latest| latest.is_live(self.now));
        match self.examiner.examine(
            self.now,
            &self.config,
            &descriptor,
            collateral,
            has_consensus,
        ) {
            Standing::Unknown => {
                if self
                    .relays
                    .get(&identity)
                    .and_then(|relay| relay.standing.proof())
                    .is_some_and(|proof| proof.until + GRACE < self.now)
                {
                    self.set_standing(identity, Standing::Unknown);
                }
                self.examine_at(identity, self.now + self.config.retry_delay().min(20));
                let is_busy = self.count(|errand| matches!(errand, Errand::FetchCollateral(_)))
                    >= MAX_COLLATERAL_FETCHES;
                if !is_busy || self.config.authority_of(&identity).is_some() {
                    let request = Request {
                        path: "/tor/x-sgx/collateral".into(),
                        body: None,
                        longest_answer: LONGEST_COLLATERAL,
                    };
                    let server = descriptor.at(descriptor.orport());
                    let _ = self.start(Errand::FetchCollateral(identity), |id| {
                        Action::Request(id, server, request)
                    });
                }
            }
            standing => self.set_standing(identity, standing),
        }
    }

    fn examine_at(&mut self, identity: Id, time: u64) {
        if self.relays.get(&identity).is_some() {
            self.relays.examinations.set(identity, time);
        }
    }

    fn set_standing(&mut self, identity: Id, standing: Standing) {
        if let Some(proof) = standing.proof() {
            self.examine_at(identity, proof.until);
        }
        self.relays.set_standing(self.now, &identity, standing);
        let peer = self
            .config
            .authority_of(&identity)
            .filter(|_| !self.config.is_own(&identity));
        if let Some(peer) = peer {
            let (authority, refusal) = (
                peer.nickname.clone(),
                self.proof_of(peer).err().map(|cause| cause.to_string()),
            );
            if self
                .peer_refusals
                .insert(identity, refusal.clone())
                .as_ref()
                != Some(&refusal)
            {
                self.notify(Notice::PeerAttested { authority, refusal });
            }
        }
    }
}
