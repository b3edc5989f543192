//! What the bench's neighbours, and the clients behind them, can say and hear.

use std::net::SocketAddr;
use std::time::Duration;

use tor_cell::chancell::{CELL_DATA_LEN, ChanCmd, RawCellBody};
use tor_cell::relaycell::msg::{Extend2, SendmeTag};
use tor_cell::relaycell::{RelayCmd, RelayMsg, StreamId};
use tor_linkspec::LinkSpec;

use super::bench::{Bench, SEED, WORKER};
use super::session::Session;
use super::{address, keys};
use crate::circuit::{Format, Layer, Message, write_message};
use crate::link::{Cell, CellReader, Link, Peer, RecordReader, RecordWriter, keyed_for_tests};
use crate::{Command, ConnId, Event};

pub(crate) struct Neighbour {
    writer: RecordWriter,
    records: RecordReader,
    cells: CellReader,
    pub(crate) inbox: Vec<(u32, ChanCmd, RawCellBody)>,
    /// While there is one, it carries all of the neighbour's circuits.
    pub(crate) session: Option<Session>,
}

/// A client's end of a circuit that reaches the relay through the neighbour on `conn`.
pub(crate) struct Path {
    pub(crate) conn: ConnId,
    pub(crate) id: u32,
    pub(crate) forward: Layer,
    backward: Layer,
}

/// A message from the relay.
#[derive(Debug)]
#[cfg_attr(not(test), allow(dead_code))]
pub(crate) struct Heard {
    pub(crate) command: RelayCmd,
    pub(crate) stream: u16,
    pub(crate) body: Vec<u8>,
    pub(crate) tag: SendmeTag,
}

impl Bench {
    /// Opens a channel from another relay, or from a client.
    pub(crate) fn neighbour(&mut self, relay: Option<usize>) -> ConnId {
        let worker = self.last_conn / 2 % (1 + self.others.len() as u64);
        self.last_conn += 2;
        let conn = ConnId(self.last_conn + worker * WORKER);
        self.event(Event::Accepted(conn, address(relay.unwrap_or(200)).into()));
        self.prepare_link(conn, relay);
        self.event(Event::Received(conn, &mut []));
        conn
    }

    /// Makes the next link handshake succeed at its first step.
    pub(crate) fn prepare_link(&mut self, conn: ConnId, relay: Option<usize>) {
        let ((reader, their_writer), (records, writer)) = (keyed_for_tests(), keyed_for_tests());
        let id = relay.map(|relay| keys(relay).credentials().id);
        self.next_link = Some(Box::new(Link {
            peer: Peer {
                version: 5,
                id,
                is_canonical: id.is_some(),
                sees_us_at: self.seen_at,
            },
            reader,
            writer,
            plaintext: Vec::new(),
            ciphertext: Vec::new(),
        }));
        let (cells, inbox) = Default::default();
        self.neighbours.insert(
            conn,
            Neighbour {
                writer: their_writer,
                records,
                cells,
                inbox,
                session: None,
            },
        );
    }

    /// Sends any bytes inside TLS.
    pub(crate) fn send_plaintext(&mut self, conn: ConnId, plaintext: &[u8]) {
        let mut record = Vec::new();
        let writer = &mut self.neighbours.get_mut(&conn).unwrap().writer;
        writer
            .write(&mut record, |out| out.extend(plaintext))
            .unwrap();
        self.offer(conn, &mut record);
    }

    pub(crate) fn send_cell(&mut self, conn: ConnId, id: u32, command: ChanCmd, body: &[u8]) {
        let mut cell = [&id.to_be_bytes()[..], &[command.into()], body].concat();
        cell.resize(5 + CELL_DATA_LEN, 0);
        match &mut self.neighbours.get_mut(&conn).unwrap().session {
            Some(session) if id != 0 => {
                session.send(id, &cell[4..]);
                self.converse(Duration::ZERO);
            }
            _ => match &mut self.corked {
                Some(cells) => cells.extend(cell),
                None => self.send_plaintext(conn, &cell),
            },
        }
    }

    /// Has the cells that `send` sends arrive at once, on this channel.
    #[cfg(test)]
    pub(crate) fn together(&mut self, conn: ConnId, send: impl FnOnce(&mut Self)) {
        self.corked = Some(Vec::new());
        send(self);
        let cells = self.corked.take().unwrap();
        self.send_plaintext(conn, &cells);
    }

    /// Takes the cells that a neighbour has been sent.
    pub(crate) fn cells(&mut self, conn: ConnId) -> Vec<(u32, ChanCmd, RawCellBody)> {
        std::mem::take(&mut self.neighbours.get_mut(&conn).unwrap().inbox)
    }

