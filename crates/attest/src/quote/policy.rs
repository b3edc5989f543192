//! Which genuine quotes are good enough.

use std::time::{Duration, UNIX_EPOCH};

use super::{Appraisal, Quote, Refusal, TcbStatus, field};
use crate::Claims;

/// The flaws that an enclave built with Fortanix EDP works around: stale data in MMIO and in the
/// xAPIC, by how its standard library copies to and from the host.
const MITIGATED: [&str; 2] = ["INTEL-SA-00615", "INTEL-SA-00657"];

/// From each time, the least evaluation: one that Intel had been serving for a while by then.
/// Intel still signs fresh collateral for older ones, which know of fewer flaws.
const EVALUATIONS: [(u64, u32); 2] = [
    (1_690_848_000, 15), // 2023-08-01
    (1_751_328_000, 17), // 2025-07-01
];

/// How far a consensus may be ahead of the verifier. One from much later would never go stale.
const CLOCK_SKEW: Duration = Duration::from_secs(86_400);

/// What a verifier demands. Start from [`Policy::new`] and set the fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// The images that are trusted. With `None`, the platform alone is judged.
    pub measurements: Option<Vec<[u8; 32]>>,
    /// By default `UpToDate` and `SWHardeningNeeded`.
    pub statuses: Vec<TcbStatus>,
    /// The advisories that the trusted images mitigate. Any other is refused.
    pub advisories: Vec<String>,
    /// A floor on the evaluation number, above the one that rises with the date.
    pub least_evaluation: u32,
    /// Whether to trust the test root and test mode, and to accept a quote that names no consensus.
    pub is_test_network: bool,
    /// The [`Claims::authorities`] that a relay must have, if any are demanded.
    pub authorities: Option<[u8; 32]>,
    /// How old the consensus in a relay's claims may be. By default three days.
    pub freshness: Duration,
}

impl Policy {
    /// The default policy, for these images.
    pub fn new(measurements: Vec<[u8; 32]>) -> Self {
        Self {
            measurements: Some(measurements),
            ..Self::platform_only()
        }
    }

    /// The default policy, for any image. It shows nothing about the code.
    pub fn platform_only() -> Self {
        Self {
            measurements: None,
            statuses: vec![TcbStatus::UpToDate, TcbStatus::SWHardeningNeeded],
            advisories: MITIGATED.map(String::from).into(),
            least_evaluation: 0,
            is_test_network: false,
            authorities: None,
            freshness: Duration::from_secs(3 * 86_400),
        }
    }

    /// Refuses a quote that says that it is of an untrusted image, which needs no collateral.
    /// Passing shows nothing.
    pub fn screen(&self, quote: &Quote) -> Result<(), Refusal> {
        let measurement = quote.field(field::MRENCLAVE);
        self.trusts(&measurement)
            .then_some(())
            .ok_or(Refusal::Measurement(measurement))
    }

    fn trusts(&self, measurement: &[u8; 32]) -> bool {
        self.measurements
            .as_ref()
            .is_none_or(|trusted| trusted.contains(measurement))
    }

    /// Judges the platform and the image.
    pub fn judge(&self, found: &Appraisal) -> Result<(), Refusal> {
        let due = EVALUATIONS
            .iter()
            .filter(|(from, _)| found.time >= UNIX_EPOCH + Duration::from_secs(*from));
        let least = due
            .map(|(_, number)| *number)
            .fold(self.least_evaluation, u32::max);
        let unmitigated = found
            .advisories
            .iter()
            .find(|id| !self.advisories.contains(id));
        Err(if found.is_test_root && !self.is_test_network {
            Refusal::TestRoot
        } else if found.is_debug {
            Refusal::Debug
        } else if !self.trusts(&found.measurement) {
            Refusal::Measurement(found.measurement)
        } else if !self.statuses.contains(&found.status) {
            Refusal::Status(found.status)
        } else if let Some(id) = unmitigated {
            Refusal::Advisory(id.clone())
        } else if found.evaluation < least {
            Refusal::Evaluation(found.evaluation, least)
        } else {
            return Ok(());
        })
    }

    /// Judges the platform, the image, and the claims that the quote has to vouch for.
    pub fn judge_claims(&self, found: &Appraisal, claims: &Claims) -> Result<(), Refusal> {
        self.judge(found)?;
        let seen = claims
            .consensus
            .map(|mark| UNIX_EPOCH + Duration::from_secs(mark.valid_after.into()));
        let is_recent = |seen| match found.time.duration_since(seen) {
            Ok(age) => age <= self.freshness,
            Err(ahead) => ahead.duration() <= CLOCK_SKEW,
        };
        Err(if found.report_data != claims.report_data() {
            Refusal::OtherClaims
        } else if claims.is_test_mode && !self.is_test_network {
            Refusal::TestMode
        } else if self
            .authorities
            .is_some_and(|wanted| wanted != claims.authorities)
        {
            Refusal::OtherAuthorities
        } else if !claims.signing_key.is_born_inside {
            Refusal::ImportedKey("signing key")
        } else if claims.voting_key.is_some_and(|key| !key.is_born_inside) {
            Refusal::ImportedKey("voting key")
        } else if !seen.map_or(self.is_test_network, is_recent) {
            Refusal::Stale(seen)
        } else {
            return Ok(());
        })
    }
}
