//! One TCP connection and its credit in both directions.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use host_link::{CloseReason, SEND_WINDOW};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::sources;
use super::turns::Standing;
use super::window::Window;
use crate::error::Error;
use crate::metrics::Tally;

/// What a channel may leave unsent in the kernel, where no cell can pass another.
#[cfg(target_os = "linux")]
const KERNEL_QUEUE: u32 = 32 * 1024;

enum Socket {
    Connecting(Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>),
    Open(TcpStream),
}

pub(super) struct Connection {
    socket: Socket,
    tally: Tally,
    pub(super) window: Window,
    /// Puts this connection on the link's ready list.
    waker: Waker,
    /// Bytes from the enclave that the kernel has not yet taken.
    backlog: VecDeque<u8>,
    /// Why sending failed. The enclave is told once it has had all that can still be read.
    send_failure: Option<CloseReason>,
    /// How many more bytes the enclave will take.
    credit: usize,
    /// How many bytes have left since the enclave was last given credit.
    pub(super) owed: usize,
    pub(super) standing: Standing,
}

impl Connection {
    pub(super) fn accepted(stream: TcpStream, tally: Tally, waker: Waker) -> Self {
        Self::new(open(stream, tally.is_channel()), tally, waker)
    }

    /// Nothing happens until [`Self::finish_connecting`] is first called.
    pub(super) fn to(source: Option<IpAddr>, peer: SocketAddr, tally: Tally, waker: Waker) -> Self {
        let connecting = Box::pin(sources::connect(source, peer));
        Self::new(Socket::Connecting(connecting), tally, waker)
    }

    fn new(socket: Socket, tally: Tally, waker: Waker) -> Self {
        Self {
            socket,
            window: Window::new(tally.is_channel()),
            tally,
            waker,
            backlog: VecDeque::new(),
            send_failure: None,
            credit: 0,
            owed: 0,
            standing: Standing::default(),
        }
    }

    /// Says whether the connection has opened just now.
    pub(super) fn finish_connecting(&mut self) -> Result<bool, CloseReason> {
        if let Socket::Connecting(connecting) = &mut self.socket
            && let Poll::Ready(outcome) = connecting
                .as_mut()
                .poll(&mut Context::from_waker(&self.waker))
        {
            self.socket = open(
                outcome.map_err(|error| close_reason(&error))?,
                self.tally.is_channel(),
            );
            return Ok(true);
        }
        Ok(false)
    }

    /// Gives the kernel what it will take, and keeps the rest.
    pub(super) fn send(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        if self.owed + self.window.withheld + self.backlog.len() + bytes.len()
            > SEND_WINDOW as usize
        {
            return Err(Error::broken_link("it sent more than its credit"));
        }
        if let Socket::Open(stream) = &self.socket
            && self.backlog.is_empty()
            && self.send_failure.is_none()
        {
            // Tokio would not try a new socket before its driver has reported on it.
            match SockRef::from(stream).send_with_flags(bytes, libc::MSG_NOSIGNAL) {
                Ok(sent) => {
                    bytes = &bytes[sent..];
                    self.owed += self.window.sent(sent, true);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => self.stop_sending(&error),
            }
        }
        if self.send_failure.is_some() {
            self.owed += bytes.len();
        } else if !bytes.is_empty() {
            self.backlog.extend(bytes);
            self.flush();
        }
        Ok(())
    }

    /// Sends from the backlog, and has the connection woken when more of it can go.
    pub(super) fn flush(&mut self) {
        while let Socket::Open(stream) = &mut self.socket
            && !self.backlog.is_empty()
        {
            let cx = &mut Context::from_waker(&self.waker);
            match Pin::new(stream).poll_write(cx, self.backlog.as_slices().0) {
                Poll::Pending => return self.window.blocked(),
                Poll::Ready(Ok(sent)) => {
                    self.backlog.drain(..sent);
                    self.owed += self.window.sent(sent, self.backlog.is_empty());
                }
                Poll::Ready(Err(error)) => self.stop_sending(&error),
            }
        }
        // Thousands of idle connections should not each keep room for a window.
        self.backlog.shrink_to_fit();
    }

    /// From here on the enclave's bytes are dropped but still credited, so that it cannot get
    /// stuck on them before it has read to the end.
    fn stop_sending(&mut self, error: &io::Error) {
        self.send_failure = Some(close_reason(error));
        self.owed += self.backlog.len();
        self.backlog.clear();
        if let Socket::Open(stream) = &self.socket {
            // Whatever the error was, reading must now come to an end too.
            let _ = SockRef::from(stream).shutdown(Shutdown::Both);
        }
    }

    pub(super) fn grant(&mut self, bytes: u32) {
        self.credit = self.credit.saturating_add(bytes as usize);
    }

    /// Whether [`Self::poll_receive`] has work. If only the socket is lacking, it will wake us.
    pub(super) fn can_receive(&self) -> bool {
        let cx = &mut Context::from_waker(&self.waker);
        match &self.socket {
            Socket::Open(stream) => self.credit > 0 && stream.poll_read_ready(cx).is_ready(),
            Socket::Connecting(_) => false,
        }
    }

    /// Reads once, as far as credit allows. The end of the stream waits for credit as bytes do.
    pub(super) fn poll_receive(&mut self, buffer: &mut [u8]) -> Poll<Result<usize, CloseReason>> {
        let len = buffer.len().min(self.credit);
        let (Socket::Open(stream), 1..) = (&mut self.socket, len) else {
            return Poll::Pending;
        };
        let mut buffer = ReadBuf::new(&mut buffer[..len]);
        // Unlike `try_read`, this takes a short read to mean that the socket is drained.
        let cx = &mut Context::from_waker(&self.waker);
        let outcome = ready!(Pin::new(stream).poll_read(cx, &mut buffer));
        let received = buffer.filled().len();
        self.credit -= received;
        Poll::Ready(match outcome {
            Ok(()) if received > 0 => Ok(received),
            Ok(()) => Err(self.send_failure.unwrap_or(CloseReason::Finished)),
            Err(error) => Err(close_reason(&error)),
        })
    }

    /// The socket and its backlog, if it can still send.
    pub(super) fn into_remains(self) -> Option<(TcpStream, Vec<u8>)> {
        match (self.socket, self.send_failure) {
            (Socket::Open(stream), None) => Some((stream, self.backlog.into())),
            _ => None,
        }
    }
}

fn open(stream: TcpStream, is_channel: bool) -> Socket {
    // These fail only on a socket that is already dead, which the first read reports.
    let _ = stream.set_nodelay(true);
    if is_channel {
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(KERNEL_QUEUE);
    }
    Socket::Open(stream)
}

fn close_reason(error: &io::Error) -> CloseReason {
    match (error.kind(), error.raw_os_error()) {
        // Linux gives this for a reset that follows the peer's orderly close.
        (ErrorKind::BrokenPipe, _) => CloseReason::Finished,
        (ErrorKind::ConnectionRefused, _) => CloseReason::Refused,
        (ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted, _) => CloseReason::Reset,
        (ErrorKind::TimedOut, _) => CloseReason::TimedOut,
        (ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable, _)
        | (_, Some(libc::ENETDOWN | libc::EAFNOSUPPORT)) => CloseReason::Unreachable,
        (ErrorKind::OutOfMemory | ErrorKind::AddrNotAvailable, _)
        | (_, Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS)) => CloseReason::Exhausted,
        _ => CloseReason::Other,
    }
}
