//! The packets in flight, and which of them are lost (RACK, RFC 8985).
//!
//! Packets are numbered across the link, so any stream's traffic shows up another's loss.

use std::collections::VecDeque;
use std::ops::Range;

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

/// One packet, or a run of up to 64 that were sent together and share out one part evenly.
struct Entry {
    sent: Sent,
    numbers: Range<u64>,
    /// A bit for each whose fate is not known, from the first up.
    unsettled: u64,
    /// Counted from the link's first part.
    parts: Range<u64>,
}

impl Entry {
    /// The bits for these numbers, of which at least one is the entry's.
    #[inline]
    fn bits(&self, numbers: &Range<u64>) -> u64 {
        let below = numbers.start.saturating_sub(self.numbers.start);
        let above = (self.numbers.start + 64).saturating_sub(numbers.end);
        (u64::MAX << below) & (u64::MAX >> above)
    }
}

/// Whoever has to hear what became of each packet. Losses are told one by one.
pub(super) trait Witness {
    fn packets(&mut self, sent: &Sent, count: usize, has_arrived: bool);
    fn part(&mut self, part: &Part, has_arrived: bool);
}

pub(super) struct Flight {
    entries: VecDeque<Entry>,
    /// Those of all the entries.
    numbers: Range<u64>,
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
            entries: VecDeque::new(),
            numbers: ORIGIN..ORIGIN,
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
        (self.numbers.end - self.numbers.start) as usize
    }

    pub(super) fn next_number(&self) -> u64 {
        self.numbers.end
    }

    /// Notes the next `count` packets, which have the parts that were added since the last.
    #[inline]
    pub(super) fn push(
        &mut self,
        now: Micros,
        (size, count): (usize, usize),
        is_starved: bool,
        is_mtu_probe: bool,
    ) {
        if self.bytes == 0 {
            (self.progress.acked_at, self.progress.sent_at) = (now, now);
        }
        self.bytes += size * count;
        let start = self
            .entries
            .back()
            .map_or(self.first_part, |last| last.parts.end);
        let numbers = self.numbers.end..self.numbers.end + count as u64;
        self.numbers.end = numbers.end;
        self.entries.push_back(Entry {
            sent: Sent {
                at: now,
                size,
                progress: self.progress,
                is_starved,
                is_mtu_probe,
            },
            numbers,
            unsettled: u64::MAX >> (64 - count),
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
                let last = self.arrive(start..end, witness);
                newest = newest.or(last.map(|(sent, number)| (sent, number == largest)));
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
        while let Some(oldest) = self.entries.front() {
            if oldest.unsettled == 0 {
                self.parts
                    .drain(..(oldest.parts.end - self.first_part) as usize);
                (self.numbers.start, self.first_part) = (oldest.numbers.end, oldest.parts.end);
                self.entries.pop_front();
                continue;
            }
            let place = oldest.unsettled.trailing_zeros();
            let (number, due) = (
                oldest.numbers.start + u64::from(place),
                oldest.sent.at + wait,
            );
            let overtakers = self.largest_acked.saturating_sub(number);
            if overtakers == 0 {
                return;
            }
            if now < due && (overtakers < OVERTAKERS || self.reordering > 0) {
                self.loss_due = Some(due);
                return;
            }
            self.suspects.truncate(SUSPECTS - 1);
            self.suspects.push_front(number);
            self.settle(0, 1 << place, false, witness);
        }
    }

    /// Has the contents of the last packet that had any sent again, as a probe for a lost tail.
    pub(super) fn repeat_tail(&self, witness: &mut impl Witness) {
        let is_useful = |entry: &&Entry| entry.unsettled != 0 && !entry.parts.is_empty();
        if let Some(entry) = self.entries.iter().rev().find(is_useful) {
            let place = entry.unsettled.ilog2();
            self.tell(entry, place..place + 1, false, witness);
        }
    }

    /// Gives the last of these packets that was not settled, and its number.
    #[inline]
    fn arrive(&mut self, numbers: Range<u64>, witness: &mut impl Witness) -> Option<(Sent, u64)> {
        let mut index = match numbers.start {
            start if start <= self.numbers.start => 0,
            start => (self.entries).partition_point(|entry| entry.numbers.end <= start),
        };
        let mut last = None;
        while let Some(entry) = self.entries.get(index)
            && entry.numbers.start < numbers.end
        {
            let news = entry.unsettled & entry.bits(&numbers);
            if let Some(place) = news.checked_ilog2() {
                last = Some((entry.sent, entry.numbers.start + u64::from(place)));
                self.settle(index, news, true, witness);
            }
            index += 1;
        }
        last
    }

    /// `bits` are some of the entry's unsettled ones.
    #[inline]
    fn settle(
        &mut self,
        index: usize,
        mut bits: u64,
        has_arrived: bool,
        witness: &mut impl Witness,
    ) {
        self.entries[index].unsettled &= !bits;
        let (entry, count) = (&self.entries[index], bits.count_ones() as usize);
        let bytes = count * entry.sent.size;
        self.bytes -= bytes;
        self.progress.bytes += if has_arrived { bytes as u64 } else { 0 };
        witness.packets(&entry.sent, count, has_arrived);
        while bits != 0 {
            let start = bits.trailing_zeros();
            let end = start + (bits >> start).trailing_ones();
            self.tell(entry, start..end, has_arrived, witness);
            bits &= u64::MAX.unbounded_shl(end);
        }
    }

    /// Tells of what the packets at these places in an entry held.
    #[inline]
    fn tell(
        &self,
        entry: &Entry,
        places: Range<u32>,
        has_arrived: bool,
        witness: &mut impl Witness,
    ) {
        let count = entry.numbers.end - entry.numbers.start;
        for number in entry.parts.clone() {
            match &self.parts[(number - self.first_part) as usize] {
                Part::Bytes(id, all) => {
                    let each = (all.end - all.start) / count;
                    let at = |place| all.start + u64::from(place) * each;
                    witness.part(
                        &Part::Bytes(*id, at(places.start)..at(places.end)),
                        has_arrived,
                    );
                }
                part => witness.part(part, has_arrived),
            }
        }
    }

    pub(super) fn held(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>() + self.parts.capacity() * size_of::<Part>()
    }

    pub(super) fn trim(&mut self) {
        self.entries.shrink_to(2 * self.entries.len());
        self.parts.shrink_to(2 * self.parts.len());
    }
}
