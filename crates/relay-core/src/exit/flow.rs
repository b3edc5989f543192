//! A stream's own flow control: windows (tor-spec §7.4), or XON and XOFF on a circuit with
//! congestion control (proposal 324, §4).

use std::num::NonZeroU32;
use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::flow_ctrl::{FlowCtrlVersion, Xoff, Xon, XonKBpsEwma};
use tor_cell::relaycell::msg::{AnyRelayMsg, Sendme};

use crate::Now;
use crate::circuit::{DATA_LEN, Message, Verdict, moving_average};
use crate::context::Context;

const WINDOW: u32 = 500;
const INCREMENT: u32 = 50;
/// How far a paced stream may run ahead of its rate, and how far ahead it is when it resumes.
const PACING_BURST: Duration = Duration::from_millis(200);
const PACING_RESUME: Duration = Duration::from_millis(100);

pub(super) enum Flow {
    Windows { may_send: u32, may_receive: u32 },
    Signals(Sender, Receiver),
}

/// What the client has asked of us.
#[derive(Default)]
pub(super) struct Sender {
    is_stopped: bool,
    /// In kilobytes a second.
    rate: Option<NonZeroU32>,
    /// When all that was sent would have gone at that rate.
    paid_until: Duration,
}

/// What we ask of the client. Rates are in kilobytes a second, and 0 is no limit.
#[derive(Default)]
pub(super) struct Receiver {
    is_stopped: bool,
    advised_rate: u64,
    drain_rate: u64,
    /// Since when the destination has been the bottleneck.
    backlog_since: Option<Duration>,
    /// Bytes drained in this measurement, and since the last XON.
    measured: u64,
    unreported: u64,
}

impl Flow {
    pub(super) fn new(uses_xon: bool) -> Self {
        match uses_xon {
            true => Self::Signals(Sender::default(), Receiver::default()),
            false => Self::Windows {
                may_send: WINDOW,
                may_receive: WINDOW,
            },
        }
    }

    /// How long until a cell may be sent, or `None` if that is up to the client.
    #[inline]
    pub(super) fn wait(&self, now: Now) -> Option<Duration> {
        match self {
            Self::Windows { may_send, .. } => (*may_send > 0).then_some(Duration::ZERO),
            Self::Signals(sender, _) if sender.is_stopped => None,
            Self::Signals(sender, _) => match sender.paid_until.saturating_sub(now.monotonic()) {
                ahead if ahead < PACING_BURST => Some(Duration::ZERO),
                ahead => Some(ahead - PACING_RESUME),
            },
        }
    }

    /// How many cells may be sent, if there is no [`Self::wait`].
    #[inline]
    pub(super) fn allowance(&self, now: Now) -> usize {
        match self {
            Self::Windows { may_send, .. } => *may_send as usize,
            Self::Signals(sender, _) => sender.rate.map_or(usize::MAX, |rate| {
                let ahead = sender.paid_until.saturating_sub(now.monotonic());
                let millis = PACING_BURST.saturating_sub(ahead).as_millis() as usize;
                millis.saturating_mul(rate.get() as usize) / DATA_LEN + 1
            }),
        }
    }

    /// We have sent so many cells, with `len` bytes in all.
    #[inline]
    pub(super) fn packaged(&mut self, now: Now, cells: usize, len: usize) {
        match self {
            Self::Windows { may_send, .. } => *may_send = may_send.saturating_sub(cells as u32),
            Self::Signals(
                Sender {
                    rate: Some(rate),
                    paid_until,
                    ..
                },
                _,
            ) => {
                let cost = Duration::from_nanos(len as u64 * 1_000_000 / u64::from(rate.get()));
                *paid_until = now.monotonic().max(*paid_until) + cost;
            }
            Self::Signals(..) => {}
        }
    }

