//! What the relay does when its neighbours break the rules, stall, or go away.

mod channels;
mod circuits;
mod conflux;
mod dir_port;
mod discretion;
mod dtls;
mod limits;
mod lookups;
mod onion;
mod presence;
mod private;
mod referrals;
mod streams;
mod workers;

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::msg::{Begin, EndReason};

use crate::testing::{Bench, Path, config};
use crate::{Command, ConnId, Event, Notice};

/// A relay with one circuit that comes from relay 1.
fn bench(sendme_increment: Option<u8>) -> (Bench, Path) {
    let mut bench = Bench::new(config(0));
    bench.sendme_increment = sendme_increment;
    let conn = bench.neighbour(Some(1));
    let path = bench.circuit(conn, 1);
    (bench, path)
}

impl Bench {
    /// Why the circuit was destroyed, if it was.
    fn destroyed(&self, conn: ConnId, id: u32) -> Option<DestroyReason> {
        let is_destroy = |cell: &&(u32, ChanCmd, _)| (cell.0, cell.1) == (id, ChanCmd::DESTROY);
        self.neighbours[&conn]
            .inbox
            .iter()
            .find(is_destroy)
            .map(|cell| cell.2[0].into())
    }

    fn fate(&self, path: &Path) -> Option<DestroyReason> {
        self.destroyed(path.conn, path.id)
    }

    fn is_closed(&self, conn: ConnId) -> bool {
        self.commands
            .iter()
            .any(|command| matches!(command, Command::Close(closed) if *closed == conn))
    }

    /// Extends to a relay that is already a neighbour, and gives the circuit's id there.
    fn extend(&mut self, path: &mut Path, next: ConnId, relay: usize) -> u32 {
        self.say(path, 0, Bench::extend_to(relay));
        let (id, command, _) = self.neighbours.get_mut(&next).unwrap().inbox.pop().unwrap();
        assert_eq!(command, ChanCmd::CREATE2);
        self.send_cell(next, id, ChanCmd::CREATED2, &[0, 2, 7, 8]);
        let heard = self.hear(path);
        assert_eq!(
            (heard[0].command, &heard[0].body[..]),
            (RelayCmd::EXTENDED2, &[0, 2, 7, 8][..])
        );
        id
    }

    fn open_stream(&mut self, path: &mut Path, stream: u16) -> ConnId {
        self.say(path, stream, Begin::new("192.0.2.1", 80, 0).unwrap());
        let (conn, _) = self.dialled()[0];
        self.event(Event::Connected(conn));
        if self.neighbours[&path.conn].session.is_some() {
            self.converse(std::time::Duration::ZERO);
        }
        assert_eq!(self.commands_heard(path), [RelayCmd::CONNECTED]);
        conn
    }

    /// Takes what the operator has been told.
    fn notices(&mut self) -> Vec<Notice> {
        let told = self
            .commands
            .extract_if(.., |command| matches!(command, Command::Notify(_)));
        let notice = |command| {
            if let Command::Notify(notice) = command {
                Some(notice)
            } else {
                None
            }
        };
        told.filter_map(notice).collect()
    }

    /// The reason in the END that a BEGIN gets.
    fn refusal(&mut self, path: &mut Path, host: &str, port: u16) -> Option<EndReason> {
        self.say(path, 99, Begin::new(host, port, 0).unwrap());
        let end = self
            .hear(path)
            .pop()
            .filter(|heard| heard.command == RelayCmd::END);
        end.map(|end| end.body[0].into())
    }

    fn commands_heard(&mut self, path: &mut Path) -> Vec<RelayCmd> {
        self.hear(path).iter().map(|heard| heard.command).collect()
    }

    fn upload(&mut self, path: &mut Path, stream: u16, cells: usize) {
        for _ in 0..cells {
            self.say_raw(path, ChanCmd::RELAY, RelayCmd::DATA, stream, &[7; 498]);
        }
    }
}

/// The bytes of full DATA cells, each all of one letter.
fn full_cells(letters: &str) -> Vec<u8> {
    let cells = letters.bytes().map(|it| [it; crate::circuit::DATA_LEN]);
    cells.flatten().collect()
}
