//! The collateral that a verifier of many quotes keeps.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::{Appraisal, Collateral, Policy, Quote, Refusal};

/// Far more than Intel has models.
const MAX_COLLATERALS: usize = 256;
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// Collateral is signed by Intel and is the same for a whole model of CPU. So it is fetched from
/// one peer and kept for the others, and the newest that has been seen is the one that counts.
#[derive(Debug, Default)]
pub struct Collaterals(HashMap<(String, &'static str), Kept>);

#[derive(Debug)]
struct Kept {
    collateral: Collateral,
    /// Its evaluation number and its end.
    rank: (u32, SystemTime),
    /// Until when there is no need to ask a peer for a newer one.
    fresh_until: SystemTime,
}

impl Collaterals {
    /// `None` means that the peer has to be asked for its collateral, for [`Collaterals::offer`].
    pub fn appraise(
        &mut self,
        quote: &Quote,
        policy: &Policy,
        now: SystemTime,
    ) -> Result<Option<Appraisal>, Refusal> {
        let kept = self.0.get_mut(&quote.collateral_names()?);
        let Some(kept) = kept.filter(|kept| now < kept.rank.1) else {
            return Ok(None);
        };
        // When it is a day old, one peer at a time is asked for a newer one.
        if now >= kept.fresh_until {
            kept.fresh_until = now + HOUR;
            return Ok(None);
        }
        match quote.appraise(&kept.collateral, now) {
            // Each emulated CPU has collateral of its own.
            Err(_) if policy.is_test_network => Ok(None),
            found => found.map(Some),
        }
    }

    /// Appraises the quote with this collateral, unless a newer one is known.
    pub fn offer(
        &mut self,
        quote: &Quote,
        collateral: Collateral,
        policy: &Policy,
        now: SystemTime,
    ) -> Result<Appraisal, Refusal> {
        let (found, name) = (quote.appraise(&collateral, now)?, quote.collateral_names()?);
        if found.is_test_root && !policy.is_test_network {
            return Err(Refusal::TestRoot);
        }
        self.0.retain(|_, kept| now < kept.rank.1);
        let (rank, has_room) = (
            (found.evaluation, found.expires),
            self.0.len() < MAX_COLLATERALS,
        );
        match self.0.get_mut(&name) {
            Some(kept) if kept.rank > rank && !found.is_test_root => {
                kept.fresh_until = kept.rank.1.min(now + DAY);
                return quote.appraise(&kept.collateral, now);
            }
            None if !has_room => {}
            _ => {
                let fresh_until = rank.1.min(now + DAY);
                self.0.insert(
                    name,
                    Kept {
                        collateral,
                        rank,
                        fresh_until,
                    },
                );
            }
        }
        Ok(found)
    }
}
