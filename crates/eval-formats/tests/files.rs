//! Each format, with its faults, and random circuits against a plain evaluator.

use std::io::{Read, Seek};

use eval_circuit::secret::read_programming;
use eval_circuit::{Circuit, Flaw, Gate, Op, Plan, Port};
use eval_formats::universal::{Size, Universal};
use eval_formats::{Body, Format, Loaded, read};

const FASHION: &str = "7 13\n3 2 0 2\n2 1 4\n\n4 2 0 1 2 3 4 5 MAND\n1 1 1 6 EQ\n2 1 4 5 8 XOR\n\
    1 1 0 9 INV\n1 1 6 10 EQW\n2 1 1 3 11 AND\n1 1 0 12 EQ\n";
const OLD: &str = "2 5\n2 1   2\n\n2 1 0 2 3 XOR\n2 1 1 2 4 AND\n";
const ABY: &str = "#Statistics: \nC 2\nS 0 1 \n0 -2\n1 -3\nX\t0\t-3\t3\nA 0 1 4\nV 0 -2 5\nI 2 6\n\
    M 0 1 2 7\nDFFs:\nO 3 4 5 6 7 \n";
const UNIVERSAL: &str = "C 0 1\nX 0 1 2 3\nY 2 3 4\nU 4 3 5\nO 2 3 4 5\n";
const PROGRAM: &str = "# Doubles\ninput a: u4;\noutput o = a + a;\n";
const ALL: [&str; 5] = [FASHION, OLD, ABY, UNIVERSAL, PROGRAM];

fn plan(text: &str) -> Result<Plan, Flaw> {
    Plan::of(&read(text.as_bytes())?)
}

fn run(text: &str, inputs: &[u8], programming: &[u8]) -> Vec<u8> {
    let inputs = Vec::from_iter(inputs.chunks(1));
    let outputs = plan(text)
        .expect("a circuit")
        .evaluate(1, &inputs, programming);
    outputs.iter().map(|value| value[0]).collect()
}

#[test]
fn each_gate_does_what_its_format_says() {
    for all in 0..16 {
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| all >> at & 1);
        let expected = [a & c ^ b & d, (1 - a) | 2 | (b & d) << 2];
        assert_eq!(run(FASHION, &[all & 3, all >> 2], &[]), expected);
        assert_eq!(run(OLD, &[all & 3, c], &[]), [(a ^ c) | (b & c) << 1]);
        let chosen = if c == 1 { b } else { a };
        let expected = (1 - a) | (a & b) << 1 | a << 2 | (1 - c) << 3 | chosen << 4;
        assert_eq!(run(ABY, &[c, all & 3], &[]), [expected]);
        for p in 0..1 << 12_u16 {
            let [x, y, u] = [0, 4, 8].map(|at| (p >> at & 15_u16) as u8);
            let (f, g) = if x == 0 { (a, b) } else { (b, a) };
            let h = if y == 1 { f } else { g };
            let expected = f | g << 1 | h << 2 | (u >> (2 * h + g) & 1) << 3;
            if all < 4 {
                assert_eq!(run(UNIVERSAL, &[all], &p.to_le_bytes()), [expected]);
            }
        }
    }
}

/// Parties and sealed inputs name circuits by these, so they must never change.
#[test]
fn formats_are_told_apart_and_spacing_changes_no_hash() {
    let expected = [
        (Format::BristolFashion, 7, "1 3", "f173b956e5567c44"),
        (Format::OldBristol, 2, "1 2", "6f283bf2eee798e9"),
        (Format::Aby, 5, "C S", "6e46b8c4760893b8"),
        (Format::Universal, 3, "data", "8b3b810e3c6d5bb9"),
        (Format::Program, 2, "a", "9132807749e5d25f"),
    ];
    for (text, (format, gates, inputs, hash)) in ALL.into_iter().zip(expected) {
        let spaced = format!(
            "\u{feff}\n \t\n{}",
            text.replace(' ', "\t ").replace('\n', " \r\n\r\n")
        );
        for text in [text, &spaced, text.trim_end()] {
            let loaded = Loaded::read(text.as_bytes()).unwrap();
            let names = Vec::from_iter(loaded.head.inputs().iter().map(|port| &port.name[..]));
            assert_eq!(
                (loaded.format, loaded.gates, &names.join(" ")[..]),
                (format, gates, inputs)
            );
            assert_eq!(hex::encode(&loaded.hash[..8]), hash);
        }
    }
}

