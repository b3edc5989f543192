//! The DATA cells of a circuit that ends here, a run at a time.

use std::io::Read;

use rand::RngExt;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::chancell::{ChanCmd, RawCellBody};
use tor_cell::relaycell::msg::Sendme;
use tor_cell::relaycell::{RelayCmd, StreamId};

use super::{Circuit, Format, Joined, Received, Verdict, message};
use crate::channel::Channels;
use crate::context::Context;
use crate::link::Cell;

/// A DATA cell leaves this much to random padding now and then, so that a SENDME cannot be
/// forged by a client that knows the data (proposal 289). CGO's tags cannot be foreseen anyway.
const RANDOM_GAP: usize = 4 + 16;

impl Circuit {
    /// Follows a DATA message with RELAY cells from the client. It adds them to `data` while they
    /// are full ones of the same stream, and then handles one more.
    #[inline]
    pub(crate) fn receive_more<'a>(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        data: &mut Joined,
        bodies: &mut std::slice::IterMut<'a, RawCellBody>,
    ) -> Verdict<Received<'a>> {
        let mut hop = self.hop.as_mut().ok_or(DestroyReason::INTERNAL)?;
        let format = hop.cipher.format();
        for body in bodies {
            match hop.cipher.decrypt(&mut cx.key_cache, ChanCmd::RELAY, body) {
                Some(tag) if data.add_if_full(format, body) => {
                    if hop.congestion.data_received() {
                        self.send(cx, channels, None, Sendme::from(tag))?;
                        hop = self.hop.as_mut().ok_or(DestroyReason::INTERNAL)?;
                    }
                }
                tag => {
                    let cell = Cell {
                        circuit_id: 0,
                        command: ChanCmd::RELAY,
                        body,
                    };
                    return self.decrypted(cx, channels, cell, tag);
                }
            }
        }
        Ok(Received::Nothing)
    }

    /// How many DATA cells may be sent now.
    pub(crate) fn data_allowance(&self, cx: &Context, channels: &mut Channels) -> usize {
        match self
            .hop
            .as_ref()
            .map_or(0, |hop| hop.congestion.allowance())
        {
            0 => 0,
            window => channels.room(cx, self.previous).min(window as usize),
        }
    }

    /// Sends up to `limit` DATA cells from the start of `data`, which is not empty and lies in two
    /// pieces. Gives the number of cells, and of bytes.
    pub(crate) fn send_data(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        stream: StreamId,
        (mut front, mut back): (&[u8], &[u8]),
        limit: usize,
    ) -> Verdict<(usize, usize)> {
        let hop = self.hop.as_mut().ok_or(DestroyReason::INTERNAL)?;
        let (format, waiting) = (hop.cipher.format(), front.len() + back.len());
        let mut bodies = std::mem::take(&mut cx.bodies);
        bodies.resize(bodies.len().max(limit), [0; _]);
        let mut cells = 0;
        while cells < limit && !front.is_empty() {
            let most = match format {
                Format::V0 => limit.min(cells + hop.full_cells_left as usize),
                Format::V1 => limit,
            };
            let full = message::write_full(format, &mut bodies[cells..most], stream, &mut front);
            hop.full_cells_left = hop.full_cells_left.saturating_sub(full as u32);
            cells += full;
            if front.is_empty() {
                front = std::mem::take(&mut back);
            }
            if full > 0 {
                continue;
            }
            let needs_gap = hop.full_cells_left == 0 && format == Format::V0;
            let mut has_gap = false;
            let fill = |room: &mut [u8]| {
                let usable = room.len() - if needs_gap { RANDOM_GAP } else { 0 };
                let mut len = front.read(&mut room[..usable]).unwrap_or(0);
                if front.is_empty() {
                    front = std::mem::take(&mut back);
                    len += front.read(&mut room[len..usable]).unwrap_or(0);
                }
                has_gap = len + RANDOM_GAP <= room.len();
                len
            };
            let (command, rng) = (RelayCmd::DATA, &mut cx.rng);
            message::write(format, &mut bodies[cells], command, Some(stream), rng, fill);
            hop.full_cells_left = match has_gap {
                true => cx.rng.random_range(50..100),
                false => hop.full_cells_left.saturating_sub(1),
            };
            cells += 1;
        }
        for body in &mut bodies[..cells] {
            let tag = hop.cipher.originate(&mut cx.key_cache, body);
            hop.congestion.data_sent(cx.now, tag);
        }
        let verdict = channels.push_run(cx, self.previous, ChanCmd::RELAY, &bodies[..cells]);
        cx.bodies = bodies;
        verdict.map(|()| (cells, waiting - front.len() - back.len()))
    }
}
