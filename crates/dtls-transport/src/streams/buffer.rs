//! A stream's bytes from some sequence number on.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Micros;
use crate::ranges::ORIGIN;

pub(super) struct Buffer {
    bytes: VecDeque<u8>,
    pub(super) start: u64,
    /// All bytes before this sequence number were there at that time. A trickle is thus old.
    age: (u64, Micros),
}

impl Default for Buffer {
    fn default() -> Self {
        Self {
            bytes: VecDeque::new(),
            start: ORIGIN,
            age: (0, 0),
        }
    }
}

impl Buffer {
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Puts bytes at `sequence`, which is not before the start. A gap before them is zeroed.
    #[inline]
    pub(super) fn put(&mut self, now: Micros, sequence: u64, bytes: &[u8]) {
        if self.bytes.is_empty() {
            self.age = (0, now);
        }
        let at = (sequence - self.start) as usize;
        match at == self.bytes.len() {
            true => self.bytes.extend(bytes),
            false => self.put_elsewhere(at, bytes),
        }
    }

    #[cold]
    fn put_elsewhere(&mut self, at: usize, bytes: &[u8]) {
        self.bytes.resize(at.max(self.bytes.len()), 0);
        let (inside, beyond) = bytes.split_at(bytes.len().min(self.bytes.len() - at));
        let (front, back) = self.bytes.as_mut_slices();
        let [first, second] = pieces(front.len(), at..at + inside.len());
        let (head, tail) = inside.split_at(first.len());
        front[first].copy_from_slice(head);
        back[second].copy_from_slice(tail);
        self.bytes.extend(beyond);
    }

    #[inline]
    pub(super) fn get(&self, range: Range<u64>) -> (&[u8], &[u8]) {
        let (front, back) = self.bytes.as_slices();
        let [first, second] = pieces(
            front.len(),
            (range.start - self.start) as usize..(range.end - self.start) as usize,
        );
        (&front[first], &back[second])
    }

    #[inline]
    pub(super) fn discard_before(&mut self, now: Micros, sequence: u64) {
        self.bytes.drain(..(sequence - self.start) as usize);
        self.start = sequence;
        if sequence >= self.age.0 {
            self.age = (self.end(), now);
        }
    }

    /// `None` if it is empty.
    pub(super) fn waiting_since(&self) -> Option<Micros> {
        (!self.bytes.is_empty()).then_some(self.age.1)
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.bytes.capacity()
    }

    pub(super) fn trim(&mut self) {
        self.bytes.shrink_to(2 * self.bytes.len());
    }
}

/// Where a range lies in the two halves of a ring whose first has `front` bytes.
#[inline]
pub(super) fn pieces(front: usize, range: Range<usize>) -> [Range<usize>; 2] {
    [
        range.start.min(front)..range.end.min(front),
        range.start.saturating_sub(front)..range.end.saturating_sub(front),
    ]
}
