//! The relay's TCP connections, and their credit. It looks at all of them on every turn.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use relay_core::{CloseReason, ConnId, Event, Now, Relay};

pub(crate) struct Sockets {
    poll: Poll,
    listener: TcpListener,
    connections: HashMap<ConnId, Connection>,
    accepted: u64,
    /// Whether there may be work that the kernel will not tell of.
    has_news: bool,
}

struct Connection {
    stream: TcpStream,
    is_open: bool,
    /// It goes once all has been sent.
    is_closing: bool,
    credit: usize,
    unsent: Vec<u8>,
}

impl Sockets {
    pub(crate) fn listen() -> io::Result<(Self, SocketAddrV4)> {
        let (poll, mut listener) = (
            Poll::new()?,
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?,
        );
        poll.registry()
            .register(&mut listener, Token(0), Interest::READABLE)?;
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, listener.local_addr()?.port());
        let connections = HashMap::new();
        Ok((
            Self {
                poll,
                listener,
                connections,
                accepted: 0,
                has_news: false,
            },
            address,
        ))
    }

    pub(crate) fn connect(&mut self, now: Now, relay: &mut Relay, conn: ConnId, peer: SocketAddr) {
        let dial = |sockets: &mut Self| sockets.add(conn, TcpStream::connect(peer)?, false);
        if !peer.ip().is_loopback() || dial(self).is_err() {
            relay.handle(now, Event::Closed(conn, CloseReason::Unreachable));
        }
    }

    fn add(&mut self, conn: ConnId, mut stream: TcpStream, is_open: bool) -> io::Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream, Token(0), both)?;
        let (is_closing, credit, unsent) = Default::default();
        self.connections.insert(
            conn,
            Connection {
                stream,
                is_open,
                is_closing,
                credit,
                unsent,
            },
        );
        Ok(())
    }

    pub(crate) fn allow(&mut self, conn: ConnId, bytes: u32) {
        self.connections
            .entry(conn)
            .and_modify(|one| one.credit += bytes as usize);
        self.has_news = true;
    }

    pub(crate) fn close(&mut self, conn: ConnId) {
        self.connections
            .entry(conn)
            .and_modify(|one| one.is_closing = true);
    }

    pub(crate) fn wait(&mut self, longest: Duration) -> io::Result<()> {
        let longest = if std::mem::take(&mut self.has_news) {
            Duration::ZERO
        } else {
            longest
        };
        match self
            .poll
            .poll(&mut Events::with_capacity(256), Some(longest))
        {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) fn write(&mut self, now: Now, relay: &mut Relay) {
        let mut bytes = Vec::new();
        while let Some(conn) = relay.poll_transmit(&mut bytes) {
            self.connections
                .entry(conn)
                .and_modify(|one| one.unsent.extend(&bytes));
            bytes.clear();
            // Once these have left, the relay may have more.
            self.has_news = true;
        }
        self.for_each(now, relay, |conn, one, relay| {
            while !one.unsent.is_empty() {
                let sent = one.stream.write(&one.unsent)?;
                one.unsent.drain(..sent);
                relay.handle(now, Event::Sent(conn, sent as u32));
            }
            Ok(!one.is_closing)
        });
    }

    pub(crate) fn read(&mut self, now: Now, relay: &mut Relay) {
        while let Ok((stream, peer)) = self.listener.accept() {
            self.accepted += 1;
            let conn = ConnId(2 * self.accepted + 1);
            if self.add(conn, stream, true).is_ok() {
                relay.handle(now, Event::Accepted(conn, peer));
            }
        }
        let mut buffer = vec![0; 1 << 16];
        self.for_each(now, relay, |conn, one, relay| {
            if let Some(error) = one.stream.take_error()? {
                return Err(error);
            } else if !one.is_open && one.stream.peer_addr().is_ok() {
                one.is_open = true;
                relay.handle(now, Event::Connected(conn));
            }
            while one.is_open && one.credit > 0 {
                let most = one.credit.min(buffer.len());
                let len = one.stream.read(&mut buffer[..most])?;
                if len == 0 {
                    return Ok(false);
                }
                one.credit -= len;
                relay.handle(now, Event::Received(conn, &mut buffer[..len]));
            }
            Ok(true)
        });
    }

    /// `act` says whether the connection goes on.
    fn for_each(
        &mut self,
        now: Now,
        relay: &mut Relay,
        mut act: impl FnMut(ConnId, &mut Connection, &mut Relay) -> io::Result<bool>,
    ) {
        self.connections.retain(|&conn, one| {
            let reason = match act(conn, one, relay) {
                Ok(true) => return true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                Ok(false) => CloseReason::Finished,
                Err(_) => CloseReason::Other,
            };
            relay.handle(now, Event::Closed(conn, reason));
            false
        });
    }
}
