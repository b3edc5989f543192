//! One stream: where it stands, and the bytes that wait for the client.

use std::collections::VecDeque;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::StreamId;
use tor_cell::relaycell::msg::{BeginFlags, EndReason};

use super::flow::Flow;
use super::{EdgeKey, Replies};
use crate::circuit::Verdict;
use crate::context::Context;
use crate::directory::{Request, Response};
use crate::job::Work;
use crate::{ConnId, Now, QueryId};

/// How far reading from the destination runs ahead of the circuit.
const READ_WINDOW: usize = 128 * 1024;
/// The most that may wait for a destination that does not read. XOFF goes out at a fiftieth of
/// this, so only a client that ignores it gets here.
const MAX_BACKLOG: usize = 12 << 20;
/// For a look-up and the connection together, or for a directory request to arrive.
const OPEN_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) enum State {
    /// RESOLVE.
    Asking(QueryId),
    /// BEGIN with a name.
    Resolving {
        query: QueryId,
        port: u16,
        flags: BeginFlags,
    },
    Connecting {
        address: IpAddr,
        ttl: u32,
    },
    Open,
    /// BEGIN_DIR, with as much of the request as has come.
    Requesting(Vec<u8>),
    /// A job is making the response.
    Serving,
    /// Nothing more will be added for the client, and END follows the last of it.
    Finished(EndReason),
}

pub(super) struct Stream {
    pub(super) state: State,
    /// For a stream to the Internet. It holds early data while the connection is made.
    pub(super) conn: Option<ConnId>,
    pub(super) flow: Flow,
    pub(super) is_ready: bool,
    pub(super) has_timer: bool,
    from_destination: VecDeque<u8>,
    from_directory: Response,
    /// When it was opened, or when it last had nothing for the client.
    since: Duration,
}

impl Stream {
    pub(super) fn new(now: Now, state: State, conn: Option<ConnId>, flow: Flow) -> Self {
        Self {
            state,
            conn,
            flow,
            is_ready: false,
            has_timer: false,
            from_destination: VecDeque::new(),
            from_directory: Response::default(),
            since: now.monotonic(),
        }
    }

    /// Takes the body of a DATA message.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context,
        (edge, id): (EdgeKey, StreamId),
        bytes: &[u8],
        replies: &mut Replies,
    ) -> Verdict {
        cx.budget.queue(bytes.len());
        let backlog = self
            .conn
            .map_or(0, |conn| cx.sockets.write(cx.now, conn, bytes));
        if backlog > MAX_BACKLOG {
            return Err(DestroyReason::RESOURCELIMIT);
        }
        if let State::Requesting(head) = &mut self.state
            && Request::gather(head, bytes)
        {
            let request = Request::new(cx, std::mem::take(head));
            cx.run(Work::Serve(edge, id, request));
            self.state = State::Serving;
        }
        self.flow
            .delivered(cx, backlog, |reply| replies.push_back((id, reply)))
    }

    pub(super) fn buffer(&mut self, cx: &mut Context, bytes: &[u8]) {
        if self.from_destination.is_empty() {
            self.since = cx.now.monotonic();
        }
        cx.budget.queue(bytes.len());
        self.from_destination.extend(bytes);
    }

    pub(super) fn respond(&mut self, cx: &mut Context, response: Response) {
        if matches!(self.state, State::Serving) {
            cx.budget.queue(response.footprint());
            self.from_directory = response;
            self.state = State::Finished(EndReason::DONE);
        }
    }

    pub(super) fn allow_reading(&self, cx: &mut Context) {
        if let (State::Open, Some(conn)) = (&self.state, self.conn) {
            cx.sockets
                .allow_reading(conn, READ_WINDOW, self.from_destination.len());
        }
    }

    #[inline]
    pub(super) fn has_data(&self) -> bool {
        !self.from_destination.is_empty() || !self.from_directory.is_empty()
    }

    /// Fills one cell, and says with how many bytes.
    #[inline]
    pub(super) fn take(&mut self, now: Now, room: &mut [u8]) -> usize {
        let len = match room.len().min(self.from_destination.len()) {
            0 => self.from_directory.take(room),
            len => self
                .from_destination
                .read_exact(&mut room[..len])
                .map_or(0, |()| len),
        };
        self.flow.packaged(now, len);
        len
    }

    pub(super) fn is_overdue(&self, now: Now) -> bool {
        !matches!(self.state, State::Open | State::Finished(_))
            && now.since(self.since) > OPEN_TIMEOUT
    }

    /// Frees an unused buffer. Gives the bytes held, and since when, if any.
    pub(super) fn trim(&mut self) -> Option<(usize, Duration)> {
        self.from_destination
            .shrink_to(2 * self.from_destination.len());
        let request = match &self.state {
            State::Requesting(head) => head.capacity(),
            _ => 0,
        };
        let held = self.from_destination.capacity() + self.from_directory.footprint() + request;
        (held > 0).then_some((held, self.since))
    }

    /// What the client sent before its END still goes to the destination.
    pub(super) fn release(self, cx: &mut Context) {
        if let State::Asking(query) | State::Resolving { query, .. } = self.state {
            cx.resolver.take(query);
        }
        if let Some(conn) = self.conn {
            cx.sockets.close(conn);
        }
    }
}
