//! A circuit's stand-in at a worker that has one of its channels, and none of its keys.

use std::mem;

use tor_cell::chancell::ChanCmd;
use tor_cell::chancell::msg::DestroyReason;

use super::{Circuit, CircuitKey, Message, Next, Verdict};
use crate::channel::{Channels, Port, Side};
use crate::context::Context;
use crate::link::Cell;
use crate::onion::Role;
use crate::workers::{Move, Note};

/// A circuit has a use for two: to an introduction point, and then to meet another.
const MAX_MOVES: u8 = 2;

impl Circuit {
    /// Makes it a passage from its previous hop to `next`.
    pub(crate) fn lead_to(&mut self, next: Port, is_attested: bool) {
        (self.next, self.role) = (Next::Open(next), Role::Passage { is_attested });
    }

    /// Sends the circuit to `worker` with a message that it has received, and becomes its passage.
    pub(crate) fn move_to(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        (key, worker): (CircuitKey, usize),
        message: Message<'_>,
    ) -> Verdict {
        if self.moves == MAX_MOVES {
            return Err(DestroyReason::PROTOCOL);
        }
        let port = channels.attach_across(cx, worker, key);
        let port = port.ok_or(DestroyReason::RESOURCELIMIT)?;
        self.moves += 1;
        self.stop_padding(cx, key);
        let circuit = mem::replace(self, Self::new(cx, self.previous, self.source));
        self.lead_to(port, false);
        let (command, body) = (message.command, message.body.into());
        let moving = Move {
            circuit,
            command,
            body,
        };
        channels.send_note(port, Note::Move(moving.into()));
        Ok(())
    }

    /// Whether a cell is in order is for the circuit itself to say.
    #[inline]
    pub(super) fn hand_along(
        &self,
        cx: &mut Context,
        channels: &mut Channels,
        from: Side,
        cell: Cell<'_>,
    ) -> Verdict {
        match (self.role, self.next, cell.command) {
            (
                Role::Passage { .. },
                Next::Open(next),
                ChanCmd::RELAY | ChanCmd::RELAY_EARLY | ChanCmd::CREATE2 | ChanCmd::CREATED2,
            ) => {
                let onward = match from {
                    Side::Previous => next,
                    Side::Next => self.previous,
                };
                channels.push(cx, onward, cell.command, cell.body)
            }
            _ => Err(DestroyReason::PROTOCOL),
        }
    }
}
