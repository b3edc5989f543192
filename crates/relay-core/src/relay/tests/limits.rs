use std::time::Duration;

use super::*;
use crate::limits::Wakefulness;
use crate::testing::{address, after, at, keys};
use crate::{Accounting, Config, RateLimit, Relay};

fn bench_with(change: impl FnOnce(&mut Config)) -> (Bench, Path) {
    let mut config = config(0);
    change(&mut config);
    let mut bench = Bench::new(config);
    let conn = bench.neighbour(Some(1));
    let path = bench.circuit(conn, 1);
    (bench, path)
}

fn set(parameters: &[(&str, i32)]) -> impl FnOnce(&mut Config) {
    |config| {
        config
            .parameters
            .extend(parameters.iter().map(|&(name, value)| (name.into(), value)))
    }
}

#[test]
fn an_address_has_only_so_many_connections() {
    let (mut bench, _) = bench_with(set(&[
        ("DoSConnectionEnabled", 1),
        ("DoSConnectionMaxConcurrentCount", 2),
    ]));
    let is_taken = |bench: &mut Bench, number, from| {
        bench.event(Event::Accepted(ConnId(number), address(from).into()));
        !bench.is_closed(ConnId(number))
    };
    assert_eq!(
        [(11, 9), (13, 9), (15, 9), (17, 8)].map(|(conn, from)| is_taken(&mut bench, conn, from)),
        [true, true, false, true]
    );
    bench.event(Event::Closed(ConnId(11), crate::CloseReason::Reset));
    assert!(is_taken(&mut bench, 19, 9));
    bench.wait(Duration::from_secs(10));
    assert!(matches!(
        bench.notices()[..],
        [Notice::Refused { connections: 1, .. }]
    ));
}

#[test]
fn an_address_that_floods_circuits_is_refused_for_a_while() {
    let (mut bench, mut other) = bench_with(set(&[
        ("DoSCircuitCreationEnabled", 1),
        ("DoSCircuitCreationDefenseTimePeriod", 60),
    ]));
    let [conn, ..] = [None; 3].map(|client| bench.neighbour(client));
    let mut count = |numbers: std::ops::Range<u32>, pause| {
        bench.wait(Duration::from_secs(pause));
        let paths: Vec<_> = numbers.map(|number| bench.circuit(conn, number)).collect();
        paths
            .iter()
            .filter(|path| bench.fate(path).is_none())
            .count()
    };
    assert_eq!(
        [count(1..101, 0), count(101..111, 59), count(111..121, 2)],
        [90, 0, 10]
    );
    bench.open_stream(&mut other, 1);
}

#[test]
fn a_circuit_opens_streams_only_so_fast() {
    let (mut bench, mut path) = bench_with(set(&[
        ("DoSStreamCreationEnabled", 1),
        ("DoSStreamCreationBurst", 3),
    ]));
    for stream in 1..=3 {
        bench.open_stream(&mut path, stream);
    }
    assert_eq!(
        bench.refusal(&mut path, "192.0.2.1", 80),
        Some(EndReason::MISC)
    );
    bench.wait(Duration::from_millis(20));
    bench.open_stream(&mut path, 4);
}

#[test]
fn a_flood_of_handshakes_is_cut_off_on_its_own_channel_and_shows_as_overload() {
    let (mut bench, mut bystander) = bench(None);
    let flooder = bench.neighbour(None);
    bench.held_jobs = Some(Vec::new());
    for number in 1..=1000 {
        bench.circuit(flooder, number);
    }
    assert_eq!(bench.cells(flooder).len(), 1000 - 256);
    let newcomer = bench.circuit(bystander.conn, 2);
    assert_eq!(
        (bench.fate(&newcomer), bench.held_jobs.take().unwrap().len()),
        (None, 257)
    );
    bench.open_stream(&mut bystander, 1);
    bench.wait(Duration::from_secs(10));
    assert!(bench.report.overload.is_some());
    bench.wait(Duration::from_secs(72 * 3600));
    assert_eq!(bench.report.overload, None);
}

