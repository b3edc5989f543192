use std::time::Duration;

use tor_cell::relaycell::conflux::{V1DesiredUx, V1LinkPayload, V1Nonce};
use tor_cell::relaycell::msg::{ConfluxLink, ConfluxLinkedAck, ConfluxSwitch, Data};

use super::*;
use crate::circuit::DATA_LEN;

/// A set of two legs with a stream open. The first leg is the faster.
fn set(wish: V1DesiredUx) -> (Bench, [Path; 2], ConnId) {
    let (mut bench, first) = bench(Some(31));
    let other = bench.neighbour(Some(2));
    let mut legs = [first, bench.circuit(other, 1)];
    let nonce = V1Nonce::new(&mut rand::rng());
    for (leg, millis) in legs.iter_mut().zip([10, 50]) {
        bench.say(leg, 0, ConfluxLink::new(V1LinkPayload::new(nonce, wish)));
        assert_eq!(bench.commands_heard(leg), [RelayCmd::CONFLUX_LINKED]);
        bench.wait(Duration::from_millis(millis));
        bench.say(leg, 0, ConfluxLinkedAck::default());
    }
    let conn = bench.open_stream(&mut legs[0], 1);
    (bench, legs, conn)
}

#[test]
fn what_overtakes_on_another_leg_waits_for_its_turn() {
    let (mut bench, [mut first, mut second], conn) = set(V1DesiredUx::MIN_LATENCY);
    bench.say(&mut second, 0, ConfluxSwitch::new(2));
    bench.say(&mut second, 1, Data::new(b"second").unwrap());
    assert!(!bench.exited.contains_key(&conn));
    bench.say(&mut first, 1, Data::new(b"first ").unwrap());
    assert_eq!(bench.exited[&conn], b"first second");

    // This takes a number that has been used.
    bench.say(&mut first, 1, Data::new(b"again").unwrap());
    assert_eq!(
        [bench.fate(&first), bench.fate(&second)],
        [Some(DestroyReason::PROTOCOL); 2]
    );
    assert!(bench.is_closed(conn) && bench.relay.conflux_sets.is_empty());
}

#[test]
fn cells_that_come_together_each_take_a_number() {
    for (ahead, expected, fate) in [
        (3, "abcdef", None),
        (2, "abc", Some(DestroyReason::PROTOCOL)),
    ] {
        let (mut bench, [mut first, mut second], conn) = set(V1DesiredUx::MIN_LATENCY);
        // BEGIN has taken one number.
        bench.say(&mut second, 0, ConfluxSwitch::new(1 + ahead));
        for (leg, bytes) in [(&mut second, b"def"), (&mut first, b"abc")] {
            bench.together(leg.conn, |bench| {
                for &byte in bytes {
                    bench.say(leg, 1, Data::new(&[byte; DATA_LEN]).unwrap());
                }
            });
        }
        assert_eq!(bench.exited[&conn], full_cells(expected));
        assert_eq!(bench.fate(&first), fate);
    }
}

#[test]
fn the_slower_leg_is_used_only_for_throughput_and_when_the_faster_is_full() {
    for (wish, overflow) in [
        (V1DesiredUx::MIN_LATENCY, 0),
        (V1DesiredUx::HIGH_THROUGHPUT, 125),
    ] {
        let (mut bench, [mut first, mut second], conn) = set(wish);
        bench.offer(conn, &mut vec![1; 128 * 1024]);
        assert_eq!(bench.hear(&mut first).len(), 124);
        let heard = bench.hear(&mut second);
        assert_eq!(heard.len(), overflow);
        if let Some(switch) = heard.first() {
            // CONNECTED and the data went on the other leg.
            assert_eq!(
                (switch.command, &switch.body[..]),
                (RelayCmd::CONFLUX_SWITCH, &[0, 0, 0, 125][..])
            );
        }
    }
}

#[test]
fn a_set_survives_the_loss_of_an_idle_leg_and_of_no_other() {
    for lost in [0, 1] {
        let (mut bench, legs, conn) = set(V1DesiredUx::MIN_LATENCY);
        bench.send_cell(legs[lost].conn, legs[lost].id, ChanCmd::DESTROY, &[]);
        assert_eq!(
            [bench.fate(&legs[1 - lost]).is_some(), bench.is_closed(conn)],
            [lost == 0; 2]
        );
    }
}

#[test]
fn a_leg_needs_congestion_control_and_cannot_be_extended() {
    let (mut classic, mut path) = bench(None);
    let payload = V1LinkPayload::new(V1Nonce::new(&mut rand::rng()), V1DesiredUx::MIN_LATENCY);
    classic.say(&mut path, 0, ConfluxLink::new(payload));
    assert_eq!(classic.fate(&path), Some(DestroyReason::PROTOCOL));

    let (mut bench, [_, mut second], _) = set(V1DesiredUx::MIN_LATENCY);
    bench.say(&mut second, 0, Bench::extend_to(3));
    assert_eq!(bench.fate(&second), Some(DestroyReason::PROTOCOL));
}
