//! The form in which a circuit is hashed and streamed.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Circuit, Evaluation, Flaw, Placer, Port};

/// The most gates. A switch counts as two, and a multiplexer as three.
pub const MAX_GATES: u64 = 1 << 27;
/// The most inputs, and the most outputs.
pub const MAX_PORTS: usize = 256;
/// The most bits in all inputs, and in all outputs.
pub const MAX_PORT_BITS: usize = 1 << 16;
/// The most numbers in a programming.
pub const MAX_PROGRAMMED: u64 = 1 << 23;

pub(crate) const MAX_NAME: usize = 64;
pub(crate) const NARROW_BITS: usize = 12;
pub(crate) const WIDE_BITS: usize = 20;
pub(crate) const MAX_SLOTS: u32 = 1 << WIDE_BITS;
/// Gates come in blocks of this many, which fill whole vectors.
pub(crate) const BLOCK: usize = 32;

const HEAD_CONTEXT: &str = "sealion-eval circuit 1";

/// The name of a circuit, on which parties agree.
pub type Hash = [u8; 32];

/// All that is known of a circuit before its gates come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    slots: u32,
    gates: u64,
    programmed: u64,
    /// The body's BLAKE3.
    pub(crate) digest: [u8; 32],
}

impl Head {
    /// Its digest has yet to be set.
    pub(crate) fn new(
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        slots: u32,
        gates: u64,
        programmed: u64,
    ) -> Result<Self, Flaw> {
        let head = Self {
            inputs,
            outputs,
            slots,
            gates,
            programmed,
            digest: [0; 32],
        };
        head.check().map(|()| head)
    }

    /// `None` unless the bytes are a head within the limits, with this hash.
    pub fn open(bytes: &[u8], hash: &Hash) -> Option<Self> {
        let is_named = bytes.len() <= 1 << 19 && blake3::derive_key(HEAD_CONTEXT, bytes) == *hash;
        let head: Self = postcard::from_bytes(is_named.then_some(bytes)?).ok()?;
        head.check().is_ok().then_some(head)
    }

    fn check(&self) -> Result<(), Flaw> {
        let limit = |count: u64, most: u64, what: &str| match count <= most {
            true => Ok(()),
            false => Err(Flaw::whole(format!("the circuit has over {most} {what}"))),
        };
        limit(self.gates, MAX_GATES, "gates")?;
        limit(self.programmed, MAX_PROGRAMMED, "gates to program")?;
        limit(self.slots.into(), MAX_SLOTS.into(), "wires at one time")?;
        for (ports, what) in [(&self.inputs, "input"), (&self.outputs, "output")] {
            let bits: usize = ports.iter().map(|port| port.wires.len()).sum();
            limit(ports.len() as u64, MAX_PORTS as u64, &format!("{what}s"))?;
            limit(
                bits as u64,
                MAX_PORT_BITS as u64,
                &format!("bits of {what}"),
            )?;
            let is_sound = |port: &Port| {
                (1..=MAX_NAME).contains(&port.name.len())
                    && !port.wires.is_empty()
                    && port.wires.iter().all(|&slot| slot < self.slots)
            };
            if ports.is_empty() || !ports.iter().all(is_sound) {
                return Err(Flaw::whole(format!("the circuit has no {what}")));
            }
        }
        Ok(())
    }

    /// What [`Head::open`] takes.
    pub fn to_bytes(&self) -> Vec<u8> {
        // Only the writer can make this fail, and a vector does not.
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// It covers the body too.
    pub fn hash(&self) -> Hash {
        blake3::derive_key(HEAD_CONTEXT, &self.to_bytes())
    }

    /// None is empty.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// None is empty.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The wires that are needed at one time, and up to 256 more.
    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// As in [`MAX_GATES`].
    pub fn gates(&self) -> u64 {
        self.gates
    }

    /// How many numbers its programming has, which is 0 unless it is universal.
    pub fn programmed(&self) -> usize {
        self.programmed as usize
    }

    /// The length of the body.
    pub fn body_len(&self) -> u64 {
        self.gates.div_ceil(BLOCK as u64) * self.block_len() as u64
    }

    /// Each piece of the body has to be a multiple of this.
    pub fn block_len(&self) -> usize {
        BLOCK * (4 + 3 * self.slot_bits()) / 8
    }

    /// Most of the enclave's time goes to copying and hashing the body, so short gates pay.
    pub(crate) fn slot_bits(&self) -> usize {
        match self.slots() <= 1 << NARROW_BITS {
            true => NARROW_BITS,
            false => WIDE_BITS,
        }
    }
}

/// A head, with its whole body in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's comment names them")]
pub struct Plan {
    pub head: Head,
    pub body: Vec<u8>,
}

impl Plan {
    /// Fails if the circuit is beyond a limit.
    pub fn of(circuit: &Circuit) -> Result<Self, Flaw> {
        let mut placer = Placer::new(&circuit.outputs, circuit.is_universal)?;
        let mut placed = vec![0; circuit.gates.len()];
        for (placed, gate) in placed.iter_mut().zip(&circuit.gates).rev() {
            *placed = placer.place(*gate)?;
        }
        let mut packer = placer.finish(&circuit.inputs)?;
        let body = packer.pack(&mut placed);
        let head = packer.finish();
        Ok(Self { head, body })
    }

    /// Runs it here, and gives each output. See [`Evaluation::new`] for the arguments.
    pub fn evaluate(
        &self,
        batch: usize,
        inputs: &[&[u8]],
        programming: &[u8],
    ) -> Vec<Zeroizing<Vec<u8>>> {
        let mut evaluation = Evaluation::new(&self.head, batch, inputs, programming);
        let results = evaluation
            .feed(&self.body)
            .and_then(|()| evaluation.finish());
        let read = |results: crate::Results| {
            Vec::from_iter(self.head.outputs.iter().map(|port| results.read(port)))
        };
        results.map(read).unwrap_or_default()
    }
}
