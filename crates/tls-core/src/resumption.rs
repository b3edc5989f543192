//! Tickets, and the cache for servers that have turned those off. Both serve every worker.

use std::fmt;
use std::sync::{Arc, Mutex};

use graviola::aead::XChaCha20Poly1305;
use rustls::server::{ProducesTickets, ServerSessionMemoryCache, StoresServerSessions};

use crate::shared::{Clock, lock, random};

/// A ticket key encrypts for this long, and decrypts for as long again. No session lives longer.
const PERIOD: u32 = 24 * 3600;
const CACHED_SESSIONS: usize = 8192;
/// A session holds the client's certificates.
const MAX_CACHED_LEN: usize = 4 << 10;
const MAX_TICKET_LEN: usize = 16 << 10;

pub(crate) struct Memory {
    clock: Arc<Clock>,
    keys: Mutex<TicketKeys>,
    cache: Arc<ServerSessionMemoryCache>,
}

struct TicketKeys {
    period: u64,
    present: Arc<XChaCha20Poly1305>,
    last: Option<Arc<XChaCha20Poly1305>>,
}

impl Memory {
    pub(crate) fn new(clock: Arc<Clock>) -> Option<Self> {
        Some(Self {
            clock,
            keys: Mutex::new(TicketKeys {
                period: 0,
                present: XChaCha20Poly1305::new(random()?).into(),
                last: None,
            }),
            cache: ServerSessionMemoryCache::new(CACHED_SESSIONS),
        })
    }

    /// The key for what was issued at this time, if there still is one.
    fn key(&self, issued: u64) -> Option<Arc<XChaCha20Poly1305>> {
        let period = self.clock.seconds() / u64::from(PERIOD);
        let mut keys = lock(&self.keys);
        if period != keys.period {
            let next = XChaCha20Poly1305::new(random()?).into();
            let last = std::mem::replace(&mut keys.present, next);
            keys.last = (period == keys.period + 1).then_some(last);
            keys.period = period;
        }
        match period.checked_sub(issued / u64::from(PERIOD))? {
            0 => Some(keys.present.clone()),
            1 => keys.last.clone(),
            _ => None,
        }
    }
}

/// The sessions that one connection may resume. rustls itself compares only the suite and the name.
pub(crate) struct Scope {
    memory: Arc<Memory>,
    name: Vec<u8>,
    lifetime: u32,
}

impl Scope {
    pub(crate) fn new(memory: Arc<Memory>, name: Vec<u8>, lifetime: u32) -> Self {
        Self {
            memory,
            name,
            lifetime: lifetime.min(PERIOD),
        }
    }

    fn cache_key(&self, id: &[u8]) -> Vec<u8> {
        use graviola::hashing::{Hash, Sha256};
        [Sha256::hash(&self.name).as_ref(), id].concat()
    }
}

/// A ticket is a nonce, the day of its key, and a ciphertext of the session and its time of issue.
impl ProducesTickets for Scope {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.lifetime
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let now = self.memory.clock.seconds();
        let key = self
            .memory
            .key(now)
            .filter(|_| session.len() <= MAX_TICKET_LEN)?;
        let (nonce, mut tag) = (random::<24>()?, [0; 16]);
        let day = u32::try_from(now / u64::from(PERIOD)).ok()?.to_be_bytes();
        let mut secret = [session, &now.to_be_bytes()].concat();
        key.encrypt(&nonce, &self.name, &mut secret, &mut tag);
        Some([&nonce[..], &day, &secret, &tag].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = ticket.split_first_chunk()?;
        let (day, rest) = rest.split_first_chunk()?;
        let (secret, tag) = rest.split_last_chunk::<16>()?;
        let key = self
            .memory
            .key(u64::from(u32::from_be_bytes(*day)) * u64::from(PERIOD))?;
        let mut session = secret.to_vec();
        key.decrypt(nonce, &self.name, &mut session, tag).ok()?;
        self.if_fresh(session)
    }
}

impl Scope {
    /// Takes the time of issue off the end.
    fn if_fresh(&self, mut session: Vec<u8>) -> Option<Vec<u8>> {
        let (rest, issued) = session.split_last_chunk()?;
        let age = (self.memory.clock.seconds()).checked_sub(u64::from_be_bytes(*issued))?;
        session.truncate(rest.len());
        (age <= self.lifetime.into()).then_some(session)
    }
}

impl StoresServerSessions for Scope {
    fn put(&self, id: Vec<u8>, mut session: Vec<u8>) -> bool {
        session.extend(self.memory.clock.seconds().to_be_bytes());
        session.shrink_to_fit();
        session.len() <= MAX_CACHED_LEN && self.memory.cache.put(self.cache_key(&id), session)
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.if_fresh(self.memory.cache.get(&self.cache_key(id))?)
    }

    /// As with OpenSSL, a TLS 1.3 session resumes more than once. Only early data forbids that.
    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.get(id)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_resumes_within_its_scope_and_lifetime_across_a_change_of_key() {
        let clock = Arc::new(Clock::default());
        let memory = Arc::new(Memory::new(clock.clone()).unwrap());
        let [ours, other] = [b"a", b"b"].map(|name| Scope::new(memory.clone(), name.into(), 300));
        let issued = 100 * u64::from(PERIOD) - 1;
        clock.set(issued);
        let ticket = ours.encrypt(b"secret").unwrap();
        assert!(!ticket.windows(6).any(|part| part == b"secret"));
        assert!(ours.put(b"id".into(), b"secret".into()));
        let found = |scope: &Scope| [scope.decrypt(&ticket), scope.take(b"id")];

        clock.set(issued + 300);
        assert_eq!(
            found(&ours),
            [Some(b"secret".into()), Some(b"secret".into())]
        );
        assert_eq!(found(&other), [None, None]);
        clock.set(issued + 301);
        assert_eq!(found(&ours), [None, None]);

        // A host that turns the clock back does not bring back a key.
        clock.set(issued + 2 * u64::from(PERIOD));
        ours.encrypt(b"").unwrap();
        clock.set(issued);
        assert_eq!(ours.decrypt(&ticket), None);
    }
}
