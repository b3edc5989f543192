//! The receiving half of a stream, and its window.

use super::buffer::Buffer;
use super::{INITIAL_WINDOW, MAX_WINDOW};
use crate::ranges::{ORIGIN, Ranges, widen};
use crate::transport::frame::Segment;
use crate::{Error, MILLISECOND, Micros};

/// A segment that would leave more is refused, and so comes again later.
const MAX_HOLES: usize = 1024;
/// On a short path, a window has to cover the ends' own pauses.
const SHORTEST_ROUND_TRIP: Micros = 20 * MILLISECOND;

pub(super) struct Receiver {
    pub(super) buffer: Buffer,
    /// All before this have come.
    ready: u64,
    ahead: Ranges,
    end: Option<u64>,
    /// What the peer has been, or is about to be, allowed.
    pub(super) limit: u64,
    window: u64,
    last_widened: Micros,
}

impl Default for Receiver {
    fn default() -> Self {
        Self {
            buffer: Buffer::default(),
            ready: ORIGIN,
            ahead: Ranges::default(),
            end: None,
            limit: ORIGIN + INITIAL_WINDOW,
            window: INITIAL_WINDOW,
            last_widened: 0,
        }
    }
}

impl Receiver {
    /// Says whether the segment has been taken.
    #[inline]
    pub(super) fn take(&mut self, now: Micros, segment: Segment<'_>) -> Result<bool, Error> {
        let start = widen(segment.sequence, self.ready);
        let end = start + segment.bytes.len() as u64;
        if end > self.end.unwrap_or(self.limit) {
            return Err(Error::Violation("bytes beyond a stream's window or end"));
        }
        if segment.is_last && (end < self.buffer.end() || *self.end.get_or_insert(end) != end) {
            return Err(Error::Violation("a stream's end before its bytes"));
        }
        if start > self.ready && self.ahead.len() >= MAX_HOLES {
            return Ok(false);
        }
        let from = start.max(self.ready);
        if from < end {
            self.buffer
                .put(now, from, &segment.bytes[(from - start) as usize..]);
            match from == self.ready {
                true => self.ready = self.ahead.advance(end),
                false => self.ahead.insert(from..end),
            }
        }
        Ok(true)
    }

    #[inline]
    pub(super) fn readable(&self) -> usize {
        (self.ready - self.buffer.start) as usize
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.end == Some(self.ready)
    }

    #[inline]
    pub(super) fn read(&mut self, now: Micros, out: &mut [u8]) -> usize {
        let len = out.len().min(self.readable());
        let end = self.buffer.start + len as u64;
        let (first, second) = self.buffer.get(self.buffer.start..end);
        out[..first.len()].copy_from_slice(first);
        if !second.is_empty() {
            out[first.len()..len].copy_from_slice(second);
        }
        self.buffer.discard_before(now, end);
        len
    }

    /// Moves the limit once a quarter of the window has been read, and says whether it has. The
    /// window settles at four round trips' worth or more, so that a loss does not stall the sender.
    #[inline]
    pub(super) fn widen_window(&mut self, now: Micros, round_trip: Micros, may_grow: bool) -> bool {
        if self.end.is_some() || self.limit - self.buffer.start > self.window / 4 * 3 {
            return false;
        }
        let (elapsed, round_trip) = (now - self.last_widened, round_trip.max(SHORTEST_ROUND_TRIP));
        if !may_grow || elapsed > 8 * round_trip {
            self.window = (self.window / 4 * 3).max(INITIAL_WINDOW);
        } else if elapsed < round_trip {
            self.window = (self.window * 2).min(MAX_WINDOW);
        }
        self.limit = self.limit.max(self.buffer.start + self.window);
        self.last_widened = now;
        true
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.buffer.held() + self.ahead.held()
    }

    pub(super) fn trim(&mut self) {
        self.buffer.trim();
        self.ahead.trim();
    }
}
