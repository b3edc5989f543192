//! Taking other authorities' votes, and keeping them between enclaves if that is demanded.

use digest::Digest;
use tor_llcrypto::d::Sha256;

use super::Authority;
use super::errands::Errand;
use crate::document::{Fields, Header, Object, Time};
use crate::relays::Proof;
use crate::schedule::Step;
use crate::{Certificate, Error, Id, Notice, Peer, Request, Response, Result, Vote, require};

/// Where an authority that keeps votes to enclaves asks another for one.
pub(super) const PRIVATE_PATH: &str = "/tor/post/x-sgx-vote-request";
/// How many peers are asked for one vote at a time.
const AT_ONCE: usize = 2;

impl Authority {
    /// That of this round.
    pub(super) fn vote_of(&self, voter: &Id) -> Option<&Vote> {
        self.votes.get(&(self.round.schedule.valid_after, *voter))
    }

    pub(super) fn receive_vote(&mut self, text: &str, is_posted: bool) -> Result<()> {
        let header = Header::read(text)?;
        let voter = header.certificate.identity();
        let peer = self
            .config
            .peer(&voter)
            .ok_or_else(|| Error::new("it is not from one of our authorities"))?
            .clone();
        if self.vote_of(&voter).is_some_and(|held| *held.text == *text) {
            return Ok(());
        }
        let checked = self.check_vote(&peer, text, header, is_posted);
        let vote = checked.inspect_err(|cause| {
            self.complain(Notice::VoteRefused {
                authority: peer.nickname,
                cause: cause.to_string(),
            });
        })?;
        if self.vote_of(&voter).is_none() {
            self.want_descriptors(&vote);
            self.keep_vote(vote);
        }
        Ok(())
    }

    /// What is cheap comes first.
    fn check_vote(&self, peer: &Peer, text: &str, header: Header, is_posted: bool) -> Result<Vote> {
        let (schedule, theirs) = (self.round.schedule, header.lifetime.valid_after);
        if theirs != schedule.valid_after {
            return Err(Error(format!(
                "it is for {}, and this round is for {}",
                Time(theirs),
                Time(schedule.valid_after)
            )));
        }
        // One that reached some peers too late for the others to fetch it would split the round.
        let is_late = self.round.next > Step::Compute
            || (is_posted && self.now > schedule.due(Step::FetchVotes));
        require(!is_late, "it has come too late for this round")?;
        require(
            self.config.is_test_network || header.lifetime.lasts(300),
            "its interval is under five minutes",
        )?;
        require(
            self.now < crate::unix(header.certificate.expires()),
            "its certificate has expired",
        )?;
        if peer.voting_identity == self.config.identity {
            let is_ours = self.signer()?.certificate.key_digest == header.certificate.key_digest;
            require(is_ours, "it is signed with another key than ours")?;
        } else if self.config.trust.only_attested_authorities {
            self.check_attested(peer, &header.certificate)
                .map_err(|cause| Error(format!("the authority is not attested: {cause}")))?;
        }
        let vote = Vote::verify(text, header)?;
        let is_first = self
            .vote_of(&peer.voting_identity)
            .is_none_or(|held| held.digest == vote.digest);
        require(
            is_first,
            "the authority has already cast another vote in this round",
        )?;
        Ok(vote)
    }

    pub(super) fn keep_vote(&mut self, vote: Vote) {
        self.enter_randomness();
        if let Some(commitment) = vote.header.commitment {
            self.randomness.hear(vote.identity(), commitment);
        }
        self.store_vote(&vote);
        self.votes
            .insert((vote.header.lifetime.valid_after, vote.identity()), vote);
    }

    pub(super) fn enter_randomness(&mut self) {
        let schedule = self.round.schedule;
        let agreed = self
            .latest
            .as_ref()
            .map(|latest| latest.lifetime.fresh_until - latest.lifetime.valid_after);
        let interval = agreed.unwrap_or(self.config.timing.interval.into());
        self.randomness
            .enter(self.config.identity, schedule.valid_after, interval);
    }

