//! Verifies the listed relays' quotes, and hands the client each new directory.
//!
//! The consensus's `Enclave` flag is not read. One authority can decide it, and could then narrow
//! the choice to attested relays on its own cables.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use attest::{Appraisal, Collateral, Collaterals, Policy, Refusal};
use futures::StreamExt;
use futures::channel::mpsc::Receiver;
use futures::future::{join_all, select};
use host_link::ClientEvent;
use origin::{Client, HostRuntime, Listing, Vouched};
use rand::seq::{IndexedRandom, SliceRandom};
use relay_core::unstable::{body_within, get, policy};
use relay_core::{Config, Directory, Flavor, QuotedRelay};
use tor_rtcompat::{SleepProvider, SleepProviderExt};

use super::{Errand, Slot};

/// The first byte of a cache record that holds collateral, after its name and a line feed.
const RECORD: u8 = 131;
const MAX_STORED: usize = 256;
const LONGEST_COLLATERAL: usize = 256 * 1024;
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
/// Relays that are asked for collateral at once, and how often before the directory is used.
const AT_ONCE: usize = 8;
const ROUNDS: usize = 8;
const HOUR: Duration = Duration::from_secs(3600);

type Outcome = Result<([u8; 20], Vouched), String>;

pub(super) struct Vetter {
    /// `None` if any relay will do.
    policy: Option<Policy>,
    /// Who is asked for collateral in a relay's place, where dialling it would show it to the host.
    stand_ins: Vec<(SocketAddr, [u8; 20])>,
    collaterals: Collaterals,
    /// From the cache, by name.
    stored: HashMap<String, String>,
    /// By descriptor, each with the time to look again.
    verdicts: HashMap<[u8; 32], (Outcome, SystemTime)>,
}

impl Vetter {
    pub(super) fn new(config: &Config) -> Self {
        let authorities =
            (config.authorities.iter()).filter(|_| config.trust.only_attested_clients);
        Self {
            policy: config.trust.checks_quotes.then(|| policy(config)),
            stand_ins: authorities
                .map(|one| (one.orport(), one.relay_identity()))
                .collect(),
            collaterals: Collaterals::default(),
            stored: HashMap::new(),
            verdicts: HashMap::new(),
        }
    }

    pub(super) fn restore(&mut self, record: &[u8]) {
        let text = record
            .strip_prefix(&[RECORD])
            .and_then(|text| str::from_utf8(text).ok());
        if let Some((name, json)) = text.and_then(|text| text.split_once('\n'))
            && self.stored.len() < MAX_STORED
        {
            self.stored.insert(name.into(), json.into());
        }
    }

    /// `bell` rings when there is a new directory in `latest`.
    pub(super) async fn run(
        mut self,
        client: Client,
        runtime: HostRuntime,
        (latest, mut bell): (Slot, Receiver<()>),
        errands: Sender<Errand>,
    ) {
        let (mut directory, mut last) = (None, HashMap::new());
        let (mut said, mut has_worked) = (None, false);
        loop {
            let due = self.verdicts.values().map(|(_, until)| *until).min();
            let pause = due.map_or(HOUR, |due| {
                due.duration_since(runtime.wallclock()).unwrap_or_default()
            });
            select(
                bell.next(),
                runtime.sleep(pause.clamp(Duration::from_secs(1), HOUR)),
            )
            .await;
            let newer = latest.lock().ok().and_then(|mut latest| latest.take());
            let is_newer = newer.is_some();
            directory = newer.or(directory);
            let Some(directory) = &directory else {
                continue;
            };
            self.vet(&client, &runtime, directory, &errands).await;
            let vouched = self
                .verdicts
                .values()
                .filter_map(|(outcome, _)| outcome.clone().ok())
                .collect();
            if std::mem::replace(&mut last, HashMap::clone(&vouched)) == vouched && !is_newer {
                continue;
            }
            let outcome = client.set_directory(&Listing {
                consensus: directory.consensus(Flavor::Microdesc).unwrap_or(""),
                microdescriptor: &|digest| directory.microdescriptor(digest),
                vouched: &vouched,
            });
            let refusal = self
                .verdicts
                .values()
                .filter_map(|(outcome, _)| outcome.clone().err())
                .min();
            let tell = |event| drop(errands.send(Errand::Log(event)));
            let news = Some((vouched.len(), outcome.clone()));
            if said != news {
                self.policy
                    .iter()
                    .for_each(|_| tell(ClientEvent::Attested(vouched.len(), refusal.clone())));
                outcome
                    .clone()
                    .unwrap_or_else(|cause| tell(ClientEvent::Unusable(cause)));
            }
            if outcome.is_ok() && !std::mem::replace(&mut has_worked, true) {
                tell(ClientEvent::Progress(75));
            }
            said = news;
        }
    }

