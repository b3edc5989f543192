//! Joins the directory's desk to its clients, on the DirPort and in BEGIN_DIR streams.

use std::net::SocketAddr;

use super::Relay;
use crate::directory::{Access, Client, Errand, Request, Response, Task, Ticket};
use crate::exit::EdgeKey;
use crate::job::Work;
use crate::limits::memory;
use crate::sockets::Owner;
use crate::{Command, ConnId, LoadId};

/// How much is read or written on a DirPort connection at a time.
const PIECE: usize = 32 * 1024;

impl Relay {
    pub(super) fn accept_request(&mut self, conn: ConnId, peer: SocketAddr) {
        let (cx, address) = (&mut self.cx, peer.ip().to_canonical());
        if !cx.sockets.is_free(conn) {
            return;
        }
        // A bridge that answered here could be found by a scan.
        let has_room = !cx.config.is_bridge && cx.budget.admit(memory::STREAM);
        let Some(is_limited) = has_room.then(|| cx.admit_connection(address)).flatten() else {
            return cx.command(Command::Close(conn));
        };
        let limited_as = is_limited.then_some(address);
        let ticket = cx.desk.open(cx.now, Client::Port { conn, limited_as });
        cx.sockets.accept(conn, Owner::Directory(ticket));
        cx.sockets.allow_reading(conn, PIECE, 0);
    }

    pub(super) fn read_request(&mut self, conn: ConnId, ticket: Ticket, bytes: &[u8]) {
        let cx = &mut self.cx;
        cx.budget.queue(bytes.len());
        // Reading on would find the end of a client that has closed only its sending half.
        if cx
            .desk
            .feed(&cx.params, cx.config.authority.as_ref(), ticket, bytes)
        {
            cx.sockets.allow_reading(conn, PIECE, 0);
        }
    }

    pub(super) fn write_response(&mut self, conn: ConnId, ticket: Ticket) {
        let (cx, mut piece) = (&mut self.cx, Vec::new());
        let is_last = cx.desk.read(cx.now, ticket, PIECE, &mut piece);
        if !piece.is_empty() {
            cx.budget.queue(piece.len());
            cx.sockets.write(cx.now, conn, &piece);
        }
        if is_last {
            cx.sockets.close(conn);
            self.close_request(ticket);
        }
    }

    /// Hands out the desk's next piece of work, if it has one.
    pub(super) fn start_errand(&mut self) {
        let cx = &mut self.cx;
        match cx.desk.next_errand() {
            Some((ticket, Errand::Answer(bytes, client, reply))) => {
                let access = match client {
                    Client::Stream {
                        is_anonymous: true, ..
                    } => Access::Anonymous,
                    _ => Access::Direct,
                };
                let circuit = match client {
                    Client::Stream { edge, .. } => self.edges.get(edge).and_then(|edge| {
                        Some((
                            self.circuits.get(edge.circuit)?.binding()?,
                            edge.is_admitted,
                        ))
                    }),
                    Client::Port { .. } => None,
                };
                let request = Request::new(cx, bytes, access).on(circuit).answered(reply);
                cx.run(Work::Serve(ticket, Task::Answer(Box::new(request))));
            }
            Some((ticket, Errand::Continue(rest))) => {
                cx.run(Work::Serve(ticket, Task::Continue(rest)))
            }
            Some((_, Errand::Refer(referral))) => cx.command(Command::Refer(referral)),
            Some((ticket, Errand::Load(names))) => cx.command(Command::Load(LoadId(ticket), names)),
            None => {}
        }
    }

    pub(super) fn served(&mut self, ticket: Ticket, response: Response) {
        self.cx.budget.queue(response.footprint());
        let admits = response.admits;
        match self.cx.desk.served(ticket, response) {
            Some(Client::Stream { edge, id, .. }) => {
                if admits {
                    self.admit(edge);
                }
                self.with_edge(edge, |edge, cx| edge.advance(cx, id))
            }
            Some(Client::Port { conn, .. }) => self.cx.sockets.schedule(conn),
            None => {}
        }
    }

    fn admit(&mut self, edge: EdgeKey) -> Option<()> {
        let edge = self.edges.get_mut(edge)?;
        edge.is_admitted = true;
        let circuit = self
            .circuits
            .get(edge.circuit)
            .filter(|circuit| circuit.is_first_hop() && !circuit.previous.is_in_corridor())?;
        self.channels.get_mut(circuit.previous.channel)?.is_attested = true;
        Some(())
    }

    pub(super) fn close_request(&mut self, ticket: Ticket) {
        if let Some(Client::Port {
            limited_as: Some(address),
            ..
        }) = self.cx.desk.close(ticket)
        {
            let clients = &mut self.cx.seat.commons().clients;
            clients.disconnect(self.cx.now, address);
        }
    }

    /// Gives up on a request, and on its stream or connection.
    pub(super) fn abort_request(&mut self, ticket: Ticket) {
        match self.cx.desk.client(ticket) {
            Some(Client::Stream { edge, id, .. }) => {
                self.with_edge(edge, |edge, cx| edge.time_out(cx, id))
            }
            Some(Client::Port { conn, .. }) => self.cx.sockets.abort(conn),
            None => {}
        }
        self.close_request(ticket);
    }
}
