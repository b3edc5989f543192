//! Keeps a service's introduction points up.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::channel::{mpsc, oneshot};
use rand::RngExt;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::hs::est_intro::EstablishIntroDetails;
use tor_cell::relaycell::msg::{AnyRelayMsg, Introduce2, Unrecognized};
use tor_error::ErrorKind;
use tor_hscrypto::pk::{HsIntroPtSessionIdKey, HsSvcNtorKeypair};
use tor_linkspec::{CircTarget, RelayIdSet};
use tor_llcrypto::pk::ed25519::{Ed25519Identity, Keypair};
use tor_netdir::NetDir;
use tor_netdoc::doc::hsdesc::IntroPointDesc;
use tor_proto::{MetaCellDisposition, MsgHandler, TargetHop};
use tor_relay_selection::{RelayExclusion, RelaySelector, RelayUsage};
use tor_rtcompat::{SleepProvider, SleepProviderExt};

use super::Service;
use super::publisher::LIFETIME;
use crate::Error;
use crate::channel::{bug, kind_of};
use crate::client::lock;

const WANTED: usize = 3;
/// With those that old descriptors still name.
const MOST: usize = 12;
/// The failures in a row after which a relay is given up.
const TRIES: usize = 3;
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);
/// The least number of introductions after which a point is replaced. It takes none after four
/// times as many, so that it can remember them all.
const WEAR: usize = 16_384;

pub(super) type Introductions = mpsc::Sender<(Arc<Point>, Introduce2)>;

pub(super) struct Point {
    relay: Ed25519Identity,
    authentication: Keypair,
    pub(super) ntor: HsSvcNtorKeypair,
    pub(super) entry: IntroPointDesc,
    /// When, and after how many introductions, it leaves the descriptor.
    retires: (Instant, usize),
    seen: Mutex<Seen>,
    has_been_up: AtomicBool,
    is_lost: AtomicBool,
}

/// The start of the client's key in each introduction at one point.
#[derive(Default)]
struct Seen(HashSet<[u8; 16]>);

pub(super) struct Points {
    /// Each one's task ends with its sender. A retired one says when that will be.
    all: Vec<(Arc<Point>, oneshot::Sender<()>, Option<Instant>)>,
    introductions: Introductions,
    /// While relays keep failing, the next is not tried before this.
    resume: Option<Instant>,
    pause: Duration,
}

impl Point {
    pub(super) fn id(&self) -> HsIntroPtSessionIdKey {
        self.authentication.verifying_key().into()
    }

    /// Says whether an introduction, whose MAC is good, is here for the first time.
    pub(super) fn is_fresh(&self, encrypted: &[u8]) -> bool {
        lock(&self.seen).admit(encrypted)
    }

    /// Its relay, while that may be a hop of ours and has the onion key that clients were given.
    fn find<'a>(&self, netdir: &'a NetDir) -> Option<tor_netdir::Relay<'a>> {
        let fitting = RelaySelector::new(
            RelayUsage::continuing_intro_point(),
            RelayExclusion::no_relays_excluded(),
        );
        let relay = netdir.by_id(&self.relay)?;
        (fitting.permits_relay(&relay) && relay.ntor_onion_key() == self.entry.ipt_ntor_key())
            .then_some(relay)
    }

    fn new(relay: &tor_netdir::Relay<'_>, now: Instant) -> Option<Self> {
        let rng = &mut rand::rng();
        let (authentication, ntor) = (Keypair::generate(rng), HsSvcNtorKeypair::generate(rng));
        let entry = IntroPointDesc::builder()
            .link_specifiers(relay.linkspecs().ok()?)
            .ipt_kp_ntor(*relay.ntor_onion_key())
            .kp_hs_ipt_sid(authentication.verifying_key().into())
            .kp_hss_ntor(ntor.public().clone())
            .build();
        let life = Duration::from_secs(rng.random_range(18 * 3600..24 * 3600));
        Some(Self {
            relay: *relay.id(),
            authentication,
            ntor,
            entry: entry.ok()?,
            retires: (now + life, rng.random_range(WEAR..2 * WEAR)),
            seen: Mutex::default(),
            has_been_up: false.into(),
            is_lost: false.into(),
        })
    }
}

impl Seen {
    fn admit(&mut self, encrypted: &[u8]) -> bool {
        let Self(keys) = self;
        keys.len() < 4 * WEAR && encrypted.first_chunk().is_some_and(|key| keys.insert(*key))
    }
}

impl Points {
    pub(super) fn new(introductions: Introductions) -> Self {
        Self {
            all: Vec::new(),
            introductions,
            resume: None,
            pause: Duration::ZERO,
        }
    }

