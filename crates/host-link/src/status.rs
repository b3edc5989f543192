//! What the enclave tells of its state, for the heartbeat, the metrics and the control port.

use serde::{Deserialize, Serialize};

/// Each replaces the last of its kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// Every ten seconds, and each second while the relay drains.
    Load(Box<Load>),
    /// The relay's own descriptor.
    Descriptor(String),
    /// The entries of the full consensus, or only the relay's own entry where the list of relays is private.
    Consensus(String),
}

/// `relay_core::Statistics`, with counts rounded up to [`Load::COUNT_STEP`] and memory to a MiB.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are documented in relay-core")]
pub struct Load {
    pub circuits: u64,
    pub handshakes: [[u64; 2]; 3],
    pub streams: [u64; 3],
    pub refused: [u64; 3],
    pub memory: u64,
    pub memory_limit: u64,
    pub shed: u64,
    pub throttled: [u64; 2],
    pub is_overloaded: bool,
    pub is_draining: bool,
    pub quota: Option<Quota>,
    /// The bytes in use, and the heap's size, in an enclave.
    pub heap: Option<[u64; 2]>,
}

impl Load {
    /// So that one circuit or stream seldom shows.
    pub const COUNT_STEP: u64 = 8;
}

/// `relay_core::QuotaUse`, with times in seconds since 1970. The host sees these bytes anyway.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are documented in relay-core")]
pub struct Quota {
    pub times: [u64; 3],
    pub used: [u64; 2],
    pub left: [u64; 2],
    pub is_hibernating: bool,
    pub is_asleep: bool,
}