#[test]
fn a_limited_relay_carries_its_burst_and_then_its_rate() {
    const RATE: u64 = 100_000;
    let (mut bench, mut path) =
        bench_with(|config| config.relay_bandwidth = Some(RateLimit::new(RATE, 2 * RATE)));
    let next = bench.neighbour(Some(2));
    let id = bench.extend(&mut path, next, 2);
    let (start, mut carried) = (bench.elapsed, 0);
    while bench.elapsed < start + Duration::from_secs(10) {
        while bench.read_credit[&next] > 1000 {
            bench.send_cell(next, id, ChanCmd::RELAY, &[]);
        }
        carried += 514 * bench.cells(path.conn).len() as u64;
        bench.wait(bench.relay.poll_timeout() - bench.elapsed);
    }
    assert!(
        (11 * RATE..=12 * RATE + 5000).contains(&carried),
        "{carried}"
    );
}

#[test]
fn a_relay_sleeps_when_its_quota_is_gone_even_after_a_restart() {
    let mut quota = Accounting::new(100_000);
    quota.start = "day 0:00".parse().unwrap();
    let (mut bench, mut path) = bench_with(|config| config.accounting = Some(quota));
    let conn = bench.open_stream(&mut path, 1);
    bench.upload(&mut path, 1, 180);
    bench.wait(Duration::from_secs(1));
    let late = bench.circuit(path.conn, 2);
    assert_eq!(
        (bench.fate(&late), bench.is_closed(conn)),
        (Some(DestroyReason::HIBERNATING), false)
    );
    bench.event(Event::OwnTraffic(5000, 0));
    bench.wait(Duration::from_secs(1));
    assert!(bench.is_closed(conn) && bench.is_closed(path.conn));

    let Some(Command::Store(record)) = bench
        .commands
        .iter()
        .rfind(|command| matches!(command, Command::Store(_)))
    else {
        panic!("the ledger was not stored");
    };
    let mut restarted = Relay::new(bench.relay.config.clone(), keys(0), at(60)).unwrap();
    restarted.restore(record).unwrap();
    assert_eq!(restarted.cx.wakefulness, Wakefulness::Asleep);
    let is_awake = |hour: u64| {
        restarted.handle(at(hour * 3600), Event::Timeout);
        restarted.cx.wakefulness == Wakefulness::Awake
    };
    let awake: Vec<_> = (1..90).map(is_awake).collect();
    assert!(!awake[..13].contains(&true) && awake[13..].contains(&true));
}

#[test]
fn only_the_cells_of_circuits_count_as_bandwidth() {
    let observed = |send: fn(&mut Bench, &Path, ConnId, u32)| {
        let (mut bench, mut path) = bench(None);
        let next = bench.neighbour(Some(2));
        let id = bench.extend(&mut path, next, 2);
        bench.wait(Duration::from_secs(60));
        let before = bench.report.history.observed();
        (0..100).for_each(|_| send(&mut bench, &path, next, id));
        bench.wait(Duration::from_secs(10));
        bench.report.history.observed().saturating_sub(before)
    };
    assert!(observed(|bench, _, next, id| bench.send_cell(next, id, ChanCmd::RELAY, &[])) > 4500);
    assert_eq!(
        observed(|bench, _, next, _| bench.send_cell(next, 0, ChanCmd::PADDING, &[])),
        0
    );
    assert_eq!(
        observed(|bench, _, next, id| bench.send_cell(next, id ^ 1, ChanCmd::RELAY, &[])),
        0
    );
    assert_eq!(
        observed(|bench, path, _, _| _ = bench.offer(path.conn, &mut [23; 5000])),
        0
    );
}

#[test]
fn a_new_policy_ends_open_streams_only_if_that_is_asked_for() {
    for reevaluates in [false, true] {
        let (mut bench, mut path) = bench(None);
        let conn = bench.open_stream(&mut path, 1);
        let mut config = config(0);
        (config.exit_policy, config.reevaluates_exit_policy) =
            ("accept *:443".parse().unwrap(), reevaluates);
        bench
            .relay
            .set_config(after(bench.elapsed), config)
            .unwrap();
        assert_eq!(
            bench.refusal(&mut path, "192.0.2.1", 80),
            Some(EndReason::EXITPOLICY)
        );
        assert_eq!(
            (bench.is_closed(conn), bench.fate(&path)),
            (reevaluates, None)
        );
    }
}

