//! The parties' connections. The enclave decides when each ends.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use eval_core::frame;
use eval_core::link::{MAX_PARTIES, PartyId, ToEnclave};
use mio::net::{TcpListener, TcpStream, UnixStream};
use mio::{Events, Interest, Poll, Token};

use crate::log;

const LISTENER: Token = Token(0);
/// The most that one connection is read at a turn.
const TURN: usize = 64 << 10;
/// How long a party has to take what was sent before the enclave closed its connection.
const LINGER: Duration = Duration::from_secs(60);

pub(crate) struct Sockets {
    poll: Poll,
    events: Events,
    listener: Option<TcpListener>,
    may_accept: bool,
    connections: BTreeMap<PartyId, Connection>,
    last: PartyId,
    /// The enclave knows of the connections up to this one.
    announced: PartyId,
    readable: VecDeque<PartyId>,
}

struct Connection {
    socket: Box<dyn Socket>,
    unsent: VecDeque<u8>,
    /// Nothing more can be read.
    has_ended: bool,
    closed: Option<Instant>,
}

trait Socket: Read + Write + mio::event::Source + Send {
    fn end_writing(&self) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn end_writing(&self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }
}

impl Socket for UnixStream {
    fn end_writing(&self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }
}

impl Sockets {
    pub(crate) fn new(listener: Option<std::net::TcpListener>) -> io::Result<Self> {
        let poll = Poll::new()?;
        listener
            .iter()
            .try_for_each(|it| it.set_nonblocking(true))?;
        let mut listener = listener.map(TcpListener::from_std);
        if let Some(listener) = &mut listener {
            poll.registry()
                .register(listener, LISTENER, Interest::READABLE)?;
        }
        Ok(Self {
            poll,
            events: Events::with_capacity(256),
            listener,
            may_accept: false,
            connections: BTreeMap::new(),
            last: 0,
            announced: 0,
            readable: VecDeque::new(),
        })
    }

    pub(super) fn announce(&self) {
        if let Some(Ok(address)) = self.listener.as_ref().map(TcpListener::local_addr) {
            log(format_args!("listening on {address}"));
        }
    }

    pub(crate) fn adopt(&mut self, stream: std::os::unix::net::UnixStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        self.add(Box::new(UnixStream::from_std(stream)))
    }

    fn add(&mut self, mut socket: Box<dyn Socket>) -> io::Result<()> {
        let (token, interest) = (
            Token(self.last as usize + 1),
            Interest::READABLE | Interest::WRITABLE,
        );
        self.poll
            .registry()
            .register(&mut *socket, token, interest)?;
        self.last += 1;
        let connection = Connection {
            socket,
            unsent: VecDeque::new(),
            has_ended: false,
            closed: None,
        };
        self.connections.insert(self.last, connection);
        Ok(())
    }

    fn can_accept(&self) -> bool {
        self.may_accept && self.connections.len() < MAX_PARTIES
    }

    /// Appends frames for what has happened. Those that are over the limit wait in the backlog.
    pub(super) fn poll(&mut self, wait: Duration, frames: &mut Vec<u8>) -> io::Result<()> {
        let wait = if self.readable.is_empty() && !self.can_accept() {
            wait
        } else {
            Duration::ZERO
        };
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for token in Vec::from_iter(self.events.iter().map(|event| event.token())) {
            self.may_accept |= token == LISTENER;
            self.advance(token.0 as PartyId);
        }
        while let Some(listener) = self.listener.as_ref().filter(|_| self.can_accept()) {
            let accepted = listener.accept().map(|(stream, _)| stream);
            let accepted = accepted.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
            self.may_accept = accepted
                .and_then(|stream| self.add(Box::new(stream)))
                .is_ok();
        }
        for party in self.announced + 1..=self.last {
            frame::put(frames, &ToEnclave::Opened(party), &[]);
        }
        self.announced = self.last;
        for _ in 0..self.readable.len().min(4) {
            if let Some(party) = self.readable.pop_front() {
                self.read(party, frames);
            }
        }
        Ok(())
    }

    fn read(&mut self, party: PartyId, frames: &mut Vec<u8>) {
        // One that does not read is not heard, so it cannot make the enclave's answers pile up.
        let is_heard = |it: &&mut Connection| it.unsent.is_empty() || it.closed.is_some();
        let Some(connection) = self.connections.get_mut(&party).filter(is_heard) else {
            return;
        };
        let (mut bytes, is_open) = ([0; TURN], connection.closed.is_none());
        match connection.socket.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Ok(0) | Err(_) => {
                connection.has_ended = true;
                frame::put(frames, &ToEnclave::Closed(party), &[]);
            }
            Ok(len) if is_open => frame::put(frames, &ToEnclave::Received(party), &bytes[..len]),
            // With bytes unread, closing would send a reset, and the party might lose the cause.
            Ok(_) => {}
        }
        self.advance(party);
    }

    /// Sends what it can, and then has the connection read, or drops it.
    fn advance(&mut self, party: PartyId) {
        let Some(connection) = self.connections.get_mut(&party) else {
            return;
        };
        while !connection.unsent.is_empty() {
            match connection.socket.write(connection.unsent.as_slices().0) {
                Ok(len) => drop(connection.unsent.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => connection.unsent.clear(),
            }
        }
        let is_finished = connection.closed.is_some() && connection.unsent.is_empty();
        if is_finished {
            let _ = connection.socket.end_writing();
        }
        if is_finished && connection.has_ended {
            self.connections.remove(&party);
        } else if !connection.has_ended && !self.readable.contains(&party) {
            self.readable.push_back(party);
        }
    }

    pub(super) fn send(&mut self, party: PartyId, bytes: &[u8]) {
        if let Some(connection) = self.connections.get_mut(&party) {
            connection.unsent.extend(bytes);
            self.advance(party);
        }
    }

    pub(super) fn close(&mut self, party: PartyId) {
        if let Some(connection) = self.connections.get_mut(&party) {
            connection.closed = Some(Instant::now());
            self.advance(party);
        }
    }

    /// Drops those that have lingered, and tries again to accept if that had failed.
    pub(super) fn sweep(&mut self) {
        self.connections
            .retain(|_, it| it.closed.is_none_or(|since| since.elapsed() < LINGER));
        self.may_accept = self.listener.is_some();
    }
}
