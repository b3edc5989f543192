use std::num::NonZeroU32;
use std::time::Duration;

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::flow_ctrl::{FlowCtrlVersion, Xoff, Xon, XonKBpsEwma};
use tor_cell::relaycell::msg::{Begin, Data, End, EndReason, Resolve, Sendme};

use super::{bench, full_cells};
use crate::circuit::DATA_LEN;
use crate::testing::{Bench, Path, config};
use crate::{Answer, CloseReason, Command, ConnId, Event, ExitPolicy, Question};

fn end_reason(bench: &mut Bench, path: &mut Path) -> EndReason {
    let last = bench.hear(path).pop().unwrap();
    assert_eq!(last.command, RelayCmd::END);
    last.body[0].into()
}

fn answer(bench: &mut Bench, address: &str) {
    let Some(Command::Resolve(query, question)) = bench.commands.pop() else {
        panic!("no look-up")
    };
    assert_eq!(question, Question::Ipv4("a.test".into()));
    bench.event(Event::Resolved(
        query,
        Ok(Answer::Addresses(vec![address.parse().unwrap()], 1)),
    ));
}

/// Gives the relay all that it will read from the destination.
fn saturate(bench: &mut Bench, conn: ConnId) {
    while bench.offer(conn, &mut [1; 50_000]) > 0 {}
}

#[test]
fn data_that_comes_together_goes_to_its_own_streams_before_their_ends() {
    let (mut bench, mut path) = bench(None);
    let conns = [1, 2].map(|stream| bench.open_stream(&mut path, stream));
    bench.together(path.conn, |bench| {
        for (stream, byte) in [1, 1, 2, 2, 2, 1, 2, 1, 1].into_iter().zip(b'a'..) {
            bench.say(&mut path, stream, Data::new(&[byte; DATA_LEN]).unwrap());
        }
        bench.say(&mut path, 1, End::new_misc());
        bench.say(&mut path, 1, Data::new(b"late").unwrap());
    });
    assert_eq!(bench.exited[&conns[0]], full_cells("abfhi"));
    assert_eq!(bench.exited[&conns[1]], full_cells("cdeg"));

    // Each cell counts towards the stream's SENDME, which follows the fiftieth.
    for (cells, sendmes) in [(25, 0), (20, 0), (1, 1)] {
        bench.together(path.conn, |bench| {
            (0..cells).for_each(|_| _ = bench.say(&mut path, 2, Data::new(&[0; DATA_LEN]).unwrap()))
        });
        assert_eq!(
            bench.commands_heard(&mut path),
            [RelayCmd::SENDME].repeat(sendmes)
        );
    }
}

#[test]
fn the_policy_is_applied_to_what_the_host_resolves() {
    for lie in ["10.0.0.1", "::ffff:10.0.0.1"] {
        let (mut bench, mut path) = bench(None);
        bench.say(&mut path, 1, Begin::new("A.test", 80, 0).unwrap());
        answer(&mut bench, lie);
        let heard = bench.hear(&mut path);
        assert_eq!(
            (heard[0].command, &heard[0].body[..5]),
            (RelayCmd::END, &[4, 10, 0, 0, 1][..])
        );
        assert!(bench.commands.is_empty());
    }
}

#[test]
fn a_relay_that_is_no_exit_asks_the_dns_nothing() {
    let mut closed = config(0);
    closed.exit_policy = ExitPolicy::default();
    let mut bench = Bench::new(closed);
    let conn = bench.neighbour(Some(1));
    let mut path = bench.circuit(conn, 1);
    bench.say(&mut path, 1, Begin::new("a.test", 80, 0).unwrap());
    assert_eq!(end_reason(&mut bench, &mut path), EndReason::EXITPOLICY);
    bench.say(&mut path, 2, Resolve::new("a.test"));
    assert_eq!(bench.hear(&mut path)[0].body[0], 0xf1);
    assert!(bench.commands.is_empty());
}

#[test]
fn a_client_cannot_exit_at_its_first_hop() {
    let mut bench = Bench::new(config(0));
    let conn = bench.neighbour(None);
    let mut path = bench.circuit(conn, 1);
    bench.say(&mut path, 1, Begin::new("192.0.2.1", 80, 0).unwrap());
    assert_eq!(
        (bench.fate(&path), bench.dialled()),
        (Some(DestroyReason::PROTOCOL), vec![])
    );
}

