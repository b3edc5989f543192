//! Plays a relay's neighbours on loopback, and keeps it as busy as it can be. It works with any
//! relay that extends circuits to 127.0.0.1.
//!
//! ```text
//! load PORT FINGERPRINT CHANNELS CIRCUITS [churn]
//! load floor
//! ```
//!
//! It builds the circuits through the relay and prints `ready`. Then for each line of input, which
//! is a number of seconds, it sends cells both ways for that long, waits for the last, and prints
//! the bytes of cells that came through. A cell that is lost, changed or out of order is an error.
//! With `churn` it keeps replacing circuits and channels, and checks every cell and not an eighth.
//!
//! `floor` instead prints the CPU seconds that a GiB takes in the ciphers and the sockets alone.

#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod floor;
mod sockets;
mod traffic;

use std::time::Duration;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (relay, sizes, churns) = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["floor"] => {
            println!("{}", floor::measure()?);
            return Ok(());
        }
        [port, fingerprint, channels, circuits, ref rest @ ..]
            if matches!(rest, [] | ["churn"]) =>
        {
            (
                (port.parse()?, hex::FromHex::from_hex(fingerprint)?),
                [channels.parse()?, circuits.parse()?],
                !rest.is_empty(),
            )
        }
        _ => return Err("usage: load PORT FINGERPRINT CHANNELS CIRCUITS [churn] | floor".into()),
    };
    let mut traffic = traffic::Traffic::new(relay, sizes, churns)?;
    println!("ready");
    for line in std::io::stdin().lines() {
        println!(
            "{}",
            traffic.run(Duration::try_from_secs_f64(line?.parse()?)?)?
        );
    }
    Ok(())
}
