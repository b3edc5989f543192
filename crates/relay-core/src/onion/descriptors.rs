//! The onion service descriptors that this relay holds as an HSDir (rend-spec-v3 §2.2.6).
//!
//! They stay in memory, and are never stored or logged. Only jobs and a new configuration come
//! here, so cells do not wait for the lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64ct::{Base64, Encoding};
use bytes::Bytes;
use tor_cert::Ed25519Cert;
use tor_checkable::{SelfSigned, TimeBound};
use tor_netdoc::doc::hsdesc::HsDesc;

use crate::Now;

/// What an entry costs besides its text.
const OVERHEAD: usize = 256;
const PURGE_INTERVAL: Duration = Duration::from_secs(60);

type BlindedKey = [u8; 32];

#[derive(Clone)]
pub(crate) struct OnionDescriptors(Arc<Mutex<Store>>);

struct Store {
    entries: HashMap<BlindedKey, Entry>,
    /// Those never asked for come first, and then the order is that of their last use.
    by_use: BTreeMap<(bool, u64), BlindedKey>,
    uses: u64,
    next_purge: Duration,
    bytes: usize,
    limit: usize,
}

struct Entry {
    text: Bytes,
    revision: u64,
    expires: Duration,
    is_wanted: bool,
    last_use: u64,
}

impl OnionDescriptors {
    /// They may take this fraction of the memory limit, on top of it.
    pub(crate) const FRACTION: usize = 5;

    pub(crate) fn new(limit: usize) -> Self {
        let (entries, by_use) = Default::default();
        Self(Arc::new(Mutex::new(Store {
            entries,
            by_use,
            uses: 0,
            next_purge: Duration::ZERO,
            bytes: 0,
            limit,
        })))
    }

    /// Any excess goes when the next one is stored.
    pub(crate) fn set_limit(&self, limit: usize) {
        self.lock().limit = limit;
    }

    fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a descriptor if it is well signed, in date, and newer than the one held.
    pub(crate) fn store(&self, now: Now, text: &[u8]) -> Option<()> {
        let (key, revision, lifetime) = check(str::from_utf8(text).ok()?, now)?;
        let mut store = self.lock();
        if store
            .live(now, &key)
            .is_some_and(|held| held.revision >= revision)
        {
            return None;
        }
        store.purge(now);
        let is_wanted = store.remove(&key).is_some_and(|old| old.is_wanted);
        let (text, expires) = (Bytes::copy_from_slice(text), now.monotonic() + lifetime);
        store.insert(
            key,
            Entry {
                text,
                revision,
                expires,
                is_wanted,
                last_use: 0,
            },
        );
        // A flood of descriptors that nobody asks for pushes out its own kind first.
        while let Some((_, &oldest)) = store.by_use.first_key_value()
            && store.bytes > store.limit
        {
            store.remove(&oldest);
        }
        Some(())
    }

    pub(crate) fn fetch(&self, now: Now, key: &BlindedKey) -> Option<Bytes> {
        let mut store = self.lock();
        let entry = store
            .remove(key)
            .filter(|entry| now.monotonic() < entry.expires)?;
        let text = entry.text.clone();
        store.insert(
            *key,
            Entry {
                is_wanted: true,
                ..entry
            },
        );
        Some(text)
    }
}

impl Store {
    fn live(&self, now: Now, key: &BlindedKey) -> Option<&Entry> {
        self.entries
            .get(key)
            .filter(|entry| now.monotonic() < entry.expires)
    }

    fn purge(&mut self, now: Now) {
        if now.monotonic() >= self.next_purge {
            self.next_purge = now.monotonic() + PURGE_INTERVAL;
            let ended = self
                .entries
                .iter()
                .filter(|(_, entry)| entry.expires <= now.monotonic());
            for key in ended.map(|(key, _)| *key).collect::<Vec<_>>() {
                self.remove(&key);
            }
        }
    }

    fn insert(&mut self, key: BlindedKey, mut entry: Entry) {
        self.uses += 1;
        entry.last_use = self.uses;
        self.bytes += entry.text.len() + OVERHEAD;
        self.by_use.insert((entry.is_wanted, entry.last_use), key);
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &BlindedKey) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        self.by_use.remove(&(entry.is_wanted, entry.last_use));
        self.bytes -= entry.text.len() + OVERHEAD;
        Some(entry)
    }
}

/// Gives a good descriptor's blinded key, revision and lifetime.
///
/// Arti checks the document and shows none of these, so they are read from the text. It is given
/// the key that was read, and so a decoy cannot put a descriptor under another service's name.
fn check(text: &str, now: Now) -> Option<(BlindedKey, u64, Duration)> {
    let value = |keyword| {
        text.lines()
            .find_map(|line| line.strip_prefix(keyword)?.trim().parse::<u64>().ok())
    };
    let certificate = text
        .lines()
        .skip_while(|line| !line.starts_with("-----BEGIN"))
        .skip(1);
    let certificate: String = certificate
        .take_while(|line| !line.starts_with("-----END"))
        .collect();
    let certificate = Ed25519Cert::decode(&Base64::decode_vec(&certificate).ok()?).ok()?;
    let key: BlindedKey = (*certificate
        .should_have_signing_key()
        .ok()?
        .peek_signing_key())
    .into();

    let signed = HsDesc::parse(text, &key.into())
        .ok()?
        .check_signature()
        .ok()?;
    signed.check_valid_at(&now.wall()).ok()?;
    let minutes = value("descriptor-lifetime ")?.min(720);
    Some((
        key,
        value("revision-counter ")?,
        Duration::from_secs(60 * minutes),
    ))
}
