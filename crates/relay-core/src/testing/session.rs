//! A scripted neighbour's DTLS session, under which each circuit id stands for a stream.

use std::collections::BTreeMap;
use std::time::Duration;

use dtls_transport::{
    Endpoint, Event as StreamEvent, Handshake, Link, Offer, Progress, Role, StreamId,
};
use tor_cell::chancell::{ChanCmd, RawCellBody};

use super::{Bench, address};
use crate::channel::STREAM_CELL_LEN;
use crate::{Command, ConnId, Event};

const STEP: Duration = Duration::from_millis(1);

pub(crate) struct Session {
    pub(crate) link: Box<Link>,
    pub(crate) streams: BTreeMap<u32, StreamId>,
    /// The id for the next stream that the relay opens.
    next_id: u32,
    /// Its streams are not read.
    pub(crate) is_deaf: bool,
}

impl Session {
    pub(super) fn send(&mut self, id: u32, cell: &[u8]) {
        let stream = self.streams.get(&id).copied().or_else(|| self.link.open());
        match stream {
            Some(stream) if ChanCmd::DESTROY == cell[0].into() => {
                self.streams.remove(&id);
                self.link.close(stream);
            }
            Some(stream) => {
                self.streams.insert(id, stream);
                self.link.write(stream, cell);
            }
            None => {}
        }
    }

    /// The end of a stream is taken as a DESTROY.
    fn read(&mut self, inbox: &mut Vec<(u32, ChanCmd, RawCellBody)>) {
        while let Some(event) = self.link.poll_event() {
            if let StreamEvent::Opened(stream) = event {
                self.streams.insert(self.next_id, stream);
                self.next_id += 1;
            }
        }
        self.streams.retain(|&id, &mut stream| {
            let mut cell = [0; STREAM_CELL_LEN];
            while !self.is_deaf && self.link.readable(stream) >= cell.len() {
                self.link.read(stream, &mut cell);
                let [command, body @ ..] = cell;
                inbox.push((id, command.into(), body));
            }
            let has_ended = self.link.has_ended(stream);
            if has_ended {
                self.link.close(stream);
                inbox.push((id, ChanCmd::DESTROY, [0; _]));
            }
            !has_ended
        });
    }
}

impl Bench {
    /// Sends a neighbour's offer, and gives the relay's if it has answered with one.
    pub(crate) fn propose(&mut self, conn: ConnId, ours: &Offer) -> Option<Offer> {
        let body = [b"TorDTLS1\x01\x00\x09", &ours.to_bytes()[..]].concat();
        self.send_cell(conn, 0, ChanCmd::PADDING, &body);
        let (.., answer) = self.cells(conn).pop()?;
        Offer::from_bytes(answer.strip_prefix(b"TorDTLS1\x01")?.get(2..)?)
    }

    /// Gives a neighbour a session. The relay needs a DTLS port.
    pub(crate) fn upgrade(&mut self, conn: ConnId) {
        let endpoint = Endpoint::new().unwrap();
        let ours = endpoint.offer();
        let theirs = self.propose(conn, &ours).unwrap();
        let handshake = Handshake::new(&endpoint, Role::Initiator, &ours, &theirs, self.elapsed);
        let mut handshake = Box::new(handshake);
        let link = loop {
            let mut datagram = Vec::new();
            let progress = handshake.step(self.elapsed, 64 << 20, &mut datagram);
            self.event(Event::Datagrams(
                address(9).into(),
                datagram.len(),
                &mut datagram,
            ));
            handshake = match progress.unwrap() {
                Progress::Open(link) => break link,
                Progress::Unfinished(handshake) => handshake,
            };
            assert!(handshake.admit(&self.datagrams()[0]));
        };
        self.neighbours.get_mut(&conn).unwrap().session = Some(Session {
            link,
            streams: BTreeMap::new(),
            next_id: 1,
            is_deaf: false,
        });
        self.converse(20 * STEP);
    }

    /// Takes those that the relay has sent.
    pub(crate) fn datagrams(&mut self) -> Vec<Vec<u8>> {
        let mut all = Vec::new();
        self.commands.retain(|command| match command {
            Command::Send(train) => {
                all.extend(train.bytes.chunks(train.size).map(Vec::from));
                false
            }
            _ => true,
        });
        all
    }

    /// Passes datagrams both ways for this long, and then until there is a pause.
    pub(crate) fn converse(&mut self, time: Duration) {
        let end = self.elapsed + time;
        loop {
            self.wait(STEP);
            let (now, theirs, mut ours) = (self.elapsed, self.datagrams(), Vec::new());
            for neighbour in self.neighbours.values_mut() {
                let works = |session: &mut Session| {
                    for datagram in &theirs {
                        session
                            .link
                            .receive(now, datagram.len(), &mut datagram.clone())?;
                    }
                    session.read(&mut neighbour.inbox);
                    let mut train = Vec::new();
                    while let Some(sent) =
                        session.link.poll_transmit(now, usize::MAX, &mut train)?
                    {
                        ours.push((sent.size, std::mem::take(&mut train)));
                    }
                    Ok::<_, dtls_transport::Error>(())
                };
                if let Some(Err(_)) = neighbour.session.as_mut().map(works) {
                    neighbour.session = None;
                }
            }
            if now >= end && ours.is_empty() && theirs.is_empty() {
                return;
            }
            for (size, train) in &mut ours {
                self.event(Event::Datagrams(address(9).into(), *size, train));
            }
        }
    }
}
