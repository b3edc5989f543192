//! Circuits that others have made, against library code. They are in `../shared/data/circuits`.

use std::path::Path;

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use eval_circuit::{MAX_BATCH, Plan};

fn published(name: &str) -> Option<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/circuits");
    let text = std::fs::read(folder.join(name));
    text.inspect_err(|_| eprintln!("skipped: ../shared/data/circuits has no {name}"))
        .ok()
}

/// Runs a batch of random inputs. `expected` gets and gives numbers with their highest byte first.
fn compare(name: &str, expected: impl Fn(&[Vec<u8>]) -> Vec<u8>) {
    let Some(text) = published(name) else {
        return;
    };
    let plan = eval_formats::read(&text[..])
        .and_then(|it| Plan::of(&it))
        .expect("a circuit");
    let (ports, mut random) = (plan.head.inputs(), fastrand::Rng::with_seed(1));
    let mut values = |len| Vec::from_iter((0..len * MAX_BATCH).map(|_| random.u8(..)));
    let inputs = Vec::from_iter(ports.iter().map(|port| values(port.bytes())));
    let outputs = plan.evaluate(
        MAX_BATCH,
        &Vec::from_iter(inputs.iter().map(|it| &it[..])),
        &[],
    );
    for instance in 0..MAX_BATCH {
        let own = |all: &[u8]| {
            let len = all.len() / MAX_BATCH;
            Vec::from_iter(all[instance * len..][..len].iter().rev().copied())
        };
        let operands = Vec::from_iter(inputs.iter().map(|all| own(all)));
        assert_eq!(
            own(&outputs[0]),
            expected(&operands),
            "{name}: {operands:x?}"
        );
    }
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.try_into().expect("its width")
}

#[test]
fn aes_agrees_with_the_library() {
    compare("bristol/aes_128.txt", |operands| {
        let mut block = array::<16>(&operands[1]).into();
        aes::Aes128::new(&array(&operands[0]).into()).encrypt_block(&mut block);
        block.to_vec()
    });
}

#[test]
fn sha_256_agrees_with_the_library() {
    compare("bristol/sha256.txt", |operands| {
        let mut state = array::<32>(&operands[1]).as_chunks().0.to_vec();
        let mut words = std::array::from_fn(|at| u32::from_be_bytes(state[at]));
        sha2::block_api::compress256(&mut words, &[array(&operands[0])]);
        state = words.map(u32::to_be_bytes).into();
        state.concat()
    });
}

#[test]
fn integer_arithmetic_agrees_with_the_cpu() {
    let number = |bytes: &[u8]| u64::from_be_bytes(array(bytes));
    compare("bristol/adder64.txt", |it| {
        number(&it[0])
            .wrapping_add(number(&it[1]))
            .to_be_bytes()
            .into()
    });
    compare("bristol/mult64.txt", |it| {
        number(&it[0])
            .wrapping_mul(number(&it[1]))
            .to_be_bytes()
            .into()
    });
    compare("bristol/neg64.txt", |it| {
        number(&it[0]).wrapping_neg().to_be_bytes().into()
    });
    compare("aby/int_div_8.aby", |it| {
        let [divisor, dividend] = array(&it[0]).map(u16::from);
        dividend
            .checked_div(divisor)
            .unwrap_or(0x1ff)
            .to_be_bytes()
            .into()
    });
}

#[test]
fn a_published_circuit_needs_no_last_line_end() {
    for name in [
        "aby/int_div_8.aby",
        "aby/fp_nostatus_add_32.aby",
        "uc/adder32_circ.txt",
    ] {
        if let Some(text) = published(name) {
            let whole = eval_formats::read(&text[..]).unwrap();
            assert!(
                eval_formats::read(text.trim_ascii_end()) == Ok(whole),
                "{name}"
            );
        }
    }
}