#[test]
fn a_fault_is_refused_with_its_line_and_cause() {
    let late = "\n".repeat(100_000) + "1 3\n";
    let long = format!("S 0\nO{}", " 0".repeat(3 << 20));
    for (text, line, cause) in [
        (
            "5000000000 5000000128\n2 64 64\n1 64\n",
            1,
            "claims 5000000000 gates",
        ),
        (
            "100000000 100000128\n2 64 64\n1 64\n",
            3,
            "after 0 of its 100000000 gates",
        ),
        (
            "99999999999999999999 1\n",
            1,
            "not a number of up to 18 digits",
        ),
        ("1 200000000\n1 100000000\n1 1\n", 3, "over 65536 bits"),
        ("1 3\n", 1, "ends in its header"),
        ("1 3\n2 1\n1 1\n", 2, "the number of inputs"),
        ("1 3\n2 1 1\nx 1\n", 3, "does not end with its name"),
        ("0 -2\n1 -3\ninputs: two\nS 0\n", 4, "an `O` line"),
        ("inputs: two\nS 0\n", 2, "an `O` line"),
        (&late, 100_001, "ends in its header"),
        (
            "1 4\n1 2\n1 1\n2 1 0 2 3 XOR\n",
            4,
            "wire 2 is used before it is set",
        ),
        (
            "1 3\n1 2\n1 1\n2 1 0 1 3 XOR\n",
            4,
            "not among the header's 3",
        ),
        (
            "1 4\n1 2\n1 1\n2 1 0 1 2 XOR\n",
            4,
            "wire 3 is an output, but is never set",
        ),
        ("1 3\n1 2\n1 1\n2 1 0 1 2 XO", 4, "may be truncated"),
        ("1 3\n1 2\n1 1\n2 1 0 1 2 NAND\n", 4, "`NAND` is no gate"),
        ("1 3\n1 2\n1 1\n1 1 2 2 EQ\n", 4, "`EQ` cannot have"),
        ("1 3\n1 2\n1 1\n2 1 0 2 XOR\n", 4, "as many wires"),
        (
            "1 3\n1 2\n1 1\n1 1 0 2 INV\n\n1 1 0 2 INV\n",
            6,
            "the file has not",
        ),
        (
            "S 0 1\n\nA 0 2 3\nO 3\n",
            3,
            "wire 2 is used before it is set",
        ),
        ("S 0 1\nC 1\n", 2, "already set"),
        ("S 0 1\nS 2\n", 2, "already an input"),
        ("S 0 1\nA 0 1 4294967296\n", 2, "is not from"),
        ("S 0 1\nA 0 1 2\n", 2, "truncated"),
        ("S 0 1\nD 0 1 2\n", 2, "`D` starts no line"),
        ("S 0 1\nA 0 \x1b 2\n", 2, "`\\x1b` is not a number"),
        ("C 0 1\nU 0 1 2\nA 0 1 3\n", 3, "mixes"),
        ("C 0 1\nX 0 1 1 0\n", 2, "both reads and sets"),
        ("S 0\rO 0\r", 1, "CR alone"),
        ("Dear reader\n", 1, "no circuit in a known format"),
        ("", 1, "no circuit in a known format"),
        (&long, 2, "over 4 MiB"),
    ] {
        let flaw = Loaded::read(text.as_bytes()).err().unwrap();
        assert!(
            flaw.line == Some(line) && flaw.cause.contains(cause),
            "{cause}: {flaw}"
        );
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let chain = "C 0 1\nX 0 1 2 3\nY 2 3 14\nU 2 3 15\nO 14 15\n";
    for text in [FASHION, OLD, ABY, chain, PROGRAM] {
        for len in 0..text.trim_end().len() {
            assert!(plan(&text[..len]).is_err(), "{}", &text[..len]);
        }
    }
}

#[test]
fn damaged_files_are_read_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    for text in ALL.repeat(2000) {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, other) = (
                random.usize(..bytes.len()),
                bytes[random.usize(..bytes.len())],
            );
            match random.u8(..4) {
                0 => _ = bytes.remove(at),
                1 => bytes.insert(at, other),
                2 => bytes[at] = other,
                _ => bytes[at] = random.u8(..),
            }
        }
        eval_formats::fuzz(&bytes);
    }
}

