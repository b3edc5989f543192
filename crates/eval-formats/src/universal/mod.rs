//! Universal circuits, and the programming with which one computes a given circuit.
//!
//! This is Valiant's construction. The inputs, gates and outputs are a row of poles, each with at
//! most two edges in and two out. The edges are split into two sets with one in and one out, and
//! each set is routed by a network of switches. For n poles there are about 3 n log n of those.

mod network;
mod poles;

use std::fmt::Write;

use eval_circuit::{Circuit, Flaw, MAX_PORT_BITS, Wire};

use self::network::{Edge, Network, split};

/// The most inputs, gates and outputs together.
pub const MAX_POLES: usize = 1 << 17;

/// All that a universal circuit shows of what it computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// In bits.
    pub inputs: usize,
    /// Inverters take none, and a wire takes one for each use after its second.
    pub gates: usize,
    /// In bits.
    pub outputs: usize,
}

/// A universal circuit with a programming.
pub struct Universal {
    inputs: usize,
    elements: Vec<Element>,
    outputs: Vec<Wire>,
    wires: Wire,
}

struct Element {
    letter: char,
    operands: [Wire; 2],
    /// A switch sets the next wire too.
    out: Wire,
    p: u8,
}

impl Size {
    /// The least that can compute this circuit.
    pub fn of(circuit: &Circuit) -> Self {
        poles::arrange(circuit).size()
    }

    fn check(self) -> Result<usize, Flaw> {
        let ports = 1..=MAX_PORT_BITS;
        let poles = self
            .gates
            .saturating_add(self.inputs)
            .saturating_add(self.outputs);
        if ports.contains(&self.inputs) && ports.contains(&self.outputs) && poles <= MAX_POLES {
            return Ok(poles);
        }
        Err(Flaw::whole(format!(
            "{self} is beyond the limits: 1 to {MAX_PORT_BITS} inputs and outputs, and {MAX_POLES} in all"
        )))
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "--inputs {} --gates {} --outputs {}",
            self.inputs, self.gates, self.outputs
        )
    }
}

impl Universal {
    /// The circuit depends on the size alone. It has one input and one output, in which those of
    /// the function lie in order from the lowest bit. The function's other outputs are zero.
    pub fn new(size: Size, function: &Circuit) -> Result<Self, Flaw> {
        if function.is_universal {
            return Err(Flaw::whole("the circuit is universal already"));
        }
        let (count, poles) = (size.check()?, poles::arrange(function));
        let needed = poles.size();
        if needed.inputs > size.inputs || needed.gates > size.gates || needed.outputs > size.outputs
        {
            return Err(Flaw::whole(format!("the circuit needs at least {needed}")));
        }
        let poles = poles.padded(size);
        let sources =
            |(to, pole): (usize, &poles::Pole)| pole.sources.map(|from| Some([from?, to as u32]));
        let edges: Vec<Edge> = poles
            .iter()
            .enumerate()
            .flat_map(sources)
            .flatten()
            .collect();
        let sides = split(&edges, count);

        let mut tables = Vec::from_iter(poles.iter().map(|pole| pole.table));
        for (&[from, to], _) in edges.iter().zip(&sides).filter(|(_, side)| **side) {
            // The first operand comes by the second network.
            if poles[to as usize].sources[0] == Some(from) {
                let table = &mut tables[to as usize];
                *table = *table & 0b1001 | *table >> 1 & 0b0010 | *table << 1 & 0b0100;
            }
        }
        let mut networks = Network::pair(count, &edges, &sides);
        let mut circuit = Self {
            inputs: size.inputs,
            elements: Vec::new(),
            outputs: Vec::new(),
            wires: size.inputs as Wire,
        };
        for (pole, table) in tables.into_iter().enumerate() {
            let operands = networks
                .each_mut()
                .map(|it| it.receive(pole, &mut circuit).unwrap_or(0));
            let wire = match pole < size.inputs {
                true => pole as Wire,
                false => circuit.add('U', operands, table),
            };
            let is_output = pole >= size.inputs + size.gates;
            circuit.outputs.extend(is_output.then_some(wire));
            for network in &mut networks {
                network.send(pole, (!is_output).then_some(wire), &mut circuit);
            }
        }
        circuit.prune();
        Ok(circuit)
    }

    fn add(&mut self, letter: char, operands: [Wire; 2], p: u8) -> Wire {
        let out = self.wires;
        self.wires += if letter == 'X' { 2 } else { 1 };
        self.elements.push(Element {
            letter,
            operands,
            out,
            p,
        });
        out
    }

    /// `None` is a wire that can never carry anything. A switch with one such needs no element.
    fn switch(&mut self, operands: [Option<Wire>; 2], is_crossed: bool) -> [Option<Wire>; 2] {
        let [Some(a), Some(b)] = operands else {
            return [operands[0].or(operands[1]); 2];
        };
        let out = self.add('X', [a, b], is_crossed.into());
        [Some(out), Some(out + 1)]
    }

    /// Drops what leads to no output, whatever the programming.
    fn prune(&mut self) {
        let mut is_read = vec![false; self.wires as usize];
        self.outputs
            .iter()
            .for_each(|&wire| is_read[wire as usize] = true);
        self.elements.reverse();
        self.elements.retain_mut(|it| {
            let is_switch = it.letter == 'X';
            match (
                is_read[it.out as usize],
                is_switch && is_read[it.out as usize + 1],
            ) {
                (false, false) => return false,
                (true, false) if is_switch => (it.letter, it.p) = ('Y', it.p ^ 1),
                (false, true) => (it.letter, it.out) = ('Y', it.out + 1),
                _ => {}
            }
            it.operands
                .iter()
                .for_each(|&wire| is_read[wire as usize] = true);
            true
        });
        self.elements.reverse();
    }

    /// The public file.
    pub fn circuit(&self) -> String {
        let list = |wires: &mut dyn Iterator<Item = Wire>| {
            String::from_iter(wires.map(|it| format!(" {it}")))
        };
        let mut text = format!("C{}\n", list(&mut (0..self.inputs as Wire)));
        for Element {
            letter,
            operands: [a, b],
            out,
            ..
        } in &self.elements
        {
            let _ = match letter {
                'X' => writeln!(text, "X {a} {b} {out} {}", out + 1),
                _ => writeln!(text, "{letter} {a} {b} {out}"),
            };
        }
        text + "O" + &list(&mut self.outputs.iter().copied()) + "\n"
    }

    /// The secret file. Each table has two digits, so that the length tells nothing.
    pub fn programming(&self) -> String {
        let mut text = String::new();
        for Element { letter, p, .. } in &self.elements {
            let _ = writeln!(text, "{p:00$}", if *letter == 'U' { 2 } else { 1 });
        }
        text
    }
}
