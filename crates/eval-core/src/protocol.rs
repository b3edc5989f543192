//! The messages between a party and the enclave.
//!
//! A party sends [`Request::Join`] or [`Request::Seal`], gets [`Reply::Ready`] once all agree, sends
//! [`Request::Inputs`], and gets its result. [`Reply::Refused`] can come at any point, and ends it.

use std::collections::{BTreeMap, BTreeSet};

use eval_circuit::{Hash, Head, Port};
use serde::{Deserialize, Serialize};

/// The protocol's name and version, in TLS.
pub const ALPN: &[u8] = b"sealion-eval/1";
/// The longest frame from a party, but for its inputs.
pub const MAX_REQUEST_LEN: usize = 32 << 10;
/// The longest frame from the enclave.
pub const MAX_REPLY_LEN: usize = 3 << 20;
/// The most keys in a job, and the most sealed inputs.
pub const MAX_KEYS: usize = 64;
/// The role that gives a universal circuit's programming.
pub const PROGRAMMER: &str = "programming";

/// A party's public key, of Ed25519.
pub type Key = [u8; 32];

/// Names a sealed input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InputId(pub [u8; 16]);

impl InputId {
    /// Whether each image of the same signer can read and forge it. This is part of the name, so
    /// that no such image can pass off a record of its own as one that only ours could have made.
    pub fn trusts_signer(self) -> bool {
        self.0[0] != 0
    }
}

impl std::fmt::Display for InputId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Who gives and who gets what. Sealed inputs store it, so a change needs a new format there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Each role's key. A role that is named as an input gives it, and any other only listens.
    pub roles: BTreeMap<String, Key>,
    /// The roles that get each output. If it is empty, all that may get them do.
    pub outputs: BTreeMap<String, BTreeSet<String>>,
    /// How many instances there are.
    pub batch: u16,
}

/// What all parties of a job have to say alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    /// It tells apart jobs among the same keys.
    pub name: String,
    /// The circuit or program.
    pub circuit: Hash,
    /// Who gives and who gets what.
    pub terms: Terms,
    /// The inputs that come from storage.
    pub sealed: BTreeSet<InputId>,
}

/// Leaves a party's inputs for later jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// Those that may use them. The first gives their widths.
    pub circuits: Vec<Hash>,
    /// Such a job has to have just these.
    pub terms: Terms,
    /// See [`InputId::trusts_signer`].
    pub trusts_signer: bool,
}

/// From a party.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Takes part in a job.
    Join(Join),
    /// Leaves inputs.
    Seal(Seal),
    /// The payload has the values that the enclave has asked for, in that order.
    Inputs,
}

/// An input, an output or a programming.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// For an input, this is its role.
    pub name: String,
    /// The bits of one value, or the numbers of a programming.
    pub width: u32,
    /// There is one programming for a whole batch.
    pub is_programming: bool,
}

impl Field {
    /// For an input or an output.
    pub fn of(port: &Port) -> Self {
        Self {
            name: port.name.clone(),
            width: port.wires.len() as u32,
            is_programming: false,
        }
    }

    /// All that a circuit has to be given.
    pub fn inputs(head: &Head) -> impl Iterator<Item = Self> {
        let programming = (head.programmed() > 0).then(|| Self {
            name: PROGRAMMER.into(),
            width: head.programmed() as u32,
            is_programming: true,
        });
        head.inputs().iter().map(Self::of).chain(programming)
    }

    /// Its bytes in a payload.
    pub fn len(&self, batch: u16) -> usize {
        match self.is_programming {
            true => self.width.div_ceil(2) as usize,
            false => self.width.div_ceil(8) as usize * usize::from(batch),
        }
    }
}

/// From the enclave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// All have agreed, and this party is to give these.
    Ready(Vec<Field>),
    /// The payload has the values of these.
    Outputs(Vec<Field>),
    /// The host says that it has stored the inputs.
    Sealed(InputId),
    /// Why the job has ended with no output for anyone, or why this party has no place in it.
    /// The payload is padding.
    Refused(String),
}

/// Whether the text can name a job, a role or an output.
pub fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (1..=64).contains(&text.len()) && text.chars().all(is_plain)
}
