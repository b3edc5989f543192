//! The directory as Arti's managers see it.
//!
//! Arti picks no hop that lacks the Fast flag, and makes the onion hash ring from the HSDir flag
//! alone. So taking the first from every relay that is not attested keeps those out of all paths,
//! and leaves the ring whole.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::StreamExt;
use futures::channel::mpsc;
use futures::stream::BoxStream;
use tor_checkable::{ExternallySigned, TimeBound};
use tor_netdir::params::NetParameters;
use tor_netdir::{DirEvent, Error, MdReceiver, NetDir, NetDirProvider, PartialNetDir, Timeliness};
use tor_netdoc::doc::microdesc::MicrodescAndHash;
use tor_netdoc::doc::netstatus::{MdConsensus, MdRouterStatus, NetParams, ProtoStatuses};
use tor_netdoc::types::relay_flags::RelayFlag;
use tor_rtcompat::SleepProvider;

use super::{ClientConfig, lock};
use crate::HostRuntime;

const DAY: Duration = Duration::from_secs(86_400);

/// A directory whose signatures have been checked.
pub struct Listing<'a> {
    /// The microdescriptor consensus.
    pub consensus: &'a str,
    /// Finds one by its digest.
    pub microdescriptor: &'a dyn Fn(&[u8; 32]) -> Option<&'a str>,
    /// The relays whose quotes have been verified, by RSA identity.
    pub vouched: &'a HashMap<[u8; 20], Vouched>,
}

/// The keys that a relay's quote vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vouched {
    /// Its identity.
    pub ed25519: [u8; 32],
    /// Its onion key.
    pub ntor: [u8; 32],
    /// The present one and the next.
    pub signing: [[u8; 32]; 2],
}

pub(crate) struct Provider {
    runtime: HostRuntime,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    netdir: Option<Arc<NetDir>>,
    /// Why there is none, if that is not for want of documents.
    obstacle: Option<String>,
    signing_keys: HashMap<[u8; 32], [[u8; 32]; 2]>,
    listeners: Vec<mpsc::Sender<DirEvent>>,
}

impl Provider {
    pub(super) fn new(runtime: &HostRuntime) -> Self {
        Self {
            runtime: runtime.clone(),
            known: Mutex::default(),
        }
    }

    pub(super) fn is_quoted(&self, identity: &[u8; 32], signing: &[u8; 32]) -> bool {
        lock(&self.known)
            .signing_keys
            .get(identity)
            .is_some_and(|keys| keys.contains(signing))
    }

    /// Whether a relay that was attested no longer is.
    pub(super) fn would_lose_any(&self, listing: &Listing<'_>) -> bool {
        let known = &lock(&self.known).signing_keys;
        let kept = listing
            .vouched
            .values()
            .filter(|keys| known.contains_key(&keys.ed25519));
        kept.count() < known.len()
    }

    pub(super) fn obstacle(&self) -> Option<String> {
        lock(&self.known).obstacle.clone()
    }

    pub(super) fn update(
        &self,
        listing: &Listing<'_>,
        config: &ClientConfig,
    ) -> Result<(), String> {
        let known = &mut *lock(&self.known);
        let built = build(listing, config, known.netdir.clone());
        // The last one will do, unless it has quotes that may no longer be good.
        if built.is_err() && config.needs_quotes {
            (known.netdir, known.obstacle) = (None, built.as_ref().err().cloned());
        }
        (known.netdir, known.obstacle) = (Some(Arc::new(built?)), None);
        known.signing_keys = listing
            .vouched
            .values()
            .map(|keys| (keys.ed25519, keys.signing))
            .collect();
        // A listener that has yet to take the last event needs no other.
        known
            .listeners
            .iter_mut()
            .for_each(|listener| _ = listener.try_send(DirEvent::NewConsensus));
        Ok(())
    }
}

