//! The generator's connections: its clients', and those that the relay makes to its next hops.

use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use relay_core::testing::stranger;
use relay_core::testing::wire::Wire;
use relay_core::{Keys, Now};
use tor_cell::chancell::{ChanCmd, RawCellBody};

use crate::Outcome;

const NEXT_HOPS: usize = 16;

pub(crate) struct Sockets {
    poll: Poll,
    events: Events,
    /// Their tokens are the lowest.
    next_hops: Vec<(TcpListener, Keys)>,
    connections: HashMap<usize, Connection>,
    last_token: usize,
    /// Those that have been given cells.
    unflushed: Vec<usize>,
    /// Those that may have more to read.
    unread: VecDeque<usize>,
    buffer: Vec<u8>,
    out: Vec<u8>,
    /// How many are in their handshakes.
    pub(crate) shaking: usize,
}

struct Connection {
    stream: TcpStream,
    wire: Wire,
    /// What the kernel has not taken.
    unsent: Vec<u8>,
    is_unflushed: bool,
}

fn now() -> Now {
    Now::new(Duration::ZERO, SystemTime::now())
}

impl Sockets {
    pub(crate) fn new() -> Outcome<Self> {
        let (poll, mut next_hops) = (Poll::new()?, Vec::new());
        for token in 0..NEXT_HOPS {
            let mut listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
            poll.registry()
                .register(&mut listener, Token(token), Interest::READABLE)?;
            next_hops.push((listener, stranger(now())));
        }
        Ok(Self {
            poll,
            events: Events::with_capacity(1024),
            next_hops,
            connections: HashMap::new(),
            last_token: NEXT_HOPS,
            unflushed: Vec::new(),
            unread: VecDeque::new(),
            buffer: vec![0; 256 << 10],
            out: Vec::new(),
            shaking: 0,
        })
    }

    pub(crate) fn next_hop(&self, number: usize) -> Outcome<(SocketAddr, &Keys)> {
        let (listener, keys) = &self.next_hops[number % NEXT_HOPS];
        Ok((listener.local_addr()?, keys))
    }

    pub(crate) fn dial(&mut self, (port, identity): (u16, [u8; 20])) -> Outcome<usize> {
        let stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nonblocking(true)?;
        let (mut wire, mut hello) = (Wire::dial(&self.next_hops[0].1, identity), Vec::new());
        wire.receive(now(), &mut [], &mut hello, |_, _, _| ())?;
        self.add(TcpStream::from_std(stream), wire, hello)
    }

    fn add(&mut self, mut stream: TcpStream, wire: Wire, unsent: Vec<u8>) -> Outcome<usize> {
        self.last_token += 1;
        self.shaking += 1;
        stream.set_nodelay(true)?;
        let (token, both) = (self.last_token, Interest::READABLE | Interest::WRITABLE);
        self.poll
            .registry()
            .register(&mut stream, Token(token), both)?;
        let connection = Connection {
            stream,
            wire,
            unsent,
            is_unflushed: false,
        };
        self.connections.insert(token, connection);
        Ok(token)
    }

    pub(crate) fn close(&mut self, token: usize) {
        self.connections.remove(&token);
    }

    /// Cells that are sent on it leave with the next turn.
    pub(crate) fn wire(&mut self, token: usize) -> Outcome<&mut Wire> {
        let connection = self.connections.get_mut(&token).ok_or("no such channel")?;
        if !std::mem::replace(&mut connection.is_unflushed, true) {
            self.unflushed.push(token);
        }
        Ok(&mut connection.wire)
    }

    /// Sends what has been given, waits a little, and gives `each` the cells that have come.
    pub(crate) fn turn(
        &mut self,
        mut each: impl FnMut(usize, u32, ChanCmd, &mut RawCellBody),
    ) -> Outcome {
        while let Some(token) = self.unflushed.pop() {
            self.flush(token)?;
        }
        let wait = Duration::from_millis(if self.unread.is_empty() { 100 } else { 0 });
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
        let events = self.events.iter();
        for (token, is_readable) in
            Vec::from_iter(events.map(|one| (one.token().0, one.is_readable())))
        {
            while let Some((listener, keys)) = self.next_hops.get(token)
                && let Ok((stream, _)) = listener.accept()
            {
                self.add(stream, Wire::answer(keys), Vec::new())?;
            }
            self.flush(token)?;
            self.unread.extend(is_readable.then_some(token));
        }
        for _ in 0..self.unread.len() {
            let token = self.unread.pop_front().unwrap_or_default();
            self.read(token, &mut each)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        token: usize,
        each: &mut impl FnMut(usize, u32, ChanCmd, &mut RawCellBody),
    ) -> Outcome {
        let Some(Connection {
            stream,
            wire,
            unsent,
            ..
        }) = self.connections.get_mut(&token)
        else {
            return Ok(());
        };
        let len = match stream.read(&mut self.buffer) {
            Ok(0) => return Err("the relay has closed a channel".into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            len => len?,
        };
        self.unread
            .extend((len == self.buffer.len()).then_some(token));
        let was_open = wire.is_open();
        wire.receive(
            now(),
            &mut self.buffer[..len],
            unsent,
            |id, command, body| each(token, id, command, body),
        )?;
        if !was_open {
            self.shaking -= usize::from(wire.is_open());
            self.flush(token)?;
        }
        Ok(())
    }

    fn flush(&mut self, token: usize) -> Outcome {
        let Some(connection) = self.connections.get_mut(&token) else {
            return Ok(());
        };
        connection.is_unflushed = false;
        self.out.clear();
        self.out.extend(std::mem::take(&mut connection.unsent));
        connection.wire.flush(&mut self.out);
        let mut rest = &self.out[..];
        while !rest.is_empty() {
            match connection.stream.write(rest) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                sent => rest = &rest[sent?..],
            }
        }
        connection.unsent = rest.into();
        Ok(())
    }
}
