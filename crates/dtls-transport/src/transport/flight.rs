//! The packets in flight, and which of them are lost (RACK, RFC 8985).
//!
//! Packets are numbered across the link, so any stream's traffic shows up another's loss.

use std::collections::VecDeque;

use super::frame::Ack;
use super::round_trip::RoundTrip;
use crate::ranges::{ORIGIN, widen};
use crate::streams::Part;
use crate::{Error, MILLISECOND, Micros};

/// DTLS loses count if twice as many records are lost in a row.
pub(super) const MAX_PACKETS: usize = 16_384;
/// Until the path is seen to reorder, a packet is lost once this many later ones have come.
const OVERTAKERS: u64 = 3;
/// Losses that are kept in mind, in case the packets turn up after all.
const SUSPECTS: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) at: Micros,
    pub(super) size: usize,
    pub(super) progress: Progress,
    /// The application had too little to fill the path.
    pub(super) is_starved: bool,
    pub(super) is_mtu_probe: bool,
}

/// How far delivery had got, by which its rate is later worked out.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) bytes: u64,
    pub(super) acked_at: Micros,
    /// When the last packet to be acknowledged was sent.
    pub(super) sent_at: Micros,
}

struct Entry {
    /// `None` once its fate is known.
    sent: Option<Sent>,
    /// Counted from the link's first part.
    parts: std::ops::Range<u64>,
}

/// Whoever has to hear what became of each packet.
pub(super) trait Witness {
    fn packet(&mut self, sent: &Sent, has_arrived: bool);
    fn part(&mut self, part: &Part, has_arrived: bool);
}

pub(super) struct Flight {
    packets: VecDeque<Entry>,
    /// The number of the first of them.
    first: u64,
    pub(super) parts: VecDeque<Part>,
    first_part: u64,
    largest_acked: u64,
    pub(super) bytes: usize,
    pub(super) progress: Progress,
    suspects: VecDeque<u64>,
    /// How late a packet may be, in eighths of the round trip. It is 0 until one has been.
    reordering: u64,
    /// When the oldest packet that was overtaken counts as lost.
    pub(super) loss_due: Option<Micros>,
}

impl Default for Flight {
    fn default() -> Self {
        Self {
            packets: VecDeque::new(),
            first: ORIGIN,
            parts: VecDeque::new(),
            first_part: 0,
            largest_acked: 0,
            bytes: 0,
            progress: Progress::default(),
            suspects: VecDeque::new(),
            reordering: 0,
            loss_due: None,
        }
    }
}

impl Flight {
    pub(super) fn len(&self) -> usize {
        self.packets.len()
    }

    pub(super) fn next_number(&self) -> u64 {
        self.first + self.packets.len() as u64
    }

    /// Notes the next packet, which has the parts that were added since the last.
    #[inline]
    pub(super) fn push(&mut self, now: Micros, size: usize, is_starved: bool, is_mtu_probe: bool) {
        if self.bytes == 0 {
            (self.progress.acked_at, self.progress.sent_at) = (now, now);
        }
        self.bytes += size;
        let start = self
            .packets
            .back()
            .map_or(self.first_part, |last| last.parts.end);
        self.packets.push_back(Entry {
            sent: Some(Sent {
                at: now,
                size,
                progress: self.progress,
                is_starved,
                is_mtu_probe,
            }),
            parts: start..self.first_part + self.parts.len() as u64,
        });
    }

    /// Gives the last of the packets that are acknowledged for the first time, and whether that is
    /// the one whose delay the ACK tells.
    #[inline]
    pub(super) fn acknowledge(
        &mut self,
        now: Micros,
        ack: Ack<'_>,
        witness: &mut impl Witness,
    ) -> Result<Option<(Sent, bool)>, Error> {
        let largest = widen(ack.largest, self.next_number());
        if largest >= self.next_number() {
            return Err(Error::Violation("an ACK for a packet that was never sent"));
        }
        self.largest_acked = self.largest_acked.max(largest);
        let (mut end, mut newest, mut was_hasty) = (largest + 1, None, false);
        for (index, run) in ack.runs.iter().enumerate() {
            let start = end.saturating_sub(u16::from_be_bytes(*run).into());
            if index % 2 == 0 {
                let mut last = None;
                for number in start.max(self.first)..end {
                    last = self
                        .settle(number, true, witness)
                        .map(|sent| (sent, number == largest))
                        .or(last);
                }
                newest = newest.or(last);
                let suspected = self.suspects.len();
                self.suspects
                    .retain(|number| !(start..end).contains(number));
                was_hasty |= self.suspects.len() < suspected;
            }
            end = start;
        }
        self.reordering = (self.reordering + u64::from(was_hasty)).min(8);
        if let Some((sent, _)) = newest {
            (self.progress.acked_at, self.progress.sent_at) = (now, sent.at);
        }
        Ok(newest)
    }

    #[inline]
    pub(super) fn find_losses(
        &mut self,
        now: Micros,
        round_trip: &RoundTrip,
        witness: &mut impl Witness,
    ) {
        let lateness = (round_trip.least() * self.reordering.max(1) / 8).max(MILLISECOND);
        let wait = round_trip.latest.max(round_trip.smoothed) + lateness;
        self.loss_due = None;
        while let Some(oldest) = self.packets.front() {
            if let Some(sent) = oldest.sent {
                let overtakers = self.largest_acked.saturating_sub(self.first);
                if overtakers == 0 {
                    return;
                }
                if now < sent.at + wait && (overtakers < OVERTAKERS || self.reordering > 0) {
                    self.loss_due = Some(sent.at + wait);
                    return;
                }
                self.suspects.truncate(SUSPECTS - 1);
                self.suspects.push_front(self.first);
                self.settle(self.first, false, witness);
            }
            if let Some(Entry { parts, .. }) = self.packets.pop_front() {
                self.parts.drain(..(parts.end - self.first_part) as usize);
                (self.first, self.first_part) = (self.first + 1, parts.end);
            }
        }
    }

    /// Has the contents of the last packet that had any sent again, as a probe for a lost tail.
    pub(super) fn repeat_tail(&self, witness: &mut impl Witness) {
        let is_useful = |entry: &&Entry| entry.sent.is_some() && !entry.parts.is_empty();
        if let Some(entry) = self.packets.iter().rev().find(is_useful) {
            self.tell(entry, false, witness);
        }
    }

    #[inline]
    fn settle(
        &mut self,
        number: u64,
        has_arrived: bool,
        witness: &mut impl Witness,
    ) -> Option<Sent> {
        let index = (number - self.first) as usize;
        let sent = self.packets.get_mut(index)?.sent.take()?;
        self.bytes -= sent.size;
        self.progress.bytes += if has_arrived { sent.size as u64 } else { 0 };
        witness.packet(&sent, has_arrived);
        self.tell(&self.packets[index], has_arrived, witness);
        Some(sent)
    }

    #[inline]
    fn tell(&self, entry: &Entry, has_arrived: bool, witness: &mut impl Witness) {
        for number in entry.parts.clone() {
            witness.part(
                &self.parts[(number - self.first_part) as usize],
                has_arrived,
            );
        }
    }

    pub(super) fn held(&self) -> usize {
        self.packets.capacity() * size_of::<Entry>() + self.parts.capacity() * size_of::<Part>()
    }

    pub(super) fn trim(&mut self) {
        self.packets.shrink_to(2 * self.packets.len());
        self.parts.shrink_to(2 * self.parts.len());
    }
}