    pub(crate) fn circuit(&mut self, conn: ConnId, number: u32) -> Path {
        let id = number | 1 << 31;
        self.send_cell(conn, id, ChanCmd::CREATE2, &[0, 2, 0, 0]);
        let inbox = &mut self.neighbours.get_mut(&conn).unwrap().inbox;
        inbox.retain(|cell| (cell.0, cell.1) != (id, ChanCmd::CREATED2));
        let [forward, backward] = Layer::pair(&SEED);
        Path {
            conn,
            id,
            forward,
            backward,
        }
    }

    /// Sends the relay a message that need not be well formed.
    pub(crate) fn say_raw(
        &mut self,
        path: &mut Path,
        cell: ChanCmd,
        command: RelayCmd,
        stream: u16,
        body: &[u8],
    ) -> SendmeTag {
        let mut sealed = [0; CELL_DATA_LEN];
        write_message(
            Format::V0,
            &mut sealed,
            command,
            StreamId::new(stream),
            &mut rand::rng(),
            |room| {
                let fits = body.len().min(room.len());
                room[..fits].copy_from_slice(&body[..fits]);
                body.len()
            },
        );
        let tag = path.forward.seal(&mut self.cache, &mut sealed);
        self.send_cell(path.conn, path.id, cell, &sealed);
        tag
    }

    pub(crate) fn say(
        &mut self,
        path: &mut Path,
        stream: u16,
        message: impl RelayMsg,
    ) -> SendmeTag {
        let (command, mut body) = (message.cmd(), Vec::new());
        message.encode_onto(&mut body).unwrap();
        let cell = if command == RelayCmd::EXTEND2 {
            ChanCmd::RELAY_EARLY
        } else {
            ChanCmd::RELAY
        };
        self.say_raw(path, cell, command, stream, &body)
    }

    /// Takes the messages that the relay has itself sent down a circuit.
    pub(crate) fn hear(&mut self, path: &mut Path) -> Vec<Heard> {
        let inbox = &mut self.neighbours.get_mut(&path.conn).unwrap().inbox;
        let cells = inbox.extract_if(.., |cell| (cell.0, cell.1) == (path.id, ChanCmd::RELAY));
        let open = |(_, _, mut body): (_, _, RawCellBody)| {
            let tag = path.backward.open(&mut self.cache, &mut body)?;
            let Message {
                command,
                stream,
                body,
                ..
            } = Message::parse(Format::V0, &body, false).unwrap();
            Some(Heard {
                command,
                stream: StreamId::get_or_zero(stream),
                body: body.into(),
                tag,
            })
        };
        cells.filter_map(open).collect()
    }

    /// Sends a cell that is not for the relay, and gives what comes out on a joined circuit.
    #[cfg(test)]
    pub(crate) fn cross(
        &mut self,
        from: &mut Path,
        to: &mut Path,
        mut body: RawCellBody,
    ) -> RawCellBody {
        from.forward.pass(&mut self.cache, &mut body);
        self.send_cell(from.conn, from.id, ChanCmd::RELAY, &body);
        let (id, _, mut body) = self.cells(to.conn).pop().unwrap();
        assert_eq!(id, to.id);
        to.backward.pass(&mut self.cache, &mut body);
        body
    }

    /// Takes the cells that the relay has passed down a circuit, and gives the number in each.
    #[cfg(test)]
    pub(crate) fn passed_back(&mut self, path: &mut Path) -> Vec<u32> {
        let cells = self.cells(path.conn).into_iter();
        let number = |(_, _, mut body): (_, _, RawCellBody)| {
            path.backward.pass(&mut self.cache, &mut body);
            u32::from_be_bytes(*body.first_chunk().unwrap())
        };
        cells.filter(|cell| cell.0 == path.id).map(number).collect()
    }

    /// Takes the connections that the relay has asked for.
    pub(crate) fn dialled(&mut self) -> Vec<(ConnId, SocketAddr)> {
        let asked = self
            .commands
            .extract_if(.., |command| matches!(command, Command::Connect(..)));
        let parts = |command| match command {
            Command::Connect(conn, peer, _) => Some((conn, peer)),
            _ => None,
        };
        asked.filter_map(parts).collect()
    }

    pub(crate) fn extend_to(relay: usize) -> Extend2 {
        let id = keys(relay).credentials().id;
        let specifiers: [LinkSpec; 3] = [
            SocketAddr::from(address(relay)).into(),
            id.rsa.into(),
            id.ed25519.into(),
        ];
        Extend2::new(
            specifiers.map(|one| one.encode().unwrap()).into(),
            2.into(),
            b"onionskin".into(),
        )
    }
}

impl Neighbour {
    /// Whatever it was sent, the relay's own output has to be good TLS and whole cells.
    pub(super) fn read(&mut self, bytes: &mut [u8]) {
        let mut keep = |cell: Cell<'_>| {
            self.inbox.push((cell.circuit_id, cell.command, *cell.body));
            Ok(())
        };
        self.records
            .feed(bytes, |plaintext| self.cells.feed(plaintext, &mut keep))
            .unwrap();
    }
}
