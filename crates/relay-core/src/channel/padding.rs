//! Padding towards clients, which keeps routers' flow records from showing when a client is
//! active (padding-spec §2).

use std::time::Duration;

use rand::RngExt;
use tor_cell::chancell::{ChanCmd, RawCellBody};

use super::{Channel, ChannelKey};
use crate::context::{Context, Timer};

const STOP: u8 = 1;
const START: u8 = 2;

#[derive(Default)]
pub(super) struct Padding {
    /// Only channels that carry a user's circuits are padded, not those for the directory.
    in_use: bool,
    stopped: bool,
    /// The range of silences that the client asked for, in milliseconds.
    asked: (u32, u32),
    /// The silence after which the next cell is due, if the timer is set.
    silence: Option<Duration>,
}

impl Channel {
    /// Starts padding, if the peer is a client that knows of it.
    pub(crate) fn note_user_circuit(&mut self, cx: &mut Context, key: ChannelKey) {
        self.padding.in_use |= self.may_pad();
        self.set_padding_timer(cx, key);
    }

    /// Handles PADDING_NEGOTIATE, whose fields `tor-cell` does not show. Like C tor, this
    /// ignores one that it cannot use.
    pub(crate) fn negotiate_padding(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        body: &RawCellBody,
    ) {
        if let [0, command @ (STOP | START), a, b, c, d, ..] = *body
            && self.may_pad()
        {
            self.padding.stopped = command == STOP;
            self.padding.asked = (
                u16::from_be_bytes([a, b]).into(),
                u16::from_be_bytes([c, d]).into(),
            );
            self.set_padding_timer(cx, key);
        }
    }

    pub(crate) fn padding_timer_fired(&mut self, cx: &mut Context, key: ChannelKey) {
        let Some(silence) = self
            .padding
            .silence
            .take()
            .filter(|_| !self.padding.stopped)
        else {
            return;
        };
        if cx.now.since(self.last_sent) < silence {
            self.padding.silence = Some(silence);
            cx.timers
                .insert((self.last_sent + silence, Timer::Padding(key)));
            return;
        }
        if self.outbox.is_empty() {
            self.send_now(cx, 0, ChanCmd::PADDING, 0);
        }
        self.set_padding_timer(cx, key);
    }

    fn may_pad(&self) -> bool {
        self.peer()
            .is_some_and(|peer| peer.id.is_none() && peer.version >= 5)
    }

    fn set_padding_timer(&mut self, cx: &mut Context, key: ChannelKey) {
        let (padding, params) = (&mut self.padding, &cx.params);
        if !padding.in_use
            || padding.stopped
            || padding.silence.is_some()
            || params.padding_high_ms == 0
        {
            return;
        }
        // A client may ask for less padding than the consensus's, and never for more.
        let low = padding.asked.0.max(params.padding_low_ms);
        let high = if padding.asked == (0, 0) {
            params.padding_high_ms
        } else {
            padding.asked.1
        };
        let mut draw = || cx.rng.random_range(low..=high.max(low));
        let silence = Duration::from_millis(draw().max(draw()).max(1).into());
        padding.silence = Some(silence);
        cx.timers
            .insert((cx.now.monotonic() + silence, Timer::Padding(key)));
    }
}
