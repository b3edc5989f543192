//! Prints the seconds that `tor-netdoc` takes to parse the votes in these files, at best of three.
//! It checks no signature. `tests/authority_cost.py` compares an authority's work with this.

#![allow(clippy::disallowed_methods)]

use std::error::Error;
use std::time::Instant;
use std::{env, fs};

use tor_netdoc::doc::netstatus::vote::NetworkStatusUnverified;
use tor_netdoc::parse2::{ParseInput, parse_netdoc};

fn main() -> Result<(), Box<dyn Error>> {
    let votes = env::args_os()
        .skip(1)
        .map(fs::read_to_string)
        .collect::<Result<Vec<_>, _>>()?;
    let mut best = f64::INFINITY;
    for _ in 0..3 {
        let start = Instant::now();
        let parsed = votes
            .iter()
            .map(|text| parse_netdoc::<NetworkStatusUnverified>(&ParseInput::new(text, "vote")));
        let parsed = parsed.collect::<Result<Vec<_>, _>>()?;
        best = best.min(start.elapsed().as_secs_f64());
        drop(parsed);
    }
    println!("{best}");
    Ok(())
}
