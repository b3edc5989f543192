//! Circuits from the generator's clients through the relay to its next hops, and their cells.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use relay_core::testing::wire::{Cache, Hop};
use tor_cell::chancell::{CELL_DATA_LEN, ChanCmd, RawCellBody};

use crate::Outcome;
use crate::sockets::Sockets;

/// The cells that are on their way at once.
const WINDOW: u64 = 4096;
/// What one circuit sends in its turn: one TLS record.
const BURST: u64 = 31;
/// The channels and the circuits that are being made at once.
const MOST_SHAKING: usize = 32;
const MOST_BUILDING: usize = 200;
/// With churn, a circuit is replaced after so many bursts, and a channel after so many circuits.
const BURSTS_TO_A_CIRCUIT: usize = 64;
const CIRCUITS_TO_A_CHANNEL: usize = 32;
/// The relay has lost a cell if none comes for this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A connection's token, and a circuit's id there.
type Place = (usize, u32);

pub(crate) struct Traffic {
    sockets: Sockets,
    relay: (u16, [u8; 20]),
    /// Their tokens. Circuits are on them in turn.
    channels: Vec<usize>,
    books: Books,
    /// How many circuits have been started.
    started: u32,
    bursts: usize,
    /// The channel whose circuits get no more cells, because it is to be replaced.
    retiring: Option<usize>,
}

/// All that a cell which arrives is checked against.
#[derive(Default)]
struct Books {
    circuits: Vec<Circuit>,
    /// The circuit, and whether this is its client's end.
    places: HashMap<Place, (usize, bool)>,
    churns: bool,
    cache: Cache,
    building: usize,
    sent: u64,
    received: u64,
    /// Cells other than those that are passed on, for after the turn.
    others: Vec<(Place, ChanCmd, RawCellBody)>,
    fault: Option<String>,
}

#[derive(Default)]
struct Circuit {
    /// At the client, and at the next hop.
    ends: [Place; 2],
    hop: Option<Hop>,
    is_open: bool,
    /// Forward, and backward.
    sent: [u64; 2],
    received: [u64; 2],
}

impl Traffic {
    pub(crate) fn new(
        relay: (u16, [u8; 20]),
        [channels, circuits]: [usize; 2],
        churns: bool,
    ) -> Outcome<Self> {
        if channels < 2 || circuits < channels {
            return Err("there must be two channels or more, and a circuit for each".into());
        }
        let mut traffic = Self {
            sockets: Sockets::new()?,
            relay,
            channels: Vec::new(),
            books: Books {
                churns,
                ..Books::default()
            },
            started: 0,
            bursts: 0,
            retiring: None,
        };
        for _ in 0..channels {
            traffic.turn_while(|traffic| traffic.sockets.shaking >= MOST_SHAKING)?;
            traffic.channels.push(traffic.sockets.dial(relay)?);
        }
        for index in 0..circuits {
            traffic.turn_while(|traffic| traffic.books.building >= MOST_BUILDING)?;
            traffic.books.circuits.push(Circuit::default());
            traffic.build(index)?;
        }
        traffic.turn_while(|traffic| traffic.books.building > 0)?;
        Ok(traffic)
    }

    /// Gives the bytes of the cells that came through.
    pub(crate) fn run(&mut self, time: Duration) -> Outcome<u64> {
        let (end, before) = (Instant::now() + time, self.books.received);
        let is_full = |traffic: &Self| traffic.books.sent - traffic.books.received > WINDOW - BURST;
        while Instant::now() < end {
            for _ in 0..WINDOW / BURST {
                if !is_full(self) {
                    self.send_burst()?;
                }
            }
            self.turn()?;
            self.turn_while(is_full)?;
        }
        self.turn_while(|traffic| {
            traffic.books.received < traffic.books.sent || traffic.books.building > 0
        })?;
        Ok((self.books.received - before) * (5 + CELL_DATA_LEN as u64))
    }

    fn turn_while(&mut self, holds: impl Fn(&Self) -> bool) -> Outcome {
        let deadline = Instant::now() + PATIENCE;
        while holds(self) {
            if Instant::now() > deadline {
                let (cells, circuits) =
                    (self.books.sent - self.books.received, self.books.building);
                return Err(format!("{cells} cells and {circuits} circuits are overdue").into());
            }
            self.turn()?;
        }
        Ok(())
    }

