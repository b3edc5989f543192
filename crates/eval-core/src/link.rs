//! The messages between the host and the enclave.

use std::collections::BTreeSet;

use eval_circuit::Hash;
use serde::{Deserialize, Serialize};

use crate::protocol::{InputId, Key};

/// The longest frame from the host, which has room for any sealed input.
pub const MAX_LEN: usize = 7 << 20;
/// The most connections.
pub const MAX_PARTIES: usize = 512;
/// The most keys in [`Settings::allowed`].
pub const MAX_ALLOWED: usize = 4096;

/// A connection. The host numbers them.
pub type PartyId = u64;
/// The enclave numbers them.
pub type JobId = u64;

/// The operator's choices, which no quote covers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The seconds for which a job waits for its parties.
    pub wait_limit: u32,
    /// The seconds that it may then take.
    pub time_limit: u32,
    /// Who may connect. If it is empty, anyone may.
    pub allowed: BTreeSet<Key>,
}

/// From the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToEnclave {
    /// The first. Its payload is the quoting enclave's TARGETINFO.
    Start(Settings),
    /// The second, whose payload is the quote for the report.
    Quote,
    /// The seconds since the start.
    Time(u64),
    /// A connection has come.
    Opened(PartyId),
    /// Its payload has come on a connection.
    Received(PartyId),
    /// Nothing more will.
    Closed(PartyId),
    /// An answer to what a job has asked.
    Answer(JobId, Answer),
}

/// What the host gives a job, in the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// A circuit's head.
    Head,
    /// A program's text.
    Program,
    /// The next piece of a circuit's body.
    Gates,
    /// A sealed input.
    Sealed(InputId),
    /// The input is stored.
    Stored,
    /// It cannot do what was asked.
    Failed,
}

/// From the enclave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    /// The payload is a report, to be quoted.
    Report,
    /// The payload is to be sent on a connection.
    Send(PartyId),
    /// It is to be closed after that.
    Close(PartyId),
    /// A job wants an [`Answer::Head`] or an [`Answer::Program`].
    Circuit(JobId, Hash),
    /// It wants the whole body of that circuit.
    Gates(JobId, Hash),
    /// It wants a sealed input.
    Load(JobId, InputId),
    /// It wants the payload stored.
    Store(JobId, InputId),
    /// It has ended, well if this is true.
    Ended(JobId, bool),
    /// The most heap that has been in use between two frames, in bytes.
    Heap(usize),
}
