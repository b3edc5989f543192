//! Which of the peer's packets have come, and when to say so.

use super::frame::{Ack, Frame, Writer};
use crate::ranges::{ORIGIN, Ranges, widen};
use crate::{MILLISECOND, Micros};

pub(super) const MAX_ACK_DELAY: Micros = 5 * MILLISECOND;
/// So many packets are acknowledged without waiting.
const PACKETS_FOR_AN_ACK: u32 = 4;
/// As many as the smallest datagram holds.
const MAX_RANGES: usize = 20;
/// Each packet is in this many ACKs, since those are not sent again.
const REPEATS: usize = 4;

#[derive(Default)]
pub(super) struct Receipts {
    received: Ranges,
    largest_at: Micros,
    unreported: u32,
    /// The lowest number that each of the last few ACKs, and the next, told of first.
    lowest: [Option<u64>; REPEATS],
    due: Option<Micros>,
}

impl Receipts {
    #[inline]
    pub(super) fn note(&mut self, now: Micros, number: u32) {
        let expected = self
            .received
            .newest_first()
            .next()
            .map_or(ORIGIN, |newest| newest.end);
        let number = widen(number, expected);
        if number >= expected {
            self.largest_at = now;
        }
        self.received.insert(number..number.saturating_add(1));
        if self.received.len() > MAX_RANGES {
            self.received.take_first(u64::MAX);
        }
        self.lowest[0] = Some(self.lowest[0].map_or(number, |lowest| lowest.min(number)));
        self.unreported = self.unreported.saturating_add(1);
        if number != expected || self.unreported >= PACKETS_FOR_AN_ACK {
            self.due = Some(now);
        }
        self.due.get_or_insert(now + MAX_ACK_DELAY);
    }

    pub(super) fn deadline(&self) -> Option<Micros> {
        self.due
    }

    /// Adds an ACK, if there is any news.
    #[inline]
    pub(super) fn write(&self, now: Micros, writer: &mut Writer<'_>) {
        let Some(newest) = self.due.and(self.received.newest_first().next()) else {
            return;
        };
        let lowest = self.lowest.into_iter().flatten().min().unwrap_or(0);
        let (mut runs, mut count, mut above) = ([[0; 2]; 2 * MAX_RANGES], 0, newest.end);
        for range in self
            .received
            .newest_first()
            .take_while(|range| range.end > lowest)
        {
            let Ok(gap) = u16::try_from(above - range.end) else {
                break;
            };
            let run = u16::try_from(range.end - range.start).unwrap_or(u16::MAX);
            (runs[count], runs[count + 1]) = (gap.to_be_bytes(), run.to_be_bytes());
            (count, above) = (count + 2, range.end - u64::from(run));
        }
        writer.push(Frame::Ack(Ack {
            largest: (newest.end - 1) as u32,
            delay: u16::try_from(now - self.largest_at).unwrap_or(u16::MAX),
            runs: runs.get(1..count).unwrap_or(&[[0; 2]]),
        }));
    }

    /// What [`Self::write`] added has been sent.
    pub(super) fn reported(&mut self) {
        if self.due.take().is_some() {
            self.unreported = 0;
            self.lowest.rotate_right(1);
            self.lowest[0] = None;
        }
    }
}
