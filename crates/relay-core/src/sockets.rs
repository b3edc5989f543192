//! The relay's view of its TCP connections: who owns each, its credit, and bytes that wait.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tor_cell::relaycell::StreamId;

use crate::channel::ChannelKey;
use crate::context::QuickMap;
use crate::directory::Ticket;
use crate::exit::EdgeKey;
use crate::limits::memory::Age;
use crate::limits::{Direction, Throttle, memory};
use crate::{Command, ConnId, Now, Purpose, SEND_WINDOW};

/// How long a closed stream's last bytes may wait without any of them leaving.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Channel(ChannelKey),
    Stream(EdgeKey, StreamId),
    /// A request on the DirPort.
    Directory(Ticket),
    /// The owner has gone, and the socket closes once its bytes have left.
    Nobody,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// It has an id and can hold early data, but the outside has not heard of it.
    Reserved,
    Connecting,
    Open,
}

pub(crate) struct Socket {
    pub(crate) owner: Owner,
    phase: Phase,
    /// Bytes that may still be handed out.
    pub(crate) send_credit: usize,
    /// Bytes that may still be delivered.
    read_credit: usize,
    /// The last call of [`Sockets::allow_reading`], if the rate limit put it off.
    starved: Option<(usize, usize)>,
    pending: VecDeque<u8>,
    age: Age,
    last_progress: Duration,
    scheduled: bool,
}

/// Also the queue of commands, most of which are about sockets.
#[derive(Default)]
pub(crate) struct Sockets {
    table: QuickMap<ConnId, Socket>,
    last_id: u64,
    /// Those that may have something to send.
    scheduled: VecDeque<ConnId>,
    /// Those that wait for the rate limit to let them read.
    starved: VecDeque<ConnId>,
    pub(crate) throttle: Throttle,
    pub(crate) commands: VecDeque<Command>,
}

impl Sockets {
    pub(crate) fn get_mut(&mut self, conn: ConnId) -> Option<&mut Socket> {
        self.table.get_mut(&conn)
    }

    /// Whether `conn` can name a newly accepted connection.
    pub(crate) fn is_free(&self, conn: ConnId) -> bool {
        conn.0 % 2 == 1 && !self.table.contains_key(&conn)
    }

    pub(crate) fn accept(&mut self, conn: ConnId, owner: Owner) {
        self.table.insert(conn, Socket::new(owner, Phase::Open));
    }

    pub(crate) fn reserve(&mut self, owner: Owner) -> ConnId {
        self.last_id += 2;
        let conn = ConnId(self.last_id);
        self.table.insert(conn, Socket::new(owner, Phase::Reserved));
        conn
    }

    pub(crate) fn connect(&mut self, conn: ConnId, peer: SocketAddr, purpose: Purpose) {
        if let Some(socket) = self.table.get_mut(&conn) {
            socket.phase = Phase::Connecting;
            self.commands
                .push_back(Command::Connect(conn, peer, purpose));
        }
    }

    /// Notes that `conn` has opened, and gives its owner if that was expected.
    pub(crate) fn connected(&mut self, conn: ConnId) -> Option<Owner> {
        let socket = self.table.get_mut(&conn)?;
        if socket.phase != Phase::Connecting {
            return None;
        }
        socket.phase = Phase::Open;
        let owner = socket.owner;
        self.schedule(conn);
        Some(owner)
    }

    /// Takes `bytes` off the read credit. Gives the owner, and whether there was that much.
    pub(crate) fn received(&mut self, conn: ConnId, bytes: usize) -> Option<(Owner, bool)> {
        let socket = self.table.get_mut(&conn)?;
        self.throttle.count(Direction::Read, bytes);
        let allowed = socket.phase == Phase::Open && bytes <= socket.read_credit;
        socket.read_credit = socket.read_credit.saturating_sub(bytes);
        Some((socket.owner, allowed))
    }

    pub(crate) fn sent(&mut self, conn: ConnId, bytes: u32) {
        if let Some(socket) = self.table.get_mut(&conn) {
            let credit = socket.send_credit.saturating_add(bytes as usize);
            socket.send_credit = credit.min(SEND_WINDOW as usize);
            self.schedule(conn);
        }
    }

    /// Lets `window` bytes be in flight or `held` by the owner. Grants are at least half of that.
    pub(crate) fn allow_reading(&mut self, conn: ConnId, window: usize, held: usize) {
        let sockets = self.table.len();
        let Some(socket) = self.table.get_mut(&conn) else {
            return;
        };
        // Those that wait go first, or the busiest would take every token.
        let allowed = self
            .throttle
            .read_window(window, sockets)
            .filter(|_| self.starved.is_empty());
        match allowed {
            Some(window) => _ = socket.grant(conn, window, held, &mut self.commands),
            None if socket.starved.replace((window, held)).is_none() => {
                self.starved.push_back(conn)
            }
            None => {}
        }
    }

    /// Lets sockets read again, as far as the rate limit now allows.
    pub(crate) fn refill(&mut self, now: Now) {
        self.throttle.refill(now);
        let sockets = self.table.len();
        let mut level = self.throttle.level(Direction::Read).unwrap_or(usize::MAX);
        while level > 0
            && let Some(conn) = self.starved.pop_front()
        {
            if let Some(socket) = self.table.get_mut(&conn)
                && let Some((usual, held)) = socket.starved.take()
                && let Some(window) = self.throttle.read_window(usual, sockets)
            {
                level = level.saturating_sub(socket.grant(conn, window, held, &mut self.commands));
            }
        }
    }

