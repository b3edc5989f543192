use std::num::NonZeroU16;
use std::time::Duration;

use dtls_transport::Endpoint;

use super::*;
use crate::limits::Wakefulness;
use crate::testing::address;
use crate::{Accounting, Config, RateLimit};

const SECOND: Duration = Duration::from_secs(1);

/// A relay, and relay 2 as a neighbour that has DTLS.
fn upgraded(change: impl FnOnce(&mut Config)) -> (Bench, ConnId) {
    let mut config = config(0);
    config.dtls_port = NonZeroU16::new(9001);
    change(&mut config);
    let mut bench = Bench::new(config);
    let next = bench.neighbour(Some(2));
    bench.upgrade(next);
    assert!(matches!(bench.notices()[..], [Notice::DtlsOpened { .. }]));
    (bench, next)
}

impl Bench {
    /// Extends a new client's circuit over DTLS, and gives its id there.
    fn client_through(&mut self, next: ConnId) -> (Path, u32) {
        let conn = self.neighbour(None);
        let mut path = self.circuit(conn, 1);
        self.say(&mut path, 0, Bench::extend_to(2));
        self.converse(Duration::ZERO);
        let [(id, ChanCmd::CREATE2, _)] = self.cells(next)[..] else {
            panic!("no CREATE2 has come");
        };
        assert!(
            self.neighbours[&next]
                .session
                .as_ref()
                .unwrap()
                .streams
                .contains_key(&id)
        );
        self.send_cell(next, id, ChanCmd::CREATED2, &[0, 2, 7, 8]);
        assert_eq!(self.commands_heard(&mut path), [RelayCmd::EXTENDED2]);
        (path, id)
    }

    /// Has the neighbour queue cells on a stream, without waiting for them to leave.
    fn pour(&mut self, next: ConnId, id: u32, cells: usize) {
        let session = self
            .neighbours
            .get_mut(&next)
            .unwrap()
            .session
            .as_mut()
            .unwrap();
        let cell = [ChanCmd::RELAY.into(); 510];
        session
            .link
            .write(session.streams[&id], &cell.repeat(cells));
    }
}

#[test]
fn only_a_relay_is_answered_and_not_twice_in_a_moment() {
    let (mut bench, next) = upgraded(|_| {});
    let (client, offer) = (bench.neighbour(None), Endpoint::new().unwrap().offer());
    assert!(bench.propose(client, &offer).is_none());

    bench.send_cell(next, 0, ChanCmd::PADDING, b"TorDTLS1\x02");
    assert!(bench.propose(next, &offer).is_none());
    bench.wait(5 * SECOND);
    assert!(bench.propose(next, &offer).is_some());

    let mut plain = Bench::new(config(0));
    let relay = plain.neighbour(Some(1));
    assert!(plain.propose(relay, &offer).is_none() && !plain.is_closed(relay));
}

#[test]
fn a_train_may_start_and_end_with_datagrams_of_other_sessions() {
    let (mut bench, next) = upgraded(|_| {});
    let (path, id) = bench.client_through(next);
    bench.pour(next, id, 1);
    let neighbour = bench.neighbours.get_mut(&next).unwrap();
    let (link, mut ours) = (&mut neighbour.session.as_mut().unwrap().link, Vec::new());
    link.poll_transmit(bench.elapsed, 1, &mut ours).unwrap();
    let foreign = vec![7; ours.len()];
    let mut train = [&foreign[..], &ours, &foreign[..5]].concat();
    bench.event(Event::Datagrams(address(9).into(), ours.len(), &mut train));
    assert_eq!(bench.cells(path.conn).len(), 1);
}

#[test]
fn junk_gets_no_answer_and_an_offer_alone_draws_no_datagram() {
    let (mut bench, _) = upgraded(|_| {});
    let other = bench.neighbour(Some(1));
    let theirs = bench
        .propose(other, &Endpoint::new().unwrap().offer())
        .unwrap();
    bench.commands.clear();
    let mut rng = fastrand::Rng::with_seed(1);
    for len in 0..1500 {
        let mut junk = vec![0; len];
        rng.fill(&mut junk);
        for start in [&[][..], &theirs.to_bytes()[..8]] {
            let size = rng.choice([0, 1, 8, 128, len + 8, usize::MAX]).unwrap();
            bench.event(Event::Datagrams(
                address(7).into(),
                size,
                &mut [start, &junk].concat(),
            ));
        }
    }
    assert!(bench.commands.is_empty());
    assert_eq!(bench.relay.cx.sessions.len(), 2);
    bench.converse(11 * SECOND);
    assert_eq!(bench.relay.cx.sessions.len(), 1);
}

