//! Makes gates, and arithmetic out of them. Numbers have their lowest bit first.

use super::Outcome;
use crate::{Gate, NO_WIRE, Op, Wire};

const MAX_GATES: usize = 1 << 20;
/// A step is a token that is read, or a bit that is made or copied.
const MAX_STEPS: usize = 1 << 23;

pub(super) type Bit = Wire;
pub(super) const FALSE: Bit = 0;
pub(super) const TRUE: Bit = 1;

/// What a constant decides makes no gate.
#[derive(Default)]
pub(super) struct Logic {
    gates: Vec<Gate>,
    wires: Wire,
    steps: usize,
    /// A gate has been dropped.
    is_full: bool,
}

impl Logic {
    pub(super) fn new() -> Self {
        let mut logic = Self::default();
        for op in [Op::FALSE, Op::TRUE] {
            logic.push(op, NO_WIRE, NO_WIRE);
        }
        logic
    }

    pub(super) fn into_gates(self) -> Vec<Gate> {
        self.gates
    }

    /// This is where the limits are enforced, so one operator's work may pass them.
    pub(super) fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.steps += steps;
        if self.is_full {
            Err(format!("the program makes over {MAX_GATES} gates"))
        } else if self.steps > MAX_STEPS {
            Err(format!(
                "the program takes over {MAX_STEPS} steps to compile"
            ))
        } else {
            Ok(())
        }
    }

    pub(super) fn wire(&mut self) -> Bit {
        self.steps += 1;
        self.wires += 1;
        self.wires - 1
    }

    fn push(&mut self, op: Op, a: Bit, b: Bit) -> Bit {
        let out = self.wire();
        self.is_full = self.gates.len() == MAX_GATES;
        if !self.is_full {
            self.gates.push(Gate { op, a, b, out });
        }
        out
    }

    pub(super) fn gate(&mut self, op: Op, a: Bit, b: Bit) -> Bit {
        let (free, results) = match (a, b) {
            (FALSE | TRUE, _) => (b, [false, true].map(|b| op.apply(a == TRUE, b))),
            (_, FALSE | TRUE) => (a, [false, true].map(|a| op.apply(a, b == TRUE))),
            _ if a == b => (a, [false, true].map(|a| op.apply(a, a))),
            _ => return self.push(op, a, b),
        };
        self.steps += 1;
        match (results, free) {
            (_, FALSE | TRUE) => results[free as usize].into(),
            ([false, true], _) => free,
            ([true, false], _) => self.push(Op::NOT_A, free, NO_WIRE),
            ([both, _], _) => both.into(),
        }
    }

    pub(super) fn not(&mut self, bit: Bit) -> Bit {
        self.gate(Op::XOR, bit, TRUE)
    }

    pub(super) fn bitwise(&mut self, op: Op, a: &[Bit], b: &[Bit]) -> Vec<Bit> {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| self.gate(op, a, b))
            .collect()
    }

    pub(super) fn any(&mut self, bits: &[Bit]) -> Bit {
        bits.iter()
            .fold(FALSE, |any, &bit| self.gate(Op::OR, any, bit))
    }

    fn choose_bit(&mut self, condition: Bit, yes: Bit, no: Bit) -> Bit {
        self.steps += 1;
        match condition {
            TRUE => yes,
            FALSE => no,
            _ => {
                let difference = self.gate(Op::XOR, yes, no);
                let change = self.gate(Op::AND, condition, difference);
                self.gate(Op::XOR, no, change)
            }
        }
    }

    pub(super) fn choose(&mut self, condition: Bit, yes: &[Bit], no: &[Bit]) -> Vec<Bit> {
        let pairs = yes.iter().zip(no);
        pairs
            .map(|(&yes, &no)| self.choose_bit(condition, yes, no))
            .collect()
    }

    /// Gives a+b and the carry, or a-b and whether a is at least b.
    pub(super) fn add(&mut self, a: &[Bit], b: &[Bit], subtracts: bool) -> (Vec<Bit>, Bit) {
        let (unlike, generates) = match subtracts {
            true => (Op(0b1001), Op(0b0100)),
            false => (Op::XOR, Op::AND),
        };
        let mut carry = subtracts.into();
        let sum = a.iter().zip(b).map(|(&a, &b)| {
            let (half, made) = (self.gate(unlike, a, b), self.gate(generates, a, b));
            let (sum, passed) = (
                self.gate(Op::XOR, half, carry),
                self.gate(Op::AND, half, carry),
            );
            carry = self.gate(Op::OR, made, passed);
            sum
        });
        (sum.collect(), carry)
    }

    pub(super) fn negate_if(&mut self, condition: Bit, a: &[Bit]) -> Vec<Bit> {
        let negated = self.add(&vec![FALSE; a.len()], a, true).0;
        self.choose(condition, &negated, a)
    }

    pub(super) fn less(&mut self, a: &[Bit], b: &[Bit], is_signed: bool) -> Bit {
        // The highest bit in which they differ decides.
        (0..a.len()).fold(FALSE, |less, at| {
            let differs = self.gate(Op::XOR, a[at], b[at]);
            let is_sign = is_signed && at + 1 == a.len();
            self.choose_bit(differs, if is_sign { a[at] } else { b[at] }, less)
        })
    }

    pub(super) fn multiply(&mut self, a: &[Bit], b: &[Bit]) -> Vec<Bit> {
        let mut product = vec![FALSE; a.len()];
        for (at, &bit) in b.iter().enumerate() {
            let row = self.bitwise(Op::AND, a, &vec![bit; a.len() - at]);
            let sum = self.add(&product[at..], &row, false).0;
            product[at..].copy_from_slice(&sum);
        }
        product
    }

    /// The quotient, which is rounded towards zero, and the remainder. With b zero, all ones and a.
    pub(super) fn divide(&mut self, a: &[Bit], b: &[Bit], is_signed: bool) -> [Vec<Bit>; 2] {
        let width = a.len();
        if is_signed {
            let signs = [a[width - 1], b[width - 1]];
            let sizes = [self.negate_if(signs[0], a), self.negate_if(signs[1], b)];
            let [quotient, rest] = self.divide(&sizes[0], &sizes[1], false);
            let (differ, divides) = (self.gate(Op::XOR, signs[0], signs[1]), self.any(b));
            let is_negative = self.gate(Op::AND, differ, divides);
            return [
                self.negate_if(is_negative, &quotient),
                self.negate_if(signs[0], &rest),
            ];
        }
        let (mut quotient, mut rest) = (vec![FALSE; width], vec![FALSE; width]);
        for at in (0..width).rev() {
            // The rest is at most the bits of a so far, so it loses none here.
            rest.rotate_right(1);
            rest[0] = a[at];
            let (smaller, fits) = self.add(&rest, b, true);
            let used = width - at;
            let chosen = self.choose(fits, &smaller[..used], &rest);
            rest[..used].copy_from_slice(&chosen);
            quotient[at] = fits;
        }
        [quotient, rest]
    }

    /// To the right if there is a bit to fill with, and otherwise to the left.
    pub(super) fn shift(&mut self, a: &[Bit], amount: &[Bit], fill: Option<Bit>) -> Vec<Bit> {
        let mut bits = a.to_vec();
        for (power, &is_set) in amount.iter().enumerate().filter(|(_, bit)| **bit != FALSE) {
            let by = (1 << power.min(8)).min(bits.len());
            let moved = match fill {
                Some(fill) => [&bits[by..], &vec![fill; by]].concat(),
                None => [&vec![FALSE; by], &bits[..bits.len() - by]].concat(),
            };
            bits = self.choose(is_set, &moved, &bits);
        }
        bits
    }
}
