//! Plays the enclave against a real host, with sockets on loopback.

mod datagrams;
mod dns;
mod sockets;
mod storage;
mod waiting;

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, mem};

use host_link::{Batch, ConnId, DATAGRAMS, Decoder, Door, Frame, ToEnclave, ToHost, Train};
use socket2::Type;
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedReceiver;

use super::HostLink;
use super::listeners::listen;
use crate::dns::NameServers;
use crate::error::Error;
use crate::host::Host;
use crate::log::{Destination, Log, LogOptions};
use crate::storage::{Cache, DataDirectory, Store};

/// After this, a test fails instead of hanging.
const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for the host to do what it should not.
const MOMENT: Duration = Duration::from_millis(30);

struct Rig {
    control: End,
    relay: End,
    jobs: End,
    orport: SocketAddr,
    dtls_port: SocketAddr,
    failures: UnboundedReceiver<Error>,
    folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        Self::in_folder(TempDir::new().unwrap(), None)
    }

    fn in_folder(folder: TempDir, name_servers: Option<NameServers>) -> Self {
        let options = LogOptions::only(Destination::File(folder.path().join("log")));
        let log = Arc::new(Log::open(&options).unwrap());
        let data = DataDirectory::open(&folder.path().join("data"), Store::default()).unwrap();
        let cache = Cache::in_sled(&data, Arc::clone(&log)).unwrap();
        let (host, failures) = Host::new(log, (data, cache), name_servers, Default::default());
        let listeners = [(Type::STREAM, Door::Or), (Type::DGRAM, Door::Dtls)]
            .map(|(kind, door)| (listen("127.0.0.1:0".parse().unwrap(), kind).unwrap(), door));
        let [orport, dtls_port] = listeners
            .each_ref()
            .map(|(socket, _)| socket.local_addr().unwrap().as_socket().unwrap());
        let links = HostLink::all(&host, 1, listeners.into(), settings()).unwrap();
        let mut ends = links.into_iter().map(End::new);
        let [mut control, jobs, relay] = [(); 3].map(|()| ends.next().unwrap());
        assert_eq!(control.message(), ToEnclave::Settings(settings()));
        Self {
            control,
            relay,
            jobs,
            orport,
            dtls_port,
            failures,
            folder,
        }
    }

    fn accept(&mut self) -> (ConnId, TcpStream) {
        let socket = patient(TcpStream::connect(self.orport).unwrap());
        let ToEnclave::Accepted { conn, peer, .. } = self.relay.message() else {
            panic!("no connection was announced");
        };
        assert_eq!(peer, socket.local_addr().unwrap());
        assert!(conn.is_accepted());
        (conn, socket)
    }

    fn failure(&mut self) -> String {
        self.failures.try_recv().unwrap().to_string()
    }
}

/// The enclave's end of a link, and all that has come out of it.
struct End {
    link: HostLink,
    decoder: Decoder,
    read_size: usize,
    now: Duration,
    messages: VecDeque<ToEnclave>,
    data: HashMap<ConnId, Vec<u8>>,
    datagrams: Vec<(SocketAddr, Vec<u8>)>,
    credit: HashMap<ConnId, usize>,
    closed: Vec<ConnId>,
}

impl End {
    fn new(link: HostLink) -> Self {
        Self {
            link,
            decoder: Decoder::default(),
            read_size: 256 * 1024,
            now: Duration::ZERO,
            messages: VecDeque::new(),
            data: HashMap::new(),
            datagrams: Vec::new(),
            credit: HashMap::new(),
            closed: Vec::new(),
        }
    }

    fn say(&mut self, message: ToHost) {
        self.link.write_all(&encode(&message)).unwrap();
    }

    fn send(&mut self, conn: ConnId, bytes: &[u8]) {
        let mut batch = Batch::default();
        batch.data(conn, bytes);
        batch.send(&mut self.link).unwrap();
    }

    fn grant(&mut self, conn: ConnId, bytes: u32) {
        self.say(ToHost::Credit { conn, bytes });
    }

    /// Reads once, and checks what must hold of any batch.
    fn read(&mut self) {
        let mut opens_batch = self.link.spill.is_empty();
        let mut buffer = vec![0; self.read_size];
        let len = self.link.read(&mut buffer).unwrap();
        assert_ne!(len, 0);
        let mut bytes = &buffer[..len];
        while !bytes.is_empty() {
            self.decoder.read_from(&mut bytes).unwrap();
        }
        while let Some(frame) = self.decoder.next_frame().unwrap() {
            let is_time = matches!(frame, Frame::Message(ToEnclave::Time { .. }));
            assert!(!mem::take(&mut opens_batch) || is_time);
            match frame {
                Frame::Data(DATAGRAMS, body) => {
                    let train = Train::parse(body).unwrap();
                    let each = train.datagrams().map(|bytes| (train.peer, bytes.into()));
                    self.datagrams.extend(each);
                }
                Frame::Data(conn, bytes) => {
                    assert!(!self.closed.contains(&conn));
                    self.data.entry(conn).or_default().extend_from_slice(bytes);
                }
                Frame::Message(ToEnclave::Time { monotonic, .. }) => {
                    let now = Duration::from_micros(monotonic);
                    assert!(mem::replace(&mut self.now, now) <= now);
                }
                Frame::Message(ToEnclave::Credit { conn, bytes }) => {
                    assert!(!self.closed.contains(&conn));
                    *self.credit.entry(conn).or_default() += bytes as usize;
                }
                Frame::Message(message) => {
                    if let ToEnclave::Closed(conn, _) = message {
                        self.closed.push(conn);
                    }
                    self.messages.push_back(message);
                }
            }
        }
    }

    /// Sets the timer for `delay` from now, and returns its deadline.
    fn set_timer(&mut self, delay: Duration) -> Duration {
        let micros = (self.link.host.epoch.elapsed() + delay).as_micros() as u64;
        self.say(ToHost::SetTimer(micros));
        Duration::from_micros(micros)
    }

    fn read_until(&mut self, done: impl Fn(&Self) -> bool) {
        let deadline = self.set_timer(PATIENCE);
        while !done(self) {
            self.read();
            assert!(self.now < deadline, "the host did not deliver");
        }
    }

    /// Reads for a moment, and returns how many reads that took.
    fn idle(&mut self) -> usize {
        let deadline = self.set_timer(MOMENT);
        let mut reads = 0;
        while self.now < deadline {
            self.read();
            reads += 1;
        }
        reads
    }

    fn message(&mut self) -> ToEnclave {
        self.read_until(|end| !end.messages.is_empty());
        self.messages.pop_front().unwrap()
    }

    fn received(&self, conn: ConnId) -> &[u8] {
        self.data.get(&conn).map_or(&[], Vec::as_slice)
    }

    fn credited(&self, conn: ConnId) -> usize {
        self.credit.get(&conn).copied().unwrap_or(0)
    }
}

fn settings() -> Vec<(String, String)> {
    vec![("Nickname".to_owned(), "rig".to_owned())]
}

fn encode(message: &ToHost) -> Vec<u8> {
    let mut batch = Batch::default();
    batch.message(message);
    batch.as_bytes().to_vec()
}

fn id(number: u64) -> ConnId {
    ConnId(NonZeroU64::new(number).unwrap())
}

fn patient(socket: TcpStream) -> TcpStream {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn text_of(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}
