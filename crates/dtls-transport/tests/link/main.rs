//! Two links and a simulated path, in virtual time.

#![allow(clippy::unwrap_used)]

mod delivery;
mod hostility;
mod path;

use std::sync::LazyLock;
use std::time::Duration;

use dtls_transport::testing::{Conditions, Pair};
use dtls_transport::{Endpoint, Event, Link, StreamId};

const BUDGET: usize = 64 << 20;

static ENDPOINT: LazyLock<Endpoint> = LazyLock::new(|| Endpoint::new().unwrap());

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn connect(conditions: Conditions) -> Pair {
    Pair::connect([&ENDPOINT; 2], conditions, 1, BUDGET).unwrap()
}

fn events(link: &mut Link) -> Vec<Event> {
    std::iter::from_fn(|| link.poll_event()).collect()
}

fn read_all(link: &mut Link, stream: StreamId) -> Vec<u8> {
    let mut bytes = vec![0; link.readable(stream)];
    assert_eq!(link.read(stream, &mut bytes), bytes.len());
    bytes
}

/// A new stream, as the initiator and the responder know it.
fn open(pair: &mut Pair) -> [StreamId; 2] {
    let ours = pair.links[0].open().unwrap();
    pair.links[0].write(ours, b"!");
    for _ in 0..10_000 {
        pair.step(pair.now + ms(10)).unwrap();
        if let Some(&Event::Opened(theirs)) = events(&mut pair.links[1]).first() {
            assert_eq!(read_all(&mut pair.links[1], theirs), b"!");
            return [ours, theirs];
        }
    }
    panic!("the stream has not opened");
}

/// Keeps the streams full for one step, and gives the bytes that have come.
fn pump(pair: &mut Pair, streams: &[[StreamId; 2]]) -> usize {
    for &[ours, _] in streams {
        let room = pair.links[0].room(ours);
        pair.links[0].write(ours, &vec![0; room]);
    }
    pair.step(pair.now + ms(1)).unwrap();
    pair.links.iter_mut().for_each(|link| drop(events(link)));
    streams
        .iter()
        .map(|&[_, theirs]| read_all(&mut pair.links[1], theirs).len())
        .sum()
}

/// In Mbit/s.
fn goodput(pair: &mut Pair, streams: &[[StreamId; 2]], time: Duration) -> f64 {
    let (end, mut bytes) = (pair.now + time, 0);
    while pair.now < end {
        bytes += pump(pair, streams);
    }
    bytes as f64 * 8e-6 / time.as_secs_f64()
}
