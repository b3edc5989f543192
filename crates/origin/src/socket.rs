//! A TCP connection that someone else makes for us.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::{AsyncRead, AsyncWrite};
use tor_rtcompat::StreamOps;

use crate::Command;
use crate::reactor::Shared;

/// A SENDME leaves only when all that came with its cell is done, so a larger one would delay it.
const READ_WINDOW: usize = 32 * 1024;

#[derive(Default)]
pub(crate) struct Connection {
    is_connected: bool,
    /// Set once it has ended, to the error if there was one.
    end: Option<Option<ErrorKind>>,
    input: VecDeque<u8>,
    read_credit: usize,
    unconfirmed: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Connection {
    pub(crate) fn connected(&mut self) {
        self.is_connected = true;
    }

    pub(crate) fn received(&mut self, bytes: &[u8]) {
        match self.read_credit.checked_sub(bytes.len()) {
            Some(left) if self.end.is_none() => {
                self.read_credit = left;
                self.input.extend(bytes);
            }
            _ => self.closed(Some(ErrorKind::InvalidData)),
        }
    }

    pub(crate) fn sent(&mut self, bytes: u32) {
        self.unconfirmed = self.unconfirmed.saturating_sub(bytes as usize);
    }

    pub(crate) fn closed(&mut self, error: Option<ErrorKind>) {
        self.end.get_or_insert(error);
    }

    pub(crate) fn take_wakers(&mut self) -> impl Iterator<Item = Waker> + use<> {
        self.reader.take().into_iter().chain(self.writer.take())
    }

    fn failure(&self) -> Option<io::Error> {
        self.end
            .map(|error| error.unwrap_or(ErrorKind::BrokenPipe).into())
    }
}

/// A task's end of a connection. Dropping it closes the connection.
pub struct Socket {
    shared: Shared,
    id: u64,
}

impl Socket {
    pub(crate) fn accept(shared: Shared, id: u64) -> Option<Self> {
        {
            let connections = &mut shared.lock().connections;
            if id.is_multiple_of(2) || connections.contains_key(&id) {
                return None;
            }
            connections.entry(id).or_default().connected();
        }
        Some(Self { shared, id })
    }

    pub(crate) async fn connect(shared: Shared, peer: SocketAddr) -> io::Result<Self> {
        let id = {
            let mut state = shared.lock();
            let id = state.next_id();
            state.connections.insert(id, Connection::default());
            state.commands.push_back(Command::Connect(id, peer));
            id
        };
        let socket = Self { shared, id };
        std::future::poll_fn(|cx| {
            socket.with(|connection, _, _| match connection.failure() {
                _ if connection.is_connected => Poll::Ready(Ok(())),
                Some(error) => Poll::Ready(Err(error)),
                None => wait(&mut connection.writer, cx),
            })
        })
        .await?;
        Ok(socket)
    }

    fn with<T>(
        &self,
        act: impl FnOnce(&mut Connection, &mut VecDeque<Command>, usize) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let state = &mut *self.shared.lock();
        match state.connections.get_mut(&self.id) {
            Some(connection) => act(connection, &mut state.commands, state.send_window),
            None => Poll::Ready(Err(ErrorKind::NotConnected.into())),
        }
    }
}

fn wait<T>(slot: &mut Option<Waker>, cx: &Context<'_>) -> Poll<T> {
    *slot = Some(cx.waker().clone());
    Poll::Pending
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|connection, commands, _| {
            let room = READ_WINDOW - connection.input.len() - connection.read_credit;
            if room >= READ_WINDOW / 2 && connection.end.is_none() {
                connection.read_credit += room;
                commands.push_back(Command::Read(self.id, room as u32));
            }
            match connection.end {
                _ if !connection.input.is_empty() => Poll::Ready(connection.input.read(buffer)),
                Some(None) => Poll::Ready(Ok(0)),
                Some(Some(error)) => Poll::Ready(Err(error.into())),
                None => wait(&mut connection.reader, cx),
            }
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|connection, commands, window| {
            if let Some(error) = connection.failure() {
                return Poll::Ready(Err(error));
            }
            if connection.unconfirmed == window {
                return wait(&mut connection.writer, cx);
            }
            let len = bytes.len().min(window - connection.unconfirmed);
            connection.unconfirmed += len;
            commands.push_back(Command::Send(self.id, bytes[..len].to_vec()));
            Poll::Ready(Ok(len))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl StreamOps for Socket {}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let connection = state.connections.remove(&self.id);
        state.commands.push_back(Command::Close(self.id));
        // Dropping a waker can drop a task, which may need the lock.
        drop(state);
        drop(connection);
    }
}
