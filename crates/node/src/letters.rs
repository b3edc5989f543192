//! What the control thread and the workers tell each other.
//!
//! No kind can pile up while the host keeps its reader asleep: of some only the latest is kept,
//! and of the others only a few are ever out.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use relay_core::{Config, Directory, JobResult, Keys, LoadId, Parcel, Referral, Reply, Report};

use crate::mail::Latest;

pub(crate) enum ToWorker {
    Parcel(Parcel),
    JobDone(JobResult),
    Loaded(LoadId, Vec<Vec<u8>>),
    Answered(Reply),
    Update(Latest<(Keys, Directory)>),
    Config(Latest<Config>),
}

/// A number is that of the worker which waits for the answer.
pub(crate) enum ToControl {
    Load(usize, LoadId, Vec<Vec<u8>>),
    Refer(usize, Referral),
    Report(Latest<Report>),
    History(Latest<Vec<u8>>),
}

/// The bytes that the control thread has read and written, and the relay has yet to count.
pub(crate) type OwnTraffic = Arc<[AtomicU64; 2]>;
