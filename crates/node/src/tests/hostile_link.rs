//! A worker carries a real circuit, over real TLS, for a host that tampers with its frames.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io::{self, Read, Write};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use fastrand::Rng;
use host_link::{Answer, Batch, CloseReason, ConnId, Decoder, Door, Frame, ToEnclave, ToHost};
use relay_core::Job;
use relay_core::testing::wire::{Cache, ChanCmd, Hop, Wire, rsa_identity};
use relay_core::testing::{address, at, keys, stored_keys};

use crate::clock::micros;
use crate::letters::ToWorker;
use crate::mail::Address;
use crate::port::conn_id;
use crate::testing::run_worker;

const CIRCUIT: u32 = 0xa7c3_91e5;
const PAYLOAD: &[u8] = b"a planted payload";
/// The host is honest from this turn on, and lets one more client in.
const TRUCE: usize = 40;
const LAST_CLIENT: u64 = 1_000_001;

#[derive(Clone)]
enum Item {
    Data(ConnId, Vec<u8>),
    Message(ToEnclave),
}

/// A client or the next hop.
struct Peer {
    wire: Wire,
    unsent: Vec<u8>,
    credit: usize,
    circuit: Option<u32>,
}

#[derive(Default)]
struct World {
    peers: BTreeMap<ConnId, Peer>,
    /// What an honest host would say next.
    due: Vec<Item>,
    written: Decoder,
    /// All that the enclave has written.
    seen: Vec<u8>,
    /// The start of each of its TLS handshakes.
    hellos: Vec<Vec<u8>>,
    /// Parts of cells, as the relay's neighbours have them.
    secrets: Vec<Vec<u8>>,
    forwarded: usize,
    has_served_last_client: bool,
}

struct Host {
    world: Arc<Mutex<World>>,
    jobs: Arc<Mutex<Receiver<Job>>>,
    worker: Address<ToWorker>,
    rng: Rng,
    /// One frame in so many is tampered with, or with 0 none.
    odds: u32,
    turn: usize,
    /// Microseconds by which the two clocks have been moved.
    shift: [u64; 2],
    said: Vec<Item>,
    unread: VecDeque<u8>,
}

impl World {
    fn add(&mut self, conn: ConnId, wire: Wire) {
        let (unsent, credit, circuit) = Default::default();
        let peer = Peer {
            wire,
            unsent,
            credit,
            circuit,
        };
        self.peers.insert(conn, peer);
    }

    fn accept_client(&mut self, id: u64) {
        let (conn, peer, door) = (conn_id(id), address(9).into(), Door::Or);
        self.add(conn, Wire::dial(&keys(3), rsa_identity(&keys(0))));
        self.due
            .push(Item::Message(ToEnclave::Accepted { conn, peer, door }));
        self.deliver(conn, &mut []);
    }

    fn hear(&mut self, message: ToHost) {
        match message {
            ToHost::Connect { conn, .. } => {
                self.add(conn, Wire::answer(&keys(1)));
                self.due.push(Item::Message(ToEnclave::Connected(conn)));
            }
            ToHost::Credit { conn, bytes } => {
                self.peers
                    .entry(conn)
                    .and_modify(|peer| peer.credit += bytes as usize);
            }
            ToHost::Close(conn) => drop(self.peers.remove(&conn)),
            _ => {}
        }
    }

    /// A record's nonce is its number. So a peer that is given every byte in order, and decrypts
    /// them all, has shown that none was used twice.
    fn deliver(&mut self, conn: ConnId, bytes: &mut [u8]) {
        if let [22, 3, _, _, _, 1 | 2, _, _, _, 3, 3, rest @ ..] = bytes {
            self.hellos.push(rest[..32].into());
        }
        let Some(peer) = self.peers.get_mut(&conn) else {
            return;
        };
        let (was_open, mut cells) = (peer.wire.is_open(), Vec::new());
        let keep = |id, command, body: &mut [u8; 509]| cells.push((id, command, *body));
        if let Err(error) = peer.wire.receive(at(0), bytes, &mut peer.unsent, keep) {
            assert!(!was_open || error.contains("closed"), "{error}");
            return drop(self.peers.remove(&conn));
        }
        if conn.is_accepted() && !was_open && peer.wire.is_open() {
            peer.wire.send(CIRCUIT, ChanCmd::CREATE_FAST, &[1; 20]);
        }
        // Link padding is all zeros, as some of the worker's own counts are.
        for (id, command, body) in cells.into_iter().filter(|cell| cell.0 != 0) {
            self.secrets
                .push([&id.to_be_bytes()[..], &[command.into()], &body[..11]].concat());
            match command {
                ChanCmd::CREATED_FAST => {
                    self.has_served_last_client |= conn == conn_id(LAST_CLIENT);
                    let mut hop = Hop::new(&[1; 20], &body).unwrap();
                    let next = (address(1).into(), &keys(1));
                    let cell = hop.extend(&mut Cache::default(), next, &[0; 84]);
                    peer.wire.send(id, ChanCmd::RELAY_EARLY, &cell);
                }
                ChanCmd::CREATE2 => peer.wire.send(id, ChanCmd::CREATED2, &[0, 64]),
                ChanCmd::RELAY => {
                    self.forwarded += usize::from(!conn.is_accepted());
                    self.secrets.push(body[..16].into());
                    peer.circuit = Some(id);
                }
                _ => {}
            }
        }
    }

    fn take_due(&mut self) -> Vec<Item> {
        for (conn, peer) in &mut self.peers {
            if let Some(id) = peer.circuit {
                peer.wire.send(id, ChanCmd::RELAY, PAYLOAD);
            }
            peer.wire.flush(&mut peer.unsent);
            let len = peer.unsent.len().min(peer.credit);
            if len > 0 {
                peer.credit -= len;
                self.due
                    .push(Item::Data(*conn, peer.unsent.drain(..len).collect()));
            }
        }
        std::mem::take(&mut self.due)
    }
}