    /// Replaces those that are lost or worn. Gives the ones to publish, unless more are coming.
    pub(super) fn review(
        &mut self,
        service: &Arc<Service>,
        netdir: &NetDir,
    ) -> Option<Vec<Arc<Point>>> {
        let (runtime, now) = (&service.client.0.runtime, service.client.0.runtime.now());
        if self
            .all
            .iter()
            .any(|(point, ..)| point.is_lost.load(Relaxed))
        {
            self.pause =
                (self.pause * 2 + Duration::from_secs(1)).min(service.client.longest_pause());
            self.resume = Some(now + self.pause);
        }
        self.all.retain_mut(|(point, _, end)| {
            let is_worn = now >= point.retires.0 || lock(&point.seen).0.len() >= point.retires.1;
            if is_worn || point.find(netdir).is_none() {
                end.get_or_insert(now + LIFETIME);
            }
            !point.is_lost.load(Relaxed) && end.is_none_or(|end| now < end)
        });
        while self.current().count() < WANTED && self.resume.is_none_or(|resume| resume <= now) {
            let used = RelayIdSet::from_iter(
                self.current()
                    .map(|point| tor_linkspec::RelayId::from(point.relay)),
            );
            let selector = RelaySelector::new(
                RelayUsage::new_intro_point(),
                RelayExclusion::exclude_identities(used),
            );
            let (relay, _) = selector.select_relay(&mut rand::rng(), netdir);
            let Some(point) = relay
                .and_then(|relay| Point::new(&relay, now))
                .map(Arc::new)
            else {
                break;
            };
            let (keeper, dropped) = oneshot::channel();
            let task = Box::pin(keep_up(
                service.clone(),
                point.clone(),
                self.introductions.clone(),
            ));
            runtime.launch(async { drop(futures::future::select(task, dropped).await) });
            self.all.push((point, keeper, None));
        }
        if let Some(oldest) = self
            .all
            .iter()
            .position(|(.., end)| end.is_some())
            .filter(|_| self.all.len() > MOST)
        {
            self.all.remove(oldest);
        }
        let current: Vec<_> = self.current().cloned().collect();
        let are_up =
            !current.is_empty() && current.iter().all(|point| point.has_been_up.load(Relaxed));
        if are_up && current.len() == WANTED {
            self.pause = Duration::ZERO;
        }
        are_up.then_some(current)
    }

    fn current(&self) -> impl Iterator<Item = &Arc<Point>> {
        self.all
            .iter()
            .filter_map(|(point, _, end)| end.is_none().then_some(point))
    }
}

/// A circuit that closes is built again with the same keys, so that published descriptors hold.
async fn keep_up(service: Arc<Service>, point: Arc<Point>, introductions: Introductions) {
    let (client, mut failures) = (&service.client, 0);
    let runtime = &client.0.runtime;
    while failures < TRIES {
        let started = runtime.now();
        let established = runtime
            .timeout(
                ESTABLISH_TIMEOUT,
                establish(&service, &point, introductions.clone()),
            )
            .await;
        match established.map_err(Error::from).flatten() {
            Ok(circuit) => {
                point.has_been_up.store(true, Relaxed);
                client.introduce_to(circuit.as_ref());
                circuit.wait_for_close().await;
            }
            Err(error) if failures + 1 == TRIES => {
                service.complain(format!("is giving up an introduction point: {error}"))
            }
            Err(_) => client.0.managers.guards.mark_all_guards_retriable(),
        }
        // A relay that closes each circuit at once must not have us build them without end.
        failures = if runtime.now() - started > 10 * ESTABLISH_TIMEOUT {
            0
        } else {
            failures + 1
        };
        runtime.sleep(Duration::from_secs(1)).await;
    }
    point.is_lost.store(true, Relaxed);
}

async fn establish(
    service: &Service,
    point: &Arc<Point>,
    introductions: Introductions,
) -> Result<tor_circmgr::ServiceOnionServiceIntroTunnel, Error> {
    let netdir = service.client.netdir().await;
    let relay = point.find(&netdir).ok_or(Error::Kind(ErrorKind::NoPath))?;
    let circuit = service
        .client
        .0
        .managers
        .pool
        .get_or_launch_svc_intro(&netdir, relay)
        .await
        .map_err(kind_of)?;
    let binding = circuit
        .binding_key(TargetHop::LastHop)
        .await
        .map_err(kind_of)?;
    let binding = binding.ok_or(Error::Kind(ErrorKind::Internal))?;
    let details = EstablishIntroDetails::new(point.authentication.verifying_key().into());
    let body = details
        .sign_and_encode(&point.authentication, binding.hs_mac())
        .map_err(bug)?;
    let (answered, answer) = oneshot::channel();
    let listener = Listener {
        point: point.clone(),
        answered: Some(answered),
        introductions,
    };
    let request = Unrecognized::new(RelayCmd::ESTABLISH_INTRO, body).into();
    circuit
        .start_conversation(Some(request), listener, TargetHop::LastHop)
        .await
        .map_err(kind_of)?;
    answer
        .await
        .map_err(|_| Error::Kind(ErrorKind::CircuitCollapse))?;
    Ok(circuit)
}

struct Listener {
    point: Arc<Point>,
    answered: Option<oneshot::Sender<()>>,
    introductions: Introductions,
}

impl MsgHandler for Listener {
    fn handle_msg(&mut self, message: AnyRelayMsg) -> tor_proto::Result<MetaCellDisposition> {
        match (message, self.answered.take()) {
            (AnyRelayMsg::IntroEstablished(_), Some(answered)) => _ = answered.send(()),
            (AnyRelayMsg::Introduce2(message), None) => {
                _ = self.introductions.try_send((self.point.clone(), message))
            }
            _ => {
                return Err(tor_proto::Error::CircProto(
                    "a message is out of place".into(),
                ));
            }
        }
        Ok(MetaCellDisposition::Consumed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn introduction(key: usize, rest: u8) -> Vec<u8> {
        [&(key as u128).to_be_bytes()[..], &[rest; 80]].concat()
    }

    #[test]
    fn a_clients_key_is_admitted_once_whatever_follows_it() {
        let mut seen = Seen::default();
        assert!(seen.admit(&introduction(1, 0)));
        assert!(seen.admit(&introduction(2, 0)));
        assert!(!seen.admit(&introduction(1, 0)));
        assert!(!seen.admit(&introduction(1, 9)));
        assert!(!seen.admit(&[3; 15]));
    }

    #[test]
    fn a_full_point_refuses_all_and_forgets_none() {
        let mut seen = Seen::default();
        assert!((0..4 * WEAR).all(|key| seen.admit(&introduction(key, 0))));
        assert!(!seen.admit(&introduction(4 * WEAR, 0)));
        assert!(!seen.admit(&introduction(0, 0)));
        assert_eq!(seen.0.len(), 4 * WEAR);
    }
}
