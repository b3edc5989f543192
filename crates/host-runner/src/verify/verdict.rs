//! What a verifier has found, for people and for programs.

use std::fmt;

use attest::{Appraisal, Claims, Policy, Refusal};
use serde_json::json;

use crate::log::Escaped;

/// What a quote shows, and whether that is good enough. `Display` gives one field on each line.
#[derive(Clone, Debug)]
pub struct Verdict {
    found: Option<Appraisal>,
    fingerprint: Option<String>,
    outcome: Result<&'static str, Refusal>,
}

impl Verdict {
    pub(super) fn new(
        found: Result<Appraisal, Refusal>,
        claims: Option<Claims>,
        policy: &Policy,
    ) -> Self {
        let outcome = found.as_ref().map_err(Refusal::clone).and_then(|found| {
            match (&claims, &policy.measurements) {
                (Some(claims), _) => policy
                    .judge_claims(found, claims)
                    .map(|()| "the relay's keys are in a trusted image, on a sound platform"),
                (None, Some(_)) => policy
                    .judge(found)
                    .map(|()| "the image is trusted, and the platform is sound"),
                (None, None) => policy
                    .judge(found)
                    .map(|()| "the platform is sound; the image was not judged"),
            }
        });
        Self {
            found: found.ok(),
            fingerprint: claims.map(|claims| hex::encode_upper(claims.rsa_identity)),
            outcome,
        }
    }

    /// Whether the policy accepts.
    pub fn is_accepted(&self) -> bool {
        self.outcome.is_ok()
    }

    /// One object, whose fields are null where the quote did not verify.
    pub fn to_json(&self) -> String {
        let found = self.found.as_ref();
        let object = json!({
            "accepted": self.is_accepted(),
            "reason": self.reason(),
            "fingerprint": self.fingerprint,
            "measurement": found.map(|found| hex::encode(found.measurement)),
            "tcb_status": found.map(|found| found.status.to_string()),
            "advisories": found.map(|found| &found.advisories),
            "evaluation": found.map(|found| found.evaluation),
            "debug": found.map(|found| found.is_debug),
            "root": found.map(root),
        });
        object.to_string()
    }

    fn reason(&self) -> String {
        self.outcome
            .as_ref()
            .map_or_else(Refusal::to_string, ToString::to_string)
    }
}

fn root(found: &Appraisal) -> &'static str {
    if found.is_test_root { "test" } else { "intel" }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(fingerprint) = &self.fingerprint {
            writeln!(f, "fingerprint {fingerprint}")?;
        }
        if let Some(found) = &self.found {
            let advisories = if found.advisories.is_empty() {
                "none".into()
            } else {
                found.advisories.join(" ")
            };
            writeln!(f, "measurement {}", hex::encode(found.measurement))?;
            writeln!(f, "root {}\ntcb-status {}", root(found), found.status)?;
            writeln!(f, "advisories {}", Escaped(&advisories))?;
        }
        let word = if self.is_accepted() {
            "accepted"
        } else {
            "refused"
        };
        write!(f, "verdict {word}: {}", Escaped(&self.reason()))
    }
}