#[test]
fn data_sent_before_the_connection_is_made_arrives_in_order() {
    let (mut bench, mut path) = bench(None);
    bench.say(&mut path, 1, Begin::new("a.test", 80, 0).unwrap());
    bench.say_raw(&mut path, ChanCmd::RELAY, RelayCmd::DATA, 1, b"one ");
    answer(&mut bench, "192.0.2.1");
    bench.say_raw(&mut path, ChanCmd::RELAY, RelayCmd::DATA, 1, b"two");
    let (conn, _) = bench.dialled()[0];
    assert!(bench.exited.is_empty());
    bench.event(Event::Connected(conn));
    assert_eq!(bench.exited[&conn], b"one two");
}

#[test]
fn a_failed_or_forgotten_connection_ends_its_stream_with_the_cause() {
    let (mut bench, mut path) = bench(None);
    bench.say(&mut path, 1, Begin::new("192.0.2.1", 80, 0).unwrap());
    let (conn, _) = bench.dialled()[0];
    bench.event(Event::Closed(conn, CloseReason::Refused));
    assert_eq!(end_reason(&mut bench, &mut path), EndReason::CONNECTREFUSED);

    bench.say(&mut path, 1, Begin::new("a.test", 80, 0).unwrap());
    bench.wait(Duration::from_secs(130));
    assert_eq!(end_reason(&mut bench, &mut path), EndReason::TIMEOUT);
    bench.say_raw(&mut path, ChanCmd::RELAY, RelayCmd::BEGIN, 1, b"no port");
    assert_eq!(end_reason(&mut bench, &mut path), EndReason::TORPROTOCOL);
}

#[test]
fn end_waits_behind_the_data_in_either_direction() {
    let (mut bench, mut path) = bench(Some(31));
    let conn = bench.open_stream(&mut path, 1);
    bench.offer(conn, &mut [1; 70_000]);
    bench.event(Event::Closed(conn, CloseReason::Finished));
    let mut heard = bench.hear(&mut path);
    assert_eq!(heard.len(), 124);
    bench.say(&mut path, 0, Sendme::from(heard[30].tag));
    heard.extend(bench.hear(&mut path));
    assert_eq!(
        heard.pop().map(|end| (end.command, end.body)),
        Some((RelayCmd::END, vec![6]))
    );
    assert_eq!(
        heard.iter().map(|data| data.body.len()).sum::<usize>(),
        70_000
    );

    let conn = bench.open_stream(&mut path, 2);
    bench.stalled.insert(conn, 0);
    bench.upload(&mut path, 2, 400);
    bench.say(&mut path, 2, End::new_misc());
    assert!(!bench.is_closed(conn));
    bench.unstall(conn);
    assert_eq!(
        (bench.exited[&conn].len(), bench.is_closed(conn)),
        (400 * 498, true)
    );
}

#[test]
fn data_for_a_half_closed_stream_is_dropped_and_still_acknowledged() {
    let (mut bench, mut path) = bench(Some(31));
    let conn = bench.open_stream(&mut path, 1);
    bench.event(Event::Closed(conn, CloseReason::Reset));
    assert_eq!(end_reason(&mut bench, &mut path), EndReason::CONNRESET);
    bench.upload(&mut path, 1, 30);
    let tag = bench.say_raw(&mut path, ChanCmd::RELAY, RelayCmd::DATA, 1, b"last");
    let heard = bench.hear(&mut path);
    assert_eq!(
        (heard.len(), heard[0].command, heard[0].stream),
        (1, RelayCmd::SENDME, 0)
    );
    assert_eq!(heard[0].body, [&[1, 0, 20], tag.as_ref()].concat());
    assert!(bench.exited.is_empty());
}

#[test]
fn only_a_sendme_that_proves_receipt_opens_the_window() {
    for (increment, window, acknowledged) in [(None, 1000, 99), (Some(31), 124, 30)] {
        for proof in [Some(acknowledged), Some(acknowledged - 1), None] {
            let (mut bench, mut path) = bench(increment);
            let conns = [1, 2, 3].map(|stream| bench.open_stream(&mut path, stream));
            conns
                .into_iter()
                .for_each(|conn| saturate(&mut bench, conn));
            let heard = bench.hear(&mut path);
            assert_eq!(heard.len(), window);
            assert!(heard[..100].iter().any(|data| data.body.len() <= 478));
            bench.say(
                &mut path,
                0,
                proof.map_or(Sendme::new_empty(), |cell| heard[cell].tag.into()),
            );
            let expected = match proof == Some(acknowledged) {
                true => (acknowledged + 1, None),
                false => (0, Some(DestroyReason::PROTOCOL)),
            };
            assert_eq!((bench.hear(&mut path).len(), bench.fate(&path)), expected);
        }
    }
}

