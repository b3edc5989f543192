use std::time::Duration;

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::msg::{Begin, Extend2, Sendme, Truncate};
use tor_cell::relaycell::{RelayCmd, RelayMsg};

use super::bench;
use crate::circuit::{Format, KeyCache, write_message};
use crate::testing::{Bench, Path, config};
use crate::{CloseReason, Command, Event, Notice};

const PROTOCOL: Option<DestroyReason> = Some(DestroyReason::PROTOCOL);

fn encode(message: impl RelayMsg) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode_onto(&mut bytes).unwrap();
    bytes
}

#[test]
fn each_violation_closes_its_own_circuit_and_no_other() {
    let violations: [fn(&mut Bench, &mut Path); 12] = [
        |bench, path| bench.send_cell(path.conn, path.id, ChanCmd::RELAY, b"for nobody"),
        |bench, path| bench.send_cell(path.conn, path.id, ChanCmd::CREATED2, &[0, 0]),
        |bench, path| _ = bench.say_raw(path, ChanCmd::RELAY, RelayCmd::DROP, 0, &[0; 499]),
        |bench, path| _ = bench.say_raw(path, ChanCmd::RELAY, RelayCmd::DATA, 0, b"no stream"),
        |bench, path| {
            _ = bench.say_raw(
                path,
                ChanCmd::RELAY,
                RelayCmd::EXTEND2,
                0,
                &encode(Bench::extend_to(2)),
            )
        },
        |bench, path| _ = bench.say_raw(path, ChanCmd::RELAY_EARLY, RelayCmd::EXTEND2, 0, &[9]),
        |bench, path| _ = bench.say(path, 5, Bench::extend_to(2)),
        |bench, path| _ = bench.say(path, 0, Bench::extend_to(1)),
        |bench, path| _ = bench.say(path, 0, Bench::extend_to(0)),
        |bench, path| _ = [2, 3].map(|relay| bench.say(path, 0, Bench::extend_to(relay))),
        |bench, path| _ = bench.say(path, 0, Sendme::new_tag([0; 20])),
        |bench, path| {
            _ = [0; 2].map(|_| bench.say(path, 1, Begin::new("192.0.2.1", 80, 0).unwrap()))
        },
    ];
    for (index, violate) in violations.into_iter().enumerate() {
        let (mut bench, mut path) = bench(None);
        let mut sibling = bench.circuit(path.conn, 2);
        violate(&mut bench, &mut path);
        assert_eq!(bench.fate(&path), PROTOCOL, "violation {index}");
        bench.commands.clear();
        bench.open_stream(&mut sibling, 1);
    }
}

#[test]
fn unknown_commands_and_cells_for_no_circuit_are_ignored() {
    let (mut bench, mut path) = bench(None);
    bench.send_cell(path.conn, path.id, 100.into(), &[]);
    bench.send_cell(path.conn, 77, ChanCmd::RELAY, &[]);
    bench.send_cell(path.conn, path.id, ChanCmd::CREATE_FAST, &[]);
    bench.send_plaintext(path.conn, &[0, 0, 0, 0, 200, 0, 2, 1, 2]);
    bench.say_raw(&mut path, ChanCmd::RELAY, 200.into(), 0, b"later");
    assert!(bench.cells(path.conn).is_empty());
    bench.open_stream(&mut path, 1);
}

#[test]
fn tap_and_an_id_from_our_own_half_are_refused() {
    let (mut bench, path) = bench(None);
    bench.send_cell(path.conn, 5, ChanCmd::CREATE_FAST, &[]);
    bench.send_cell(path.conn, 5 | 1 << 31, ChanCmd::CREATE, &[]);
    assert_eq!(
        [5, 5 | 1 << 31].map(|id| bench.destroyed(path.conn, id)),
        [PROTOCOL; 2]
    );
}

#[test]
fn eight_relay_early_cells_go_out_and_none_comes_back() {
    let (mut bench, mut path) = bench(None);
    let next = bench.neighbour(Some(2));
    let id = bench.extend(&mut path, next, 2);
    (0..8).for_each(|_| bench.send_cell(path.conn, path.id, ChanCmd::RELAY_EARLY, b"onwards"));
    let forwarded: Vec<_> = bench
        .cells(next)
        .iter()
        .map(|cell| (cell.0, cell.1))
        .collect();
    assert_eq!(
        forwarded,
        [
            &[(id, ChanCmd::RELAY_EARLY); 7][..],
            &[(id, ChanCmd::DESTROY)]
        ]
        .concat()
    );
    assert_eq!(bench.fate(&path), PROTOCOL);

    let mut path = bench.circuit(path.conn, 2);
    let id = bench.extend(&mut path, next, 2);
    bench.send_cell(next, id, ChanCmd::RELAY_EARLY, b"a mark");
    assert_eq!(bench.fate(&path), PROTOCOL);
}

#[test]
fn destroy_is_passed_on_without_its_reason() {
    let (mut bench, mut path) = bench(None);
    let next = bench.neighbour(Some(2));
    let id = bench.extend(&mut path, next, 2);
    bench.send_cell(next, id, ChanCmd::DESTROY, &[99]);
    assert_eq!(
        (bench.fate(&path), bench.destroyed(next, id)),
        (Some(DestroyReason::DESTROYED), None)
    );

    let mut path = bench.circuit(path.conn, 2);
    let id = bench.extend(&mut path, next, 2);
    bench.send_cell(path.conn, path.id, ChanCmd::DESTROY, &[99]);
    assert_eq!(
        (bench.fate(&path), bench.destroyed(next, id)),
        (None, Some(DestroyReason::NONE))
    );
}

