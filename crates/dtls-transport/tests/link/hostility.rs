//! Strangers, those on the path, and a peer that means harm.

use dtls_transport::testing::{fuzz_handshake, fuzz_packets, handshakes};
use dtls_transport::{Error, Handshake, Progress, Role};

use super::*;

/// The next state, and what was sent.
fn step(handshake: Box<Handshake>, now: Duration) -> (Progress, Vec<u8>) {
    let mut out = Vec::new();
    (handshake.step(now, BUDGET, &mut out).unwrap(), out)
}

fn unfinished((progress, out): (Progress, Vec<u8>)) -> (Box<Handshake>, Vec<u8>) {
    match progress {
        Progress::Unfinished(handshake) => (handshake, out),
        Progress::Open(_) => panic!("it is open too soon"),
    }
}

#[test]
fn a_responder_answers_only_a_new_and_genuine_hello_and_with_no_more_bytes() {
    let ([initiator, mut responder], [stranger, _]) =
        (handshakes([&ENDPOINT; 2]), handshakes([&ENDPOINT; 2]));
    let (hello, mut foreign) = (step(initiator, ms(0)).1, step(stranger, ms(0)).1);
    foreign[..8].copy_from_slice(&hello[..8]);
    assert!(!responder.admit(&foreign));
    for at in 0..hello.len() {
        let mut changed = hello.clone();
        changed[at] ^= 1;
        assert!(!responder.admit(&changed) && !responder.admit(&hello[..at]));
    }
    assert!(responder.admit(&hello));
    let (mut responder, answer) = unfinished(step(responder, ms(1)));
    assert_eq!(answer.len(), hello.len());
    assert!(!responder.admit(&hello));
    assert_eq!(step(responder, ms(9000)).1, []);
}

#[test]
fn a_certificate_other_than_the_one_offered_is_refused() {
    let impostor = Endpoint::new().unwrap();
    for endpoints in [[&impostor, &*ENDPOINT], [&*ENDPOINT, &impostor]] {
        let (to_a, to_b) = (ENDPOINT.offer(), ENDPOINT.offer());
        let initiator = Handshake::new(endpoints[0], Role::Initiator, &to_a, &to_b, ms(0));
        let mut responder = Box::new(Handshake::new(
            endpoints[1],
            Role::Responder,
            &to_b,
            &to_a,
            ms(0),
        ));
        let (mut initiator, hello) = unfinished(step(Box::new(initiator), ms(0)));
        assert!(responder.admit(&hello));
        let (mut responder, answer) = unfinished(step(responder, ms(0)));
        assert!(initiator.admit(&answer));
        let mut last = Vec::new();
        let outcome = initiator.step(ms(0), BUDGET, &mut last).and_then(|_| {
            assert!(responder.admit(&last));
            responder.step(ms(0), BUDGET, &mut Vec::new())
        });
        assert_eq!(outcome.err(), Some(Error::WrongCertificate));
    }
}

#[test]
fn junk_and_replays_change_nothing_and_get_no_answer() {
    let mut pair = connect(Conditions::default());
    let [ours, theirs] = open(&mut pair);
    pair.wait(ms(1000)).unwrap();
    let (now, [sender, receiver], mut genuine) = (pair.now, &mut pair.links, Vec::new());
    sender.write(ours, b"once");
    sender.poll_transmit(now, 1, &mut genuine).unwrap();
    let len = genuine.len();
    assert_eq!(receiver.receive(now, len, &mut genuine.clone()), Ok(len));
    let (now, mut rng) = (now + ms(10), fastrand::Rng::with_seed(5));
    assert!(
        receiver
            .poll_transmit(now, 1, &mut Vec::new())
            .unwrap()
            .is_some()
    );
    assert_eq!(
        (events(receiver).len(), read_all(receiver, theirs)),
        (1, b"once".into())
    );

    let before = (receiver.held(), receiver.poll_timeout());
    // Records in the clear: a fatal alert, and data.
    let plain = |kind, body: &[u8]| {
        let header = [
            kind,
            0xFE,
            0xFD,
            0,
            0,
            0,
            0,
            0,
            0,
            9,
            9,
            0,
            body.len() as u8,
        ];
        [&genuine[..8], &header, body].concat()
    };
    let mut all = vec![
        genuine.clone(),
        plain(21, &[2, 40]),
        plain(23, &[0x60, 4, 0, 0, 0, 0]),
    ];
    all.extend((0..3000).map(|_| {
        let mut junk = genuine.clone();
        junk.resize(rng.choice([genuine.len(), 5, 20, 1200, 3000]).unwrap(), 0);
        let from = rng.usize(..junk.len().min(16));
        rng.fill(&mut junk[from..]);
        junk
    }));
    for mut junk in all {
        assert_eq!(receiver.receive(now, junk.len(), &mut junk), Ok(0));
        assert_eq!(receiver.poll_transmit(now, 1, &mut Vec::new()), Ok(None));
    }
    assert_eq!((receiver.held(), receiver.poll_timeout()), before);
    assert_eq!(events(receiver), []);
}

#[test]
fn the_largest_streams_are_reset_to_keep_the_budget() {
    let budget = 1 << 20;
    let mut pair = Pair::connect([&ENDPOINT; 2], Conditions::default(), 1, budget).unwrap();
    let modest = open(&mut pair);
    pair.links[0].write(modest[0], &[1; 1000]);
    let mut resets = 0;
    for _ in 0..60 {
        let hog = pair.links[0].open().unwrap();
        pair.links[0].write(hog, &[0; 60_000]);
        pair.wait(ms(200)).unwrap();
        assert!(pair.links[1].held() <= budget);
        resets += events(&mut pair.links[0])
            .iter()
            .filter(|event| matches!(event, Event::Reset(_)))
            .count();
    }
    assert!(resets > 40);
    assert_eq!(read_all(&mut pair.links[1], modest[1]), [1; 1000]);
}

#[test]
fn no_packets_make_it_panic_spin_or_outgrow_its_budget() {
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..400 {
        let mut script = vec![0; rng.usize(..3000)];
        rng.fill(&mut script);
        fuzz_packets(&script);
    }
}

#[test]
fn no_altered_message_of_the_handshake_makes_it_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    for message in 0..280_u16 {
        let mut script = vec![(message % 28) as u8; 1 + 3 * rng.usize(1..4)];
        rng.fill(&mut script[1..]);
        assert!(fuzz_handshake(&script));
    }
}
