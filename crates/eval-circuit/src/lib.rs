//! Boolean circuits for `sealion-eval`: the form in which they are streamed, their evaluation, and
//! a language that compiles to them.
//!
//! A circuit is a list of [`Gate`]s. A [`Placer`] gives its wires a few reusable slots, which makes
//! it a [`Plan`]: a [`Head`], whose hash names the circuit, and a body of packed gates. An
//! [`Evaluation`] takes the body in pieces, and gives [`Results`] only if it was the head's.
//!
//! ```
//! use eval_circuit::{Plan, language};
//!
//! let circuit = language::compile("input a: u8; input b: u8; output most = a > b ? a : b;")?;
//! let outputs = Plan::of(&circuit)?.evaluate(1, &[&[9], &[200]], &[]);
//! assert_eq!(*outputs[0], [200]);
//! # Ok::<(), eval_circuit::Flaw>(())
//! ```
//!
//! Inputs, programmings and outputs are secret: no branch or address here depends on them. Circuits
//! are public. `docs/eval.md` has the formats and the limits.

mod evaluation;
mod gate;
mod kernel;
pub mod language;
mod packer;
mod placer;
mod plan;
pub mod secret;

use std::fmt;

pub use self::evaluation::{Evaluation, MAX_BATCH, OtherCircuit, Results};
pub use self::gate::{Circuit, Gate, NO_WIRE, Op, Port, Wire};
pub use self::packer::Packer;
pub use self::placer::{Placed, Placer};
pub use self::plan::{Hash, Head, MAX_GATES, MAX_PORT_BITS, MAX_PORTS, MAX_PROGRAMMED, Plan};

/// Why a circuit or a program is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// Where, counting from 1, unless the fault is the whole file's.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl Flaw {
    /// A fault in one line.
    pub fn at(line: usize, cause: impl Into<String>) -> Self {
        let (line, cause) = (Some(line), cause.into());
        Self { line, cause }
    }

    /// A fault of the whole.
    pub fn whole(cause: impl Into<String>) -> Self {
        let (line, cause) = (None, cause.into());
        Self { line, cause }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Flaw {}
