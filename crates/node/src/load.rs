//! Tells the host the relay's figures, at a steady pace and coarsely.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use host_link::{Load, LogEvent, Quota, Status};
use relay_core::{Config, Relay};

use crate::port::Port;

const INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_WHILE_DRAINING: Duration = Duration::from_secs(1);

/// The bytes that are allocated. An enclave's allocator keeps this up to date.
pub static HEAP_USED: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub(crate) struct Teller {
    heap: Option<usize>,
    memory_limit: usize,
    is_draining: bool,
    due: Duration,
}

impl Teller {
    pub(crate) fn new(config: &Config, heap: Option<usize>) -> Self {
        Self {
            heap,
            memory_limit: config.memory_limit,
            is_draining: config.is_draining,
            due: Duration::ZERO,
        }
    }

    pub(crate) fn set_config(&mut self, config: &Config) {
        *self = Self::new(config, self.heap);
    }

    /// Says when to be called again.
    pub(crate) fn poll(&mut self, port: &mut Port, relay: &Relay) -> Duration {
        let now = port.clock.now().monotonic();
        if now >= self.due {
            self.due = now
                + if self.is_draining {
                    INTERVAL_WHILE_DRAINING
                } else {
                    INTERVAL
                };
            port.log(LogEvent::Status(Status::Load(self.load(relay).into())));
        }
        self.due
    }

    fn load(&self, relay: &Relay) -> Load {
        let exact = relay.statistics();
        let count = |count: u64| count.next_multiple_of(Load::COUNT_STEP);
        let size = |bytes: u64| bytes.next_multiple_of(1 << 20);
        Load {
            circuits: count(exact.circuits),
            handshakes: exact.handshakes.map(|kind| kind.map(count)),
            streams: exact.streams.map(count),
            refused: exact.refused.map(count),
            memory: size(exact.memory),
            memory_limit: self.memory_limit as u64,
            shed: size(exact.shed),
            throttled: exact.throttled,
            is_overloaded: exact.is_overloaded,
            is_draining: self.is_draining,
            quota: exact.quota.map(|quota| Quota {
                times: quota.times.map(|time| {
                    time.duration_since(UNIX_EPOCH)
                        .unwrap_or_default()
                        .as_secs()
                }),
                used: quota.used,
                left: quota.left,
                is_hibernating: quota.is_hibernating,
                is_asleep: quota.is_asleep,
            }),
            heap: self
                .heap
                .map(|whole| [size(HEAP_USED.load(Relaxed) as u64), whole as u64]),
        }
    }
}
