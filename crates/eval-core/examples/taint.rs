//! Runs whole jobs with their secrets marked as undefined, from the inputs' text to the outputs'.
//! Valgrind then reports each branch and each address that depends on one.
//!
//! ```sh
//! valgrind --error-exitcode=9 taint [branch | address]
//! ```
//!
//! An argument plants that kind of leak in what comes out.

use std::hint::black_box;

use eval_circuit::secret::{self, Parsed};
use eval_circuit::{Circuit, Gate, Hash, Op, Plan, Port, language};
use eval_core::protocol::{Reply, Request};
use eval_core::testing::{self, Bench};

const PROGRAM: &str = "input a: u32; input b: u32; output o = a > b ? a / b : a * b >> a as u3;";

const IS_RUNNING: usize = 0x1001;
const MAKE_UNDEFINED: usize = 0x4d43_0001;
const MAKE_DEFINED: usize = 0x4d43_0002;

/// A client request, as `valgrind.h` defines it. Without valgrind it does nothing, and gives 0.
#[allow(unsafe_code, reason = "valgrind listens for these instructions")]
fn ask_valgrind<T: ?Sized>(request: usize, about: &mut T) -> usize {
    let len = size_of_val(about);
    let arguments = [
        request,
        std::ptr::from_mut(about).cast::<u8>().expose_provenance(),
        len,
        0,
        0,
        0,
    ];
    let mut answer = 0;
    // SAFETY: the rotations add up to none, and only the flags change.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") answer,
        );
    }
    answer
}

/// Only whether the text is valid becomes known.
fn read_secretly(text: &str, read: impl Fn(&[u8]) -> Parsed) -> Vec<u8> {
    let mut text = text.as_bytes().to_vec();
    ask_valgrind(MAKE_UNDEFINED, &mut text[..]);
    let mut parsed = read(&text);
    ask_valgrind(MAKE_DEFINED, &mut parsed.faults);
    assert_eq!(parsed.faults, 0);
    parsed.bytes.to_vec()
}

/// Two parties run a circuit whose output has 32 bits. It gives the last instance's.
fn play(
    bench: &mut Bench,
    circuit: Hash,
    roles: &[&str],
    batch: usize,
    inputs: [Vec<u8>; 2],
) -> String {
    let mut job = testing::join(circuit, roles);
    job.terms.batch = batch as u16;
    for party in [1, 2] {
        bench.send(party, &Request::Join(job.clone()), &[]);
    }
    for (party, values) in (1..).zip(&inputs) {
        bench.send(party, &Request::Inputs, values);
    }
    let Some((Reply::Outputs(_), values)) = bench.last(1) else {
        panic!("the job has failed");
    };
    let mut text = secret::write_hex(&values[4 * (batch - 1)..], 32);
    match std::env::args().nth(1).as_deref() {
        Some("branch") if text[7] == b'0' => println!("a multiple of 16"),
        Some("address") => _ = black_box(black_box(&[0u8; 256])[usize::from(text[7])]),
        _ => {}
    }
    ask_valgrind(MAKE_DEFINED, &mut text[..]);
    String::from_utf8_lossy(&text).into()
}

/// Each of 32 bits passes a switch, a selection and a table, in so many copies side by side.
fn universal(copies: u32) -> Circuit {
    let gate = |op, a, b, out| Gate { op, a, b, out };
    let (lanes, mut gates) = (0..32 * copies, Vec::new());
    for at in lanes.clone() {
        let (a, b, out) = (at % 32, (at + 1) % 32, 32 + 4 * at);
        gates.extend([
            gate(Op::SWITCH_FIRST, a, b, out),
            gate(Op::SWITCH_SECOND, a, b, out + 1),
        ]);
    }
    for out in lanes.map(|at| 32 + 4 * at) {
        gates.extend([
            gate(Op::SELECT, out, out + 1, out + 2),
            gate(Op::UNIVERSAL, out + 2, out + 1, out + 3),
        ]);
    }
    let port = |name: &str, wires| Port {
        name: name.into(),
        wires,
    };
    Circuit {
        inputs: vec![port("data", (0..32).collect())],
        outputs: vec![port("1", (0..32).map(|at| 35 + 4 * at).collect())],
        gates,
        is_universal: true,
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if ask_valgrind(IS_RUNNING, &mut ()) == 0 {
        return Err("run this under valgrind".into());
    }
    let mut bench = Bench::default();
    let mut jobs = 0;
    for batch in [1, 64, 256] {
        let values = |text| read_secretly(text, |text| secret::read_hex(text, 32)).repeat(batch);
        // A kernel for each length of gate is chosen by the number of wires.
        let wide = format!("{PROGRAM} output wide = [a; 130] == [b; 130]; let n = [a; 130];")
            + "for i in 1..130 { n[i] = n[i - 1] + b; } output all = n;";
        let plans =
            [PROGRAM, &wide].map(|text| language::compile(text).and_then(|it| Plan::of(&it)));
        let mut circuits = vec![bench.add_program(PROGRAM)];
        for (plan, block_len) in plans.into_iter().zip([160, 256]) {
            assert_eq!(plan.as_ref().map(|it| it.head.block_len()), Ok(block_len));
            circuits.push(bench.add_plan(plan?));
        }
        for circuit in circuits {
            let inputs = [values("DeadBeef"), values("00001234")];
            let found = play(&mut bench, circuit, &["a", "b"], batch, inputs);
            assert_eq!(found, format!("{:08x}", 0xdead_beef_u32 / 0x1234));
            jobs += 1;
        }
        for (copies, block_len) in [(1, 160), (70, 256)] {
            let plan = Plan::of(&universal(copies))?;
            let (count, lanes) = (plan.head.programmed(), 32 * copies as usize);
            assert_eq!(plan.head.block_len(), block_len);
            let text = "0\n".repeat(lanes) + &"1\r\n14\r\n".repeat(lanes);
            let programming = read_secretly(&text, |text| secret::read_programming(text, count));
            let (circuit, inputs) = (bench.add_plan(plan), [values("12345678"), programming]);
            let found = play(&mut bench, circuit, &["data", "programming"], batch, inputs);
            assert_eq!(
                found,
                format!("{:08x}", 0x1234_5678 | 0x1234_5678_u32.rotate_right(1))
            );
            jobs += 1;
        }
    }
    println!("{jobs} jobs gave the right outputs");
    Ok(())
}
