//! What streams promise.

use std::collections::HashMap;

use dtls_transport::testing::rekeying_after;

use super::*;

/// One end of a stream. Each direction has the same bytes, which start with their seed.
#[derive(Default)]
struct Transfer {
    bytes: Vec<u8>,
    written: usize,
    received: Vec<u8>,
    has_ended: bool,
}

fn bytes_of(seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let longest = rng.choice([20, 9000, 300_000]).unwrap();
    let mut bytes = vec![0; rng.usize(8..longest)];
    rng.fill(&mut bytes);
    bytes[..8].copy_from_slice(&seed.to_be_bytes());
    bytes
}

/// Acts only on events, so one that is missing leaves a transfer unfinished.
fn serve(link: &mut Link, transfers: &mut HashMap<StreamId, Transfer>, mut stirred: Vec<StreamId>) {
    stirred.extend(events(link).into_iter().map(|event| match event {
        Event::Opened(id) | Event::Readable(id) | Event::Writable(id) => id,
        other => panic!("{other:?}"),
    }));
    for id in stirred {
        let transfer = transfers.entry(id).or_default();
        transfer.received.extend(read_all(link, id));
        transfer.has_ended = link.has_ended(id);
        if let (true, Some(seed)) = (transfer.bytes.is_empty(), transfer.received.first_chunk()) {
            transfer.bytes = bytes_of(u64::from_be_bytes(*seed));
        }
        let rest = &transfer.bytes[transfer.written..];
        let piece = &rest[..rest.len().min(link.room(id))];
        link.write(id, piece);
        transfer.written += piece.len();
        if transfer.written == transfer.bytes.len() && transfer.written > 0 {
            link.finish(id);
        }
    }
}

/// Streams wrap at 4 KiB. One end has both change their keys every 200 records or so.
#[test]
fn every_byte_comes_once_and_in_order_whatever_the_path_does() {
    let (endpoint, mut connected) = (rekeying_after(200), 0);
    let seeds = std::env::var("SEALION_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut chance = |most: f64| if rng.bool() { most * rng.f64() } else { 0.0 };
        let conditions = Conditions {
            loss: chance(0.15),
            duplication: chance(0.3),
            corruption: chance(0.05),
            reordering: chance(0.5),
            bits_per_second: rng.choice([1e6, 20e6, 1e9]).unwrap(),
            delay: ms(rng.choice([0, 5, 80]).unwrap()),
            queue: ms(rng.choice([20, 300]).unwrap()),
            mtu: rng.choice([1280, 1420, 1500]).unwrap(),
        };
        let mut endpoints = [&endpoint, &ENDPOINT];
        rng.shuffle(&mut endpoints);
        let Ok(mut pair) = Pair::connect(endpoints, conditions, seed, BUDGET) else {
            continue;
        };
        connected += 1;
        let mut ends = [HashMap::new(), HashMap::new()];
        let count = rng.usize(1..12);
        for _ in 0..count {
            let side = rng.usize(..2);
            let id = pair.links[side].open().unwrap();
            ends[side].insert(
                id,
                Transfer {
                    bytes: bytes_of(rng.u64(..)),
                    ..Transfer::default()
                },
            );
            serve(&mut pair.links[side], &mut ends[side], vec![id]);
        }
        let start = pair.now + ms(rng.u64(..500));
        let outage = start..start + ms(rng.u64(..2500));
        while ends
            .iter()
            .flat_map(HashMap::values)
            .filter(|transfer| transfer.has_ended)
            .count()
            < 2 * count
        {
            assert!(pair.now < ms(200_000), "seed {seed} has stalled");
            for path in &mut pair.paths {
                path.conditions.loss = if outage.contains(&pair.now) {
                    1.0
                } else {
                    conditions.loss
                };
            }
            pair.step(pair.now + ms(1000))
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            for (link, transfers) in pair.links.iter_mut().zip(&mut ends) {
                serve(link, transfers, Vec::new());
            }
        }
        assert!(
            ends.iter()
                .flat_map(HashMap::values)
                .all(|transfer| transfer.received == transfer.bytes),
            "seed {seed}"
        );
    }
    assert!(connected >= seeds * 9 / 10);
}

