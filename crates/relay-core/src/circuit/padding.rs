//! The relay's side of circuit padding (padding-spec §3): the two machines that make a client's
//! introduction and rendezvous circuits look like any other to its guard.

use std::ops::Range;
use std::time::Duration;

use rand::RngExt;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::msg::Drop;

use super::{Circuit, CircuitKey, Message, Verdict};
use crate::channel::Channels;
use crate::context::{Context, Timer};

const STOP: u8 = 1;
const START: u8 = 2;
const OK: u8 = 1;
const REFUSED: u8 = 2;

struct Machine {
    cells: Range<u8>,
    /// Before each cell, in microseconds.
    pause: Range<u64>,
    /// Whether it tells the client that it has ended.
    says_stop: bool,
}

/// By their numbers on the wire.
const MACHINES: [Machine; 2] = [
    Machine {
        cells: 7..11,
        pause: 1000..10_000,
        says_stop: true,
    },
    Machine {
        cells: 1..2,
        pause: 0..1000,
        says_stop: false,
    },
];

/// A machine that is running.
#[derive(Clone, Copy)]
pub(super) struct Padding {
    machine: u8,
    /// The client's number for this run.
    run: [u8; 4],
    cells_left: u8,
    due: Duration,
}

impl Circuit {
    pub(crate) fn negotiate_padding(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        key: CircuitKey,
        message: Message<'_>,
    ) -> Verdict {
        let [0, command @ (STOP | START), machine, _, a, b, c, d, ..] = *message.body else {
            return Err(DestroyReason::PROTOCOL);
        };
        let run = [a, b, c, d];
        if command == STOP {
            // If the machine has ended by itself, the client knows or need not.
            let is_named = |padding: &Padding| {
                padding.machine == machine && (padding.run == run || run == [0; 4])
            };
            if self.padding.as_ref().is_some_and(is_named) {
                self.stop_padding(cx, key);
                self.answer_padding(cx, channels, [STOP, OK, machine], run)?;
            }
            return Ok(());
        }
        let known = MACHINES
            .get(usize::from(machine))
            .filter(|_| cx.params.circuit_padding_disabled == 0);
        if let Some(known) = known {
            self.stop_padding(cx, key);
            let cells_left = cx.rng.random_range(known.cells.clone());
            self.schedule_padding(
                cx,
                key,
                Padding {
                    machine,
                    run,
                    cells_left,
                    due: Duration::ZERO,
                },
            );
        }
        self.answer_padding(
            cx,
            channels,
            [START, if known.is_some() { OK } else { REFUSED }, machine],
            run,
        )
    }

    pub(crate) fn padding_timer_fired(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        key: CircuitKey,
    ) -> Verdict {
        let Some(mut padding) = self.padding.take() else {
            return Ok(());
        };
        self.send(cx, channels, None, Drop::default())?;
        padding.cells_left -= 1;
        if padding.cells_left > 0 {
            self.schedule_padding(cx, key, padding);
        } else if MACHINES[usize::from(padding.machine)].says_stop {
            self.answer_padding(cx, channels, [STOP, OK, padding.machine], padding.run)?;
        }
        Ok(())
    }

    pub(crate) fn stop_padding(&mut self, cx: &mut Context, key: CircuitKey) {
        if let Some(padding) = self.padding.take() {
            cx.timers.remove(&(padding.due, Timer::CircuitPadding(key)));
        }
    }

    fn schedule_padding(&mut self, cx: &mut Context, key: CircuitKey, mut padding: Padding) {
        let pause = cx
            .rng
            .random_range(MACHINES[usize::from(padding.machine)].pause.clone());
        padding.due = cx.now.monotonic() + Duration::from_micros(pause);
        cx.timers.insert((padding.due, Timer::CircuitPadding(key)));
        self.padding = Some(padding);
    }

    /// `tor-cell` has no type for PADDING_NEGOTIATED.
    fn answer_padding(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        fields: [u8; 3],
        run: [u8; 4],
    ) -> Verdict {
        let body = [&[0], &fields[..], &run].concat();
        self.send_raw(cx, channels, RelayCmd::PADDING_NEGOTIATED, None, &body)
    }
}
