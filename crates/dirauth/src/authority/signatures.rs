//! Signing the consensus, and gathering the others' signatures on it.

use super::Authority;
use super::errands::Errand;
use super::round::Round;
use crate::document::{Detached, Signature};
use crate::{Consensus, Error, Flavor, Notice, Request, Result, Signer, require};

/// A signature that has been checked, and what it is on.
pub(super) struct Endorsement {
    signature: Signature,
    digest: Vec<u8>,
}

impl Endorsement {
    pub(super) fn is_on(&self, consensus: &Consensus) -> bool {
        self.digest == consensus.digests[self.signature.flavor as usize]
    }
}

impl Signature {
    pub(super) fn by(signer: &Signer, flavor: Flavor, digest: &[u8]) -> Result<Self> {
        Ok(Self {
            flavor,
            identity: signer.identity(),
            key: signer.certificate.key_fingerprint,
            bytes: signer.key.sign(digest)?,
        })
    }
}

impl Round {
    /// In the order of the signers' identities.
    pub(super) fn signatures_on(&self, flavor: Flavor) -> impl Iterator<Item = &Signature> {
        self.signatures
            .values()
            .map(|held| &held.signature)
            .filter(move |one| one.flavor == flavor)
    }

    pub(super) fn detached(&self) -> Option<String> {
        let consensus = self.consensus.as_ref()?;
        let detached = Detached {
            lifetime: consensus.lifetime,
            digests: consensus.digests.clone(),
            signatures: self
                .signatures
                .values()
                .map(|held| held.signature.clone())
                .collect(),
        };
        (!detached.signatures.is_empty()).then(|| detached.to_string())
    }
}

impl Authority {
    /// Only a voter may sign: C tor refuses a consensus with any other signature.
    pub(super) fn sign(&mut self) -> Result<()> {
        let own = self
            .vote_of(&self.config.identity)
            .map(|vote| vote.header.certificate.key_digest);
        let signer = self
            .round
            .signer
            .iter()
            .chain(self.signer().ok())
            .find(|signer| Some(signer.certificate.key_digest) == own);
        let (Some(signer), Some(consensus)) = (signer.cloned(), &self.round.consensus) else {
            return Ok(());
        };
        for (flavor, digest) in Flavor::ALL.into_iter().zip(consensus.digests.clone()) {
            let signature = Signature::by(&signer, flavor, &digest)?;
            self.round.signatures.insert(
                (flavor, signer.identity()),
                Endorsement { signature, digest },
            );
        }
        if let Some(text) = self.round.detached() {
            self.post_to_peers(
                Errand::PostSignatures,
                "/tor/post/consensus-signature",
                &text.into(),
            );
        }
        Ok(())
    }

    pub(super) fn fetch_signatures(&mut self) {
        let voters = self
            .config
            .peers
            .iter()
            .filter(|peer| self.vote_of(&peer.voting_identity).is_some());
        if self.round.consensus.is_some()
            && self.round.signatures.len() < Flavor::ALL.len() * voters.count()
        {
            for peer in self.other_identities() {
                let request = Request {
                    path: "/tor/status-vote/next/consensus-signatures".into(),
                    body: None,
                    longest_answer: Detached::LONGEST,
                };
                // A peer that cannot be asked has been named already, when our vote was sent.
                let _ = self.ask_peer(Errand::FetchSignatures(peer), &peer, request);
            }
        }
    }

    /// Keeps the good ones, even if it fails for another.
    pub(super) fn receive_signatures(&mut self, text: &str) -> Result<()> {
        let Detached {
            lifetime,
            digests,
            signatures,
        } = Detached::parse(text)?;
        require(
            lifetime.valid_after == self.round.schedule.valid_after,
            "they are for another round",
        )?;
        require(
            signatures.len() <= 4 * self.config.peers.len(),
            "there are too many",
        )?;
        let mut outcome = Ok(());
        for signature in signatures {
            let digest = digests[signature.flavor as usize].clone();
            outcome = outcome.and(self.endorse(Endorsement { signature, digest }));
        }
        outcome.inspect_err(|cause| {
            self.complain(Notice::SignatureRefused {
                cause: cause.to_string(),
            })
        })
    }

    fn endorse(&mut self, new: Endorsement) -> Result<()> {
        let (signature, place) = (
            &new.signature,
            (new.signature.flavor, new.signature.identity),
        );
        // Others may pass on the signature of a legacy key, or of a voter that we did not hear.
        let Some(vote) = self.vote_of(&signature.identity) else {
            return Ok(());
        };
        let (certificate, name) = (&vote.header.certificate, &vote.header.nickname);
        if signature.key != certificate.key_fingerprint
            || !certificate.has_signed(&new.digest, &signature.bytes)
        {
            return Err(Error(format!("the signature of {name:.20} is bad")));
        } else if self
            .round
            .consensus
            .as_ref()
            .is_some_and(|own| !new.is_on(own))
        {
            return Err(Error(format!(
                "{name:.20} has signed another consensus than the one made here"
            )));
        }
        self.round.signatures.insert(place, new);
        Ok(())
    }
}