#[test]
fn neither_silent_connections_nor_a_hoard_of_circuits_lock_others_out() {
    let (mut bench, path) = bench_with(|config| config.memory_limit = 8 << 20);
    for number in 0..500 {
        bench.event(Event::Accepted(
            ConnId(1001 + 2 * number),
            address(9).into(),
        ));
    }
    let hoarder = bench.neighbour(None);
    for number in 1..4000 {
        bench.circuit(hoarder, number);
    }
    assert!(bench.is_closed(hoarder));
    assert!(
        (0..500)
            .filter(|number| bench.is_closed(ConnId(1001 + 2 * number)))
            .count()
            > 400
    );
    let mut newcomer = bench.circuit(path.conn, 2);
    bench.open_stream(&mut newcomer, 1);
}

#[test]
fn a_stranger_has_its_own_rate_each_way_and_a_relay_that_we_dial_has_none() {
    let limit = Some(RateLimit::new(51_400, 51_400));
    let (mut bench, _) = bench_with(|config| config.client_bandwidth = limit);
    let conn = bench.neighbour(None);
    let mut path = bench.circuit(conn, 1);
    bench.say(&mut path, 0, Bench::extend_to(2));
    let (next, _) = bench.dialled()[0];
    bench.prepare_link(next, Some(2));
    bench.event(Event::Connected(next));
    let (id, ..) = bench.cells(next)[0];
    bench.send_cell(next, id, ChanCmd::CREATED2, &[0, 2, 7, 8]);
    (0..2000).for_each(|_| bench.send_cell(next, id, ChanCmd::RELAY, &[]));

    let mut uploaded = 0;
    for _ in 0..300 {
        bench.wait(Duration::from_millis(10));
        while bench.read_credit[&conn] > 600 {
            bench.send_cell(conn, 0, ChanCmd::PADDING, &[]);
            uploaded += 1;
        }
    }
    // 100 cells at once, and as many in each second.
    let counts = [bench.cells(conn).len(), uploaded];
    assert!(
        counts.iter().all(|count| (350..=420).contains(count)),
        "{counts:?}"
    );
}

#[test]
fn a_stranger_gets_its_rate_while_the_host_saves_up_credit() {
    let limit = Some(RateLimit::new(5140, 5140));
    let (mut bench, _) = bench_with(|config| config.client_bandwidth = limit);
    let conn = bench.neighbour(None);
    let mut path = bench.circuit(conn, 1);
    bench.say(&mut path, 0, Bench::extend_to(2));
    let (next, _) = bench.dialled()[0];
    bench.prepare_link(next, Some(2));
    bench.event(Event::Connected(next));
    let (id, ..) = bench.cells(next)[0];
    bench.send_cell(next, id, ChanCmd::CREATED2, &[0, 2, 7, 8]);
    bench.stalled.insert(conn, 0);
    (0..100).for_each(|_| bench.send_cell(next, id, ChanCmd::RELAY, &[]));
    (0..400).for_each(|_| bench.wait(Duration::from_millis(10)));
    // Ten cells at once, and as many in each second.
    let count = bench.cells(conn).len();
    assert!((35..=60).contains(&count), "{count}");
}

#[test]
fn a_draining_relay_stores_its_history_keeps_what_is_open_and_takes_nothing_new() {
    let (mut bench, mut path) = bench(None);
    let mut config = config(0);
    config.is_draining = true;
    bench
        .relay
        .set_config(after(bench.elapsed), config)
        .unwrap();
    bench.event(Event::Accepted(ConnId(99), address(9).into()));
    assert!(bench.is_closed(ConnId(99)));
    assert!(
        bench
            .commands
            .iter()
            .any(|command| matches!(command, Command::Store(_)))
    );
    let late = bench.circuit(path.conn, 2);
    assert_eq!(bench.fate(&late), Some(DestroyReason::HIBERNATING));
    bench.open_stream(&mut path, 1);
    let counts = bench.relay.statistics();
    assert_eq!(
        (counts.circuits, counts.handshakes, counts.streams),
        (1, [[0, 0], [1, 0], [0, 0]], [1, 0, 0])
    );
}
