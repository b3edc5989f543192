//! A link's connections, and their turns.

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use host_link::{Batch, CloseReason, ConnId, Door, ToEnclave};
use tokio::net::TcpStream;

use super::connection::Connection;
use super::delivery::Delivery;
use super::doorbell::Doorbell;
use super::linger::Lingerers;
use super::turns::{Turn, Turns};
use crate::error::Error;
use crate::metrics::{Class, Counts};

/// With less room than this, a read is not worth its system call.
const SMALLEST_READ: usize = 1024;

pub(super) struct Connections {
    by_id: HashMap<ConnId, Connection>,
    /// Those that may have work.
    queue: Turns,
    /// Trades places with the doorbell's list, so that neither is allocated again.
    newly_ready: Vec<ConnId>,
    creditors: Creditors,
    next_accepted: NonZeroU64,
    doorbell: Arc<Doorbell>,
    lingerers: Lingerers,
    counts: Arc<Counts>,
}

/// The connections for which the enclave is owed credit.
#[derive(Default)]
struct Creditors {
    ids: Vec<ConnId>,
    urgent: bool,
}

impl Creditors {
    /// Runs `send`, and notes what it adds to the connection's debt.
    fn track<T>(
        &mut self,
        id: ConnId,
        connection: &mut Connection,
        send: impl FnOnce(&mut Connection) -> T,
    ) -> T {
        let listed = connection.owed > 0;
        let outcome = send(connection);
        if !listed && connection.owed > 0 {
            self.ids.push(id);
        }
        self.urgent |= connection.owed >= connection.window.urgent_credit();
        outcome
    }
}

impl Connections {
    pub(super) fn new(doorbell: Arc<Doorbell>, counts: Arc<Counts>) -> Self {
        Self {
            by_id: HashMap::default(),
            queue: Turns::default(),
            newly_ready: Vec::new(),
            creditors: Creditors::default(),
            next_accepted: NonZeroU64::MIN,
            doorbell,
            counts,
            lingerers: Lingerers::default(),
        }
    }

    pub(super) fn accept(
        &mut self,
        stream: TcpStream,
        peer: SocketAddr,
        door: Door,
        outbox: &mut Batch,
    ) {
        let conn = ConnId(self.next_accepted);
        self.next_accepted = self.next_accepted.saturating_add(2);
        let class = match door {
            Door::Or | Door::Dtls => Class::Channel,
            Door::Directory => Class::Directory,
            Door::Socks(_) => Class::Socks,
        };
        let tally = self.counts.tally(class, true, peer);
        let connection = Connection::accepted(stream, tally, self.doorbell.waker_for(conn));
        self.by_id.insert(conn, connection);
        outbox.message(&ToEnclave::Accepted { conn, peer, door });
    }

    pub(super) fn connect(
        &mut self,
        id: ConnId,
        (source, peer): (Option<IpAddr>, SocketAddr),
        is_exit: bool,
        outbox: &mut Batch,
    ) -> Result<(), Error> {
        if id.is_accepted() || self.by_id.contains_key(&id) {
            return Err(Error::broken_link("it chose an id that is not free"));
        }
        let tally = self.counts.tally(
            if is_exit { Class::Exit } else { Class::Channel },
            false,
            peer,
        );
        let mut connection = Connection::to(source, peer, tally, self.doorbell.waker_for(id));
        match connection.finish_connecting() {
            Ok(opened) => {
                if opened {
                    outbox.message(&ToEnclave::Connected(id));
                }
                self.by_id.insert(id, connection);
            }
            Err(reason) => self.report_end(id, reason, outbox),
        }
        Ok(())
    }

    pub(super) fn send(&mut self, id: ConnId, bytes: &[u8]) -> Result<(), Error> {
        self.counts.tcp[1].add(bytes.len());
        match self.by_id.get_mut(&id) {
            Some(connection) => self.creditors.track(id, connection, |c| c.send(bytes)),
            None => Ok(()),
        }
    }