    /// Handles SENDME, XON or XOFF.
    pub(super) fn receive(&mut self, now: Now, message: Message<'_>) -> Verdict {
        match (self, message.command) {
            (Self::Windows { may_send, .. }, RelayCmd::SENDME)
                if *may_send + INCREMENT <= WINDOW =>
            {
                *may_send += INCREMENT;
            }
            (Self::Signals(sender, _), RelayCmd::XOFF) if !sender.is_stopped => {
                message.decode::<Xoff>()?;
                sender.is_stopped = true;
            }
            (Self::Signals(sender, _), RelayCmd::XON) => {
                *sender = Sender {
                    is_stopped: false,
                    rate: match message.decode::<Xon>()?.kbytes_per_sec_ewma() {
                        XonKBpsEwma::Limited(rate) => Some(rate),
                        XonKBpsEwma::Unlimited => None,
                    },
                    paid_until: now.monotonic(),
                };
            }
            _ => return Err(DestroyReason::PROTOCOL),
        }
        Ok(())
    }

    /// The client has sent so many cells, and `backlog` bytes now wait for the destination.
    #[inline]
    pub(super) fn delivered(
        &mut self,
        cx: &Context,
        cells: u32,
        backlog: usize,
        mut reply: impl FnMut(AnyRelayMsg),
    ) -> Verdict {
        match self {
            Self::Windows { may_receive, .. } => {
                *may_receive = may_receive
                    .checked_sub(cells)
                    .ok_or(DestroyReason::PROTOCOL)?;
                self.drained(cx, 0, backlog, reply);
            }
            Self::Signals(_, receiver) if backlog > 0 => {
                if receiver.backlog_since.is_none() {
                    (receiver.backlog_since, receiver.measured) = (Some(cx.now.monotonic()), 0);
                }
                if !receiver.is_stopped && backlog > cx.params.xoff_cells as usize * DATA_LEN {
                    (receiver.is_stopped, receiver.drain_rate) = (true, 0);
                    reply(Xoff::new(FlowCtrlVersion::V0).into());
                }
            }
            Self::Signals(..) => {}
        }
        Ok(())
    }

    /// `bytes` have gone to the destination, and `backlog` still wait.
    pub(super) fn drained(
        &mut self,
        cx: &Context,
        bytes: usize,
        backlog: usize,
        mut reply: impl FnMut(AnyRelayMsg),
    ) {
        match self {
            Self::Windows { may_receive, .. } => {
                while backlog == 0 && *may_receive + INCREMENT <= WINDOW {
                    *may_receive += INCREMENT;
                    reply(Sendme::new_empty().into());
                }
            }
            Self::Signals(_, receiver) => {
                receiver.measure(cx, bytes as u64, backlog);
                if receiver.is_xon_due(cx, backlog) {
                    receiver.is_stopped = false;
                    (receiver.advised_rate, receiver.unreported) = (receiver.drain_rate, 0);
                    let rate = NonZeroU32::new(receiver.drain_rate as u32);
                    let rate = rate.map_or(XonKBpsEwma::Unlimited, XonKBpsEwma::Limited);
                    reply(Xon::new(FlowCtrlVersion::V0, rate).into());
                }
            }
        }
    }
}

impl Receiver {
    const FASTEST: u64 = i32::MAX as u64;

    fn measure(&mut self, cx: &Context, bytes: u64, backlog: usize) {
        self.measured += bytes;
        self.unreported += bytes;
        if self.measured >= u64::from(cx.params.xon_rate_cells) * DATA_LEN as u64 {
            let measured = std::mem::take(&mut self.measured);
            self.drain_rate = match self.backlog_since.take() {
                Some(since) => {
                    let micros = (cx.now.since(since).as_micros() as u64).max(1);
                    let rate = (measured * 1000 / micros).clamp(1, Self::FASTEST);
                    moving_average(self.drain_rate, rate, cx.params.xon_ewma_count.into())
                }
                // The destination keeps up with the advised rate, so try a higher one.
                None => (2 * self.drain_rate).min(Self::FASTEST),
            };
        }
        self.backlog_since =
            (backlog > 0).then(|| self.backlog_since.unwrap_or(cx.now.monotonic()));
    }

    fn is_xon_due(&self, cx: &Context, backlog: usize) -> bool {
        if self.is_stopped {
            return backlog == 0;
        }
        // Clients take more frequent XONs for an attempt to mark their circuit.
        let is_earned = self.unreported >= u64::from(cx.params.xon_rate_cells) * DATA_LEN as u64;
        let change = self.drain_rate.abs_diff(self.advised_rate);
        let threshold = self.advised_rate * u64::from(cx.params.xon_change_percent) / 100;
        is_earned && self.advised_rate > 0 && change > threshold
    }
}
