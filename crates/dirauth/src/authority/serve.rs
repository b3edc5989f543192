//! Answers requests (dir-spec, appendix B).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::Authority;
use super::intake::LONGEST_UPLOAD;
use super::votes::PRIVATE_PATH;
use crate::document::{Descriptor, Detached, unbase64};
use crate::relays::Relay;
use crate::{Certificate, Flavor, Id, Response, Result, Vote};

type Documents = Vec<Arc<str>>;

impl Authority {
    /// The longest body that may be posted to `path`, or `None` if nothing may.
    pub fn longest_post(path: &str) -> Option<usize> {
        match path {
            "/tor/" => Some(LONGEST_UPLOAD),
            "/tor/post/vote" => Some(Vote::LONGEST),
            "/tor/post/consensus-signature" => Some(Detached::LONGEST),
            PRIVATE_PATH => Some(8192),
            _ => None,
        }
    }

    /// Answers a GET, or with a body a POST. `path` has no `.z` at its end.
    pub fn handle_request(&mut self, now: SystemTime, path: &str, body: Option<&[u8]>) -> Response {
        self.advance_to(now);
        self.run_round();
        let Some(body) = body else {
            return self.get(path);
        };
        let answer = |outcome: Result<()>, kind: &str| match outcome {
            Ok(()) => Response::new(200, format_args!("{kind} stored")),
            Err(cause) => Response::new(400, format_args!("{kind} refused: {cause}")),
        };
        match (Self::longest_post(path), str::from_utf8(body)) {
            (None, _) => Response::new(404, "Not found"),
            (Some(limit), _) if body.len() > limit => {
                Response::new(413, format_args!("The upload is longer than {limit} bytes"))
            }
            (_, Err(_)) => Response::new(400, "The upload is not UTF-8"),
            (_, Ok(text)) => match path {
                "/tor/" => self.receive_upload(text),
                "/tor/post/vote" => answer(self.receive_vote(text, true), "Vote"),
                PRIVATE_PATH => self
                    .answer_private_request(text)
                    .unwrap_or_else(|cause| answer(Err(cause), "Request")),
                _ => answer(self.receive_signatures(text), "Signatures"),
            },
        }
    }

    fn get(&self, path: &str) -> Response {
        let mut parts = path.strip_prefix("/tor/").unwrap_or("").splitn(3, '/');
        let [kind, key, list] = std::array::from_fn(|_| parts.next().unwrap_or(""));
        let documents = match (kind, key, list) {
            ("server", ..) => self.descriptors(key, list),
            ("extra", ..) => self.extra_infos(key, list),
            ("micro", "d", _) => self.microdescriptors(list),
            ("keys", ..) => self.certificates(key, list),
            ("status-vote", "next", "bandwidth") => self
                .bandwidths
                .iter()
                .map(|file| file.text.clone())
                .collect(),
            ("status-vote", "next", "consensus-signatures") => {
                self.round.detached().map(Arc::from).into_iter().collect()
            }
            ("status-vote", _, "consensus") => self.consensus(key, Flavor::Full),
            ("status-vote", _, "consensus-microdesc") => self.consensus(key, Flavor::Microdesc),
            ("status-vote", ..) if self.config.trust.only_attested_authorities => {
                return Response::new(403, "Votes go only to attested authorities");
            }
            ("status-vote", "next" | "current", _) => self.votes_named(key == "next", list),
            _ => Vec::new(),
        };
        Response::of(documents)
    }

    fn consensus(&self, which: &str, flavor: Flavor) -> Documents {
        match (which, &self.round.consensus) {
            ("current", _) => self.published[flavor as usize].clone(),
            ("next", Some(own)) => own.signed(flavor, self.round.signatures_on(flavor)),
            _ => Vec::new(),
        }
    }

