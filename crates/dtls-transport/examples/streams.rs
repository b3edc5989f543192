//! The time for a packet, at both ends together, as the number of busy streams grows.

use std::time::{Duration, Instant};

use dtls_transport::testing::{Conditions, Pair};
use dtls_transport::{Endpoint, Error, Event};

const PACKETS: u64 = 400_000;
const CHUNK: [u8; 4080] = [0; _];

fn main() -> Result<(), Error> {
    let mut first = None;
    println!("streams  µs a packet  to the first row  bytes an idle stream");
    for streams in [1, 10, 100, 1000, 10_000] {
        let (each, idle) = measure(streams)?;
        let ratio = each / *first.get_or_insert(each);
        println!("{streams:7} {each:12.2} {ratio:17.2} {idle:21}");
    }
    Ok(())
}

fn measure(streams: usize) -> Result<(f64, usize), Error> {
    let conditions = Conditions {
        bits_per_second: 1e9,
        delay: Duration::from_millis(1),
        ..Conditions::default()
    };
    let mut pair = Pair::connect([&Endpoint::new()?; 2], conditions, 0, 4 << 30)?;
    let opened = Vec::from_iter((0..streams).filter_map(|_| pair.links[0].open()));
    opened
        .into_iter()
        .for_each(|stream| pair.links[0].write(stream, &[0; 20_000]));
    // The first part lets buffers reach their size.
    run(&mut pair, PACKETS, true)?;
    let began = Instant::now();
    run(&mut pair, PACKETS, true)?;
    let each = began.elapsed().as_secs_f64() * 1e6 / PACKETS as f64;
    run(&mut pair, PACKETS, false)?;
    Ok((
        each,
        pair.links[0].held().max(pair.links[1].held()) / streams,
    ))
}

/// Until so many packets have gone, or for ten seconds.
fn run(pair: &mut Pair, packets: u64, writes: bool) -> Result<(), Error> {
    let (last, end, mut buffer) = (
        pair.paths[0].sent + packets,
        pair.now + Duration::from_secs(10),
        CHUNK,
    );
    while pair.paths[0].sent < last && pair.now < end {
        pair.step(end)?;
        for link in &mut pair.links {
            while let Some(event) = link.poll_event() {
                match event {
                    Event::Readable(stream) => {
                        while link.read(stream, &mut buffer) == buffer.len() {}
                    }
                    Event::Writable(stream) if writes => {
                        while link.room(stream) >= CHUNK.len() {
                            link.write(stream, &CHUNK);
                        }
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
