//! What an authority stores, and takes back at its next start. `docs/storage.md` has the formats.

use std::time::SystemTime;

use super::Authority;
use crate::document::Descriptor;
use crate::randomness::Randomness;
use crate::relays::History;
use crate::{Action, Id, Result, Vote};

const VERSION: u8 = 1;
/// The second byte of a record and of its name. They are high so that a relay's cache can share
/// the store.
const RELAY: u8 = 128;
const VOTE: u8 = 129;
const RANDOMNESS: u8 = 130;

impl Authority {
    /// Takes back the last [`Action::StoreHistory`], before any record.
    pub fn restore_history(&mut self, bytes: &[u8]) -> Result<()> {
        self.relays.history = History::from_bytes(self.now, bytes)?;
        Ok(())
    }

    /// Takes back a record of [`Action::Store`], in any order, before anything is handled. Any
    /// other record is ignored. A descriptor's signatures are not checked again.
    pub fn restore(&mut self, now: SystemTime, record: &[u8]) {
        self.advance_to(now);
        let [VERSION, kind, contents @ ..] = record else {
            return;
        };
        match (*kind, str::from_utf8(contents)) {
            (RELAY, Ok(text)) => self.restore_relay(text),
            (VOTE, Ok(text)) => self.restore_vote(text),
            (RANDOMNESS, Ok(text)) => {
                self.randomness = Randomness::from_record(text).unwrap_or_default()
            }
            _ => {}
        }
    }

    fn restore_relay(&mut self, text: &str) {
        let (descriptor, extra_info) = text.split_once('\0').unwrap_or((text, ""));
        let Ok(descriptor) = Descriptor::dangerously_assume_verified(descriptor) else {
            return;
        };
        let identity = descriptor.router.identity;
        match self.relays.admit(self.now, &self.config, descriptor) {
            // A relay need not have sent one.
            Ok(_) => {
                _ = self
                    .relays
                    .admit_extra_info(self.now, &self.config, extra_info)
            }
            Err(_) => self.forget(RELAY, &identity),
        }
    }

    /// A host may hand back every vote that was ever stored, so only the newest two rounds' stay.
    fn restore_vote(&mut self, text: &str) {
        if let Ok(vote) = Vote::parse(text) {
            self.votes
                .insert((vote.header.lifetime.valid_after, vote.identity()), vote);
        }
        while self.votes.len() > 2 * self.config.peers.len()
            && let Some((place, _)) = self.votes.pop_first()
        {
            self.forget(VOTE, &vote_id(place));
        }
    }

    pub(super) fn store_relay(&mut self, identity: &Id) {
        if let Some(relay) = self.relays.get(identity) {
            let text = [
                &relay.descriptor.text,
                "\0",
                relay.extra_info.as_deref().unwrap_or(""),
            ]
            .concat();
            self.store(RELAY, identity, &text);
        }
    }

    pub(super) fn forget_dropped(&mut self) {
        for identity in std::mem::take(&mut self.relays.dropped) {
            if self.relays.get(&identity).is_none() {
                self.forget(RELAY, &identity);
            }
        }
    }

    /// With the commitments, which only a vote changes.
    pub(super) fn store_vote(&mut self, vote: &Vote) {
        self.store(RANDOMNESS, &[], &self.randomness.to_record());
        self.store(
            VOTE,
            &vote_id((vote.header.lifetime.valid_after, vote.identity())),
            &vote.text,
        );
    }

    pub(super) fn forget_votes_but(&mut self, valid_after: u64) {
        let others = self
            .votes
            .extract_if(.., |(round, _), _| *round != valid_after);
        for (place, _) in others.collect::<Vec<_>>() {
            self.forget(VOTE, &vote_id(place));
        }
    }

    fn store(&mut self, kind: u8, id: &[u8], text: &str) {
        self.actions.push_back(Action::Store(
            prefixed(kind, id),
            prefixed(kind, text.as_bytes()),
        ));
    }

    fn forget(&mut self, kind: u8, id: &[u8]) {
        self.actions.push_back(Action::Forget(prefixed(kind, id)));
    }
}

fn vote_id((valid_after, voter): (u64, Id)) -> Vec<u8> {
    [&valid_after.to_be_bytes()[..], &voter].concat()
}

fn prefixed(kind: u8, bytes: &[u8]) -> Vec<u8> {
    [&[VERSION, kind], bytes].concat()
}
