//! What all threads have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use attest::Sealer;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;

use crate::config::Upstreams;
use crate::keys::Keys;
use crate::resumption::Memory;

/// The enclave's heap, whose end would be the enclave's.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    /// The allocator's count of bytes.
    pub used: &'static AtomicUsize,
    /// All that there is.
    pub size: usize,
}

impl Heap {
    pub(crate) fn is_above(&self, eighths: usize) -> bool {
        self.used.load(Relaxed) > self.size / 8 * eighths
    }
}

pub(crate) struct Shared {
    pub(crate) heap: Heap,
    pub(crate) clock: Arc<Clock>,
    pub(crate) provider: CryptoProvider,
    pub(crate) keys: Keys,
    pub(crate) memory: Arc<Memory>,
    pub(crate) upstreams: Mutex<Upstreams>,
}

impl Shared {
    /// `None` if the CPU gives no random numbers.
    pub(crate) fn new(sealer: Sealer, heap: Heap) -> Option<Self> {
        let clock = Arc::new(Clock::default());
        Some(Self {
            heap,
            provider: CryptoProvider {
                kx_groups: crate::exchange::groups(),
                ..rustls_graviola::default_provider()
            },
            keys: Keys::new(sealer),
            memory: Arc::new(Memory::new(clock.clone())?),
            upstreams: Mutex::default(),
            clock,
        })
    }
}

/// The host's time, which comes with its batches: asking for it would be a crossing.
#[derive(Debug, Default)]
pub(crate) struct Clock(AtomicU64);

impl Clock {
    /// The year 8000 or so, which a certificate can still express.
    const LATEST: u64 = 190_000_000_000;

    pub(crate) fn set(&self, seconds: u64) {
        self.0.store(seconds.min(Self::LATEST), Relaxed);
    }

    pub(crate) fn seconds(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        let since = Duration::from_secs(self.seconds());
        Some(UnixTime::since_unix_epoch(since))
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    graviola::random::fill(&mut bytes).ok().map(|()| bytes)
}
