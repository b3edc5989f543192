//! A version 3 onion service (rend-spec). Only its identity outlives a run.

mod introduction;
mod publisher;
mod rendezvous;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::channel::mpsc;
use safelog::DisplayRedacted;
use tor_hscrypto::Subcredential;
use tor_hscrypto::pk::{HsId, HsIdKey, HsIdKeypair};
use tor_llcrypto::pk::ed25519::{ExpandedKeypair, Keypair};
use tor_netdir::NetDir;
use tor_rtcompat::SleepProvider;
use zeroize::Zeroizing;

use self::introduction::Points;
use self::publisher::Publisher;
use crate::client::lock;
use crate::{Client, ClientNotice};

/// Introductions that may wait their turn. Any more are dropped.
const WAITING: usize = 256;
/// How often introduction points and descriptors are looked at. It also keeps two descriptors
/// from having one revision.
const REVIEW: Duration = Duration::from_secs(1);

/// A service's identity.
#[derive(Clone)]
pub struct ServiceKey(Arc<HsIdKeypair>);

impl ServiceKey {
    /// A new one.
    pub fn generate() -> Self {
        Self(Arc::new(
            ExpandedKeypair::from(&Keypair::generate(&mut rand::rng())).into(),
        ))
    }

    /// From an expanded Ed25519 key, as C tor stores it.
    pub fn from_bytes(bytes: &[u8; 64]) -> Option<Self> {
        Some(Self(Arc::new(
            ExpandedKeypair::from_secret_key_bytes(*bytes)?.into(),
        )))
    }

    /// The secret.
    pub fn to_bytes(&self) -> Zeroizing<[u8; 64]> {
        self.keypair().to_secret_key_bytes().into()
    }

    /// With `.onion` at its end.
    pub fn address(&self) -> String {
        HsId::from(self.public()).display_unredacted().to_string()
    }

    fn public(&self) -> HsIdKey {
        (*self.keypair().public()).into()
    }

    fn keypair(&self) -> &ExpandedKeypair {
        (*self.0).as_ref()
    }
}

impl fmt::Debug for ServiceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceKey").finish_non_exhaustive()
    }
}

/// One service.
#[derive(Clone, Debug)]
pub struct ServiceConfig {
    /// Its identity.
    pub key: ServiceKey,
    /// Where a stream to each port goes. Among several places for one port, chance decides.
    pub ports: Vec<(u16, SocketAddr)>,
}

/// What a service's tasks share.
struct Service {
    client: Client,
    number: u8,
    config: ServiceConfig,
    /// For this time period, the last and the next, by its number.
    subcredentials: Mutex<(u64, Vec<Subcredential>)>,
    last_complaint: Mutex<Option<Instant>>,
}

impl Service {
    fn follow_period(&self, netdir: &NetDir) {
        let (period, known) = (netdir.hs_time_period(), &mut *lock(&self.subcredentials));
        if known.0 != period.interval_num() {
            let periods = [Some(period), period.prev(), period.next()]
                .into_iter()
                .flatten();
            let blinded = periods
                .filter_map(|period| self.config.key.public().compute_blinded_key(period).ok());
            *known = (
                period.interval_num(),
                blinded.map(|(_, subcredential)| subcredential).collect(),
            );
        }
    }

    /// At most once a minute, since any client can give cause.
    fn complain(&self, what: String) {
        let (now, last) = (
            self.client.0.runtime.now(),
            &mut *lock(&self.last_complaint),
        );
        if last.is_none_or(|last| now - last >= Duration::from_secs(60)) {
            *last = Some(now);
            self.client
                .notify(ClientNotice::ServiceFailing(self.number, what));
        }
    }
}

pub(crate) async fn run(client: Client, number: u8, config: ServiceConfig) {
    let runtime = client.0.runtime.clone();
    let service = Arc::new(Service {
        client,
        number,
        config,
        subcredentials: Mutex::default(),
        last_complaint: Mutex::default(),
    });
    let (sender, introductions) = mpsc::channel(WAITING);
    runtime.launch(rendezvous::answer_all(service.clone(), introductions));
    let (mut points, mut publisher) = (Points::new(sender), Publisher::default());
    loop {
        let netdir = service.client.netdir().await;
        service.follow_period(&netdir);
        if let Some(ready) = points.review(&service, &netdir) {
            publisher.review(&service, &netdir, &ready).await;
        }
        drop(netdir);
        runtime.sleep(REVIEW).await;
    }
}
