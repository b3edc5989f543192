//! How many DATA cells a circuit may have in flight, and the SENDMEs that acknowledge them
//! (tor-spec §7.3, proposals 289 and 324).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::msg::SendmeTag;

use super::Verdict;
use super::vegas::{Acknowledgement, Vegas};
use crate::Now;
use crate::params::Params;

/// The cells that one SENDME acknowledges when the window is fixed.
const FIXED_INCREMENT: u32 = 100;

pub(super) struct Congestion {
    params: Arc<Params>,
    /// `None` if the window is fixed.
    vegas: Option<Vegas>,
    increment: u32,
    in_flight: u32,
    /// For each SENDME that is due: the tag that proves receipt, and when its cell was sent.
    due: VecDeque<(SendmeTag, Duration)>,
    /// DATA cells received since our last SENDME.
    unacknowledged: u32,
}

impl Congestion {
    /// `negotiated` is the SENDME increment, if the client asked for congestion control.
    pub(super) fn new(params: &Arc<Params>, negotiated: Option<u8>) -> Self {
        let increment = negotiated.map_or(FIXED_INCREMENT, u32::from);
        Self {
            params: params.clone(),
            vegas: negotiated.map(|_| Vegas::new(params, increment)),
            increment,
            in_flight: 0,
            due: VecDeque::new(),
            unacknowledged: 0,
        }
    }

    pub(super) fn is_vegas(&self) -> bool {
        self.vegas.is_some()
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.vegas.as_ref()?.round_trip()
    }

    /// Whether a SENDME is due, which means that cells may still be on their way.
    pub(super) fn awaits_sendme(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn allowance(&self) -> u32 {
        let window = self
            .vegas
            .as_ref()
            .map_or(self.params.circuit_window, Vegas::window);
        // With a window below one increment, no SENDME would ever come.
        window.max(self.increment).saturating_sub(self.in_flight)
    }

    #[inline]
    pub(super) fn data_sent(&mut self, now: Now, tag: SendmeTag) {
        self.in_flight += 1;
        if self.in_flight == (self.due.len() as u32 + 1) * self.increment {
            self.due.push_back((tag, now.monotonic()));
        }
    }

    /// Says whether this cell is to be acknowledged.
    #[inline]
    pub(super) fn data_received(&mut self) -> bool {
        self.unacknowledged += 1;
        let is_due = self.unacknowledged == self.increment;
        if is_due {
            self.unacknowledged = 0;
        }
        is_due
    }

    pub(super) fn sendme_received(
        &mut self,
        now: Now,
        params: &Arc<Params>,
        tag: Option<SendmeTag>,
        is_blocked: bool,
    ) -> Verdict {
        if !Arc::ptr_eq(&self.params, params) {
            self.params = params.clone();
        }
        let (expected, sent) = self.due.pop_front().ok_or(DestroyReason::PROTOCOL)?;
        let may_be_bare = self.params.sendme_min_version == 0 && self.vegas.is_none();
        if !tag.map_or(may_be_bare, |tag| tag == expected) {
            return Err(DestroyReason::PROTOCOL);
        }
        if let Some(vegas) = &mut self.vegas {
            let acknowledgement = Acknowledgement {
                round_trip: now.since(sent),
                in_flight: self.in_flight,
                is_blocked,
            };
            vegas.update(&self.params, acknowledgement);
        }
        self.in_flight -= self.increment;
        Ok(())
    }
}
