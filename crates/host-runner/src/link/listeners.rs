//! The listening sockets of the ORPort, the DirPort and the SocksPort, and opening any port.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use host_link::{Door, Severity};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep};

use crate::error::Error;
use crate::log::Log;

const BACKLOG: i32 = 4096;
/// Keeps a flood of new connections from holding up the old ones.
const ACCEPTS_PER_BATCH: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A listening socket, and what it is for.
pub(crate) type Listening = (Socket, Door);

pub(super) fn unbound(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    // With UDP this would let two relays share a port.
    socket.set_reuse_address(kind == Type::STREAM)?;
    if address.is_ipv6() {
        // Leaves the same port free for an IPv4 listener.
        socket.set_only_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Opens a listening socket, or one for datagrams.
pub(super) fn listen(address: SocketAddr, kind: Type) -> Result<Socket, Error> {
    let open = || -> io::Result<Socket> {
        let socket = unbound(address, kind)?;
        socket.bind(&address.into())?;
        if kind == Type::STREAM {
            socket.listen(BACKLOG)?;
        }
        Ok(socket)
    };
    open().map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => " Stop the program that uses it, or choose another port.",
            ErrorKind::PermissionDenied => " A port below 1024 needs CAP_NET_BIND_SERVICE.",
            ErrorKind::AddrNotAvailable => {
                " Behind NAT, mark this port NoListen and add a local one with NoAdvertise."
            }
            _ => "",
        };
        Error::new(format!("Cannot listen on {address}: {error}.{advice}"))
    })
}

/// Opens a port that the host serves itself, on the present runtime, and gives its true address.
pub(crate) fn listen_locally(
    address: SocketAddr,
    kind: &str,
    log: &Log,
) -> Result<(TcpListener, SocketAddr), Error> {
    let opened = TcpListener::from_std(listen(address, Type::STREAM)?.into());
    let opened =
        opened.and_then(|listener| listener.local_addr().map(|address| (listener, address)));
    let (listener, address) =
        opened.map_err(|error| Error::new(format!("Cannot listen on {address}: {error}.")))?;
    log.write(
        Severity::Notice,
        format_args!("Opened {kind} listener on {address}."),
    );
    Ok((listener, address))
}

/// Opens one of the enclave's ports. One for datagrams has a socket for each worker.
pub(crate) fn open_door(
    address: SocketAddr,
    door: Door,
    workers: u8,
) -> Result<Vec<Socket>, Error> {
    let kind = match door {
        Door::Dtls => Type::DGRAM,
        _ => Type::STREAM,
    };
    let alone = listen(address, kind)?;
    if door != Door::Dtls || workers <= 1 {
        return Ok(vec![alone]);
    }
    // That has shown the port to be free. The shared sockets would have joined another relay's.
    drop(alone);
    super::steering::share(address, workers)
        .map_err(|error| Error::new(format!("Cannot listen on {address}: {error}.")))
}

pub(super) struct Listeners {
    sockets: Vec<(TcpListener, Door)>,
    /// A socket that is out of descriptors stays ready, and would otherwise spin.
    pause: Option<Pin<Box<Sleep>>>,
    last_warning: Option<Instant>,
}

impl Listeners {
    pub(super) fn new(sockets: Vec<Listening>) -> io::Result<Self> {
        let sockets = sockets
            .into_iter()
            .map(|(socket, door)| Ok((TcpListener::from_std(socket.into())?, door)));
        Ok(Self {
            sockets: sockets.collect::<io::Result<_>>()?,
            pause: None,
            last_warning: None,
        })
    }

    /// Hands over the connections that are waiting, and has the task woken for more.
    pub(super) fn accept(
        &mut self,
        cx: &mut Context<'_>,
        log: &Log,
        mut accepted: impl FnMut(TcpStream, SocketAddr, Door),
    ) {
        if let Some(pause) = &mut self.pause {
            if pause.as_mut().poll(cx).is_pending() {
                return;
            }
            self.pause = None;
        }
        let failure = self.sockets.iter().find_map(|(socket, door)| {
            accept_some(socket, cx, &mut |stream, peer| {
                accepted(stream, peer, *door)
            })
            .err()
        });
        if let Some(error) = failure {
            self.pause = Some(Box::pin(sleep(PAUSE_AFTER_ERROR)));
            cx.waker().wake_by_ref();
            self.warn(log, &error);
        }
    }

    fn warn(&mut self, log: &Log, error: &io::Error) {
        if self
            .last_warning
            .is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            self.last_warning = Some(Instant::now());
            log.write(
                Severity::Warn,
                format_args!(
                    "Cannot accept connections for now: {error}. If that is the limit on open \
                     files, raise it with `ulimit -n` or systemd's LimitNOFILE."
                ),
            );
        }
    }
}

fn accept_some(
    socket: &TcpListener,
    cx: &mut Context<'_>,
    accepted: &mut impl FnMut(TcpStream, SocketAddr),
) -> io::Result<()> {
    for _ in 0..ACCEPTS_PER_BATCH {
        match socket.poll_accept(cx) {
            Poll::Pending => return Ok(()),
            Poll::Ready(Ok((stream, peer))) => accepted(stream, peer),
            Poll::Ready(Err(error)) if concerns_one_peer(&error) => {}
            Poll::Ready(Err(error)) => return Err(error),
        }
    }
    cx.waker().wake_by_ref();
    Ok(())
}

fn concerns_one_peer(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, ConnectionReset, HostUnreachable, NetworkUnreachable};
    matches!(
        error.kind(),
        ConnectionAborted | ConnectionReset | HostUnreachable | NetworkUnreachable
    )
}
