//! One stream: where it stands, and the bytes that wait for the client.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::StreamId;
use tor_cell::relaycell::msg::{BeginFlags, EndReason};

use super::flow::Flow;
use super::{EdgeKey, Replies};
use crate::circuit::{Message, Verdict};
use crate::context::Context;
use crate::directory::Ticket;
use crate::limits::memory::{self, Age};
use crate::{ConnId, Now, QueryId};

/// How far reading from the destination runs ahead of the circuit.
const READ_WINDOW: usize = 128 * 1024;
/// The most that may wait for a destination that does not read. XOFF goes out at a fiftieth of
/// this, so only a client that ignores it gets here.
const MAX_BACKLOG: usize = 12 << 20;
/// How much of a directory response is taken at a time.
const DIRECTORY_PIECE: usize = 16 * 1024;
/// For a look-up and the connection together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) enum State {
    /// RESOLVE.
    Asking,
    /// BEGIN with a name.
    Resolving {
        port: u16,
        flags: BeginFlags,
    },
    Connecting {
        destination: SocketAddr,
        ttl: u32,
    },
    Open(SocketAddr),
    /// BEGIN_DIR.
    Directory(Ticket),
    /// Nothing more will be added for the client, and END follows the last of it.
    Finished(EndReason),
}

pub(super) struct Stream {
    pub(super) state: State,
    /// For a stream to the Internet. It holds early data while the connection is made.
    pub(super) conn: Option<ConnId>,
    /// The look-up that it has waited for.
    pub(super) query: Option<QueryId>,
    pub(super) flow: Flow,
    pub(super) is_ready: bool,
    pub(super) has_timer: bool,
    from_destination: VecDeque<u8>,
    age: Age,
    opened: Duration,
}

impl Stream {
    pub(super) fn new(now: Now, state: State, conn: Option<ConnId>, flow: Flow) -> Self {
        Self {
            state,
            conn,
            query: None,
            flow,
            is_ready: false,
            has_timer: false,
            from_destination: VecDeque::new(),
            age: Age::default(),
            opened: now.monotonic(),
        }
    }

    /// Takes a DATA message.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        Message {
            body: bytes, cells, ..
        }: Message<'_>,
        replies: &mut Replies,
    ) -> Verdict {
        cx.budget.queue(bytes.len());
        let backlog = self
            .conn
            .map_or(0, |conn| cx.sockets.write(cx.now, conn, bytes));
        if backlog > MAX_BACKLOG {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        match self.state {
            State::Directory(ticket) => {
                _ = cx
                    .desk
                    .feed(&cx.params, cx.config.authority.as_ref(), ticket, bytes)
            }
            _ => cx.meter.count_written(bytes.len()),
        }
        // A client drops a SENDME that comes before CONNECTED, so early data has to count as stuck.
        let is_early = matches!(
            self.state,
            State::Resolving { .. } | State::Connecting { .. }
        );
        self.flow
            .delivered(cx, cells, backlog.max(is_early.into()), |reply| {
                replies.push_back((id, reply))
            })
    }

    pub(super) fn buffer(&mut self, cx: &mut Context, bytes: &[u8]) {
        self.age.adding(cx.now, self.from_destination.len());
        cx.budget.queue(bytes.len());
        self.from_destination.extend(bytes);
    }

    /// Asks for more from wherever the stream's bytes come.
    pub(super) fn refill(&mut self, cx: &mut Context) {
        match (&self.state, self.conn) {
            (State::Open(_), Some(conn)) => {
                cx.sockets
                    .allow_reading(conn, READ_WINDOW, self.from_destination.len())
            }
            (&State::Directory(ticket), _) if self.from_destination.len() < DIRECTORY_PIECE => {
                let mut piece = Vec::new();
                if cx.desk.read(cx.now, ticket, DIRECTORY_PIECE, &mut piece) {
                    cx.desk.close(ticket);
                    self.state = State::Finished(EndReason::DONE);
                }
                self.buffer(cx, &piece);
            }
            _ => {}
        }
    }

    /// How many bytes wait for the client.
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.from_destination.len()
    }

    #[inline]
    pub(super) fn may_send(&self, now: Now) -> bool {
        self.waiting() > 0 && self.flow.wait(now) == Some(Duration::ZERO)
    }

    /// The bytes that wait for the client.
    #[inline]
    pub(super) fn unsent(&self) -> (&[u8], &[u8]) {
        self.from_destination.as_slices()
    }

    /// The first of those have gone.
    #[inline]
    pub(super) fn sent(&mut self, now: Now, cells: usize, bytes: usize) {
        self.from_destination.drain(..bytes);
        self.age.took(now, bytes, self.from_destination.len());
        self.flow.packaged(now, cells, bytes);
    }

    pub(super) fn is_overdue(&self, now: Now) -> bool {
        !matches!(
            self.state,
            State::Open(_) | State::Directory(_) | State::Finished(_)
        ) && now.since(self.opened) > OPEN_TIMEOUT
    }

    /// Frees an unused buffer. Gives the bytes held, and since when, if any.
    pub(super) fn trim(&mut self) -> Option<(usize, Duration)> {
        self.from_destination
            .shrink_to(2 * self.from_destination.len());
        let held = memory::reserved(&self.from_destination);
        (held > 0).then_some((held, self.age.since))
    }

    /// What the client sent before its END still goes to the destination.
    pub(super) fn release(self, cx: &mut Context, name: (EdgeKey, StreamId)) {
        if let Some(query) = self.query {
            cx.resolver.cancel(query, name);
        }
        if let State::Directory(ticket) = self.state {
            cx.desk.close(ticket);
        }
        if let Some(conn) = self.conn {
            cx.sockets.close(conn);
        }
    }
}
