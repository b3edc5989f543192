//! Shared randomness, by commit and reveal (srv-spec).
//!
//! A run is 24 rounds. Authorities commit in the first twelve and reveal in the rest, and the
//! first vote of the next run has the value that the reveals give.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use base64ct::{Base64, Encoding};
use digest::Digest;
use rand::RngExt;
use tor_llcrypto::d::Sha3_256;

use crate::Id;
use crate::document::{Fields, Item, unbase64};

pub(crate) const ROUNDS: u64 = 24;

/// A time, and then a secret or its digest.
type Stamped = [u8; 40];

/// A shared random value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Value {
    pub(crate) bytes: [u8; 32],
    pub(crate) reveals: u64,
}

/// The previous value and the current one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Values(pub(crate) [Option<Value>; 2]);

const KEYWORDS: [&str; 2] = ["shared-rand-previous-value", "shared-rand-current-value"];

impl Values {
    /// One that cannot be read counts as absent, as in C tor.
    pub(crate) fn read(fields: &Fields<'_>) -> Self {
        Self(KEYWORDS.map(|keyword| {
            let [reveals, bytes] = fields.all(keyword).next()?.words().ok()?;
            Some(Value {
                bytes: unbase64(bytes)?,
                reveals: reveals.parse().ok()?,
            })
        }))
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (keyword, value) in KEYWORDS.iter().zip(self.0) {
            if let Some(Value { bytes, reveals }) = value {
                writeln!(f, "{keyword} {reveals} {}", Base64::encode_string(&bytes))?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Commitment {
    commit: Stamped,
    reveal: Option<Stamped>,
}

impl Commitment {
    fn to(reveal: Stamped) -> Self {
        let mut commit = reveal;
        commit[8..].copy_from_slice(&Sha3_256::digest(Base64::encode_string(&reveal)));
        Self {
            commit,
            reveal: Some(reveal),
        }
    }

    /// A `shared-rand-commit` item, and whose it is.
    pub(crate) fn read(item: &Item<'_>) -> Option<(Id, Self)> {
        let ["1", "sha3-256", author, commit] = item.words().ok()? else {
            return None;
        };
        let reveal = match item.arguments().nth(4) {
            Some(text) => Some(unbase64(text)?),
            None => None,
        };
        let commit = unbase64(commit)?;
        Some((
            hex::FromHex::from_hex(author).ok()?,
            Self { commit, reveal },
        ))
    }
}

/// An authority's part in the protocol.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Randomness {
    /// That of the coming consensus, counted from 1970.
    round: u64,
    valid_after: u64,
    /// With no live consensus rounds are shorter, so that two can have one number.
    pub(crate) is_second_try: bool,
    commitments: BTreeMap<Id, Commitment>,
    /// In a run's first round: the number of the last run's reveals, and their digest.
    revealed: Option<(u64, [u8; 32])>,
}

impl Randomness {
    /// Moves on to the round that ends at `valid_after`.
    pub(crate) fn enter(&mut self, own: Id, valid_after: u64, interval: u64) {
        let round = valid_after / interval;
        if std::mem::replace(&mut self.valid_after, valid_after) == valid_after {
            return;
        }
        self.is_second_try = round == self.round;
        let follows = round / ROUNDS == self.round / ROUNDS + 1 && self.is_revealing();
        self.revealed = (follows && round.is_multiple_of(ROUNDS)).then(|| self.reveals());
        if round / ROUNDS != self.round / ROUNDS {
            self.commitments.clear();
        }
        self.round = round;
        if !self.is_revealing() {
            self.commitments.entry(own).or_insert_with(|| {
                let mut reveal: Stamped = rand::rng().random();
                reveal[..8].copy_from_slice(&valid_after.to_be_bytes());
                Commitment::to(reveal)
            });
        }
    }

    /// Takes what an authority's vote says of its own commitment. The first commit stands.
    pub(crate) fn hear(&mut self, author: Id, heard: Commitment) {
        match (self.is_revealing(), heard.reveal.map(Commitment::to)) {
            (false, None) => _ = self.commitments.entry(author).or_insert(heard),
            (true, Some(proven)) => {
                let held = self.commitments.get_mut(&author);
                if let Some(held) = held.filter(|held| held.commit == proven.commit) {
                    *held = proven;
                }
            }
            _ => {}
        }
    }

    /// The items for our vote, given the values in the latest consensus.
    pub(crate) fn vote(&self, agreed: Values) -> String {
        let Values([_, last]) = agreed;
        let values = self.revealed.map_or(agreed, |(reveals, digest)| {
            let hash = Sha3_256::new_with_prefix("shared-random")
                .chain_update(reveals.to_be_bytes())
                .chain_update(1u32.to_be_bytes())
                .chain_update(digest)
                .chain_update(last.map_or([0; 32], |last| last.bytes));
            let bytes = hash.finalize().into();
            Values([last, Some(Value { bytes, reveals })])
        });
        format!(
            "shared-rand-participate\n{}{values}",
            self.items(self.is_revealing())
        )
    }

    /// With our secret.
    pub(crate) fn to_record(&self) -> String {
        let revealed = self.revealed.map_or(String::new(), |(reveals, digest)| {
            format!("revealed {reveals} {}\n", Base64::encode_string(&digest))
        });
        format!(
            "round {} {} {}\n{revealed}{}",
            self.round,
            self.valid_after,
            self.is_second_try,
            self.items(true)
        )
    }

    pub(crate) fn from_record(text: &str) -> Option<Self> {
        let fields = Fields::of(text).ok()?;
        let revealed = fields.all("revealed").find_map(|item| {
            let [reveals, digest] = item.words().ok()?;
            Some((reveals.parse().ok()?, unbase64(digest)?))
        });
        let [round, valid_after, is_second_try] = fields.one("round").ok()?.words().ok()?;
        Some(Self {
            round: round.parse().ok()?,
            valid_after: valid_after.parse().ok()?,
            is_second_try: is_second_try.parse().ok()?,
            commitments: fields
                .all("shared-rand-commit")
                .filter_map(Commitment::read)
                .collect(),
            revealed,
        })
    }

    fn is_revealing(&self) -> bool {
        self.round % ROUNDS >= ROUNDS / 2
    }

    fn items(&self, with_reveals: bool) -> String {
        let mut items = String::new();
        for (author, Commitment { commit, reveal }) in &self.commitments {
            let (author, commit) = (hex::encode_upper(author), Base64::encode_string(commit));
            let _ = write!(items, "shared-rand-commit 1 sha3-256 {author} {commit}");
            if let Some(reveal) = reveal.filter(|_| with_reveals) {
                let _ = write!(items, " {}", Base64::encode_string(&reveal));
            }
            items.push('\n');
        }
        items
    }

    /// C tor orders them by the digest in the commit, although the specification says otherwise.
    fn reveals(&self) -> (u64, [u8; 32]) {
        let all = self.commitments.iter();
        let mut revealed: Vec<_> = all
            .filter_map(|(author, one)| Some((&one.commit[8..], author, one.reveal?)))
            .collect();
        revealed.sort_unstable();
        let mut hash = Sha3_256::new();
        for (_, author, reveal) in &revealed {
            hash.update(hex::encode_upper(author));
            hash.update(Base64::encode_string(reveal));
        }
        (revealed.len() as u64, hash.finalize().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Id = [1; 20];
    const OTHER: Id = [2; 20];

    fn value_after(run: impl FnOnce(&mut Randomness)) -> Value {
        let mut state = Randomness::default();
        run(&mut state);
        state.enter(OWN, 48, 1);
        assert_eq!(
            Randomness::from_record(&state.to_record()).as_ref(),
            Some(&state)
        );
        let vote = state.vote(Values::default());
        Values::read(&Fields::of(&vote).unwrap()).0[1].unwrap()
    }

    #[test]
    fn a_run_with_no_reveals_gives_the_value_that_c_tor_gives() {
        let from_c_tor = Values::read(&Fields::of(crate::testing::VOTE).unwrap()).0[1];
        assert_eq!(
            Some(value_after(|state| state.enter(OWN, 47, 1))),
            from_c_tor
        );
    }

    #[test]
    fn only_a_reveal_of_the_first_commit_counts_and_only_in_its_phase() {
        let [first, second] = [7, 8].map(|byte| Commitment::to([byte; 40]));
        let hidden = |one| Commitment {
            reveal: None,
            ..one
        };
        for (commits, reveal, counted) in [
            (vec![hidden(first), hidden(second)], first, 2),
            (vec![hidden(first), hidden(second)], second, 1),
            (
                vec![hidden(first)],
                Commitment {
                    reveal: second.reveal,
                    ..first
                },
                1,
            ),
            (vec![first], first, 1),
            (vec![], first, 1),
        ] {
            let value = value_after(|state| {
                state.enter(OWN, 35, 1);
                commits.iter().for_each(|commit| state.hear(OTHER, *commit));
                state.enter(OWN, 36, 1);
                state.hear(OTHER, reveal);
            });
            assert_eq!(value.reveals, counted);
        }
    }

    #[test]
    fn our_secret_stays_out_of_votes_until_the_second_half_of_the_run() {
        let mut state = Randomness::default();
        for round in 24..48 {
            state.enter(OWN, round, 1);
            let secret = Base64::encode_string(&state.commitments[&OWN].reveal.unwrap());
            assert_eq!(state.vote(Values::default()).contains(&secret), round >= 36);
        }
    }
}
