//! Four relays, a client and a server in one thread, with no socket and no sleep. A relay reads no
//! clock, so the wire decides what time it is, and can lose what it likes.

#![allow(clippy::unwrap_used)]

mod client;
#[allow(dead_code, reason = "the tests use the rest")]
mod network;

use std::time::{Duration, Instant};

use client::{CGO, build, echo, path};
use network::Network;
use tor_rtcompat::SleepProvider;

const BYTES: usize = 200_000;

fn main() {
    let (began, mut network) = (Instant::now(), Network::with_dtls(&[0, 1, 2]));
    // The first circuit opens the channels, which then move to DTLS.
    network.run(|runtime| async move {
        build(&runtime, path(&[0, 1, 2], CGO)).await.unwrap();
        runtime.sleep(Duration::from_secs(60)).await;
    });
    for percent in [0, 2, 10] {
        let start = network.now;
        network.loss = f64::from(percent) / 100.0;
        network.run(|runtime| async move {
            let tunnel = build(&runtime, path(&[0, 1, 2], CGO)).await.unwrap();
            echo(&runtime, &tunnel, BYTES, Duration::ZERO).await;
        });
        let taken = network.now - start;
        println!("With {percent}% of datagrams lost, {BYTES} bytes came back in {taken:.1?}.");
    }
    println!("{:.0?} passed in {:.1?}.", network.now, began.elapsed());
}