#[test]
fn a_stream_window_holds_both_ways() {
    let (mut bench, mut path) = bench(None);
    let conn = bench.open_stream(&mut path, 1);
    saturate(&mut bench, conn);
    assert_eq!(bench.hear(&mut path).len(), 500);
    bench.say(&mut path, 1, Sendme::new_empty());
    assert_eq!(bench.hear(&mut path).len(), 50);

    bench.stalled.insert(conn, 0);
    bench.upload(&mut path, 1, 750);
    assert_eq!(
        (
            bench
                .hear(&mut path)
                .iter()
                .filter(|heard| heard.stream == 1)
                .count(),
            bench.fate(&path)
        ),
        (5, None)
    );
    bench.upload(&mut path, 1, 1);
    assert_eq!(bench.fate(&path), Some(DestroyReason::PROTOCOL));
}

#[test]
fn a_slow_destination_brings_xoff_then_xon_at_its_rate_then_a_higher_rate() {
    let (mut bench, mut path) = bench(Some(31));
    let conn = bench.open_stream(&mut path, 1);
    let signals = |bench: &mut Bench, path: &mut Path| -> Vec<_> {
        let heard = bench
            .hear(path)
            .into_iter()
            .filter(|heard| heard.stream == 1);
        heard
            .map(|heard| {
                (
                    heard.command,
                    heard
                        .body
                        .last_chunk()
                        .map(|rate| u32::from_be_bytes(*rate)),
                )
            })
            .collect()
    };
    bench.stalled.insert(conn, 0);
    bench.upload(&mut path, 1, 700);
    assert_eq!(signals(&mut bench, &mut path), []);
    bench.upload(&mut path, 1, 100);
    assert_eq!(signals(&mut bench, &mut path), [(RelayCmd::XOFF, None)]);

    bench.wait(Duration::from_secs(1));
    bench.unstall(conn);
    assert_eq!(signals(&mut bench, &mut path), [(RelayCmd::XON, Some(262))]);
    bench.upload(&mut path, 1, 520);
    assert_eq!(signals(&mut bench, &mut path), [(RelayCmd::XON, Some(524))]);
    assert_eq!(bench.exited[&conn].len(), 1320 * 498);
}

#[test]
fn xoff_stops_one_stream_and_xon_paces_it() {
    let (mut bench, mut path) = bench(Some(31));
    let [stopped, other] = [1, 2].map(|stream| bench.open_stream(&mut path, stream));
    bench.say(&mut path, 1, Xoff::new(FlowCtrlVersion::V0));
    saturate(&mut bench, stopped);
    bench.offer(other, &mut [1]);
    assert_eq!(
        bench
            .hear(&mut path)
            .iter()
            .map(|heard| heard.stream)
            .collect::<Vec<_>>(),
        [2]
    );

    let ten_kilobytes = XonKBpsEwma::Limited(NonZeroU32::new(10).unwrap());
    bench.say(&mut path, 1, Xon::new(FlowCtrlVersion::V0, ten_kilobytes));
    while bench.elapsed < Duration::from_secs(4) {
        bench.wait(bench.relay.poll_timeout() - bench.elapsed);
    }
    let sent: usize = bench
        .hear(&mut path)
        .iter()
        .map(|data| data.body.len())
        .sum();
    assert!((40_000..45_000).contains(&sent), "{sent}");
}

#[test]
fn closing_a_circuit_closes_its_connections() {
    let (mut bench, mut path) = bench(None);
    let conn = bench.open_stream(&mut path, 1);
    bench.send_cell(path.conn, path.id, ChanCmd::DESTROY, &[]);
    assert!(bench.is_closed(conn));
}

#[test]
fn early_data_is_acknowledged_only_after_connected() {
    let (mut bench, mut path) = bench(None);
    bench.say(&mut path, 1, Begin::new("192.0.2.1", 80, 0).unwrap());
    bench.upload(&mut path, 1, 60);
    let (conn, _) = bench.dialled()[0];
    bench.event(Event::Connected(conn));
    assert_eq!(
        bench.commands_heard(&mut path),
        [RelayCmd::CONNECTED, RelayCmd::SENDME]
    );
}
