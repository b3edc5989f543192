use std::time::Duration;

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;

use super::bench;
use crate::testing::{Bench, address, config};
use crate::{ConnId, Event};

#[test]
fn circuits_to_one_relay_share_the_channel_that_is_being_dialled() {
    let (mut bench, first) = bench(None);
    let second = bench.circuit(first.conn, 2);
    for mut path in [first, second] {
        bench.say(&mut path, 0, Bench::extend_to(2));
    }
    let [(conn, peer)] = bench.dialled()[..] else {
        panic!("one connection was expected")
    };
    assert_eq!(peer, address(2).into());
    bench.prepare_link(conn, Some(2));
    bench.event(Event::Connected(conn));
    let cells = bench.cells(conn);
    assert_eq!(cells.len(), 2);
    assert!(
        cells
            .iter()
            .all(|cell| cell.1 == ChanCmd::CREATE2 && cell.0 >> 31 == 1)
    );
}

#[test]
fn a_bridge_takes_no_circuit_from_a_relay_that_it_has_dialled() {
    for is_bridge in [false, true] {
        let mut config = config(0);
        config.is_bridge = is_bridge;
        let mut bench = Bench::new(config);
        let client = bench.neighbour(None);
        let mut path = bench.circuit(client, 1);
        bench.say(&mut path, 0, Bench::extend_to(2));
        let (next, _) = bench.dialled()[0];
        bench.prepare_link(next, Some(2));
        bench.event(Event::Connected(next));
        bench.send_cell(next, 1, ChanCmd::CREATE_FAST, &[7; 20]);
        assert_eq!(
            bench.destroyed(next, 1),
            is_bridge.then_some(DestroyReason::PROTOCOL)
        );
    }
}

#[test]
fn a_channel_expires_only_when_it_has_long_had_no_circuit() {
    let (mut bench, path) = bench(None);
    let [client, relay] = [None, Some(2)].map(|relay| bench.neighbour(relay));
    let silent = ConnId(101);
    bench.event(Event::Accepted(silent, address(9).into()));
    let mut closed_after = |seconds| {
        bench.wait(Duration::from_secs(seconds));
        [silent, client, relay, path.conn].map(|conn| bench.is_closed(conn))
    };
    assert_eq!(closed_after(50), [false; 4]);
    assert_eq!(closed_after(100), [true, false, false, false]);
    assert_eq!(closed_after(3000), [true, true, false, false]);
    assert_eq!(closed_after(3000), [true, true, true, false]);
    assert_eq!(
        bench.cells(path.conn).last().map(|cell| cell.1),
        Some(ChanCmd::PADDING)
    );
}

#[test]
fn a_broken_channel_takes_its_own_circuits_and_nothing_else() {
    let faults: [fn(&mut Bench, ConnId); 3] = [
        |bench, conn| _ = bench.offer(conn, &mut [23, 3, 3, 0, 1, 0]),
        |bench, conn| bench.send_plaintext(conn, &[0, 0, 0, 0, 129, 0, 0]),
        |bench, conn| bench.event(Event::Received(conn, &mut vec![0; 3 << 20])),
    ];
    for fault in faults {
        let (mut bench, mut path) = bench(None);
        let (next, mut sibling) = (bench.neighbour(Some(2)), bench.circuit(path.conn, 2));
        bench.extend(&mut path, next, 2);
        fault(&mut bench, next);
        assert!(bench.is_closed(next));
        assert_eq!(bench.fate(&path), Some(DestroyReason::CHANNEL_CLOSED));
        bench.open_stream(&mut sibling, 1);
    }
}

#[test]
fn a_client_with_a_real_circuit_is_padded_until_it_says_stop() {
    let mut bench = Bench::new(config(0));
    let [client, next] = [None, Some(2)].map(|relay| bench.neighbour(relay));
    let mut path = bench.circuit(client, 1);
    let padding_in_a_minute = |bench: &mut Bench| {
        (0..600).for_each(|_| bench.wait(Duration::from_millis(100)));
        assert!(bench.cells(next).is_empty());
        bench
            .cells(client)
            .iter()
            .filter(|cell| cell.1 == ChanCmd::PADDING)
            .count()
    };
    assert_eq!(padding_in_a_minute(&mut bench), 0);
    bench.extend(&mut path, next, 2);
    assert!((6..=40).contains(&padding_in_a_minute(&mut bench)));

    bench.send_cell(client, 0, ChanCmd::PADDING_NEGOTIATE, &[0, 1]);
    assert_eq!(padding_in_a_minute(&mut bench), 0);
    // Every 25 seconds.
    bench.send_cell(
        client,
        0,
        ChanCmd::PADDING_NEGOTIATE,
        &[0, 2, 0x61, 0xa8, 0x61, 0xa8],
    );
    assert_eq!(padding_in_a_minute(&mut bench), 2);
}