#[test]
fn a_full_circuit_holds_back_its_own_stream_and_no_other() {
    let (mut bench, next) = upgraded(|_| {});
    let [(stalled, a), (healthy, b)] = [(); 2].map(|()| bench.client_through(next));
    bench.stalled.insert(stalled.conn, 0);
    [a, b]
        .into_iter()
        .for_each(|id| bench.pour(next, id, 10_000));
    bench.converse(SECOND);
    assert_eq!(bench.cells(healthy.conn).len(), 10_000);
    let link = &bench.neighbours[&next].session.as_ref().unwrap().link;
    let unsent = link.backlog().map(|(_, bytes, _)| bytes).max();
    assert!(bench.neighbours[&stalled.conn].inbox.len() < 300 && unsent > Some(8000 * 510));

    bench.unstall(stalled.conn);
    bench.converse(SECOND);
    assert_eq!(bench.cells(stalled.conn).len(), 10_000);
}

#[test]
fn a_stream_and_its_circuit_end_together_after_their_last_cells() {
    let (mut bench, next) = upgraded(|_| {});
    let [(first, a), (second, b)] = [(); 2].map(|()| bench.client_through(next));
    bench.pour(next, a, 3);
    bench.send_cell(next, a, ChanCmd::DESTROY, &[]);
    let commands = Vec::from_iter(bench.cells(first.conn).into_iter().map(|cell| cell.1));
    assert_eq!(
        commands,
        [
            ChanCmd::RELAY,
            ChanCmd::RELAY,
            ChanCmd::RELAY,
            ChanCmd::DESTROY
        ]
    );

    assert_eq!(bench.destroyed(next, b), None);
    bench.send_cell(second.conn, second.id, ChanCmd::DESTROY, &[]);
    bench.converse(Duration::ZERO);
    assert!(bench.destroyed(next, b).is_some());

    bench.send_cell(next, 77, ChanCmd::CREATE_FAST, &[]);
    assert!(bench.destroyed(next, 77).is_some() && bench.relay.circuits.is_empty());
}

#[test]
fn the_rate_limit_holds_in_each_direction() {
    let (mut bench, next) = upgraded(|config| {
        config.relay_bandwidth = Some(RateLimit::new(102_800, 102_800));
    });
    let (path, id) = bench.client_through(next);
    let mut exit = bench.circuit(next, 1);
    let conn = bench.open_stream(&mut exit, 1);

    bench.pour(next, id, 5000);
    bench.converse(4 * SECOND);
    // 200 cells a second, and as many at once.
    assert!((700..=1040).contains(&bench.cells(path.conn).len()));
    bench.send_cell(path.conn, path.id, ChanCmd::DESTROY, &[]);
    bench.converse(2 * SECOND);

    bench.cells(next);
    // Each byte takes a whole cell, so reading is far from its own limit.
    for _ in 0..450 {
        bench.offer(conn, &mut [1]);
    }
    bench.converse(SECOND / 10);
    let sent = bench.cells(next).len();
    assert!((150..=260).contains(&sent), "{sent}");
}

#[test]
fn datagrams_count_towards_the_quota_in_each_direction() {
    for is_inward in [false, true] {
        let (mut bench, next) =
            upgraded(|config| config.accounting = Some(Accounting::new(200_000)));
        let mut exit = bench.circuit(next, 1);
        let conn = bench.open_stream(&mut exit, 1);
        // A message of one byte takes a whole cell, so only the datagrams are large.
        for _ in 0..330 {
            match is_inward {
                true => _ = bench.say_raw(&mut exit, ChanCmd::RELAY, RelayCmd::DATA, 1, &[1]),
                false => _ = bench.offer(conn, &mut [1]),
            }
            bench.converse(Duration::ZERO);
        }
        bench.converse(SECOND);
        assert_ne!(bench.relay.cx.wakefulness, Wakefulness::Awake);
    }
}

#[test]
fn at_the_memory_limit_the_stream_that_is_not_read_goes() {
    let (mut bench, next) = upgraded(|config| config.memory_limit = 2 << 20);
    let [(busy, _), (idle, _)] = [(); 2].map(|()| bench.client_through(next));
    bench
        .neighbours
        .get_mut(&next)
        .unwrap()
        .session
        .as_mut()
        .unwrap()
        .is_deaf = true;
    for _ in 0..50 {
        (0..100).for_each(|_| bench.send_cell(busy.conn, busy.id, ChanCmd::RELAY, b"data"));
        bench.converse(Duration::ZERO);
    }
    assert_eq!(
        [&busy, &idle].map(|path| bench.fate(path)),
        [Some(DestroyReason::RESOURCELIMIT), None]
    );
}
