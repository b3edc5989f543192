//! Keeps a good quote at hand, and withdraws it when there is none to be had.

use std::time::{Duration, SystemTime};

use attest::{Appraisal, Claims, Collateral, Policy, Quote, Refusal, Reporter, Role};
use host_link::{ClientEvent, Fatal, LogEvent, Quoted, ToHost};
use relay_core::unstable::ClientDirectory;
use relay_core::{DirectoryAgent, Evidence, Now};

use crate::port::{Port, out_of_turn};

/// A quote names a consensus, and verifiers want one from the last three days.
const REFRESH: Duration = Duration::from_secs(12 * 3600);
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const RETRY_WHEN_TESTING: Duration = Duration::from_secs(2);

/// What a quote is for. The methods are [`DirectoryAgent`]'s.
pub(crate) trait Subject {
    fn claims(&self) -> Option<Claims>;
    fn set_evidence(&mut self, evidence: Option<Evidence>) -> bool;
}

impl Subject for DirectoryAgent {
    fn claims(&self) -> Option<Claims> {
        self.claims()
    }

    fn set_evidence(&mut self, evidence: Option<Evidence>) -> bool {
        self.set_evidence(evidence)
    }
}

impl Subject for ClientDirectory {
    fn claims(&self) -> Option<Claims> {
        Some(self.claims())
    }

    fn set_evidence(&mut self, evidence: Option<Evidence>) -> bool {
        self.set_evidence(evidence.as_ref());
        true
    }
}

pub(crate) struct Attestor {
    reporter: Reporter,
    policy: Policy,
    /// Those of the last attempt.
    claims: Option<Claims>,
    /// `None` while the host works on it.
    due: Option<Duration>,
    failures: u32,
    /// When the collateral of the published quote ends.
    expires: Option<SystemTime>,
}

impl Attestor {
    /// `None` outside an enclave.
    pub(crate) fn new(is_test_network: bool) -> Option<Self> {
        let reporter = Reporter::current()?;
        let mut policy = Policy::new(vec![reporter.measurement]);
        policy.is_test_network = is_test_network;
        Some(Self {
            reporter,
            policy,
            claims: None,
            due: Some(Duration::ZERO),
            failures: 0,
            expires: None,
        })
    }

    /// Starts on a new quote if one is due, and says when to be called again.
    pub(crate) fn poll(&mut self, port: &mut Port, agent: &mut impl Subject) -> Option<Duration> {
        let now = port.clock.now();
        if self.expires.is_some_and(|expires| expires <= now.wall()) {
            self.withdraw(port, agent, "the collateral has expired".into());
        }
        let (due, claims) = self.due.zip(agent.claims())?;
        if due > now.monotonic()
            && self
                .claims
                .as_ref()
                .is_some_and(|last| still_hold(last, &claims))
        {
            return Some(due);
        }
        (self.claims, self.due) = (Some(claims), None);
        port.tell(ToHost::Quote(None));
        None
    }

    /// Gives the evidence, if the answer completes any.
    pub(crate) fn handle(
        &mut self,
        port: &mut Port,
        agent: &mut impl Subject,
        answer: Quoted,
    ) -> Result<Option<Evidence>, Fatal> {
        let claims = self
            .claims
            .clone()
            .filter(|_| self.due.is_none())
            .ok_or_else(out_of_turn)?;
        let now = port.clock.now();
        match answer {
            Quoted::Target(target) => {
                let report = self.reporter.report(&target, &claims.report_data());
                port.tell(ToHost::Quote(Some(report.ok_or_else(out_of_turn)?)));
            }
            Quoted::Quote(quote, collateral) => {
                match self.check(now, claims, &quote, &collateral) {
                    Ok((evidence, found)) => {
                        self.publish(port, agent, evidence.clone(), &found);
                        return Ok(Some(evidence));
                    }
                    Err(refusal) => {
                        self.withdraw(port, agent, refusal.to_string());
                        self.retry(now);
                    }
                }
            }
            Quoted::Failed(cause) => {
                if self.is_worth_a_warning() {
                    self.log(
                        port,
                        LogEvent::NotAttested {
                            cause,
                            keeps_last: self.expires.is_some(),
                        },
                    );
                }
                self.retry(now);
            }
        }
        Ok(None)
    }

    /// Only what a verifier would accept is published.
    fn check(
        &self,
        now: Now,
        claims: Claims,
        quote: &[u8],
        collateral: &str,
    ) -> Result<(Evidence, Appraisal), Refusal> {
        let (quote, collateral) = (
            Quote::from_bytes(quote)?,
            Collateral::from_json(collateral.as_bytes())?,
        );
        let found = quote.appraise(&collateral, now.wall())?;
        match self.policy.judge_claims(&found, &claims) {
            // A new relay has no consensus, and is quoted again when it has.
            // The claims of an authority say if its voting key was imported.
            Ok(()) | Err(Refusal::Stale(None) | Refusal::ImportedKey(_)) => {
                Ok((Evidence::new(claims, quote, collateral), found))
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn publish(
        &mut self,
        port: &mut Port,
        agent: &mut impl Subject,
        evidence: Evidence,
        found: &Appraisal,
    ) {
        let left = found.expires.duration_since(found.time).unwrap_or_default();
        self.due = Some(port.clock.now().monotonic() + left.min(REFRESH));
        let is_current = agent
            .claims()
            .is_some_and(|claims| still_hold(&evidence.claims, &claims));
        if agent.set_evidence(Some(evidence)) {
            (self.expires, self.failures) = (Some(found.expires), 0);
            self.log(
                port,
                LogEvent::Attested {
                    status: found.status.to_string(),
                    hours: left.as_secs() / 3600,
                },
            );
        } else if is_current {
            let cause = "the exit policy and MyFamily leave no room for it in the descriptor";
            self.withdraw(port, agent, cause.into());
        }
    }

    fn withdraw(&mut self, port: &mut Port, agent: &mut impl Subject, cause: String) {
        if self.expires.take().is_some() || self.is_worth_a_warning() {
            self.log(
                port,
                LogEvent::NotAttested {
                    cause,
                    keeps_last: false,
                },
            );
        }
        agent.set_evidence(None);
    }

    /// A client neither publishes nor relays, and so has words of its own.
    fn log(&self, port: &mut Port, event: LogEvent) {
        let is_client = self
            .claims
            .as_ref()
            .is_some_and(|claims| claims.role == Role::Client);
        port.log(match event {
            LogEvent::NotAttested { cause, .. } if is_client => {
                LogEvent::Client(ClientEvent::Quoted(Some(cause)))
            }
            _ if is_client => LogEvent::Client(ClientEvent::Quoted(None)),
            event => event,
        });
    }

    /// In a test network the tries come too fast for a line each.
    fn is_worth_a_warning(&self) -> bool {
        !self.policy.is_test_network || self.failures.is_multiple_of(30)
    }

    fn retry(&mut self, now: Now) {
        let pause = match self.policy.is_test_network {
            true => RETRY_WHEN_TESTING,
            false => (FIRST_RETRY * (1 << self.failures.min(8))).min(LONGEST_RETRY),
        };
        self.failures = self.failures.saturating_add(1);
        self.due = Some(now.monotonic() + pause);
    }
}

/// Whether a quote over `old` will do, until its consensus is a day behind.
fn still_hold(old: &Claims, new: &Claims) -> bool {
    let time = |claims: &Claims| claims.consensus.map_or(0, |mark| mark.valid_after);
    let mut renamed = old.clone();
    renamed.consensus = new.consensus;
    renamed == *new && time(new).saturating_sub(time(old)) < 86_400
}
