//! The sending half of a stream. As in TCP, its end takes one sequence number.

use std::ops::Range;

use super::buffer::Buffer;
use super::{INITIAL_WINDOW, MAX_WINDOW};
use crate::Micros;
use crate::ranges::{ORIGIN, Ranges, widen};
use crate::transport::frame::{Segment, Writer};

/// More than a full window of small segments can leave. Only a hostile peer reaches it.
const MAX_HOLES: usize = 8192;

pub(super) struct Sender {
    pub(super) buffer: Buffer,
    /// The first sequence number that has never been sent.
    next: u64,
    /// The first that has not been acknowledged.
    unacknowledged: u64,
    /// What the peer's window allows.
    limit: u64,
    acknowledged: Ranges,
    lost: Ranges,
    pub(super) is_finished: bool,
}

impl Default for Sender {
    fn default() -> Self {
        Self {
            buffer: Buffer::default(),
            next: ORIGIN,
            unacknowledged: ORIGIN,
            limit: ORIGIN + INITIAL_WINDOW,
            acknowledged: Ranges::default(),
            lost: Ranges::default(),
            is_finished: false,
        }
    }
}

impl Sender {
    /// What may be added, if at most `unsent` bytes are to wait for their first sending.
    #[inline]
    pub(super) fn room(&self, unsent: usize) -> usize {
        let most = (self.next + unsent as u64).min(self.buffer.start + MAX_WINDOW);
        most.saturating_sub(self.buffer.end()) as usize
    }

    pub(super) fn widen_window(&mut self, limit: u32) {
        self.limit = self.limit.max(widen(limit, self.next));
    }

    #[inline]
    fn sendable_end(&self) -> u64 {
        match self.buffer.end() {
            end if end <= self.limit => end + u64::from(self.is_finished),
            _ => self.limit,
        }
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.next < self.sendable_end()
    }

    /// The bytes that have never been sent, and that the peer's window allows.
    #[inline]
    pub(super) fn unsent(&self) -> usize {
        self.buffer.end().min(self.limit).saturating_sub(self.next) as usize
    }

    pub(super) fn has_losses(&self) -> bool {
        !self.lost.is_empty()
    }

    #[inline]
    pub(super) fn take_news(&mut self, most: u64) -> Option<Range<u64>> {
        let range = self.next..self.sendable_end().min(self.next + most);
        self.next = self.next.max(range.end);
        (!range.is_empty()).then_some(range)
    }

    pub(super) fn take_loss(&mut self, most: u64) -> Option<Range<u64>> {
        std::iter::from_fn(|| self.lost.take_first(most))
            .map(|range| range.start.max(self.unacknowledged)..range.end)
            .find(|range| !range.is_empty() && !self.acknowledged.covers(range))
    }

    #[inline]
    pub(super) fn write(&self, stream: u32, range: &Range<u64>, writer: &mut Writer<'_>) {
        let end = self.buffer.end();
        let (bytes, more) = self.buffer.get(range.start..range.end.min(end));
        let segment = Segment {
            stream,
            sequence: range.start as u32,
            bytes,
            is_last: range.end > end,
        };
        writer.push_segment(segment, more);
    }

    #[inline]
    pub(super) fn settle(&mut self, now: Micros, range: Range<u64>, has_arrived: bool) {
        if !has_arrived {
            self.lost
                .insert(range.start.max(self.unacknowledged)..range.end);
        } else if range.start > self.unacknowledged {
            self.acknowledged.insert(range);
        } else {
            self.unacknowledged = self
                .acknowledged
                .advance(self.unacknowledged.max(range.end));
            self.buffer
                .discard_before(now, self.unacknowledged.min(self.buffer.end()));
        }
    }

    pub(super) fn is_delivered(&self) -> bool {
        self.unacknowledged > self.buffer.end()
    }

    pub(super) fn is_riddled(&self) -> bool {
        self.acknowledged.len() > MAX_HOLES
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.buffer.held() + self.acknowledged.held() + self.lost.held()
    }

    pub(super) fn trim(&mut self) {
        self.buffer.trim();
        self.acknowledged.trim();
        self.lost.trim();
    }
}
