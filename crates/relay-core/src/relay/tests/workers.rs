//! One relay on three workers. Each test has a neighbour at each: relays 1, 2 and 3.

use std::time::Duration;

use tor_cell::relaycell::conflux::{V1DesiredUx, V1LinkPayload, V1Nonce};
use tor_cell::relaycell::hs::IntroduceAckStatus;
use tor_cell::relaycell::msg::{ConfluxLink, ConfluxLinkedAck, ConfluxSwitch, Data};

use super::onion::BINDING;
use super::*;
use crate::limits::Wakefulness;
use crate::{Accounting, CloseReason, Config, RateLimit};

fn three(change: impl FnOnce(&mut Config)) -> (Bench, [ConnId; 3]) {
    let mut config = config(0);
    change(&mut config);
    let mut bench = Bench::with_workers(config, 3);
    let neighbours = [1, 2, 3].map(|relay| bench.neighbour(Some(relay)));
    (bench, neighbours)
}

impl Bench {
    /// Sends cells towards the client, each with its number.
    fn download(&mut self, next: ConnId, id: u32, cells: u32) {
        for number in 0..cells {
            self.send_cell(next, id, ChanCmd::RELAY, &number.to_be_bytes());
        }
    }

    fn is_empty(&mut self) -> bool {
        (0..3).all(|index| self.worker(index).has_no_circuits())
    }

    /// The bytes that wait at a worker.
    fn queued(&mut self, worker: usize) -> usize {
        let channels = self.worker(worker).channels.iter_mut();
        let queues = channels.flat_map(|(_, channel)| Vec::from_iter(channel.backlog()));
        queues.map(|(_, bytes, _)| bytes).sum()
    }
}

#[test]
fn a_circuit_uses_the_channel_of_another_worker_and_counts_once() {
    let (mut bench, [previous, next, _]) = three(|_| ());
    let mut path = bench.circuit(previous, 1);
    let id = bench.extend(&mut path, next, 2);
    assert_eq!(bench.dialled(), []);
    bench.download(next, id, 10);
    assert_eq!(bench.cells(previous).len(), 10);
    bench.send_cell(previous, path.id, ChanCmd::RELAY, &[1]);
    assert!(matches!(bench.cells(next)[..], [(on, ChanCmd::RELAY, _)] if on == id));

    bench.wait(Duration::from_secs(1));
    bench.wait(Duration::from_secs(1));
    assert_eq!(bench.worker(2).statistics().circuits, 1);
    // The eleven, and the cells that made the circuit, of which the first CREATE2 does not count.
    let [read, written] = bench.relay.current_report().history.days[0];
    assert_eq!([read.total, written.total], [13 * 514, 14 * 514]);
}

#[test]
fn the_client_hears_what_became_of_a_next_hop_at_another_worker() {
    type Act = fn(&mut Bench, ConnId, u32);
    let endings: [(Act, _); 3] = [
        (
            |bench, next, id| bench.send_cell(next, id, ChanCmd::DESTROY, &[7]),
            DestroyReason::DESTROYED,
        ),
        (
            |bench, next, _| bench.event(Event::Closed(next, CloseReason::Reset)),
            DestroyReason::CHANNEL_CLOSED,
        ),
        (
            |bench, next, id| bench.send_cell(next, id, ChanCmd::RELAY_EARLY, &[]),
            DestroyReason::PROTOCOL,
        ),
    ];
    for (act, reason) in endings {
        let (mut bench, [previous, next, _]) = three(|_| ());
        let mut path = bench.circuit(previous, 1);
        let id = bench.extend(&mut path, next, 2);
        act(&mut bench, next, id);
        assert_eq!(bench.fate(&path), Some(reason));
        assert!(bench.is_empty());
    }
}

#[test]
fn a_full_queue_holds_back_its_own_circuit_at_the_other_worker_and_loses_nothing() {
    let (mut bench, [slow, next, fast]) = three(|_| ());
    let mut paths = [slow, fast].map(|conn| bench.circuit(conn, 1));
    let ids = paths.each_mut().map(|path| bench.extend(path, next, 2));
    bench.stalled.insert(slow, 0);
    bench.download(next, ids[0], 1500);
    assert!(bench.queued(0) * 3 < bench.queued(1));
    bench.download(next, ids[1], 5);
    assert_eq!(bench.cells(fast).len(), 5);

    bench.unstall(slow);
    assert_eq!(bench.passed_back(&mut paths[0]), Vec::from_iter(0..1500));
}

