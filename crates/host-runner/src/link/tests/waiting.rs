use std::io::Write;
use std::thread;
use std::time::Duration;

use host_link::{Fatal, LinkId, ToHost};

use super::{MOMENT, PATIENCE, Rig};

#[test]
fn a_timer_replaces_the_one_before_and_is_never_early() {
    let Rig { relay, .. } = &mut Rig::new();
    for first in [Duration::ZERO, MOMENT / 2, PATIENCE] {
        let replaced = relay.set_timer(first);
        let deadline = relay.set_timer(MOMENT);
        relay.read();
        assert!(relay.now >= deadline);
        assert!(first < MOMENT || relay.now < replaced);
    }
}

#[test]
fn a_timer_that_was_waited_for_can_move_either_way() {
    let mut rig = Rig::new();
    let (conn, mut peer) = rig.accept();
    rig.relay.grant(conn, 100);
    for (first, second) in [(PATIENCE, MOMENT), (MOMENT, 3 * MOMENT)] {
        rig.relay.set_timer(first);
        peer.write_all(b"!").unwrap();
        rig.relay.read();
        let deadline = rig.relay.set_timer(second);
        rig.relay.read();
        assert!(rig.relay.now >= deadline && rig.relay.now < deadline + PATIENCE / 2);
    }
}

#[test]
fn a_timer_fires_once_and_another_link_ends_the_wait() {
    let Rig { relay, jobs, .. } = &mut Rig::new();
    for timer in [None, Some(u64::MAX)] {
        relay.idle();
        if let Some(micros) = timer {
            relay.say(ToHost::SetTimer(micros));
        }
        let before = relay.now;
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(MOMENT);
                jobs.say(ToHost::Wake(LinkId::Worker(0)));
            });
            relay.read();
        });
        assert!(relay.now >= before + MOMENT);
    }
}

#[test]
fn wakes_before_a_read_end_that_read_only() {
    let mut rig = Rig::new();
    rig.jobs.say(ToHost::Wake(LinkId::Control));
    rig.relay.say(ToHost::Wake(LinkId::Control));
    let deadline = rig.control.set_timer(PATIENCE);
    rig.control.read();
    assert!(rig.control.now < deadline);
    assert_eq!(rig.control.idle(), 1);
    assert_eq!(rig.relay.idle(), 1);
}

#[test]
fn no_wake_is_lost_between_threads() {
    const ROUNDS: usize = 5000;
    let Rig { control, relay, .. } = &mut Rig::new();
    let deadline = control.set_timer(PATIENCE);
    relay.set_timer(PATIENCE);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUNDS {
                relay.read();
                relay.say(ToHost::Wake(LinkId::Control));
                assert!(relay.now < deadline);
            }
        });
        for _ in 0..ROUNDS {
            control.say(ToHost::Wake(LinkId::Worker(0)));
            control.read();
            assert!(control.now < deadline);
        }
    });
}

#[test]
fn a_timer_that_is_always_due_does_not_starve_sockets() {
    let mut rig = Rig::new();
    let (conn, mut peer) = rig.accept();
    rig.relay.grant(conn, 1);
    peer.write_all(b"!").unwrap();
    thread::sleep(MOMENT);
    for _ in 0..2 {
        rig.relay.say(ToHost::SetTimer(0));
        rig.relay.read();
    }
    assert_eq!(rig.relay.received(conn), b"!");
}

#[test]
fn a_fatal_message_stops_the_relay() {
    let mut rig = Rig::new();
    let fatal = Fatal::Panic("here.rs:1".to_owned());
    rig.jobs.say(ToHost::Fatal(fatal.clone()));
    assert_eq!(rig.failure(), fatal.to_string());
}