fn build(
    listing: &Listing<'_>,
    config: &ClientConfig,
    previous: Option<Arc<NetDir>>,
) -> Result<NetDir, String> {
    let (.., unchecked) =
        MdConsensus::parse(listing.consensus).map_err(|_| "the consensus cannot be read")?;
    let mut consensus = unchecked
        .dangerously_assume_timely()
        .dangerously_assume_wellsigned();
    let (start, period) = (
        consensus.lifetime().valid_after(),
        consensus.lifetime().voting_period(),
    );
    // Arti panics on a time period that it cannot place.
    if period > DAY || start < UNIX_EPOCH + 10_000 * DAY {
        return Err("the consensus has impossible dates".into());
    }
    let parse =
        |digest: &[u8; 32]| MicrodescAndHash::parse((listing.microdescriptor)(digest)?).ok();
    let relays = &mut consensus.relays;
    if config.needs_quotes {
        keep_to_attested(relays, listing.vouched, parse);
    }
    // The guard is picked first, and could leave no exit to pick.
    let exits = relays
        .iter_mut()
        .filter(|relay| relay.is_flagged_fast() && relay.is_flagged_exit());
    if let [only] = &mut Vec::from_iter(exits)[..] {
        only.flags.known -= RelayFlag::Guard;
    }
    if config.needs_quotes {
        check_enough(relays)?;
    }
    let mut overrides = NetParams::default();
    if config.is_test_network {
        // As C tor does, whatever the consensus says.
        overrides.set("hsdir_interval".into(), (period.as_secs() * 24 / 60) as i32);
    }
    let mut partial = PartialNetDir::new(consensus, Some(&overrides));
    previous
        .into_iter()
        .for_each(|previous| partial.fill_from_previous_netdir(previous));
    for digest in Vec::from_iter(partial.missing_microdescs().copied()) {
        parse(&digest).map(|found| partial.add_microdesc(found));
    }
    partial
        .unwrap_if_sufficient()
        .map_err(|_| "the directory has too few usable relays".into())
}

fn keep_to_attested(
    relays: &mut [MdRouterStatus],
    vouched: &HashMap<[u8; 20], Vouched>,
    parse: impl Fn(&[u8; 32]) -> Option<MicrodescAndHash>,
) {
    for relay in relays {
        let keys = vouched.get(&relay.rsa_identity().to_bytes());
        let is_attested = keys.is_some_and(|keys| {
            parse(relay.md_digest()).is_some_and(|published| {
                *published.ntor_key().as_bytes() == keys.ntor
                    && *published.ed25519_id() == keys.ed25519.into()
            })
        });
        if !is_attested {
            relay.flags.known -= RelayFlag::Fast | RelayFlag::Guard;
        }
    }
}

fn check_enough(relays: &[MdRouterStatus]) -> Result<(), String> {
    let usable = || relays.iter().filter(|relay| relay.is_flagged_fast());
    match (
        usable().count(),
        usable()
            .filter(|relay| relay.is_flagged_guard() && relay.is_flagged_stable())
            .count(),
    ) {
        (3.., 1..) => Ok(()),
        (count, guards) => Err(format!(
            "AttestedRelaysOnly needs 3 attested relays with a guard among them, and there are {count}, with {guards} guards"
        )),
    }
}

impl NetDirProvider for Provider {
    fn netdir(&self, timeliness: Timeliness) -> Result<Arc<NetDir>, Error> {
        let netdir = lock(&self.known).netdir.clone().ok_or(Error::NoInfo)?;
        let late = self
            .runtime
            .wallclock()
            .duration_since(netdir.lifetime().valid_until());
        match (timeliness, late) {
            (Timeliness::Strict, Ok(_)) => Err(Error::DirExpired),
            (Timeliness::Timely, Ok(late)) if late > DAY => Err(Error::DirExpired),
            _ => Ok(netdir),
        }
    }

    fn events(&self) -> BoxStream<'static, DirEvent> {
        let (sender, receiver) = mpsc::channel(0);
        let listeners = &mut lock(&self.known).listeners;
        listeners.retain(|listener| !listener.is_closed());
        listeners.push(sender);
        receiver.boxed()
    }

    fn params(&self) -> Arc<dyn AsRef<NetParameters>> {
        match self.netdir(Timeliness::Unchecked) {
            Ok(netdir) => netdir,
            Err(_) => Arc::new(NetParameters::default()),
        }
    }

    fn protocol_statuses(&self) -> Option<(SystemTime, Arc<ProtoStatuses>)> {
        None
    }
}
