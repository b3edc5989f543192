//! Prints the nanoseconds that a gate takes in a plain native loop, for the benchmark to compare.
//!
//! The circuit is in memory and is run again and again, so it stays in the cache and its branches
//! are learnt. Nothing is hashed.

use std::hint::black_box;
use std::time::Instant;

use eval_circuit::{NO_WIRE, Op};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: plain CIRCUIT")?;
    let mut gates = eval_formats::read(std::fs::File::open(path)?)?.gates;
    for gate in gates.iter_mut().filter(|gate| gate.b == NO_WIRE) {
        gate.b = gate.a;
    }
    let last = gates
        .iter()
        .map(|gate| gate.a.max(gate.b).max(gate.out))
        .max();
    let mut wires = vec![0u64; last.ok_or("it has no gates")? as usize + 1];
    let rounds = 50_000_000 / gates.len() + 1;
    let start = Instant::now();
    for _ in 0..rounds {
        let wires = black_box(&mut wires[..]);
        for gate in &gates {
            let (a, b) = (wires[gate.a as usize], wires[gate.b as usize]);
            wires[gate.out as usize] = match gate.op {
                Op::XOR => a ^ b,
                Op::AND => a & b,
                _ => !a,
            };
        }
    }
    println!(
        "{:.3}",
        start.elapsed().as_secs_f64() * 1e9 / (rounds * gates.len()) as f64
    );
    Ok(())
}