#[test]
fn a_loss_holds_up_no_other_stream_and_is_made_good_within_two_round_trips() {
    let mut pair = connect(Conditions::default());
    let [unlucky, other] = [(); 2].map(|()| open(&mut pair));
    pair.wait(ms(1000)).unwrap();
    for (stream, loss) in [(unlucky, 1.0), (unlucky, 0.0), (other, 0.0)] {
        pair.paths[0].conditions.loss = loss;
        pair.links[0].write(stream[0], &[loss as u8; 500]);
        pair.wait(ms(1)).unwrap();
    }
    pair.wait(ms(51)).unwrap();
    assert_eq!(
        [unlucky, other].map(|[_, id]| pair.links[1].readable(id)),
        [0, 500]
    );
    pair.wait(ms(120)).unwrap();
    assert_eq!(
        read_all(&mut pair.links[1], unlucky[1]),
        [[1; 500], [0; 500]].concat()
    );
}

#[test]
fn a_lost_tail_is_probed_for() {
    let mut pair = connect(Conditions::default());
    let [ours, theirs] = (0..20).map(|_| open(&mut pair)).last().unwrap();
    pair.wait(ms(1000)).unwrap();
    pair.paths[0].conditions.loss = 1.0;
    pair.links[0].write(ours, b"last");
    pair.wait(ms(1)).unwrap();
    pair.paths[0].conditions.loss = 0.0;
    pair.wait(ms(190)).unwrap();
    assert_eq!(read_all(&mut pair.links[1], theirs), b"last");
}

#[test]
fn a_stream_that_is_not_read_stops_by_itself() {
    let mut pair = connect(Conditions::default());
    let [stuck, other] = [(); 2].map(|()| open(&mut pair));
    let mut written = 0;
    for _ in 0..30 {
        let room = pair.links[0].room(stuck[0]);
        pair.links[0].write(stuck[0], &vec![0; room]);
        written += room;
        goodput(&mut pair, &[other], ms(100));
    }
    assert_eq!(
        (written, pair.links[1].readable(stuck[1])),
        ((96 << 10) - 1, (64 << 10) - 1)
    );
    assert!(goodput(&mut pair, &[other], ms(1000)) > 18.0);
    read_all(&mut pair.links[1], stuck[1]);
    pair.wait(ms(200)).unwrap();
    assert!(events(&mut pair.links[0]).contains(&Event::Writable(stuck[0])));
}

#[test]
fn a_close_delivers_what_was_written_and_a_reset_does_not() {
    let mut pair = connect(Conditions {
        loss: 0.2,
        ..Conditions::default()
    });
    let [closed, reset, unread] = [(); 3].map(|()| open(&mut pair));
    for (stream, len) in [(closed, 20_000), (reset, 20_000), (unread, 100_000)] {
        pair.links[0].write(stream[0], &vec![5; len]);
    }
    pair.links[0].close(closed[0]);
    pair.links[0].reset(reset[0]);
    pair.links[0].close(unread[0]);
    pair.wait(ms(20_000)).unwrap();
    let resets = |link: &mut Link| {
        Vec::from_iter(
            events(link)
                .into_iter()
                .filter(|event| matches!(event, Event::Reset(_))),
        )
    };
    assert_eq!(resets(&mut pair.links[1]), [Event::Reset(reset[1])]);
    assert_eq!(read_all(&mut pair.links[1], closed[1]), [5; 20_000]);
    assert_eq!(
        [closed, unread].map(|[_, id]| pair.links[1].has_ended(id)),
        [true, false]
    );

    pair.wait(ms(15_000)).unwrap();
    assert_eq!(resets(&mut pair.links[1]), [Event::Reset(unread[1])]);
    assert_eq!(
        (events(&mut pair.links[0]), pair.links[0].backlog().count()),
        (vec![], 0)
    );
}

#[test]
fn an_idle_stream_takes_less_than_a_kibibyte() {
    let mut pair = connect(Conditions {
        bits_per_second: 1e9,
        delay: ms(1),
        ..Conditions::default()
    });
    for _ in 0..1025 {
        let id = pair.links[0].open().unwrap();
        pair.links[0].write(id, &[0; 3000]);
    }
    pair.wait(ms(2000)).unwrap();
    let read = events(&mut pair.links[1])
        .into_iter()
        .map(|event| match event {
            Event::Opened(id) => read_all(&mut pair.links[1], id).len(),
            _ => 0,
        });
    assert_eq!(read.sum::<usize>(), 1025 * 3000);
    pair.wait(ms(5000)).unwrap();
    assert!(
        pair.links
            .iter()
            .all(|link| (100..1024).contains(&(link.held() / 1025)))
    );
}
