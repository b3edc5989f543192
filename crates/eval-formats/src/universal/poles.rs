//! Turns a circuit into a row of poles, none of which is read more than twice.

use std::collections::HashMap;

use eval_circuit::{Circuit, Op, Wire};

use super::Size;

/// An input, a gate or an output. Its sources are earlier poles, and differ.
#[derive(Clone, Copy, Default)]
pub(super) struct Pole {
    pub(super) sources: [Option<u32>; 2],
    pub(super) table: u8,
}

/// The inputs, then the gates, then the outputs.
pub(super) struct Poles {
    all: Vec<Pole>,
    inputs: usize,
    outputs: usize,
}

/// A pole or, with none, zero; and whether it is inverted.
type Literal = (Option<u32>, bool);

pub(super) fn arrange(circuit: &Circuit) -> Poles {
    let mut poles = without_inverters(circuit);
    poles.limit_readers();
    poles
}

/// Folds each gate that depends on fewer than two poles into those that read it.
fn without_inverters(circuit: &Circuit) -> Poles {
    let mut literals: HashMap<Wire, Literal> = HashMap::new();
    let mut all = Vec::new();
    let mut push = |pole| {
        all.push(pole);
        Some(all.len() as u32 - 1)
    };
    for &wire in circuit.inputs.iter().flat_map(|port| &port.wires) {
        literals.insert(wire, (push(Pole::default()), false));
    }
    let inputs = literals.len();
    for gate in &circuit.gates {
        let [a, b] = [gate.a, gate.b].map(|wire| literals.get(&wire).copied().unwrap_or_default());
        let result = |x: bool, y: bool| {
            let y = if a.0 == b.0 { x } else { y };
            gate.op
                .apply((x && a.0.is_some()) != a.1, (y && b.0.is_some()) != b.1)
        };
        let table = (0..4).fold(0, |table, at| {
            table | u8::from(result(at & 2 != 0, at & 1 != 0)) << at
        });
        let literal = match table {
            0b0000 | 0b1111 => (None, table & 1 == 1),
            0b1100 | 0b0011 => (a.0, table & 1 == 1),
            0b1010 | 0b0101 => (b.0, table & 1 == 1),
            _ => (
                push(Pole {
                    sources: [a.0, b.0],
                    table,
                }),
                false,
            ),
        };
        literals.insert(gate.out, literal);
    }
    let mut outputs = 0;
    for wire in circuit.outputs.iter().flat_map(|port| &port.wires) {
        let (source, is_inverted) = literals.get(wire).copied().unwrap_or_default();
        let table = source.map_or(Op::FALSE, |_| Op::A).0 ^ if is_inverted { 15 } else { 0 };
        push(Pole {
            sources: [source, None],
            table,
        });
        outputs += 1;
    }
    Poles {
        all,
        inputs,
        outputs,
    }
}

impl Poles {
    pub(super) fn size(&self) -> Size {
        Size {
            inputs: self.inputs,
            gates: self.all.len() - self.inputs - self.outputs,
            outputs: self.outputs,
        }
    }

    /// Drops the gates that lead nowhere, and adds a chain of copies where a pole has many readers.
    fn limit_readers(&mut self) {
        let first_output = self.all.len() - self.outputs;
        let mut readers = vec![0u32; self.all.len()];
        for (at, pole) in self.all.iter().enumerate().rev() {
            if at >= first_output || readers[at] > 0 {
                pole.sources
                    .iter()
                    .flatten()
                    .for_each(|&source| readers[source as usize] += 1);
            }
        }
        // For each old pole, the new one that has its value, and whether that has been read.
        let mut carriers = vec![(0, false); self.all.len()];
        let (mut all, mut outputs) = (Vec::new(), Vec::new());
        for (at, &(mut pole)) in self.all.iter().enumerate() {
            if (self.inputs..first_output).contains(&at) && readers[at] == 0 {
                continue;
            }
            for source in pole.sources.iter_mut().flatten() {
                let (left, (carrier, is_read)) = (
                    &mut readers[*source as usize],
                    &mut carriers[*source as usize],
                );
                if *is_read && *left > 1 {
                    all.push(Pole {
                        sources: [Some(*carrier), None],
                        table: Op::A.0,
                    });
                    *carrier = all.len() as u32 - 1;
                }
                (*source, *is_read, *left) = (*carrier, true, *left - 1);
            }
            carriers[at].0 = all.len() as u32;
            if at < first_output {
                &mut all
            } else {
                &mut outputs
            }
            .push(pole);
        }
        all.append(&mut outputs);
        self.all = all;
    }

    /// With idle poles after those of each kind.
    pub(super) fn padded(mut self, size: Size) -> Vec<Pole> {
        let own = self.size();
        let sources = self
            .all
            .iter_mut()
            .flat_map(|pole| pole.sources.iter_mut().flatten());
        for source in sources.filter(|source| **source as usize >= own.inputs) {
            *source += (size.inputs - own.inputs) as u32;
        }
        let (mut rest, mut padded) = (&self.all[..], Vec::new());
        for (have, want) in [
            (own.inputs, size.inputs),
            (own.gates, size.gates),
            (own.outputs, size.outputs),
        ] {
            padded.extend(rest.split_off(..have).unwrap_or_default());
            padded.resize(padded.len() + want - have, Pole::default());
        }
        padded
    }
}
