//! Checking relays' quotes.
//!
//! Collateral is signed by Intel and is the same for a whole model of CPU. So it is fetched from
//! one relay and kept for the others, and the newest that has been seen is the one that counts.

use std::collections::HashMap;

use attest::{Appraisal, Claims, Collateral, Quote, Refusal, Role};

use crate::document::Descriptor;
use crate::{Certificate, Config, DAY, Error, HOUR, Result, require, system_time, unix};

/// Far more than Intel has models.
const MAX_COLLATERALS: usize = 256;

/// What is known of a relay's quote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Unknown,
    Failed(String),
    Passed(Box<Proof>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proof {
    pub(crate) claims: Claims,
    pub(crate) cpu: [u8; 16],
    /// When to look again.
    pub(crate) until: u64,
}

#[derive(Default)]
pub(crate) struct Examiner {
    /// By the names that a quote gives for its collateral.
    collaterals: HashMap<(String, &'static str), Kept>,
}

struct Kept {
    collateral: Collateral,
    /// Its evaluation number and its end.
    rank: (u32, u64),
    /// Until when there is no need to ask a relay for a newer one.
    fresh_until: u64,
}

impl Standing {
    pub(crate) fn proof(&self) -> Option<&Proof> {
        match self {
            Self::Passed(proof) => Some(proof),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<&Proof> {
        match self {
            Self::Passed(proof) => Ok(proof),
            Self::Failed(cause) => Err(Error::new(cause)),
            Self::Unknown => Err(Error::new("its quote has yet to be checked")),
        }
    }
}

impl Proof {
    /// Checks that this is an authority, and if votes are to stay in enclaves, that it sees to that.
    pub(crate) fn check_authority(&self, config: &Config) -> Result<()> {
        require(
            self.claims.role == Role::Authority,
            "its enclave does not run as an authority",
        )?;
        let (theirs, trusted) = (&self.claims.trust, config.policy.measurements.as_ref());
        if config.trust.only_attested_authorities {
            require(
                theirs.only_attested_authorities,
                "it lacks AuthoritySGXOnly, and so would show our vote to anyone",
            )?;
            let is_trusted = |image| trusted.is_none_or(|trusted| trusted.contains(image));
            require(
                theirs.measurements.iter().all(is_trusted),
                "it has a TrustedMeasurement that we lack",
            )?;
        }
        Ok(())
    }

    pub(crate) fn check_voting_key(&self, certificate: &Certificate) -> Result<()> {
        let is_quoted = self
            .claims
            .voting_key
            .is_some_and(|key| key.public == certificate.key_digest);
        require(is_quoted, "its quote is for another voting key")
    }
}

impl Examiner {
    /// [`Standing::Unknown`] means that the relay has to be asked for its collateral, which then
    /// comes back as `offered`. With no consensus of our own, no relay can be expected to name one.
    pub(crate) fn examine(
        &mut self,
        now: u64,
        config: &Config,
        descriptor: &Descriptor,
        offered: Option<&str>,
        has_consensus: bool,
    ) -> Standing {
        let mut examine = || {
            let (quote, claims) = descriptor.evidence()?;
            config.policy.screen(&quote)?;
            let found = match offered {
                Some(json) => {
                    self.offer(now, config, &quote, Collateral::from_json(json.as_bytes())?)?
                }
                None => {
                    let kept = self
                        .collaterals
                        .get_mut(&quote.collateral_names()?)
                        .filter(|kept| now < kept.rank.1);
                    // When it is a day old, one relay at a time is asked for a newer one.
                    let kept = kept.and_then(|kept| {
                        if now >= kept.fresh_until {
                            kept.fresh_until = now + HOUR;
                            return None;
                        }
                        Some(kept)
                    });
                    match kept.map(|kept| quote.appraise(&kept.collateral, system_time(now))) {
                        // Each emulated CPU has collateral of its own.
                        Some(Err(_)) if config.is_test_network => return Ok(Standing::Unknown),
                        Some(found) => found?,
                        None => return Ok(Standing::Unknown),
                    }
                }
            };
            let stale_at = match config.policy.judge_claims(&found, &claims) {
                Err(Refusal::Stale(_)) if !has_consensus => None,
                Err(refusal) => return Err(refusal),
                Ok(()) => claims
                    .consensus
                    .map(|mark| u64::from(mark.valid_after) + config.policy.freshness.as_secs()),
            };
            let until = stale_at
                .unwrap_or(u64::MAX)
                .min(unix(found.expires))
                .min(now + DAY)
                + 1;
            Ok(Standing::Passed(Box::new(Proof {
                claims,
                cpu: found.cpu,
                until,
            })))
        };
        examine().unwrap_or_else(|refusal: Refusal| Standing::Failed(refusal.to_string()))
    }

    /// Appraises the quote with this collateral, unless a newer one is known.
    pub(crate) fn offer(
        &mut self,
        now: u64,
        config: &Config,
        quote: &Quote,
        collateral: Collateral,
    ) -> std::result::Result<Appraisal, Refusal> {
        let (found, name) = (
            quote.appraise(&collateral, system_time(now))?,
            quote.collateral_names()?,
        );
        if found.is_test_root && !config.policy.is_test_network {
            return Err(Refusal::TestRoot);
        }
        self.collaterals.retain(|_, kept| now < kept.rank.1);
        let (rank, has_room) = (
            (found.evaluation, unix(found.expires)),
            self.collaterals.len() < MAX_COLLATERALS,
        );
        match self.collaterals.get_mut(&name) {
            Some(kept) if kept.rank > rank && !found.is_test_root => {
                kept.fresh_until = kept.rank.1.min(now + DAY);
                return quote.appraise(&kept.collateral, system_time(now));
            }
            None if !has_room => {}
            _ => {
                _ = self.collaterals.insert(
                    name,
                    Kept {
                        collateral,
                        rank,
                        fresh_until: rank.1.min(now + DAY),
                    },
                )
            }
        }
        Ok(found)
    }
}
