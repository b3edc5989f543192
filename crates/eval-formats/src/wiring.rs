//! Checks that each wire is set before it is read, and passes the gates on.

use std::io;

use eval_circuit::{Gate, MAX_GATES, MAX_PORT_BITS, NO_WIRE, Op, Port, Wire};

use crate::lines::Outcome;

/// Wires are numbered below this.
pub(crate) const MAX_WIRES: i64 = 1 << 28;
/// ABY numbers its constants below zero.
const LEAST: i64 = -(1 << 16);
/// No file can name it.
const SPARE: Wire = NO_WIRE - 1;

pub(crate) struct Wiring<'a> {
    sink: &'a mut dyn FnMut(Gate) -> io::Result<()>,
    /// A bit for each wire.
    set: Vec<u64>,
    gates: u64,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
}

impl<'a> Wiring<'a> {
    pub(crate) fn new(sink: &'a mut dyn FnMut(Gate) -> io::Result<()>) -> Self {
        Self {
            sink,
            set: Vec::new(),
            gates: 0,
            inputs: Vec::new(),
            outputs: Vec::new(),
        }
    }

    fn is_set(&self, wire: Wire) -> bool {
        self.set
            .get(wire as usize / 64)
            .is_some_and(|bits| bits >> (wire % 64) & 1 == 1)
    }

    fn read(&self, number: i64) -> Outcome<Wire> {
        let wire = Some(wire(number)?).filter(|&wire| self.is_set(wire));
        wire.ok_or_else(|| format!("wire {number} is used before it is set"))
    }

    fn write(&mut self, number: i64) -> Outcome<Wire> {
        let wire = wire(number)?;
        self.set
            .resize(self.set.len().max(wire as usize / 64 + 1), 0);
        self.set[wire as usize / 64] |= 1 << (wire % 64);
        Ok(wire)
    }

    /// One that is empty is left out, here and among the outputs.
    pub(crate) fn input(
        &mut self,
        name: String,
        numbers: impl Iterator<Item = i64>,
    ) -> Outcome<()> {
        let declare = |number| match self.is_set(wire(number)?) {
            true => Err(format!("wire {number} is an input, but is already set")),
            false => self.write(number),
        };
        let wires = numbers
            .take(MAX_PORT_BITS + 1)
            .map(declare)
            .collect::<Outcome<_>>()?;
        Port { name, wires }.add_to(&mut self.inputs, "input")
    }

    pub(crate) fn output(
        &mut self,
        name: String,
        numbers: impl Iterator<Item = i64>,
    ) -> Outcome<()> {
        let read = |number| {
            self.read(number)
                .map_err(|_| format!("wire {number} is an output, but is never set"))
        };
        let wires = numbers
            .take(MAX_PORT_BITS + 1)
            .map(read)
            .collect::<Outcome<_>>()?;
        Port { name, wires }.add_to(&mut self.outputs, "output")
    }

    /// With no, one or two operands.
    pub(crate) fn gate(&mut self, op: Op, operands: &[i64], out: i64) -> Outcome<()> {
        let operand = |at| {
            operands
                .get(at)
                .map_or(Ok(NO_WIRE), |&number| self.read(number))
        };
        let (a, b) = (operand(0)?, operand(1)?);
        let out = self.write(out)?;
        self.pass(op, a, b, out)
    }

    /// b if the selector is 1, else a.
    pub(crate) fn multiplexer(&mut self, [a, b, selector, out]: [i64; 4]) -> Outcome<()> {
        let (a, b, selector) = (self.read(a)?, self.read(b)?, self.read(selector)?);
        self.pass(Op::XOR, a, b, SPARE)?;
        self.pass(Op::AND, SPARE, selector, SPARE)?;
        let out = self.write(out)?;
        self.pass(Op::XOR, SPARE, a, out)
    }

    /// A gate with several outputs becomes one for each, so it must not overwrite its operands.
    pub(crate) fn check_apart(&self, operands: &[i64], outs: &[i64]) -> Outcome<()> {
        let mut sorted = outs.to_vec();
        sorted.sort_unstable();
        match operands.iter().find(|it| sorted.binary_search(it).is_ok()) {
            Some(&number) => self
                .read(number)
                .and(Err(format!("the gate both reads and sets wire {number}"))),
            None => Ok(()),
        }
    }

    fn pass(&mut self, op: Op, a: Wire, b: Wire, out: Wire) -> Outcome<()> {
        self.gates += 1;
        if self.gates > MAX_GATES {
            return Err(format!("there are over {MAX_GATES} gates"));
        }
        (self.sink)(Gate { op, a, b, out })
            .map_err(|error| format!("the gate cannot be kept: {error}"))
    }
}

fn wire(number: i64) -> Outcome<Wire> {
    match (LEAST..MAX_WIRES).contains(&number) {
        true => Ok((number - LEAST) as Wire),
        false => Err(format!(
            "wire {number} is not from {LEAST} to {}",
            MAX_WIRES - 1
        )),
    }
}
