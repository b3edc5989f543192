//! From votes to both flavours of the consensus (dir-spec §3.8).
//!
//! Every authority has to get the same bytes, so where the specification leaves a choice, such as
//! how a tie breaks, this does what C tor 0.4.9 does.

mod header;
mod relays;
mod tally;
mod weights;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use digest::Digest;
use tor_llcrypto::d::{Sha1, Sha256};

use self::header::Terms;
use crate::document::{Lifetime, Signature};
use crate::{Error, Result, Vote, require};

pub(crate) const METHODS: RangeInclusive<u32> = 32..=35;
/// A signature covers the start of its own line.
const SIGNATURE: &str = "directory-signature ";

/// The two forms of the consensus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Flavor {
    /// Lists router descriptors.
    Full,
    /// Lists microdescriptors, and is what clients use.
    Microdesc,
}

impl Flavor {
    pub(crate) const ALL: [Self; 2] = [Self::Full, Self::Microdesc];
}

/// What a round's votes add up to, not yet signed.
pub struct Consensus {
    texts: [Arc<str>; 2],
    pub(crate) digests: [Vec<u8>; 2],
    pub(crate) lifetime: Lifetime,
    pub(crate) relays: usize,
}

impl Consensus {
    /// `authorities` is how many there are, whether or not they voted. More than half must have.
    pub fn compute(votes: &[Vote], authorities: usize) -> Result<Self> {
        Self::compute_as(votes, authorities, false)
    }

    pub(crate) fn compute_as(
        votes: &[Vote],
        authorities: usize,
        is_second_try: bool,
    ) -> Result<Self> {
        let mut votes: Vec<_> = votes.iter().collect();
        votes.sort_by_key(|vote| vote.identity());
        if !(authorities / 2 + 1..=authorities).contains(&votes.len()) {
            return Err(Error(format!(
                "there are votes from {} of {authorities} authorities",
                votes.len()
            )));
        }
        for pair in votes.windows(2) {
            require(
                pair[0].identity() != pair[1].identity(),
                "two votes are from one authority",
            )?;
            require(
                pair[0].valid_after() == pair[1].valid_after(),
                "the votes are from different rounds",
            )?;
        }
        let knows_running = votes.iter().any(|vote| vote.header.bit_of("Running") != 0);
        require(
            knows_running,
            "no authority has been up for long enough to say who is running",
        )?;

        let mut terms = Terms::agree(&votes, authorities);
        terms.is_second_try = is_second_try;
        let header = terms.to_string();
        let mut texts =
            ["", " microdesc"].map(|flavor| format!("network-status-version 3{flavor}\n{header}"));
        let (relays, totals) = relays::write(&terms, &mut texts);
        let footer = format!(
            "directory-footer\n{}",
            totals.weights(
                terms
                    .parameter("bwweightscale", 10_000)
                    .max(1)
                    .unsigned_abs()
            )
        );
        texts.iter_mut().for_each(|text| text.push_str(&footer));
        let digests = [
            Sha1::new_with_prefix(&texts[0])
                .chain_update(SIGNATURE)
                .finalize()
                .to_vec(),
            Sha256::new_with_prefix(&texts[1])
                .chain_update(SIGNATURE)
                .finalize()
                .to_vec(),
        ];
        Ok(Self {
            texts: texts.map(Arc::from),
            digests,
            lifetime: terms.lifetime,
            relays,
        })
    }

    /// The document up to its signatures.
    pub fn text(&self, flavor: Flavor) -> &str {
        &self.texts[flavor as usize]
    }

    /// In two parts, so that no request costs a copy of the first.
    pub(crate) fn signed<'a>(
        &self,
        flavor: Flavor,
        signatures: impl Iterator<Item = &'a Signature>,
    ) -> Vec<Arc<str>> {
        let items = signatures.map(|signature| format!("{SIGNATURE}{}", signature.to_item()));
        vec![
            self.texts[flavor as usize].clone(),
            items.collect::<String>().into(),
        ]
    }
}

impl fmt::Debug for Consensus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consensus")
            .field("relays", &self.relays)
            .finish_non_exhaustive()
    }
}