#[test]
fn a_worker_that_is_kept_asleep_is_sent_only_so_much() {
    let (mut bench, [previous, next, _]) = three(|config| config.memory_limit = 6 << 20);
    let mut paths = [1, 2].map(|number| bench.circuit(previous, number));
    let ids = paths.each_mut().map(|path| bench.extend(path, next, 2));
    bench.undelivered = Some((0, Vec::new()));
    bench.download(next, ids[0], 3000);
    assert!(bench.destroyed(next, ids[0]).is_some() && bench.queued(1) < 2 << 20);

    let (_, parcels) = bench.undelivered.take().unwrap();
    assert!(parcels.len() <= 17);
    for parcel in parcels {
        bench.deliver(0, Event::Parcel(parcel));
    }
    assert_eq!(bench.fate(&paths[0]), Some(DestroyReason::RESOURCELIMIT));
    bench.download(next, ids[1], 3);
    assert_eq!(bench.passed_back(&mut paths[1]), [0, 1, 2]);
}

#[test]
fn cells_keep_their_order_whether_they_wait_for_a_parcel_or_not() {
    let (mut bench, [previous, next, _]) = three(|_| ());
    let mut path = bench.circuit(previous, 1);
    let id = bench.extend(&mut path, next, 2);
    let (mut rng, mut sent) = (fastrand::Rng::with_seed(5), 0_u32);
    bench.undelivered = Some((0, Vec::new()));
    for _ in 0..200 {
        for _ in 0..rng.u8(..30) {
            bench.send_cell(next, id, ChanCmd::RELAY, &sent.to_be_bytes());
            sent += 1;
        }
        let (_, waiting) = bench.undelivered.as_mut().unwrap();
        for parcel in Vec::from_iter(waiting.drain(..rng.usize(..=waiting.len()))) {
            bench.deliver(0, Event::Parcel(parcel));
        }
    }
    while let Some((_, waiting)) = bench.undelivered.as_mut().filter(|it| !it.1.is_empty()) {
        let parcel = waiting.remove(0);
        bench.deliver(0, Event::Parcel(parcel));
    }
    assert_eq!(bench.passed_back(&mut path), Vec::from_iter(0..sent));
}

#[test]
fn onion_services_meet_their_clients_from_any_worker() {
    let (mut bench, neighbours) = three(|_| ());
    let mut service = bench.circuit(neighbours[0], 1);
    bench.establish_intro(&mut service, BINDING, None);
    bench.hear(&mut service);
    for (round, conn) in (0..).zip(neighbours.repeat(4)) {
        let (mut client, status) = bench.introduce(conn, 10 + round, 1);
        assert_eq!(status, IntroduceAckStatus::SUCCESS);
        assert_eq!(bench.commands_heard(&mut service), [RelayCmd::INTRODUCE2]);

        // This may move it a second time.
        let (mut answer, cookie) = (bench.circuit(neighbours[1], 50 + round), [round as u8; 84]);
        bench.tell(&mut client, RelayCmd::ESTABLISH_RENDEZVOUS, &cookie[..20]);
        bench.tell(&mut answer, RelayCmd::RENDEZVOUS1, &cookie);
        assert_eq!(bench.hear(&mut client).len(), 2);
        assert_eq!(bench.cross(&mut client, &mut answer, [3; 509]), [3; 509]);
        assert_eq!(bench.cross(&mut answer, &mut client, [4; 509]), [4; 509]);
        bench.send_cell(conn, client.id, ChanCmd::DESTROY, &[]);
        assert_eq!(bench.fate(&answer), Some(DestroyReason::DESTROYED));
    }
    bench.send_cell(service.conn, service.id, ChanCmd::DESTROY, &[]);
    assert!(bench.is_empty());
}

