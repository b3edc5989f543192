use eval_circuit::{Circuit, Gate, Op, Plan, Port, language};

use crate::frame;
use crate::link::{Answer, MAX_PARTIES, ToEnclave, ToHost};
use crate::protocol::{InputId, Join, Reply, Request, Seal};
use crate::testing::{self, Bench, join};

const TEXT: &str = "input a: u8; input b: u8; output sum = a + b; output less = a < b;";

fn plan(text: &str) -> Plan {
    Plan::of(&language::compile(text).unwrap()).unwrap()
}

fn streamed() -> (Bench, Join) {
    let mut bench = Bench::default();
    let job = join(bench.add_plan(plan(TEXT)), &["a", "b"]);
    (bench, job)
}

fn enter(bench: &mut Bench, party: u8, job: &Join) {
    bench.send(party, &Request::Join(job.clone()), &[]);
}

/// Each of these parties joins, and then each gives its inputs.
fn play(bench: &mut Bench, job: &Join, inputs: &[(u8, &[u8])]) {
    for &(party, _) in inputs {
        enter(bench, party, job);
    }
    for &(party, values) in inputs {
        bench.send(party, &Request::Inputs, values);
    }
}

fn outputs(bench: &mut Bench, party: u8) -> Vec<u8> {
    match bench.last(party) {
        Some((Reply::Outputs(_), values)) => values,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_refused(bench: &mut Bench, parties: &[u64], cause: &str) {
    for party in parties {
        let replies = bench.replies.remove(party).unwrap_or_default();
        let ending = replies
            .iter()
            .find(|(reply, _)| !matches!(reply, Reply::Ready(_)));
        let is_refused = matches!(ending, Some((Reply::Refused(text), _)) if text.contains(cause));
        assert!(is_refused, "{party}, {cause}: {replies:?}");
        let mut sent = Vec::new();
        ending.inspect(|(reply, padding)| frame::put(&mut sent, reply, padding));
        assert_eq!(sent.len(), 512);
    }
}

fn grant(job: &mut Join, output: &str, role: &str) {
    job.terms
        .outputs
        .entry(output.into())
        .or_default()
        .insert(role.into());
}

#[test]
fn each_party_gets_just_the_outputs_that_are_named_for_it() {
    let (mut bench, job) = streamed();
    let mut job = join(job.circuit, &["a", "b", "judge"]);
    play(&mut bench, &job, &[(1, &[3]), (2, &[4]), (3, &[])]);
    assert_eq!(
        [1, 2, 3].map(|party| outputs(&mut bench, party)),
        [[7, 1]; 3]
    );

    grant(&mut job, "sum", "a");
    grant(&mut job, "less", "judge");
    job.terms.batch = 2;
    play(&mut bench, &job, &[(1, &[3, 9]), (2, &[4, 2]), (3, &[])]);
    let found = [1, 2, 3].map(|party| outputs(&mut bench, party));
    assert_eq!(found, [&[7, 11][..], &[], &[1, 0]]);
}

#[test]
fn nobody_is_asked_for_inputs_until_all_agree() {
    let changes: [(fn(&mut Join), _); 5] = [
        (|job| job.circuit[0] ^= 1, "the circuit's hash"),
        (
            |job| job.terms = join(job.circuit, &["b", "a"]).terms,
            "the roles",
        ),
        (|job| grant(job, "sum", "b"), "who gets which output"),
        (|job| job.terms.batch = 2, "the size of the batch"),
        (
            |job| job.sealed = [InputId([0; 16])].into(),
            "the sealed inputs",
        ),
    ];
    for (change, what) in changes {
        let (mut bench, mut job) = streamed();
        enter(&mut bench, 1, &job);
        assert_eq!(bench.last(1), None);
        change(&mut job);
        enter(&mut bench, 2, &job);
        assert_eq!(bench.replies[&1].len(), 1);
        assert_refused(&mut bench, &[1, 2], &format!("differ on {what}"));
    }
}

#[test]
fn terms_have_to_fit_the_circuit() {
    let changes: [(fn(&mut Join), _); 6] = [
        (|job| job.circuit[0] ^= 1, "no circuit with the hash"),
        (
            |job| _ = job.terms.roles.remove("b"),
            "no party has the role `b`",
        ),
        (|job| grant(job, "product", "a"), "no output `product`"),
        (|job| grant(job, "sum", "c"), "no party's role"),
        (|job| job.terms.batch = 257, "from 1 to 256"),
        (|job| job.name = "a\nb".into(), "a name has to be"),
    ];
    for (change, cause) in changes {
        let (mut bench, mut job) = streamed();
        change(&mut job);
        enter(&mut bench, 1, &job);
        assert_refused(&mut bench, &[1], cause);
    }
}

#[test]
fn a_stranger_can_neither_join_nor_end_a_job() {
    let (mut bench, job) = streamed();
    enter(&mut bench, 1, &job);
    enter(&mut bench, 9, &job);
    assert_refused(&mut bench, &[9], "is not invited");
    let mut own = job.clone();
    own.terms.roles.insert("b".into(), [9; 32]);
    enter(&mut bench, 9, &own);
    bench.leave(9);
    assert_eq!(bench.last(1), None);
    enter(&mut bench, 2, &job);
    bench.send(1, &Request::Inputs, &[1]);
    bench.send(2, &Request::Inputs, &[1]);
    assert_eq!(outputs(&mut bench, 1), [2, 0]);
}

#[test]
fn a_party_that_leaves_or_errs_ends_the_job_for_all() {
    let deeds: [(fn(&mut Bench), _); 5] = [
        (|bench| bench.leave(1), "`a` has left"),
        (
            |bench| bench.send(1, &Request::Inputs, &[1]),
            "`a` has sent its inputs out of turn",
        ),
        (
            |bench| enter(bench, 1, &Join::default()),
            "`a` has sent a message out of turn",
        ),
        (
            |bench| bench.send(2, &Request::Inputs, &[1, 2]),
            "`b` has given an input of the wrong width",
        ),
        (|bench| bench.set_time(11), "in 10 s, `b` gave no inputs"),
    ];
    for (deed, cause) in deeds {
        let (mut bench, job) = streamed();
        enter(&mut bench, 2, &job);
        play(&mut bench, &job, &[(1, &[3])]);
        deed(&mut bench);
        assert_refused(&mut bench, &[1, 2], cause);
    }
    let (mut bench, job) = streamed();
    enter(&mut bench, 2, &job);
    bench.set_time(100);
    assert_eq!(bench.last(2), None);
    bench.set_time(101);
    assert_refused(&mut bench, &[2], "in 100 s, `a` did not join");
}

#[test]
fn no_change_to_the_streamed_circuit_gives_an_output() {
    let honest = plan(TEXT);
    for at in 0..honest.body.len() {
        let (mut bench, job) = streamed();
        bench.plans.get_mut(&job.circuit).unwrap().body[at] ^= 1 << (at % 8);
        play(&mut bench, &job, &[(1, &[3]), (2, &[4])]);
        assert_refused(&mut bench, &[1, 2], "a different hash");
    }
    let (mut bench, job) = streamed();
    bench
        .plans
        .get_mut(&job.circuit)
        .unwrap()
        .body
        .truncate(160);
    play(&mut bench, &job, &[(1, &[3]), (2, &[4])]);
    bench.set_time(11);
    assert_refused(&mut bench, &[1, 2], "passed its limit of 10 s");
}

#[test]
fn a_false_head_or_program_is_found_before_any_input_is_sent() {
    let (mut bench, job) = streamed();
    let leaky = TEXT.replace("a + b", "a");
    bench.plans.insert(job.circuit, plan(&leaky));
    enter(&mut bench, 1, &job);
    assert_refused(&mut bench, &[1], "a different hash");

    let job = join(bench.add_program(TEXT), &["a", "b"]);
    play(&mut bench, &job, &[(1, &[3]), (2, &[4])]);
    assert_eq!(outputs(&mut bench, 1), [7, 1]);
    bench.programs.insert(job.circuit, leaky);
    enter(&mut bench, 1, &job);
    assert_refused(&mut bench, &[1], "a different hash");
}

#[test]
fn only_the_datas_owner_gets_a_universal_circuits_output() {
    let port = |name: &str, wires: &[u32]| Port {
        name: name.into(),
        wires: wires.into(),
    };
    let (op, a, b, out) = (Op::UNIVERSAL, 0, 1, 2);
    let circuit = Circuit {
        inputs: vec![port("data", &[0, 1])],
        outputs: vec![port("1", &[2])],
        gates: vec![Gate { op, a, b, out }],
        is_universal: true,
    };
    let mut bench = Bench::default();
    let mut job = join(
        bench.add_plan(Plan::of(&circuit).unwrap()),
        &["data", "programming"],
    );
    job.terms.batch = 4;
    play(&mut bench, &job, &[(1, &[0, 1, 2, 3]), (2, &[0b0100])]);
    assert_eq!(
        [1, 2].map(|party| outputs(&mut bench, party)),
        [&[0, 1, 0, 0][..], &[]]
    );
    grant(&mut job, "1", "programming");
    enter(&mut bench, 2, &job);
    assert_refused(&mut bench, &[2], "only `data` may");
}

fn seal(bench: &mut Bench, job: &Join, others: &[[u8; 32]]) -> InputId {
    let seal = Seal {
        circuits: [&[job.circuit], others].concat(),
        terms: job.terms.clone(),
        trusts_signer: false,
    };
    bench.send(1, &Request::Seal(seal), &[]);
    bench.send(1, &Request::Inputs, &[40]);
    match bench.last(1) {
        Some((Reply::Sealed(id), _)) => id,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_sealed_input_serves_again_with_or_without_its_owner() {
    let (mut bench, mut job) = streamed();
    let other = bench.add_program("input a: u8; input b: u8; output sum = a ^ b;");
    job.sealed = [seal(&mut bench, &job, &[])].into();
    play(&mut bench, &job, &[(1, &[]), (2, &[2])]);
    assert_eq!(outputs(&mut bench, 1), [42, 0]);

    grant(&mut job, "sum", "b");
    job.sealed = [seal(&mut bench, &job, &[other])].into();
    for (circuit, sum) in [(job.circuit, 48), (other, 32), (other, 32)] {
        play(
            &mut bench,
            &Join {
                circuit,
                ..job.clone()
            },
            &[(2, &[8])],
        );
        assert_eq!(outputs(&mut bench, 2), [sum]);
    }
    enter(&mut bench, 1, &job);
    assert_refused(&mut bench, &[1], "nothing to give or to get");
}

#[test]
fn a_sealed_input_serves_only_what_its_owner_has_named() {
    let (mut bench, mut job) = streamed();
    let copy = bench.add_program("input a: u8; input b: u8; output sum = a;");
    let narrow = bench.add_program("input a: u1; input b: u8; output sum = a;");
    let [first, second] = [(); 2].map(|()| seal(&mut bench, &job, &[narrow]));
    job.sealed = [first].into();
    type Change<'a> = &'a dyn Fn(&mut Join);
    let changes: [(Change, _); 6] = [
        (&|job| job.circuit = copy, "not left for this circuit"),
        (&|job| job.circuit = narrow, "another name or width"),
        (
            &|job| _ = job.terms.roles.insert("spy".into(), [9; 32]),
            "left for other parties",
        ),
        (&|job| grant(job, "sum", "b"), "left for other parties"),
        (&|job| _ = job.sealed.insert(second), "same role as another"),
        (
            &|job| job.sealed = [InputId([0; 16])].into(),
            "lacks one of the sealed",
        ),
    ];
    for (change, cause) in changes {
        let mut job = job.clone();
        change(&mut job);
        enter(&mut bench, 2, &job);
        assert_refused(&mut bench, &[2], cause);
    }
    bench.stored.insert(first, bench.stored[&second].clone());
    enter(&mut bench, 2, &job);
    assert_refused(&mut bench, &[2], "cannot be opened");
}

#[test]
fn a_job_waits_for_the_memory_that_another_gives_back() {
    let mut bench = Bench::default();
    let mut job = join(
        bench.add_program("input a: [u128; 512]; output o = a;"),
        &[],
    );
    job.terms.batch = 256;
    let mut is_ready = |bench: &mut Bench, party| {
        job.terms.roles.insert("a".into(), [party; 32]);
        enter(bench, party, &job);
        matches!(bench.last(party), Some((Reply::Ready(_), _)))
    };
    // Each has 32 MiB of wires, and room for copies of its 4 MiB of values.
    assert_eq!(
        [1, 2, 3].map(|party| is_ready(&mut bench, party)),
        [true, false, false]
    );
    bench.leave(1);
    bench.set_time(101);
    assert!(matches!(bench.last(2), Some((Reply::Ready(_), _))));
    assert_refused(&mut bench, &[3], "got no memory");
}

#[test]
fn no_order_of_steps_gives_a_wrong_output() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut outputs = 0;
    for _ in 0..300 {
        let mut script = [0x10, 0, 0x20, 0, 0x14, 0, 0x24, 0].repeat(10);
        for _ in 0..12 {
            script[random.usize(..80)] = random.u8(..);
        }
        outputs += testing::fuzz_jobs(&script);
    }
    assert!(outputs > 300, "{outputs}");
}

#[test]
fn the_link_closes_bad_and_idle_sessions_and_stops_at_a_bad_host() {
    let closed = |messages: &[(ToEnclave, &[u8])]| {
        let mut frames = Vec::new();
        for (message, payload) in messages {
            frame::put(&mut frames, message, payload);
        }
        let written = testing::fuzz_link(&frames);
        let said = frame::all(&written).filter_map(frame::decode);
        said.filter(|(it, _)| matches!(it, ToHost::Close(_)))
            .count()
    };
    let (open, late) = (
        |party| (ToEnclave::Opened(party), &[][..]),
        (ToEnclave::Time(61), &[][..]),
    );
    assert_eq!(
        closed(&[open(1), open(2), (ToEnclave::Received(1), b"GET /\r\n")]),
        1
    );
    assert_eq!(
        closed(&[
            open(1),
            (ToEnclave::Answer(1, Answer::Gates), b"x"),
            late.clone()
        ]),
        1
    );
    assert_eq!(closed(&[open(1), open(1), late.clone()]), 0);
    for (count, expected) in [(MAX_PARTIES, MAX_PARTIES), (MAX_PARTIES + 1, 0)] {
        let messages = (0..count as u64).map(open).chain([late.clone()]);
        assert_eq!(closed(&Vec::from_iter(messages)), expected);
    }

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let mut junk = [22, 3, 1, 0, 60, 1, 0, 0, 56, 3, 3].to_vec();
        junk.extend((0..54).map(|_| random.u8(..4)));
        assert_eq!(closed(&[open(1), (ToEnclave::Received(1), &junk)]), 1);
    }
}