impl Host {
    fn take_turn(&mut self) {
        for job in self.jobs.lock().unwrap().try_iter() {
            self.worker.send(ToWorker::JobDone(job.run()));
        }
        let world = Arc::clone(&self.world);
        let mut world = world.lock().unwrap();
        match self.turn {
            0 | 15 => world.accept_client(2 * self.turn as u64 + 1),
            TRUCE => world.accept_client(LAST_CLIENT),
            _ => {}
        }
        let mut items = Vec::new();
        for item in world.take_due() {
            self.said.push(item.clone());
            items.push(item);
            if self.turn < TRUCE && self.odds > 0 && self.rng.u32(..self.odds) == 0 {
                self.tamper(&mut items, &mut world.due);
            }
        }
        self.turn += 1;
        let start = [0, micros(at(0).wall().duration_since(UNIX_EPOCH).unwrap())];
        let [monotonic, unix] =
            [0, 1].map(|at| (start[at] + 1000 * self.turn as u64).wrapping_add(self.shift[at]));
        let mut batch = Batch::default();
        batch.message(&ToEnclave::Time { monotonic, unix });
        for item in items {
            match item {
                Item::Data(conn, bytes) => batch.data(conn, &bytes),
                Item::Message(message) => batch.message(&message),
            }
        }
        self.unread.extend(batch.as_bytes());
    }

    fn tamper(&mut self, items: &mut Vec<Item>, later: &mut Vec<Item>) {
        let rng = &mut self.rng;
        let (conn, bytes) = (conn_id(rng.u64(1..5)), u32::MAX >> rng.u32(..32));
        let lie = match (rng.u8(..12), items.last_mut()) {
            (0, _) => return drop(items.pop()),
            (1, _) => return items.extend(rng.choice(&self.said).cloned()),
            (2, _) => return later.extend(items.pop()),
            (3, _) => return rng.shuffle(items),
            (4, Some(Item::Data(_, data))) => return data.truncate(rng.usize(1..=data.len())),
            (5, Some(Item::Data(_, data))) => return *rng.choice(data).unwrap() ^= 1,
            (6, Some(Item::Data(owner, _))) => return *owner = conn,
            (7, _) => {
                let step = rng.choice([1 << 20, 1 << 36, 1 << 50, u64::MAX - (1 << 40)]);
                return self.shift[rng.usize(..2)] = step.unwrap();
            }
            (8, _) => ToEnclave::Closed(conn, CloseReason::Reset),
            (9, _) => ToEnclave::Connected(conn),
            (10, _) => ToEnclave::Resolved {
                query: rng.u64(..3),
                answer: Ok(Answer::Addresses(vec![[10, 0, 0, 1].into(); 999], bytes)),
            },
            _ => ToEnclave::Credit { conn, bytes },
        };
        items.push(Item::Message(lie));
    }
}

impl Read for Host {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.turn < TRUCE + 20 {
            self.take_turn();
        }
        self.unread.read(buffer)
    }
}

impl Write for Host {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut world, mut rest) = (self.world.lock().unwrap(), bytes);
        let mut written = std::mem::take(&mut world.written);
        written.read_from(&mut rest)?;
        while let Some(frame) = written.next_frame().unwrap() {
            match frame {
                Frame::Message(message) => world.hear(message),
                Frame::Data(conn, data) => {
                    let bytes = data.len() as u32;
                    world
                        .due
                        .push(Item::Message(ToEnclave::Credit { conn, bytes }));
                    world.deliver(conn, data);
                }
            }
        }
        let taken = bytes.len() - rest.len();
        world.seen.extend(&bytes[..taken]);
        world.written = written;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each run starts from the same keys and the same time, as a clone or a rollback does.
fn run(seed: u64, odds: u32) -> World {
    let world = Arc::<Mutex<World>>::default();
    run_worker(|jobs, worker| {
        let (turn, shift, said, unread) = Default::default();
        let (world, jobs, rng) = (Arc::clone(&world), Arc::clone(jobs), Rng::with_seed(seed));
        Box::new(Host {
            world,
            jobs,
            worker,
            rng,
            odds,
            turn,
            shift,
            said,
            unread,
        })
    });
    Arc::into_inner(world).unwrap().into_inner().unwrap()
}

#[test]
fn a_worker_outlasts_its_host_and_gives_nothing_away() {
    let (identity, working) = stored_keys(0);
    let stored = [identity.to_bytes().unwrap(), working.to_bytes().unwrap()];
    let (mut hellos, mut forwarded) = (HashSet::new(), Vec::new());
    for seed in 0..150 {
        let world = run(seed, [0, 3, 10, 30, 60][seed as usize % 5]);
        assert!(world.has_served_last_client, "seed {seed}");
        assert!(world.hellos.into_iter().all(|hello| hellos.insert(hello)));

        let keys = stored.iter().flat_map(|record| record.chunks_exact(16));
        let cells = world
            .secrets
            .iter()
            .map(Vec::as_slice)
            .chain([&PAYLOAD[..16]]);
        let mut secrets = Vec::from_iter(keys.chain(cells));
        secrets.sort_unstable();
        let is_secret = |window: &&[u8]| secrets.binary_search(window).is_ok();
        assert_eq!(world.seen.windows(16).find(is_secret), None, "seed {seed}");
        forwarded.push(world.forwarded);
    }
    assert!(hellos.len() > 300 && forwarded[0] > 50);
    assert!(
        forwarded
            .iter()
            .any(|&count| (1..forwarded[0] / 2).contains(&count))
    );
}
