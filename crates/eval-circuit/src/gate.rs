//! Circuits as their authors give them, with a number for each wire.

use serde::{Deserialize, Serialize};

use crate::{MAX_PORT_BITS, MAX_PORTS};

/// A wire's number. A later gate may set the same one again.
pub type Wire = u32;

/// What a gate names for an operand that it ignores.
pub const NO_WIRE: Wire = Wire::MAX;

/// Sets `out` to a function of `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's comment names them")]
pub struct Gate {
    pub op: Op,
    pub a: Wire,
    pub b: Wire,
    pub out: Wire,
}

/// In an ordinary circuit, a truth table whose bit 2a+b is the result. In a universal one, a way
/// to get that table from p, the next number of the programming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op(pub u8);

#[allow(missing_docs, reason = "the names say it all")]
impl Op {
    pub const FALSE: Self = Self(0b0000);
    pub const NOT_A: Self = Self(0b0011);
    pub const XOR: Self = Self(0b0110);
    pub const AND: Self = Self(0b1000);
    pub const A: Self = Self(0b1100);
    pub const OR: Self = Self(0b1110);
    pub const TRUE: Self = Self(0b1111);
}

impl Op {
    /// A switch's first output: a if p is 0, else b. It leaves p for the next gate.
    pub const SWITCH_FIRST: Self = Self(0);
    /// A switch's second output: b if p is 0, else a.
    pub const SWITCH_SECOND: Self = Self(1);
    /// a if p is 1, else b.
    pub const SELECT: Self = Self(2);
    /// Bit 2a+b of p.
    pub const UNIVERSAL: Self = Self(3);

    /// The result of a truth table.
    pub fn apply(self, a: bool, b: bool) -> bool {
        self.0 >> (2 * u8::from(a) + u8::from(b)) & 1 == 1
    }
}

/// An input or an output: a number whose bit i is on its i-th wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// An input's name is the role of the party that gives it.
    pub name: String,
    /// In a head, these are slots.
    pub wires: Vec<Wire>,
}

impl Port {
    /// The length of a value, whose lowest byte comes first.
    pub fn bytes(&self) -> usize {
        self.wires.len().div_ceil(8)
    }

    /// Puts it among a circuit's other ports of this `kind`, unless it has no wires. The error
    /// says that its name is taken, or which limits it passes.
    pub fn add_to(self, ports: &mut Vec<Self>, kind: &str) -> Result<(), String> {
        if ports.iter().any(|port| port.name == self.name) {
            return Err(format!("there is already an {kind} named `{}`", self.name));
        }
        ports.extend((!self.wires.is_empty()).then_some(self));
        let bits: usize = ports.iter().map(|port| port.wires.len()).sum();
        match ports.len() <= MAX_PORTS && bits <= MAX_PORT_BITS {
            true => Ok(()),
            false => Err(format!(
                "there are over {MAX_PORTS} {kind}s, or over {MAX_PORT_BITS} bits in them"
            )),
        }
    }
}

/// A whole circuit in memory. Each wire is set before it is read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Circuit {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub gates: Vec<Gate>,
    pub is_universal: bool,
}
