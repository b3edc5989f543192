//! Taking descriptors, from relays and from the authorities that voted for them.

use super::Authority;
use super::errands::Errand;
use crate::document::Descriptor;
use crate::relays::{Admitted, Standing, check_marks};
use crate::{Error, Id, Notice, Request, Response, Result, Vote, require};

pub(super) const LONGEST_UPLOAD: usize = Descriptor::LONGEST + Descriptor::LONGEST_EXTRA_INFO;
const END: &str = "\n-----END SIGNATURE-----\n";
/// Descriptors asked for in one request.
const BATCH: usize = 96;

impl Authority {
    /// A descriptor, an extra-info, or one and then the other.
    pub(super) fn receive_upload(&mut self, text: &str) -> Response {
        let mut documents = text
            .split_inclusive(END)
            .map(str::trim_start)
            .filter(|text| !text.is_empty())
            .peekable();
        let mut response = Response::new(200, "Extra-info accepted");
        if let Some(text) = documents.next_if(|text| !text.starts_with("extra-info ")) {
            match self.receive_descriptor(text) {
                Ok((identity, Admitted::New)) => {
                    response = self.verdict(&identity, "Descriptor accepted")
                }
                Ok((identity, Admitted::Known)) => {
                    // If ours came from another authority, it has no extra-info yet. If ours is an
                    // earlier one that says the same, this extra-info is refused, and nobody is at fault.
                    if let Some(text) = documents.next()
                        && let Ok(author) =
                            self.relays.admit_extra_info(self.now, &self.config, text)
                    {
                        self.store_relay(&author);
                    }
                    // A failed quote gets another look.
                    let response = self.verdict(&identity, "Descriptor is no news");
                    if response.status != 200 {
                        self.relays.examinations.set(identity, self.now);
                    }
                    return response;
                }
                Err(cause) => {
                    return Response::new(400, format_args!("Descriptor refused: {cause}"));
                }
            }
        } else if documents.peek().is_none() {
            return Response::new(400, "The upload is empty");
        }
        if let Some(text) = documents.next() {
            let only = require(documents.next().is_none(), "more follows it");
            match only.and_then(|()| self.relays.admit_extra_info(self.now, &self.config, text)) {
                Ok(identity) => self.store_relay(&identity),
                Err(cause) => {
                    return Response::new(400, format_args!("Extra-info refused: {cause}"));
                }
            }
        }
        response
    }

    fn receive_descriptor(&mut self, text: &str) -> Result<(Id, Admitted)> {
        let descriptor = Descriptor::verify(text, self.now)?;
        let identity = descriptor.router.identity;
        let relay = format!(
            "{} {}",
            descriptor.router.nickname,
            hex::encode_upper(identity)
        );
        let admitted = self
            .relays
            .admit(self.now, &self.config, descriptor)
            .inspect_err(|cause| {
                self.complain(Notice::RelayRefused {
                    relay,
                    cause: cause.to_string(),
                });
            })?;
        if admitted == Admitted::New {
            self.store_relay(&identity);
            if self.config.trust.checks_quotes {
                self.examine(identity, None);
            }
        }
        Ok((identity, admitted))
    }

    /// What a relay is told about the descriptor that is held for it.
    fn verdict(&self, identity: &Id, success: &str) -> Response {
        let Some(relay) = self.relays.get(identity) else {
            return Response::new(200, success);
        };
        let [at_address, on_cpu] = self.relays.crowding(self.now, &self.config, relay);
        let refuse = |cause| {
            Response::new(
                400,
                format_args!("Descriptor refused: only attested relays are admitted, and {cause}"),
            )
        };
        match (
            &relay.standing,
            on_cpu,
            self.config.trust.only_attested_relays,
        ) {
            (Standing::Unknown, _, true) => {
                Response::new(503, "Its collateral is being fetched. Try again")
            }
            (Standing::Failed(cause), _, true) => refuse(cause.clone()),
            (_, Some(cause), true) if !self.is_voted_on(identity) => refuse(cause),
            (_, on_cpu, _) => match at_address.or(on_cpu) {
                Some(limit) => Response::new(200, format_args!("{success}, but {limit}")),
                None => Response::new(200, success),
            },
        }
    }

    fn is_voted_on(&self, identity: &Id) -> bool {
        self.voted_on[0]
            .iter()
            .any(|descriptor| descriptor.router.identity == *identity)
    }

    pub(super) fn want_descriptors(&mut self, vote: &Vote) {
        let entries = vote.entries("").filter(|entry| {
            self.lacks(&entry.router.identity, entry.router.published)
                && check_marks(
                    &self.config,
                    &entry.router,
                    &entry.ed25519.unwrap_or_default(),
                )
                .is_ok()
        });
        let wanted = entries.map(|entry| {
            (
                entry.router.identity,
                entry.router.digest,
                entry.router.published,
            )
        });
        self.wanted.insert(vote.identity(), wanted.collect());
        self.fetch_descriptors();
    }

    fn lacks(&self, identity: &Id, published: u64) -> bool {
        self.relays
            .get(identity)
            .is_none_or(|held| held.descriptor.router.published < published)
    }

    /// One request at a time, so that what one voter has sent is not asked of the next.
    pub(super) fn fetch_descriptors(&mut self) {
        while !self
            .errands
            .values()
            .any(|errand| matches!(errand, Errand::FetchDescriptors(_)))
            && let Some((voter, mut wanted)) = self.wanted.pop_first()
        {
            let missing = std::iter::from_fn(|| wanted.pop())
                .filter(|(identity, _, published)| self.lacks(identity, *published));
            let digests: Vec<_> = missing
                .take(BATCH)
                .map(|(_, digest, _)| hex::encode_upper(digest))
                .collect();
            let request = Request {
                path: format!("/tor/server/d/{}", digests.join("+")),
                body: None,
                longest_answer: BATCH * Descriptor::LONGEST,
            };
            if !digests.is_empty()
                && self
                    .ask_peer(Errand::FetchDescriptors(voter), &voter, request)
                    .is_ok()
            {
                self.wanted.insert(voter, wanted);
            }
        }
    }

    /// Fails unless any is good.
    pub(super) fn receive_descriptors(&mut self, text: &str) -> Result<()> {
        let outcomes = text
            .split_inclusive(END)
            .take(BATCH)
            .map(|text| self.receive_descriptor(text.trim_start()));
        let usable = outcomes.filter(Result::is_ok).count();
        (usable > 0)
            .then_some(())
            .ok_or_else(|| Error::new("it sent no descriptor that we take"))
    }

    /// A peer that is not attested may have become so, and cannot know that we have not heard.
    pub(super) fn fetch_peer_descriptors(&mut self) {
        let others = self
            .config
            .others()
            .filter(|_| self.config.trust.checks_quotes);
        let unproven: Vec<_> = others
            .filter(|peer| self.proof_of(peer).is_err())
            .cloned()
            .collect();
        for peer in unproven {
            if self.relays.get(&peer.relay_identity).is_some() {
                self.relays.examinations.set(peer.relay_identity, 0);
            }
            let request = Request {
                path: "/tor/server/authority".into(),
                body: None,
                longest_answer: Descriptor::LONGEST,
            };
            // The last such request may still be out, and then it serves.
            let _ = self.ask_peer(
                Errand::FetchPeer(peer.voting_identity),
                &peer.voting_identity,
                request,
            );
        }
    }
}