    async fn vet(
        &mut self,
        client: &Client,
        runtime: &HostRuntime,
        directory: &Directory,
        errands: &Sender<Errand>,
    ) {
        let Some(policy) = self.policy.clone() else {
            return;
        };
        let listed: HashSet<_> = directory.quoted_descriptors().map(|(id, _)| id).collect();
        self.verdicts
            .retain(|id, (_, until)| listed.contains(id) && runtime.wallclock() < *until);
        let mut waiting = Vec::new();
        for (id, text) in directory.quoted_descriptors() {
            if !self.verdicts.contains_key(id) {
                match QuotedRelay::from_descriptor(text, runtime.wallclock()) {
                    Ok(relay) => waiting.push((*id, relay)),
                    Err(refusal) => self.refuse(*id, refusal.to_string(), runtime.wallclock()),
                }
                pause(runtime).await;
            }
        }
        for _ in 0..ROUNDS {
            waiting.shuffle(&mut rand::rng());
            let (mut asked, mut models) = (Vec::new(), HashSet::new());
            for (id, relay) in std::mem::take(&mut waiting) {
                let now = runtime.wallclock();
                match self.appraise(&policy, &relay, now).transpose() {
                    Some(found) => self.judge(&policy, id, &relay, found, now),
                    None if asked.len() < AT_ONCE
                        && (models.insert(model(&relay)) || policy.is_test_network) =>
                    {
                        asked.push((id, relay))
                    }
                    None => waiting.push((id, relay)),
                }
                pause(runtime).await;
            }
            let answers = join_all(
                asked
                    .iter()
                    .map(|(_, relay)| fetch(client, runtime, relay, &self.stand_ins)),
            )
            .await;
            for ((id, relay), answer) in asked.into_iter().zip(answers) {
                let now = runtime.wallclock();
                let Some(json) = answer else {
                    self.refuse(id, "its collateral cannot be fetched".into(), now);
                    continue;
                };
                let found = self.offer(&policy, &relay, &json, now);
                if found.is_ok() {
                    let name = [&[RECORD], model(&relay).as_bytes()].concat();
                    drop(errands.send(Errand::Store(
                        [&name, &b"\n"[..], json.as_bytes()].concat(),
                        name,
                    )));
                }
                self.judge(&policy, id, &relay, found, now);
            }
        }
        for (id, _) in waiting {
            self.refuse(
                id,
                "its collateral has yet to be fetched".into(),
                runtime.wallclock(),
            );
        }
    }

    fn appraise(
        &mut self,
        policy: &Policy,
        relay: &QuotedRelay,
        now: SystemTime,
    ) -> Result<Option<Appraisal>, Refusal> {
        policy.screen(&relay.quote)?;
        if let Some(found) = self.collaterals.appraise(&relay.quote, policy, now)? {
            return Ok(Some(found));
        }
        let stored = self.stored.remove(&model(relay));
        Ok(stored.and_then(|json| self.offer(policy, relay, &json, now).ok()))
    }

    fn offer(
        &mut self,
        policy: &Policy,
        relay: &QuotedRelay,
        json: &str,
        now: SystemTime,
    ) -> Result<Appraisal, Refusal> {
        self.collaterals.offer(
            &relay.quote,
            Collateral::from_json(json.as_bytes())?,
            policy,
            now,
        )
    }

    fn judge(
        &mut self,
        policy: &Policy,
        id: [u8; 32],
        relay: &QuotedRelay,
        found: Result<Appraisal, Refusal>,
        now: SystemTime,
    ) {
        let claims = &relay.claims;
        match found.and_then(|found| policy.judge_claims(&found, claims).map(|()| found.expires)) {
            Ok(expires) => {
                let seen = claims.consensus.map_or(now, |mark| {
                    UNIX_EPOCH + Duration::from_secs(mark.valid_after.into())
                });
                let keys = Vouched {
                    ed25519: claims.ed25519_identity,
                    ntor: claims.ntor_key,
                    signing: [claims.signing_key.public, claims.next_signing_key],
                };
                let until = expires.min(seen + policy.freshness).min(now + 24 * HOUR);
                self.verdicts
                    .insert(id, (Ok((claims.rsa_identity, keys)), until));
            }
            Err(refusal) => self.refuse(id, refusal.to_string(), now),
        }
    }

    fn refuse(&mut self, id: [u8; 32], cause: String, now: SystemTime) {
        let is_test = self
            .policy
            .as_ref()
            .is_some_and(|policy| policy.is_test_network);
        let pause = if is_test {
            Duration::from_secs(5)
        } else {
            HOUR / 6
        };
        self.verdicts.insert(id, (Err(cause), now + pause));
    }
}

/// Names the collateral that a relay's quote needs.
fn model(relay: &QuotedRelay) -> String {
    let (platform, issuer) = relay.quote.collateral_names().unwrap_or_default();
    format!("{platform} {issuer}")
}

/// Lets the streams move between two quotes.
async fn pause(runtime: &HostRuntime) {
    runtime.sleep(Duration::from_micros(1)).await;
}

async fn fetch(
    client: &Client,
    runtime: &HostRuntime,
    relay: &QuotedRelay,
    stand_ins: &[(SocketAddr, [u8; 20])],
) -> Option<String> {
    let identity = relay.claims.rsa_identity;
    let direct = stand_ins
        .choose(&mut rand::rng())
        .copied()
        .unwrap_or((relay.orport, identity));
    let request = get(QuotedRelay::COLLATERAL_PATH, "");
    let exchange = client.fetch_from((identity, direct), &request, LONGEST_COLLATERAL);
    let answer = runtime.timeout(FETCH_TIMEOUT, exchange).await.ok()?.ok()?;
    body_within(&answer, LONGEST_COLLATERAL).ok()?
}
