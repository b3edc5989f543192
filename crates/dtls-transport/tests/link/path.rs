//! What the link as a whole learns of its path.

use std::collections::VecDeque;

use dtls_transport::Error;

use super::*;

/// Goodput, and a quiet stream's delays beside the busy ones, sorted.
fn measure(pair: &mut Pair, busy: &[[StreamId; 2]], quiet: [StreamId; 2]) -> (f64, Vec<Duration>) {
    measure_with(pair, |pair| pump(pair, busy), quiet)
}

fn measure_with(
    pair: &mut Pair,
    mut pump: impl FnMut(&mut Pair) -> usize,
    [ours, theirs]: [StreamId; 2],
) -> (f64, Vec<Duration>) {
    let (start, mut bytes, mut delays) = (pair.now, 0, Vec::new());
    for _ in 0..400 {
        let stamp = pair.now.as_micros() as u64;
        pair.links[0].write(ours, &[stamp.to_be_bytes(); 64].concat());
        // Few enough that a lost one delays few others.
        while pair.now < Duration::from_micros(stamp) + ms(53) {
            bytes += pump(pair);
            for cell in read_all(&mut pair.links[1], theirs).as_chunks::<512>().0 {
                delays.push(
                    pair.now
                        - Duration::from_micros(u64::from_be_bytes(*cell.first_chunk().unwrap())),
                );
            }
        }
    }
    delays.sort();
    (
        bytes as f64 * 8e-6 / (pair.now - start).as_secs_f64(),
        delays,
    )
}

#[test]
fn it_fills_a_lossy_path_and_keeps_its_queue_short() {
    for (streams, loss) in [(8, 0.0), (1, 0.01), (8, 0.01)] {
        let mut pair = connect(Conditions {
            loss,
            ..Conditions::default()
        });
        let (quiet, busy) = (
            open(&mut pair),
            Vec::from_iter((0..streams).map(|_| open(&mut pair))),
        );
        goodput(&mut pair, &busy, ms(3000));
        let (rate, delays) = measure(&mut pair, &busy, quiet);
        let [median, p95] = [50, 95].map(|percent| delays[delays.len() * percent / 100]);
        println!("{streams} streams, loss {loss}: {rate:.2} Mbit/s, {median:?}, {p95:?}");
        assert!(rate > 18.3 && p95 < ms(60));
    }
}

/// As a Tor circuit does: a loss stalls its SENDMEs, and then they all come at once.
#[test]
fn a_stream_that_sends_in_bursts_does_not_fill_the_queue() {
    for (window, is_warm, least_rate) in [
        (250_000, false, 10.0),
        (150_000, true, 7.0),
        (400_000, true, 14.5),
    ] {
        let mut pair = connect(Conditions {
            loss: 0.01,
            ..Conditions::default()
        });
        let (quiet, busy @ [ours, theirs]) = (open(&mut pair), open(&mut pair));
        if is_warm {
            goodput(&mut pair, &[busy], ms(3000));
        }
        while pair.now < ms(6000) {
            pair.step(pair.now + ms(1)).unwrap();
            read_all(&mut pair.links[1], theirs);
        }
        let (mut credit, mut returning) = (window, VecDeque::new());
        let pump = |pair: &mut Pair| {
            while let Some((_, bytes)) = returning.pop_front_if(|(due, _)| *due <= pair.now) {
                credit += bytes;
            }
            let room = pair.links[0].room(ours).min(credit);
            pair.links[0].write(ours, &vec![0; room]);
            credit -= room;
            let bytes = pump(pair, &[]) + read_all(&mut pair.links[1], theirs).len();
            returning.push_back((pair.now + ms(60), bytes));
            bytes
        };
        let (rate, delays) = measure_with(&mut pair, pump, quiet);
        let p95 = delays[delays.len() * 95 / 100];
        println!("a window of {window}: {rate:.2} Mbit/s, {p95:?}");
        assert!(rate > least_rate && p95 < ms(60));
    }
}

#[test]
fn it_follows_the_rate_of_the_path_down_and_up() {
    let mut pair = connect(Conditions::default());
    let (quiet, busy) = (open(&mut pair), [open(&mut pair)]);
    for mbit in [20.0, 4.0, 30.0] {
        pair.paths[0].conditions.bits_per_second = mbit * 1e6;
        goodput(&mut pair, &busy, ms(6000));
        let (rate, delays) = measure(&mut pair, &busy, quiet);
        println!("{mbit}: {rate:.2} Mbit/s, {:?}", delays[200]);
        assert!(rate > 0.88 * mbit && delays[200] < ms(66));
    }
}

#[test]
fn it_does_not_overrun_a_short_queue() {
    let mut pair = connect(Conditions {
        queue: ms(5),
        ..Conditions::default()
    });
    let busy = [open(&mut pair)];
    goodput(&mut pair, &busy, ms(5000));
    (pair.paths[0].sent, pair.paths[0].overflowed) = (0, 0);
    let rate = goodput(&mut pair, &busy, ms(10_000));
    let Pair {
        paths: [path, _], ..
    } = pair;
    println!("{rate:.2} Mbit/s, {} of {}", path.overflowed, path.sent);
    assert!(rate > 14.0 && path.overflowed < path.sent / 20);
}

#[test]
fn it_finds_the_mtu_again_when_the_path_narrows_and_uses_few_sizes() {
    let mut pair = connect(Conditions::default());
    let (quiet, busy) = (open(&mut pair), [open(&mut pair)]);
    for len in 0..300 {
        pair.links[0].write(quiet[0], &vec![0; 7 * len]);
        pair.wait(ms(20)).unwrap();
        read_all(&mut pair.links[1], quiet[1]);
    }
    assert_eq!(
        Vec::from_iter(pair.paths[0].sizes.clone()),
        [128, 640, 1200, 1472]
    );
    for (mtu, found) in [(1500, 1472), (1420, 1392), (1280, 1200)] {
        pair.paths[0].conditions.mtu = mtu;
        goodput(&mut pair, &busy, ms(6000));
        assert!(goodput(&mut pair, &busy, ms(1000)) > 15.0);
        assert_eq!(pair.links[0].mtu(), found);
    }
    pair.paths[0].conditions.mtu = 1500;
    pair.wait(ms(630_000)).unwrap();
    assert_eq!(pair.links[0].mtu(), 1472);
}

#[test]
fn an_idle_link_is_kept_alive_and_a_cut_one_is_soon_in_doubt_and_then_dead() {
    let mut pair = connect(Conditions::default());
    pair.wait(ms(1000)).unwrap();
    pair.paths[0].sent = 0;
    pair.wait(ms(300_000)).unwrap();
    assert!((20..=40).contains(&pair.paths[0].sent));

    let [ours, _] = open(&mut pair);
    pair.paths[1].conditions.loss = 1.0;
    pair.links[0].write(ours, b"anyone?");
    pair.wait(ms(1500)).unwrap();
    assert!(!pair.links[0].is_healthy(pair.now));
    assert_eq!(pair.wait(ms(7000)), Err(Error::Silent));
}

#[test]
fn a_handshake_that_gets_no_answer_ends() {
    let blocked = Conditions {
        loss: 1.0,
        ..Conditions::default()
    };
    assert_eq!(
        Pair::connect([&ENDPOINT; 2], blocked, 0, BUDGET).err(),
        Some(Error::Silent)
    );
}