/// It has any table, and sets some wires again.
fn random_circuit(random: &mut fastrand::Rng, count: usize) -> Circuit {
    let (inputs, outputs) = (random.u32(1..=8), random.usize(1..=8));
    let mut wires = inputs;
    let mut gate = |_| {
        let (op, a, b) = (
            Op(random.u8(..16)),
            random.u32(..wires),
            wires - 1 - random.u32(..wires.min(6)),
        );
        let out = if random.u8(..8) == 0 {
            random.u32(..wires)
        } else {
            wires
        };
        wires = wires.max(out + 1);
        Gate { op, a, b, out }
    };
    let gates = (0..count).map(&mut gate).collect();
    let port = |wires| {
        vec![Port {
            name: "1".into(),
            wires,
        }]
    };
    Circuit {
        inputs: port((0..inputs).collect()),
        outputs: port(
            (0..outputs)
                .map(|_| wires - 1 - random.u32(..wires.min(12)))
                .collect(),
        ),
        gates,
        is_universal: false,
    }
}

fn plainly(circuit: &Circuit, input: u8) -> u8 {
    let mut wires = vec![false; 8 + circuit.gates.len()];
    (0..8).for_each(|at| wires[at] = input >> at & 1 == 1);
    for gate in &circuit.gates {
        wires[gate.out as usize] = gate
            .op
            .apply(wires[gate.a as usize], wires[gate.b as usize]);
    }
    circuit.outputs[0]
        .wires
        .iter()
        .rfold(0, |sum, &wire| sum << 1 | u8::from(wires[wire as usize]))
}

#[test]
fn every_size_of_batch_and_of_gate_agrees_with_a_plain_evaluator() {
    let (mut random, mut block_lens) = (fastrand::Rng::with_seed(2), Vec::new());
    for gates in [0, 1, 31, 32, 33, 500, 40_000] {
        let circuit = random_circuit(&mut random, gates);
        let plan = Plan::of(&circuit).unwrap();
        block_lens.push(plan.head.block_len());
        for batch in [1, 2, 64, 65, 256] {
            let inputs = Vec::from_iter((0..batch).map(|_| random.u8(..)));
            let expected = Vec::from_iter(inputs.iter().map(|&input| plainly(&circuit, input)));
            assert_eq!(*plan.evaluate(batch, &[&inputs], &[])[0], expected);
        }
    }
    assert_eq!(block_lens[5..], [160, 256]);
}

#[test]
fn a_programmed_universal_circuit_computes_the_same_and_shows_only_its_size() {
    let mut random = fastrand::Rng::with_seed(3);
    let inputs = Vec::from_iter(0..=255);
    for gates in (0..300).chain([5000]) {
        let circuit = random_circuit(&mut random, gates);
        let least = Size::of(&circuit);
        let size = match random.bool() {
            true => least,
            false => Size {
                inputs: 8,
                gates: least.gates + random.usize(..20),
                outputs: 8,
            },
        };
        let universal = Universal::new(size, &circuit).unwrap();
        let blank = Universal::new(size, &Circuit::default()).unwrap();
        assert_eq!(universal.circuit(), blank.circuit());
        assert_eq!(universal.programming().len(), blank.programming().len());

        let plan = plan(&universal.circuit()).unwrap();
        let programming =
            read_programming(universal.programming().as_bytes(), plan.head.programmed());
        assert_eq!(programming.faults, 0);
        let expected = Vec::from_iter(inputs.iter().map(|&input| plainly(&circuit, input)));
        assert_eq!(
            *plan.evaluate(256, &[&inputs], &programming.bytes)[0],
            expected,
            "{gates}"
        );
        if let Some(gates) = least.gates.checked_sub(1) {
            let flaw = Universal::new(Size { gates, ..least }, &circuit)
                .err()
                .unwrap();
            assert!(flaw.cause.contains(&format!("--gates {}", least.gates)));
        }
    }
}

#[test]
fn a_long_circuit_keeps_few_wires_and_loads_as_it_would_in_memory() {
    let mut text = String::from("S 0 1 2\n");
    for at in 0..150_000 {
        text += &format!("{} {at} {} {}\n", ["X", "A"][at % 2], at + 2, at + 3);
    }
    text += "O 150002\n";
    let (loaded, expected) = (Loaded::read(text.as_bytes()).unwrap(), plan(&text).unwrap());
    let (Body::Gates(mut file), mut body) = (loaded.body, Vec::new()) else {
        panic!("it is no program");
    };
    file.rewind()
        .and_then(|()| file.read_to_end(&mut body))
        .unwrap();
    assert_eq!(loaded.head.slots(), 4 + 256);
    assert!(loaded.head == expected.head && body == expected.body);
}
