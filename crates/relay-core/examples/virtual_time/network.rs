//! Relays, a `tor-proto` client and an echo server, joined by a wire in virtual time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use futures::FutureExt;
use origin::{HostRuntime, Origin};
use relay_core::testing::{address, after, config, keys};
use relay_core::{
    Answer, CloseReason, Command, ConnId, Datagrams, Event, LookupError, Question, Relay,
    SEND_WINDOW,
};
use tor_rtcompat::SpawnExt;

pub(crate) const ECHO: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 7));
/// One way, on every link.
pub(crate) const DELAY: Duration = Duration::from_millis(10);
const CLIENT: usize = 100;
const SERVER: usize = 101;

/// A node, and its number for a connection.
type End = (usize, u64);

enum Packet {
    Dial(End, SocketAddr),
    Connected(End),
    Bytes(End, Vec<u8>),
    Sent(End, u32),
    Closed(End, CloseReason),
    /// From one relay to another.
    Datagram(usize, usize, Vec<u8>),
}

#[derive(Default)]
struct Socket {
    peer: Option<End>,
    unread: VecDeque<u8>,
    read_credit: usize,
    closed: Option<CloseReason>,
}

pub(crate) struct Network {
    pub(crate) now: Duration,
    pub(crate) relays: Vec<Relay>,
    /// Who has dialled whom.
    pub(crate) dials: Vec<(usize, SocketAddr)>,
    /// The share of datagrams that is lost.
    pub(crate) loss: f64,
    /// The bytes that each node has sent to each other, by TCP and by UDP.
    pub(crate) sent: HashMap<(usize, usize), [usize; 2]>,
    rng: fastrand::Rng,
    client: Origin,
    sockets: HashMap<End, Socket>,
    wire: BTreeMap<(Duration, u64), Packet>,
    counter: u64,
}

impl Network {
    pub(crate) fn new() -> Self {
        Self::with_dtls(&[])
    }

    /// These relays have a DTLS port.
    pub(crate) fn with_dtls(capable: &[usize]) -> Self {
        let now = after(Duration::ZERO);
        let config = |relay| {
            let mut config = config(relay);
            config.dtls_port =
                NonZeroU16::new(address(relay).port()).filter(|_| capable.contains(&relay));
            config
        };
        let tls = relay_core::unstable::tls_client_config().unwrap();
        Self {
            now: Duration::ZERO,
            relays: (0..4)
                .map(|n| Relay::new(config(n), keys(n), now).unwrap())
                .collect(),
            dials: Vec::new(),
            loss: 0.0,
            sent: HashMap::new(),
            rng: fastrand::Rng::with_seed(1),
            client: Origin::new(tls, SEND_WINDOW, now.monotonic(), now.wall()),
            sockets: HashMap::new(),
            wire: BTreeMap::new(),
            counter: 0,
        }
    }

    /// Runs the network until the client's task ends, which it must within a virtual day.
    pub(crate) fn run<F>(&mut self, task: impl FnOnce(HostRuntime) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let runtime = self.client.runtime().clone();
        let mut outcome = runtime.spawn_with_handle(task(runtime.clone())).unwrap();
        let deadline = self.now + Duration::from_secs(86_400);
        loop {
            while self.step() {}
            if let Some(outcome) = (&mut outcome).now_or_never() {
                return outcome;
            }
            let timers = self
                .relays
                .iter()
                .map(Relay::poll_timeout)
                .chain(self.client.poll_timeout());
            self.now = timers
                .chain(self.wire.keys().next().map(|(due, _)| *due))
                .min()
                .unwrap();
            assert!(self.now < deadline, "the task is stuck");
        }
    }

    /// Does what is due now, and says whether anything was read.
    fn step(&mut self) -> bool {
        while let Some(packet) = self
            .wire
            .first_entry()
            .filter(|entry| entry.key().0 <= self.now)
        {
            let packet = packet.remove();
            self.arrive(packet);
        }
        (0..self.relays.len()).for_each(|node| self.poll_relay(node));
        self.poll_client();
        let ends: Vec<_> = self.sockets.keys().copied().collect();
        ends.into_iter().filter(|&end| self.read(end)).count() > 0
    }

    fn poll_relay(&mut self, node: usize) {
        let now = after(self.now);
        self.relays[node].handle(now, Event::Timeout);
        loop {
            let mut bytes = Vec::new();
            while let Some(conn) = self.relays[node].poll_transmit(&mut bytes) {
                self.write((node, conn.0), std::mem::take(&mut bytes));
            }
            let event = match self.relays[node].poll_command() {
                Some(Command::Run(job)) => Event::JobDone(job.run()),
                Some(Command::Resolve(query, question)) => {
                    Event::Resolved(query, resolve(question))
                }
                Some(command) => {
                    match command {
                        Command::Connect(conn, peer, _) => self.dial((node, conn.0), peer),
                        Command::Read(conn, bytes) => self.allow((node, conn.0), bytes),
                        Command::Close(conn) => self.close((node, conn.0)),
                        Command::Send(datagrams) => self.send(node, &datagrams),
                        _ => {}
                    }
                    continue;
                }
                None => return,
            };
            self.relays[node].handle(now, event);
        }
    }