#[test]
fn a_truncated_circuit_can_be_extended_again() {
    let (mut bench, mut path) = bench(None);
    let next = bench.neighbour(Some(2));
    let id = bench.extend(&mut path, next, 2);
    bench.say(&mut path, 0, Truncate::default());
    assert!(bench.destroyed(next, id).is_some());
    assert_eq!(bench.commands_heard(&mut path), [RelayCmd::TRUNCATED]);
    bench.extend(&mut path, next, 2);
}

#[test]
fn private_addresses_and_nameless_relays_are_not_dialled() {
    let mut strict = config(0);
    strict.extend_to_private_addresses = false;
    let whole = Bench::extend_to(2);
    let nameless = Extend2::new(whole.linkspecs()[..1].to_vec(), 2.into(), Vec::new());
    for (config, request) in [(strict, whole), (config(0), nameless)] {
        let mut bench = Bench::new(config);
        let conn = bench.neighbour(None);
        let mut path = bench.circuit(conn, 1);
        bench.say(&mut path, 0, request);
        assert_eq!((bench.fate(&path), bench.dialled()), (PROTOCOL, vec![]));
    }
}

#[test]
fn a_next_hop_that_refuses_or_never_answers_ends_the_circuit() {
    let (mut bench, mut path) = bench(None);
    bench.say(&mut path, 0, Bench::extend_to(2));
    let (conn, _) = bench.dialled()[0];
    bench.event(Event::Closed(conn, CloseReason::Refused));
    assert_eq!(bench.fate(&path), Some(DestroyReason::CONNECTFAILED));

    bench.neighbour(Some(2));
    let mut path = bench.circuit(path.conn, 2);
    bench.say(&mut path, 0, Bench::extend_to(2));
    bench.wait(Duration::from_secs(100));
    assert_eq!(bench.fate(&path), Some(DestroyReason::TIMEOUT));
}

#[test]
fn at_the_memory_limit_the_stalled_circuit_goes_and_its_neighbour_stays() {
    let mut small = config(0);
    small.memory_limit = 2 << 20;
    let mut bench = Bench::new(small);
    let [deaf, healthy, next] = [None, None, Some(2)].map(|relay| bench.neighbour(relay));
    let mut paths = [deaf, healthy].map(|conn| bench.circuit(conn, 1));
    let ids = paths.each_mut().map(|path| bench.extend(path, next, 2));
    bench.stalled.insert(deaf, 0);
    for _ in 0..5000 {
        ids.iter()
            .for_each(|&id| bench.send_cell(next, id, ChanCmd::RELAY, b"data"));
    }
    assert_eq!(bench.cells(healthy).len(), 5000);
    assert_eq!(
        ids.map(|id| bench.destroyed(next, id).is_some()),
        [true, false]
    );
    assert!(matches!(
        bench.commands[..],
        [Command::Notify(Notice::MemoryShed { closed: 1 })]
    ));
    bench.unstall(deaf);
    assert_eq!(bench.fate(&paths[0]), Some(DestroyReason::RESOURCELIMIT));
}

#[test]
fn circuits_are_refused_once_they_would_crowd_out_the_queues() {
    let mut small = config(0);
    small.memory_limit = 1 << 20;
    let mut bench = Bench::new(small);
    let conn = bench.neighbour(None);
    (1..=300).for_each(|id| bench.send_cell(conn, id, ChanCmd::CREATE_FAST, &[]));
    assert_eq!(
        [1, 300].map(|id| bench.destroyed(conn, id)),
        [None, Some(DestroyReason::RESOURCELIMIT)]
    );

    (1..=300).for_each(|id| bench.send_cell(conn, id, ChanCmd::DESTROY, &[]));
    bench.wait(Duration::from_secs(10));
    let path = bench.circuit(conn, 1);
    assert_eq!(bench.fate(&path), None);
}

#[test]
fn interleaved_cells_keep_their_order_around_our_own_and_a_destroy() {
    let (mut bench, first) = bench(None);
    let (conn, next) = (first.conn, bench.neighbour(Some(2)));
    let mut paths = [first, bench.circuit(conn, 2)];
    let ids = (paths.each_mut()).map(|path| bench.extend(path, next, 2));

    let cache = &mut KeyCache::default();
    let (mut record, mut expected) = (Vec::new(), [Vec::new(), Vec::new()]);
    for number in 1..=28 {
        let (which, mut body) = (usize::from(number % 2), [number; 509]);
        let path = &mut paths[which];
        if [7, 9, 20].contains(&number) {
            let (command, rng) = (RelayCmd::DROP, &mut rand::rng());
            write_message(Format::V0, &mut body, command, None, rng, |_| 0);
            path.forward.seal(cache, &mut body);
        } else {
            expected[which].push((ChanCmd::RELAY, body));
            path.forward.pass(cache, &mut body);
        }
        record.extend([&path.id.to_be_bytes()[..], &[ChanCmd::RELAY.into()], &body].concat());
    }
    record.extend(paths[0].id.to_be_bytes());
    record.extend([&[ChanCmd::DESTROY.into()][..], &[0; 509]].concat());
    expected[0].push((ChanCmd::DESTROY, [0; 509]));
    bench.send_plaintext(conn, &record);

    let cells = bench.cells(next);
    let on = |id| cells.iter().filter(move |cell| cell.0 == id);
    let arrived = ids.map(|id| Vec::from_iter(on(id).map(|cell| (cell.1, cell.2))));
    assert_eq!(arrived, expected);
}
