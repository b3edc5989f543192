//! Gives wires slots, so that memory follows a circuit's width and not its length.
//!
//! It walks from the last gate to the first. A wire takes a slot where it is last read, and gives
//! it up where it is set. A circuit's hash depends on these choices, so they must never change.

use std::collections::{HashMap, VecDeque};

use foldhash::fast::FixedState;

use crate::packer::WINDOW;
use crate::plan::{MAX_SLOTS, WIDE_BITS};
use crate::{Flaw, Gate, Head, NO_WIRE, Op, Packer, Port, Wire};

/// The slot of results that nothing reads, and of operands that are ignored.
pub(crate) const SCRATCH: u32 = 0;

/// A gate whose wires have slots: its op, then `a`, `b` and `out`, from the lowest bit.
pub type Placed = u64;

/// The walk's state.
pub struct Placer {
    live: HashMap<Wire, u32, FixedState>,
    free: VecDeque<u32>,
    slots: u32,
    outputs: Vec<Port>,
    is_universal: bool,
    programmed: u64,
    gates: u64,
    unread: u64,
}

impl Placer {
    /// Starts at the circuit's end.
    pub fn new(outputs: &[Port], is_universal: bool) -> Result<Self, Flaw> {
        let mut placer = Self {
            live: HashMap::default(),
            free: VecDeque::new(),
            slots: SCRATCH + 1,
            outputs: Vec::new(),
            is_universal,
            programmed: 0,
            gates: 0,
            unread: 0,
        };
        let mut outputs = outputs.to_vec();
        for wire in outputs.iter_mut().flat_map(|port| &mut port.wires) {
            *wire = placer.slot(*wire)?;
        }
        Ok(Self { outputs, ..placer })
    }

    /// Takes the gate before the last one that it was given.
    pub fn place(&mut self, gate: Gate) -> Result<Placed, Flaw> {
        let out = self.live.remove(&gate.out);
        self.free.extend(out);
        self.gates += 1;
        self.unread += u64::from(out.is_none() && gate.a != NO_WIRE);
        self.programmed += u64::from(self.is_universal && gate.op != Op::SWITCH_FIRST);
        let slots = [
            out.unwrap_or(SCRATCH),
            self.slot(gate.b)?,
            self.slot(gate.a)?,
        ];
        let slots = slots
            .iter()
            .fold(0, |all, &slot| all << WIDE_BITS | u64::from(slot));
        Ok(slots << 4 | u64::from(gate.op.0))
    }

    fn slot(&mut self, wire: Wire) -> Result<u32, Flaw> {
        if wire == NO_WIRE {
            return Ok(SCRATCH);
        }
        let slot = *self.live.entry(wire).or_insert_with(|| {
            // A slot that came back at once would pin the order of the gates around it.
            let has_rested = self.free.len() > WINDOW;
            self.free.pop_front_if(|_| has_rested).unwrap_or_else(|| {
                self.slots += 1;
                self.slots - 1
            })
        });
        if self.slots > MAX_SLOTS {
            let cause = format!("the circuit needs over {MAX_SLOTS} wires at one time");
            return Err(Flaw::whole(cause));
        }
        Ok(slot)
    }

    /// How many gates so far, constants aside, have a result that nothing reads.
    pub fn unread(&self) -> u64 {
        self.unread
    }

    /// Ends at the circuit's start. The placed gates then go to the packer, first to last.
    pub fn finish(self, inputs: &[Port]) -> Result<Packer, Flaw> {
        let mut inputs = inputs.to_vec();
        for wire in inputs.iter_mut().flat_map(|port| &mut port.wires) {
            *wire = self.live.get(wire).copied().unwrap_or(SCRATCH);
        }
        let head = Head::new(
            inputs,
            self.outputs,
            self.slots,
            self.gates,
            self.programmed,
        );
        head.map(Packer::new)
    }
}
