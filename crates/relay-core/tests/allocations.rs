//! Cells are passed on, by one worker or from one to another, with no allocation for each.

#![allow(clippy::unwrap_used)]

use std::collections::VecDeque;

use relay_core::testing::wire::{Cache, Hop, Wire, rsa_identity};
use relay_core::testing::{address, at, config, keys};
use relay_core::{Command, ConnId, Event, Relay};
use tor_cell::chancell::{ChanCmd, RawCellBody};

const CIRCUITS: u32 = 40;
const CLIENT: usize = 0;
const NEXT: usize = 1;

/// A client at the first worker, and a next hop at the last.
struct Rig {
    workers: Vec<Relay>,
    /// Each neighbour's worker, connection and end of the channel.
    ends: Vec<(usize, ConnId, Wire)>,
    heard: Vec<(u32, RawCellBody)>,
    /// By the relay.
    allocations: u64,
    bytes: Vec<u8>,
}

impl Rig {
    fn new(workers: usize) -> Self {
        Self {
            workers: Relay::workers(config(0), keys(0), at(0), workers).unwrap(),
            ends: Vec::new(),
            heard: Vec::new(),
            allocations: 0,
            bytes: Vec::with_capacity(1 << 20),
        }
    }

    fn counted<T>(&mut self, worker: usize, act: impl FnOnce(&mut Relay, &mut Vec<u8>) -> T) -> T {
        let (mut outcome, relay) = (None, &mut self.workers[worker]);
        let made = allocation_counter::measure(|| outcome = Some(act(relay, &mut self.bytes)));
        self.allocations += made.count_total;
        outcome.unwrap()
    }

    fn handle(&mut self, worker: usize, event: Event<'_>) {
        self.counted(worker, |relay, _| relay.handle(at(0), event));
    }

    fn add_client(&mut self, worker: usize, conn: ConnId) -> usize {
        let (mut wire, mut hello) = (Wire::dial(&keys(2), rsa_identity(&keys(0))), Vec::new());
        wire.receive(at(0), &mut [], &mut hello, |_, _, _| ())
            .unwrap();
        self.ends.push((worker, conn, wire));
        self.handle(worker, Event::Accepted(conn, address(9).into()));
        self.handle(worker, Event::Received(conn, &mut hello));
        self.settle();
        self.ends.len() - 1
    }

    /// Sends what a neighbour has been given, and gives the cells that come of it.
    fn exchange(&mut self, end: usize) -> Vec<(u32, RawCellBody)> {
        let (mut bytes, (worker, conn, wire)) = (Vec::new(), &mut self.ends[end]);
        wire.flush(&mut bytes);
        let (worker, conn) = (*worker, *conn);
        self.handle(worker, Event::Received(conn, &mut bytes));
        self.settle();
        std::mem::take(&mut self.heard)
    }

    fn settle(&mut self) {
        let mut stirred = VecDeque::from_iter(0..self.workers.len());
        while let Some(worker) = stirred.pop_front() {
            while let Some(conn) = self.counted(worker, Relay::poll_transmit) {
                self.deliver(worker, conn);
            }
            let Some(command) = self.counted(worker, |relay, _| relay.poll_command()) else {
                continue;
            };
            stirred.push_back(worker);
            match command {
                Command::Run(job) => self.handle(worker, Event::JobDone(job.run())),
                Command::Pass(to, parcel) => {
                    self.handle(to, Event::Parcel(parcel));
                    stirred.push_back(to);
                }
                Command::Connect(conn, ..) => {
                    self.ends
                        .insert(NEXT, (worker, conn, Wire::answer(&keys(1))));
                    self.handle(worker, Event::Connected(conn));
                }
                _ => {}
            }
        }
    }

    fn deliver(&mut self, worker: usize, conn: ConnId) {
        let is_it = |end: &&mut (usize, ConnId, Wire)| (end.0, end.1) == (worker, conn);
        let (wire, mut answer) = (&mut self.ends.iter_mut().find(is_it).unwrap().2, Vec::new());
        let keep = |id, _, body: &mut RawCellBody| self.heard.push((id, *body));
        wire.receive(at(0), &mut self.bytes, &mut answer, keep)
            .unwrap();
        self.handle(worker, Event::Sent(conn, self.bytes.len() as u32));
        self.bytes.clear();
        if !answer.is_empty() {
            self.handle(worker, Event::Received(conn, &mut answer));
        }
    }

    /// Gives the circuit's id at the next hop.
    fn circuit(&mut self, client: usize, id: u32) -> u32 {
        self.ends[client].2.send(id, ChanCmd::CREATE_FAST, &[1; 20]);
        let mut hop = Hop::new(&[1; 20], &self.exchange(client)[0].1).unwrap();
        let cell = hop.extend(&mut Cache::default(), (address(1).into(), &keys(1)), &[]);
        self.ends[client].2.send(id, ChanCmd::RELAY_EARLY, &cell);
        let (onward, _) = self.exchange(client)[0];
        self.ends[NEXT].2.send(onward, ChanCmd::CREATED2, &[]);
        assert_eq!(self.exchange(NEXT).len(), 1);
        onward
    }
}

#[test]
fn forwarding_allocates_for_no_cell() {
    // A parcel brings back empty bundles, in a list of its own.
    for (workers, most) in [(1, 0), (2, 60)] {
        let mut rig = Rig::new(workers);
        rig.add_client(0, ConnId(1));
        let other = rig.add_client(workers - 1, ConnId(3));
        rig.circuit(other, 1);
        let ids = Vec::from_iter((1..=CIRCUITS).map(|id| [id, rig.circuit(CLIENT, id)]));
        for round in 0..30 {
            // By then every queue and buffer has its size.
            if round == 20 {
                rig.allocations = 0;
            }
            for from in [CLIENT, NEXT] {
                for id in ids.repeat(6) {
                    rig.ends[from].2.send(id[from], ChanCmd::RELAY, &[round]);
                }
                assert_eq!(rig.exchange(from).len(), 6 * ids.len());
            }
        }
        assert!(
            rig.allocations <= most,
            "{} for 4,800 cells",
            rig.allocations
        );
    }
}