    fn votes_named(&self, is_next: bool, list: &str) -> Documents {
        let digests = list.strip_prefix("d/").map(fingerprints);
        let voters = if list == "authority" {
            [self.config.identity].into()
        } else {
            fingerprints(list)
        };
        let named = self
            .votes
            .iter()
            .filter(|((round, voter), vote)| match &digests {
                Some(digests) => digests.contains(&vote.digest),
                None => {
                    voters.contains(voter) && is_next == (*round == self.round.schedule.valid_after)
                }
            });
        named.map(|(_, vote)| vote.text.clone()).collect()
    }

    /// By `all`, `authority` or `fp`.
    fn relays_named(&self, key: &str, list: &str) -> Vec<&Relay> {
        let identities = match key {
            "all" => return self.relays.admitted(&self.config).collect(),
            "authority" => self
                .config
                .peer(&self.config.identity)
                .map(|own| own.relay_identity)
                .into_iter()
                .collect(),
            "fp" => fingerprints(list),
            _ => BTreeSet::new(),
        };
        let held = identities
            .iter()
            .filter_map(|identity| self.relays.get(identity));
        held.filter(|relay| relay.is_admitted(&self.config))
            .collect()
    }

    /// Those that are held, and those that have been replaced since we voted on them.
    fn all_descriptors(&self) -> impl Iterator<Item = &Arc<Descriptor>> {
        let held = self
            .relays
            .admitted(&self.config)
            .map(|relay| &relay.descriptor);
        held.chain(self.voted_on.iter().flatten())
    }

    fn descriptors(&self, key: &str, list: &str) -> Documents {
        let mut wanted = fingerprints(list);
        let found: Vec<_> = match key {
            "d" => self
                .all_descriptors()
                .filter(|one| wanted.remove(&one.router.digest))
                .collect(),
            _ => self
                .relays_named(key, list)
                .into_iter()
                .map(|relay| &relay.descriptor)
                .collect(),
        };
        found.into_iter().map(|one| one.text.clone()).collect()
    }

    fn extra_infos(&self, key: &str, list: &str) -> Documents {
        let wanted = fingerprints(list);
        let is_wanted = |relay: &&Relay| {
            relay
                .descriptor
                .extra_info
                .is_some_and(|(digest, _)| wanted.contains(&digest))
        };
        let relays = match key {
            "d" => self
                .relays
                .admitted(&self.config)
                .filter(is_wanted)
                .collect(),
            _ => self.relays_named(key, list),
        };
        relays
            .into_iter()
            .filter_map(|relay| relay.extra_info.clone())
            .collect()
    }

    fn microdescriptors(&self, list: &str) -> Documents {
        let mut wanted: BTreeSet<[u8; 32]> = list.split('-').filter_map(unbase64).collect();
        let all = self.all_descriptors().flat_map(|one| &one.microdescriptors);
        all.filter(|one| wanted.remove(&one.digest))
            .map(|one| one.text.clone())
            .collect()
    }

    fn certificates(&self, key: &str, list: &str) -> Documents {
        let list = list.to_ascii_uppercase();
        let is_asked = |certificate: &&Certificate| {
            let [identity, signing] =
                [certificate.identity(), certificate.key_fingerprint].map(hex::encode_upper);
            let name = match key {
                "fp" => identity,
                "sk" => signing,
                "fp-sk" => format!("{identity}-{signing}"),
                _ => return key == "all",
            };
            list.split('+').any(|asked| asked == name)
        };
        let own = self.signer.iter().map(|signer| &signer.certificate);
        let found: BTreeSet<_> = match key {
            "authority" => own.map(|one| &one.text).collect(),
            _ => own
                .chain(self.votes.values().map(|vote| &vote.header.certificate))
                .filter(is_asked)
                .map(|one| &one.text)
                .collect(),
        };
        found.into_iter().cloned().collect()
    }
}

fn fingerprints(list: &str) -> BTreeSet<Id> {
    list.split('+')
        .filter_map(|word| hex::FromHex::from_hex(word).ok())
        .collect()
}