    pub(super) fn grant(&mut self, id: ConnId, bytes: u32) {
        if let Some(connection) = self.by_id.get_mut(&id) {
            connection.grant(bytes);
            if !connection.standing.is_queued() && connection.can_receive() {
                self.queue.push(id, &mut connection.standing);
            }
        }
    }

    pub(super) fn close(&mut self, id: ConnId) {
        if let Some((stream, backlog)) = self.by_id.remove(&id).and_then(Connection::into_remains) {
            self.lingerers.close(stream, backlog);
        }
    }

    /// Whether a connection is waiting for its turn, or for credit to be reported.
    pub(super) fn has_work(&self) -> bool {
        !self.queue.is_empty() || self.creditors.urgent
    }

    /// Queues the connections whose sockets have news, and says whether the doorbell was rung.
    pub(super) fn answer_doorbell(&mut self, link: &Waker) -> bool {
        let rung = self.doorbell.answer(link, &mut self.newly_ready);
        for id in self.newly_ready.drain(..) {
            if let Some(connection) = self.by_id.get_mut(&id) {
                // Sending takes no room in the batch, so it need not wait for a turn.
                self.creditors.track(id, connection, Connection::flush);
                self.queue.push(id, &mut connection.standing);
            }
        }
        rung
    }

    /// Gives out turns until nobody wants one or the delivery is full.
    pub(super) fn take_turns(&mut self, delivery: &mut Delivery<'_>, outbox: &mut Batch) {
        let half = delivery.room() / 2;
        while delivery.room() >= SMALLEST_READ
            && let Some(turn) = self.queue.pop(delivery.room() <= half)
        {
            if let Err(reason) = self.take_turn(turn, delivery, outbox) {
                self.forget(turn.id, reason);
                self.report_end(turn.id, reason, outbox);
                delivery.take_from(outbox);
            }
        }
    }

    fn take_turn(
        &mut self,
        turn @ Turn { id, share }: Turn,
        delivery: &mut Delivery<'_>,
        outbox: &mut Batch,
    ) -> Result<(), CloseReason> {
        let Some(connection) = self.by_id.get_mut(&id) else {
            return Ok(());
        };
        connection.standing.begin_turn();
        if connection.finish_connecting()? {
            outbox.message(&ToEnclave::Connected(id));
            delivery.take_from(outbox);
            self.creditors.track(id, connection, Connection::flush);
        }

        let share = share.min(delivery.room());
        if let Poll::Ready(received) = connection.poll_receive(delivery.body(share)) {
            let len = received?;
            self.counts.tcp[0].add(len);
            delivery.commit(id, len);
            let has_more = connection.can_receive();
            (self.queue).finish(turn, &mut connection.standing, len, has_more);
        }
        Ok(())
    }

    fn report_end(&self, id: ConnId, reason: CloseReason, outbox: &mut Batch) {
        self.counts
            .exhausted
            .add((reason == CloseReason::Exhausted).into());
        outbox.message(&ToEnclave::Closed(id, reason));
    }

    fn forget(&mut self, id: ConnId, reason: CloseReason) {
        let remains = self.by_id.remove(&id).and_then(Connection::into_remains);
        // A peer that has finished sending may still be listening.
        if let (Some((stream, backlog)), CloseReason::Finished) = (remains, reason)
            && !backlog.is_empty()
        {
            self.lingerers.close(stream, backlog);
        }
    }

    /// Reports all credit, if some of it cannot wait or a batch is `leaving` anyway.
    pub(super) fn report_credit(&mut self, leaving: bool, outbox: &mut Batch) {
        if !(mem::take(&mut self.creditors.urgent) || leaving) {
            return;
        }
        for conn in self.creditors.ids.drain(..) {
            if let Some(connection) = self.by_id.get_mut(&conn) {
                // `Connection::send` keeps the debt within the window.
                let bytes = mem::take(&mut connection.owed) as u32;
                outbox.message(&ToEnclave::Credit { conn, bytes });
            }
        }
    }
}