    fn poll_client(&mut self) {
        self.client.run(self.now, after(self.now).wall());
        while let Some(command) = self.client.poll_command() {
            match command {
                origin::Command::Connect(conn, peer) => self.dial((CLIENT, conn), peer),
                origin::Command::Send(conn, bytes) => self.write((CLIENT, conn), bytes),
                origin::Command::Read(conn, bytes) => self.allow((CLIENT, conn), bytes),
                origin::Command::Close(conn) => self.close((CLIENT, conn)),
            }
        }
    }

    fn post(&mut self, packet: Packet) {
        self.counter += 1;
        self.wire.insert((self.now + DELAY, self.counter), packet);
    }

    fn dial(&mut self, from: End, to: SocketAddr) {
        self.dials.push((from.0, to));
        self.sockets.insert(from, Socket::default());
        self.post(Packet::Dial(from, to));
    }

    fn allow(&mut self, end: End, bytes: u32) {
        self.sockets
            .entry(end)
            .and_modify(|socket| socket.read_credit += bytes as usize);
    }

    fn write(&mut self, from: End, bytes: Vec<u8>) {
        if let Some(peer) = self.sockets.get(&from).and_then(|socket| socket.peer) {
            self.sent.entry((from.0, peer.0)).or_default()[0] += bytes.len();
            self.post(Packet::Bytes(peer, bytes));
        }
    }

    fn send(&mut self, from: usize, datagrams: &Datagrams) {
        let to = self.relay_at(datagrams.peer).unwrap();
        self.sent.entry((from, to)).or_default()[1] += datagrams.bytes.len();
        for datagram in datagrams.bytes.chunks(datagrams.size) {
            if self.rng.f64() >= self.loss {
                self.post(Packet::Datagram(from, to, datagram.into()));
            }
        }
    }

    fn relay_at(&self, place: SocketAddr) -> Option<usize> {
        (0..self.relays.len()).find(|&node| place == address(node).into())
    }

    fn close(&mut self, end: End) {
        if let Some(peer) = self.sockets.remove(&end).and_then(|socket| socket.peer) {
            self.post(Packet::Closed(peer, CloseReason::Finished));
        }
    }

    fn arrive(&mut self, packet: Packet) {
        let now = after(self.now);
        match packet {
            Packet::Dial(from, to) => {
                let relay = self.relay_at(to);
                let Some(node) = relay.or((to == (ECHO, 7).into()).then_some(SERVER)) else {
                    return self.post(Packet::Closed(from, CloseReason::Refused));
                };
                self.post(Packet::Connected(from));
                let end = (node, 2 * self.counter + 1);
                let read_credit = if node == SERVER { usize::MAX } else { 0 };
                self.sockets.insert(
                    end,
                    Socket {
                        peer: Some(from),
                        read_credit,
                        ..Socket::default()
                    },
                );
                self.sockets
                    .entry(from)
                    .and_modify(|socket| socket.peer = Some(end));
                if let Some(relay) = self.relays.get_mut(node) {
                    relay.handle(now, Event::Accepted(ConnId(end.1), address(from.0).into()));
                }
            }
            Packet::Datagram(from, to, mut bytes) => {
                let event = Event::Datagrams(address(from).into(), bytes.len(), &mut bytes);
                self.relays[to].handle(now, event)
            }
            Packet::Connected((CLIENT, conn)) => self.client.connected(conn),
            Packet::Connected((node, conn)) => {
                self.relays[node].handle(now, Event::Connected(ConnId(conn)))
            }
            Packet::Sent((SERVER, _), _) => {}
            Packet::Sent((CLIENT, conn), bytes) => self.client.sent(conn, bytes),
            Packet::Sent((node, conn), bytes) => {
                self.relays[node].handle(now, Event::Sent(ConnId(conn), bytes))
            }
            Packet::Bytes(end, bytes) => {
                _ = self
                    .sockets
                    .entry(end)
                    .and_modify(|socket| socket.unread.extend(bytes))
            }
            Packet::Closed(end, why) => {
                _ = self
                    .sockets
                    .entry(end)
                    .and_modify(|socket| socket.closed = Some(why))
            }
        }
    }

    /// Gives a node what it has allowed of a connection, and says whether there was anything.
    fn read(&mut self, end @ (node, conn): End) -> bool {
        let (now, socket) = (after(self.now), self.sockets.get_mut(&end).unwrap());
        let len = socket.unread.len().min(socket.read_credit);
        if let Some(peer) = socket.peer.filter(|_| len > 0) {
            socket.read_credit -= len;
            let mut bytes = socket.unread.make_contiguous()[..len].to_vec();
            socket.unread.drain(..len);
            self.post(Packet::Sent(peer, len as u32));
            match node {
                SERVER => self.write(end, bytes),
                CLIENT => self.client.received(conn, &bytes),
                _ => self.relays[node].handle(now, Event::Received(ConnId(conn), &mut bytes)),
            }
        } else if let Some(why) = socket.closed.filter(|_| socket.unread.is_empty()) {
            self.sockets.remove(&end);
            match node {
                SERVER => {}
                CLIENT => self.client.closed(conn, None),
                _ => self.relays[node].handle(now, Event::Closed(ConnId(conn), why)),
            }
        } else {
            return false;
        }
        true
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.sockets.len() / 2
    }
}

fn resolve(question: Question) -> Result<Answer, LookupError> {
    match question {
        Question::Ipv4(name) | Question::AnyIp(name) if name == "echo.test" => {
            Ok(Answer::Addresses(vec![ECHO], 60))
        }
        Question::Name(ECHO) => Ok(Answer::Name("echo.test".into(), 60)),
        _ => Err(LookupError::NotFound),
    }
}
