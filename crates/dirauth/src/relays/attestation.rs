//! Checking relays' quotes.

use attest::{Claims, Collateral, Collaterals, Refusal, Role};

use crate::document::Descriptor;
use crate::{Certificate, Config, DAY, Error, Result, require, system_time, unix};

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
pub(crate) struct Examiner(pub(crate) Collaterals);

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
            require(
                theirs.only_attested_clients || !config.trust.only_attested_clients,
                "it lacks ClientSGXOnly, and so would show the relays to anyone",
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
            let (policy, time) = (&config.policy, system_time(now));
            let found = match offered.map(|json| Collateral::from_json(json.as_bytes())) {
                Some(collateral) => self.0.offer(&quote, collateral?, policy, time)?,
                None => match self.0.appraise(&quote, policy, time)? {
                    Some(found) => found,
                    None => return Ok(Standing::Unknown),
                },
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
}
