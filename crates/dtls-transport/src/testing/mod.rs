//! For tests, benchmarks and the fuzzer. It is not part of the stable interface.

#![allow(clippy::unwrap_used)]

mod fuzz;
mod path;

use std::time::Duration;

pub use self::fuzz::{fuzz_handshake, fuzz_packets};
pub use self::path::{Conditions, Path};
use crate::session::secrets;
use crate::{Endpoint, Error, Handshake, Link, Progress, Role};

/// The timers of real ends are no finer.
const TICK: Duration = Duration::from_micros(500);

/// An endpoint that changes its keys after so many records.
pub fn rekeying_after(records: u64) -> Endpoint {
    Endpoint::with(secrets::provider(), records).unwrap()
}

/// An initiator and a responder that have each other's offers.
pub fn handshakes([a, b]: [&Endpoint; 2]) -> [Box<Handshake>; 2] {
    let (to_a, to_b) = (a.offer(), b.offer());
    [
        Handshake::new(a, Role::Initiator, &to_a, &to_b, Duration::ZERO),
        Handshake::new(b, Role::Responder, &to_b, &to_a, Duration::ZERO),
    ]
    .map(Box::new)
}

/// Two links, in virtual time.
#[derive(Debug)]
pub struct Pair {
    /// The time.
    pub now: Duration,
    /// The initiator's and the responder's.
    pub links: [Box<Link>; 2],
    /// From each to the other.
    pub paths: [Path; 2],
}

impl Pair {
    /// Runs the handshake.
    pub fn connect(
        endpoints: [&Endpoint; 2],
        conditions: Conditions,
        seed: u64,
        budget: usize,
    ) -> Result<Self, Error> {
        let mut paths = [0, 1].map(|side| Path::new(conditions, 2 * seed + side));
        let (mut now, mut ends) = (
            Duration::ZERO,
            handshakes(endpoints).map(Progress::Unfinished),
        );
        loop {
            let [a, b] = match ends {
                [Progress::Open(a), Progress::Open(b)]
                    if a.is_healthy(now) && b.is_healthy(now) =>
                {
                    return Ok(Self {
                        now,
                        links: [a, b],
                        paths,
                    });
                }
                ends => ends,
            };
            now += TICK;
            let [out, back] = &mut paths;
            ends = [
                turn(a, now, back, out, budget)?,
                turn(b, now, out, back, budget)?,
            ];
        }
    }

    /// Sends what may go, moves on to when something next happens, and delivers what has come.
    pub fn step(&mut self, latest: Duration) -> Result<(), Error> {
        for (link, path) in self.links.iter_mut().zip(&mut self.paths) {
            send(link, self.now, path)?;
        }
        let timeouts = self.links.iter().map(|link| link.poll_timeout());
        let next = timeouts
            .chain(self.paths.iter().filter_map(Path::next_arrival))
            .fold(latest, Duration::min);
        self.now = next.max(self.now + TICK);
        for (link, path) in self.links.iter_mut().rev().zip(&mut self.paths) {
            let arrivals = Vec::from_iter(std::iter::from_fn(|| path.receive(self.now)));
            for train in arrivals.chunk_by(|one, next| one.len() == next.len()) {
                link.receive(self.now, train[0].len(), &mut train.concat())?;
            }
        }
        Ok(())
    }

    /// Steps for a while, with nobody reading or writing.
    pub fn wait(&mut self, time: Duration) -> Result<(), Error> {
        let end = self.now + time;
        while self.now < end {
            self.step(end)?;
        }
        Ok(())
    }
}

fn send(link: &mut Link, now: Duration, path: &mut Path) -> Result<(), Error> {
    let mut train = Vec::new();
    while let Some(sent) = link.poll_transmit(now, usize::MAX, &mut train)? {
        for datagram in train.chunks(sent.size) {
            path.send(now, datagram.into());
        }
        train.clear();
    }
    Ok(())
}

fn turn(
    end: Progress,
    now: Duration,
    inward: &mut Path,
    outward: &mut Path,
    budget: usize,
) -> Result<Progress, Error> {
    let mut datagram = inward.receive(now).unwrap_or_default();
    match end {
        Progress::Open(mut link) => {
            link.receive(now, datagram.len(), &mut datagram)?;
            send(&mut link, now, outward).map(|()| Progress::Open(link))
        }
        Progress::Unfinished(mut handshake) => {
            if !handshake.admit(&datagram) && now < handshake.poll_timeout() {
                return Ok(Progress::Unfinished(handshake));
            }
            let mut answer = Vec::new();
            let progress = handshake.step(now, budget, &mut answer)?;
            if !answer.is_empty() {
                outward.send(now, answer);
            }
            Ok(progress)
        }
    }
}