    fn turn(&mut self) -> Outcome {
        let books = &mut self.books;
        let mut last = None;
        self.sockets.turn(|token, id, command, body| {
            if last.is_none_or(|(place, _)| place != (token, id)) {
                last = books
                    .places
                    .get(&(token, id))
                    .map(|end| ((token, id), *end));
            }
            match last {
                Some((_, end)) if command == ChanCmd::RELAY && books.circuits[end.0].is_open => {
                    books.check(end, body)
                }
                _ => books.others.push(((token, id), command, *body)),
            }
        })?;
        for (place, command, body) in std::mem::take(&mut self.books.others) {
            self.go_on_building(place, command, body)?;
        }
        self.books
            .fault
            .take()
            .map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Each circuit in turn, and so each channel. It changes direction from one round to the next.
    fn send_burst(&mut self) -> Outcome {
        let count = self.books.circuits.len();
        let (index, round) = (self.bursts % count, self.bursts / count);
        self.bursts += 1;
        if self.books.churns && self.churn(index, round)? {
            return Ok(());
        }
        let (circuit, way) = (&mut self.books.circuits[index], (index / 2 + round) % 2);
        let (token, id) = circuit.ends[way];
        let wire = self.sockets.wire(token)?;
        for _ in 0..BURST {
            wire.send(
                id,
                ChanCmd::RELAY,
                &label(circuit.ends[0].1, circuit.sent[way]),
            );
            circuit.sent[way] += 1;
        }
        self.books.sent += BURST;
        Ok(())
    }

    /// Says whether the circuit has to miss its turn.
    fn churn(&mut self, index: usize, round: usize) -> Outcome<bool> {
        let (circuits, channels) = (&self.books.circuits, self.channels.len());
        let is_idle = |circuit: &Circuit| circuit.is_open && circuit.sent == circuit.received;
        let channel = index % channels;
        if self.retiring == Some(channel) {
            let own = (channel..circuits.len()).step_by(channels);
            if own.clone().all(|index| is_idle(&circuits[index])) {
                self.retiring = None;
                self.sockets.close(self.channels[channel]);
                self.channels[channel] = self.sockets.dial(self.relay)?;
                own.into_iter().try_for_each(|index| self.build(index))?;
            }
        } else if (index + round).is_multiple_of(BURSTS_TO_A_CIRCUIT) && is_idle(&circuits[index]) {
            let (token, id) = circuits[index].ends[self.started as usize % 2];
            self.sockets.wire(token)?.send(id, ChanCmd::DESTROY, &[]);
            self.build(index)?;
            if (self.started as usize).is_multiple_of(CIRCUITS_TO_A_CHANNEL) {
                self.retiring.get_or_insert(channel);
            }
        } else {
            return Ok(!circuits[index].is_open);
        }
        Ok(true)
    }

    fn build(&mut self, index: usize) -> Outcome {
        self.started += 1;
        let place = (
            self.channels[index % self.channels.len()],
            self.started | 1 << 31,
        );
        let new = Circuit {
            ends: [place, Place::default()],
            ..Circuit::default()
        };
        for old in std::mem::replace(&mut self.books.circuits[index], new).ends {
            self.books.places.remove(&old);
        }
        self.books.places.insert(place, (index, true));
        self.books.building += 1;
        self.sockets
            .wire(place.0)?
            .send(place.1, ChanCmd::CREATE_FAST, &[1; 20]);
        Ok(())
    }

    fn go_on_building(&mut self, place: Place, command: ChanCmd, mut body: RawCellBody) -> Outcome {
        let Books {
            circuits,
            places,
            cache,
            ..
        } = &mut self.books;
        match (command, places.get(&place)) {
            (ChanCmd::CREATED_FAST, Some(&(index, _))) => {
                let hop = Hop::new(&[1; 20], &body).ok_or("a CREATED_FAST is wrong")?;
                // A channel's circuits go to different next hops.
                let next = self.sockets.next_hop(index + index / self.channels.len())?;
                let onionskin = [&index.to_le_bytes()[..], &[0; 76]].concat();
                let cell = circuits[index]
                    .hop
                    .insert(hop)
                    .extend(cache, next, &onionskin);
                self.sockets
                    .wire(place.0)?
                    .send(place.1, ChanCmd::RELAY_EARLY, &cell);
            }
            (ChanCmd::CREATE2, None) => {
                let index = usize::from_le_bytes(body[4..12].try_into()?);
                circuits.get_mut(index).ok_or("a CREATE2 is wrong")?.ends[1] = place;
                places.insert(place, (index, false));
                self.sockets
                    .wire(place.0)?
                    .send(place.1, ChanCmd::CREATED2, &[0, 64]);
            }
            (ChanCmd::RELAY, Some(&(index, true))) => {
                let circuit = &mut circuits[index];
                let hop = circuit.hop.as_mut().filter(|_| !circuit.is_open);
                circuit.is_open = hop.is_some_and(|hop| hop.is_extended(cache, &mut body));
                circuit
                    .is_open
                    .then_some(())
                    .ok_or("an EXTENDED2 is wrong")?;
                self.books.building -= 1;
            }
            (ChanCmd::PADDING | ChanCmd::PADDING_NEGOTIATE, _) | (ChanCmd::DESTROY, None) => {}
            _ => return Err(format!("the relay has sent {command}, with {}", body[0]).into()),
        }
        Ok(())
    }
}

impl Books {
    #[inline]
    fn check(&mut self, (index, is_backward): (usize, bool), body: &mut RawCellBody) {
        let circuit = &mut self.circuits[index];
        let count = &mut circuit.received[usize::from(is_backward)];
        if let Some(hop) = circuit
            .hop
            .as_mut()
            .filter(|_| self.churns || index % 8 == 0)
        {
            hop.undo(&mut self.cache, is_backward, body);
            let (start, rest) = body.split_at(12);
            if start != label(circuit.ends[0].1, *count) || rest != [0; CELL_DATA_LEN - 12] {
                self.fault = Some(format!("cell {count} of circuit {index} is wrong"));
            }
        }
        *count += 1;
        self.received += 1;
    }
}

fn label(circuit: u32, cell: u64) -> [u8; 12] {
    let mut label = [0; 12];
    label[..4].copy_from_slice(&circuit.to_le_bytes());
    label[4..].copy_from_slice(&cell.to_le_bytes());
    label
}