#[test]
fn a_circuit_that_has_moved_is_still_not_extended_back() {
    let (mut bench, neighbours) = three(|_| ());
    for (relay, conn) in (1..).zip(neighbours) {
        let (mut client, _) = bench.introduce(conn, 1, 9);
        bench.say(&mut client, 0, Bench::extend_to(relay));
        assert_eq!(bench.fate(&client), Some(DestroyReason::PROTOCOL));
    }
}

#[test]
fn a_circuit_cannot_be_kept_moving() {
    let (mut bench, _) = three(|config| {
        let refuses = "DoSRefuseSingleHopClientRendezvous".into();
        config.parameters.insert(refuses, 1);
    });
    let conn = bench.neighbour(None);
    let mut path = bench.circuit(conn, 1);
    for cookie in 0..60 {
        bench.tell(&mut path, RelayCmd::ESTABLISH_RENDEZVOUS, &[cookie; 20]);
    }
    assert_eq!(bench.fate(&path), Some(DestroyReason::PROTOCOL));
}

#[test]
fn legs_at_different_workers_make_one_conflux_set() {
    let (mut bench, neighbours) = three(|_| ());
    bench.sendme_increment = Some(31);
    let mut legs = neighbours.map(|conn| bench.circuit(conn, 1));
    let nonce = V1Nonce::new(&mut rand::rng());
    for leg in &mut legs {
        let payload = V1LinkPayload::new(nonce, V1DesiredUx::MIN_LATENCY);
        bench.say(leg, 0, ConfluxLink::new(payload));
        assert_eq!(bench.commands_heard(leg), [RelayCmd::CONFLUX_LINKED]);
        bench.wait(Duration::from_millis(10 + leg.conn.0 % 8));
        bench.say(leg, 0, ConfluxLinkedAck::default());
    }
    let conn = bench.open_stream(&mut legs[0], 1);
    bench.say(&mut legs[2], 0, ConfluxSwitch::new(2));
    bench.say(&mut legs[2], 1, Data::new(b"second").unwrap());
    bench.say(&mut legs[0], 1, Data::new(b"first ").unwrap());
    assert_eq!(bench.exited[&conn], b"first second");
}

#[test]
fn they_share_one_rate_limit() {
    let limit = RateLimit::new(100_000, 100_000);
    let (mut bench, neighbours) = three(|config| config.bandwidth = Some(limit));
    let mut paths = neighbours.map(|conn| bench.circuit(conn, 1));
    let streams = paths.each_mut().map(|path| bench.open_stream(path, 1));
    for _ in 0..600 {
        for conn in streams {
            bench.offer(conn, &mut [0; 4096]);
        }
        bench.wait(Duration::from_millis(5));
    }
    let carried = neighbours.map(|conn| bench.cells(conn).len() * 514);
    // The burst, and three seconds.
    assert!(
        (360_000..440_000).contains(&carried.iter().sum::<usize>()),
        "{carried:?}"
    );
    assert!(carried.iter().all(|&share| share > 60_000), "{carried:?}");
}

#[test]
fn a_quota_that_one_uses_up_puts_all_to_sleep() {
    let (mut bench, neighbours) = three(|config| config.accounting = Some(Accounting::new(50_000)));
    let mut path = bench.circuit(neighbours[1], 1);
    bench.upload(&mut path, 1, 100);
    (0..2).for_each(|_| bench.wait(Duration::from_secs(1)));
    assert!(neighbours.iter().all(|&conn| bench.is_closed(conn)));
    assert!(matches!(bench.notices()[..], [Notice::Hibernating { .. }]));
    assert_eq!(
        bench.relay.current_report().wakefulness,
        Wakefulness::Asleep
    );
}

#[test]
fn each_has_dtls_sessions_of_its_own() {
    let (mut bench, [_, previous, next]) = three(|config| config.dtls_port = 1.try_into().ok());
    for conn in [previous, next] {
        bench.upgrade(conn);
    }
    let mut path = bench.circuit(previous, 1);
    bench.converse(Duration::from_millis(50));
    let id = bench.extend(&mut path, next, 3);
    bench.download(next, id, 40);
    bench.converse(Duration::from_millis(50));
    assert_eq!(bench.passed_back(&mut path), Vec::from_iter(0..40));
    assert_eq!(
        [1, 2].map(|index| bench.worker(index).cx.sessions.len()),
        [1, 1]
    );
}