    pub(super) fn proof_of(&self, peer: &Peer) -> Result<&Proof> {
        let relay = self
            .relays
            .get(&peer.relay_identity)
            .ok_or_else(|| Error::new("we have no descriptor of it"))?;
        let proof = relay.standing.check()?;
        proof.check_authority(&self.config).map(|()| proof)
    }

    fn check_attested(&self, peer: &Peer, certificate: &Certificate) -> Result<()> {
        self.proof_of(peer)?.check_voting_key(certificate)
    }

    pub(super) fn fetch_votes(&mut self) {
        let voters: Vec<_> = self
            .config
            .peers
            .iter()
            .map(|peer| peer.voting_identity)
            .collect();
        for voter in voters {
            // The voter is the likeliest to have it.
            let mut sources: Vec<_> = self
                .config
                .others()
                .map(|peer| peer.voting_identity)
                .collect();
            sources.sort_by_cached_key(|source| (*source == voter, rand::random::<u32>()));
            for line in 0..AT_ONCE {
                self.fetch_vote(
                    voter,
                    sources
                        .iter()
                        .rev()
                        .skip(line)
                        .step_by(AT_ONCE)
                        .rev()
                        .copied()
                        .collect(),
                );
            }
        }
    }

    /// Asks the last of the sources that can be asked. The others are for if that fails.
    pub(super) fn fetch_vote(&mut self, voter: Id, mut sources: Vec<Id>) {
        let is_wanted =
            self.vote_of(&voter).is_none() && self.now < self.round.schedule.due(Step::Compute);
        while is_wanted && let Some(source) = sources.pop() {
            let request = match self.config.trust.only_attested_authorities {
                true => self
                    .private_request(&voter, &source)
                    .map(|body| (PRIVATE_PATH.into(), Some(body.into()))),
                false => Ok((
                    format!("/tor/status-vote/next/{}", hex::encode_upper(voter)),
                    None,
                )),
            };
            let errand = Errand::FetchVote {
                voter,
                source,
                rest: sources.clone(),
            };
            let send = |(path, body)| {
                self.ask_peer(
                    errand,
                    &source,
                    Request {
                        path,
                        body,
                        longest_answer: Vote::LONGEST,
                    },
                )
            };
            if request.and_then(send).is_ok() {
                return;
            }
        }
    }

    /// Whoever had this could use it, but it goes only down a circuit into the source's enclave.
    fn private_request(&self, voter: &Id, source: &Id) -> Result<String> {
        let signer = self.signer()?;
        let proof = signer.key.sign(&self.request_digest(voter, source))?;
        let (voter, proof) = (hex::encode_upper(voter), Object("SIGNATURE", &proof));
        Ok(format!(
            "vote-request {voter}\n{proof}{}",
            signer.certificate.as_str()
        ))
    }

    pub(super) fn answer_private_request(&self, text: &str) -> Result<Response> {
        let fields = Fields::of(text)?;
        let item = fields.one("vote-request")?;
        let (voter, certificate) = (item.hex()?, Certificate::parse(&text[item.end..])?);
        let peer = self
            .config
            .peer(&certificate.identity())
            .ok_or_else(|| Error::new("it is not from one of our authorities"))?;
        self.check_attested(peer, &certificate)?;
        let is_signed = certificate.has_signed(
            &self.request_digest(&voter, &self.config.identity),
            &item.object()?,
        );
        require(is_signed, "its signature is bad, or is for another round")?;
        Ok(Response::of(
            self.vote_of(&voter)
                .map(|vote| vote.text.clone())
                .into_iter()
                .collect(),
        ))
    }

    fn request_digest(&self, voter: &Id, source: &Id) -> [u8; 32] {
        let hash = Sha256::new_with_prefix("sealion vote request v1\0")
            .chain_update(voter)
            .chain_update(source);
        hash.chain_update(self.round.schedule.valid_after.to_be_bytes())
            .finalize()
            .into()
    }
}