    /// When the rate limit will let a waiting socket go on.
    pub(crate) fn resumes(&self) -> Option<Duration> {
        let waiting = [
            (Direction::Read, &self.starved),
            (Direction::Write, &self.scheduled),
        ];
        let waiting = waiting.into_iter().filter(|(_, queue)| !queue.is_empty());
        waiting
            .filter_map(|(direction, _)| self.throttle.resumes(direction))
            .min()
    }

    /// Queues bytes, and gives the [`Socket::backlog`].
    pub(crate) fn write(&mut self, now: Now, conn: ConnId, bytes: &[u8]) -> usize {
        let Some(socket) = self.table.get_mut(&conn) else {
            return 0;
        };
        socket.age.adding(now, socket.pending.len());
        if socket.pending.is_empty() {
            socket.last_progress = now.monotonic();
        }
        socket.pending.extend(bytes);
        if !std::mem::replace(&mut socket.scheduled, true) {
            self.scheduled.push_back(conn);
        }
        socket.backlog()
    }

    pub(crate) fn schedule(&mut self, conn: ConnId) {
        if let Some(socket) = self.table.get_mut(&conn)
            && !std::mem::replace(&mut socket.scheduled, true)
        {
            self.scheduled.push_back(conn);
        }
    }

    /// The next open socket that may have something to send, and its share of the rate limit.
    pub(crate) fn next_scheduled(&mut self) -> Option<(ConnId, usize)> {
        let share = self.throttle.write_share(self.scheduled.len())?;
        while let Some(conn) = self.scheduled.pop_front() {
            if let Some(socket) = self.table.get_mut(&conn) {
                socket.scheduled = false;
                if socket.phase == Phase::Open {
                    return Some((conn, share));
                }
            }
        }
        None
    }

    /// Counts bytes that have been handed out.
    pub(crate) fn transmitted(&mut self, conn: ConnId, bytes: usize, share: usize) {
        self.throttle.count(Direction::Write, bytes);
        if share < SEND_WINDOW as usize {
            self.schedule(conn);
        }
    }

    /// Closes `conn` once what was written has been handed out.
    pub(crate) fn close(&mut self, conn: ConnId) {
        match self.table.get_mut(&conn) {
            Some(socket) if socket.phase == Phase::Open && !socket.pending.is_empty() => {
                socket.owner = Owner::Nobody;
            }
            _ => self.abort(conn),
        }
    }

    /// Closes `conn` at once.
    pub(crate) fn abort(&mut self, conn: ConnId) {
        if self
            .table
            .remove(&conn)
            .is_some_and(|socket| socket.phase != Phase::Reserved)
        {
            self.commands.push_back(Command::Close(conn));
        }
    }

    /// Forgets a socket that the outside has closed, and gives its owner.
    pub(crate) fn closed(&mut self, conn: ConnId) -> Option<Owner> {
        if self.table.get(&conn)?.phase == Phase::Reserved {
            return None;
        }
        self.table.remove(&conn).map(|socket| socket.owner)
    }

    /// Gives up on stuck orphans.
    pub(crate) fn sweep(&mut self, now: Now) {
        let is_stuck = |socket: &Socket| {
            socket.owner == Owner::Nobody && now.since(socket.last_progress) > LINGER
        };
        for (conn, _) in self.table.extract_if(|_, socket| is_stuck(socket)) {
            self.commands.push_back(Command::Close(conn));
        }
    }

    /// Takes the sockets that have closed out of the queues.
    pub(crate) fn trim(&mut self) {
        self.scheduled.retain(|conn| self.table.contains_key(conn));
        self.starved.retain(|conn| self.table.contains_key(conn));
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (ConnId, &mut Socket)> {
        self.table.iter_mut().map(|(conn, socket)| (*conn, socket))
    }
}

impl Socket {
    fn new(owner: Owner, phase: Phase) -> Self {
        Self {
            owner,
            phase,
            send_credit: SEND_WINDOW as usize,
            read_credit: 0,
            starved: None,
            pending: VecDeque::new(),
            age: Age::default(),
            last_progress: Duration::ZERO,
            scheduled: false,
        }
    }

    /// Says how much more it has allowed.
    fn grant(
        &mut self,
        conn: ConnId,
        window: usize,
        held: usize,
        commands: &mut VecDeque<Command>,
    ) -> usize {
        let room = window.saturating_sub(held + self.read_credit);
        if room < window / 2 {
            return 0;
        }
        self.read_credit += room;
        commands.push_back(Command::Read(conn, room as u32));
        room
    }

    pub(crate) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// The bytes that wait and for which there is no credit.
    pub(crate) fn backlog(&self) -> usize {
        self.pending.len().saturating_sub(self.send_credit)
    }

    /// Moves as many waiting bytes to `out` as the credit and `share` allow, and says how many.
    pub(crate) fn drain_into(&mut self, now: Now, share: usize, out: &mut Vec<u8>) -> usize {
        let count = self.pending.len().min(self.send_credit).min(share);
        if count > 0 {
            let (front, back) = self.pending.as_slices();
            let from_front = count.min(front.len());
            out.extend_from_slice(&front[..from_front]);
            out.extend_from_slice(&back[..count - from_front]);
            self.pending.drain(..count);
            self.age.took(now, count, self.pending.len());
            self.send_credit -= count;
            self.last_progress = now.monotonic();
        }
        count
    }

    /// Frees an unused buffer. Gives the bytes held, and since when, if any.
    pub(crate) fn trim(&mut self) -> Option<(usize, Duration)> {
        if self.pending.is_empty() {
            self.pending = VecDeque::new();
            return None;
        }
        Some((memory::reserved(&self.pending), self.age.since))
    }
}
