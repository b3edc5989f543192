//! Whose bytes go next: what was lost, then the streams that have lately sent least, in turn.

use std::collections::VecDeque;
use std::ops::Range;

use super::buffer::pieces;
use super::{Part, StreamId, Streams};
use crate::transport::frame::{Frame, SEGMENT_LEN, Segment, Writer};
use crate::{Micros, SECOND};

/// Under these activities a stream is quiet, and then light. Activity halves every second.
const THRESHOLDS: [u64; 2] = [32 << 10, 256 << 10];
/// The full packets that a stream which is not quiet sends in one turn.
const LONGEST_RUN: usize = 16;

/// What a packet may carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Windows, resets, what was lost, and the bytes of quiet streams.
    Quiet,
    Any,
}

/// Every queue may name streams that have gone, or that turn out to have nothing to send.
#[derive(Default)]
pub(super) struct Schedule {
    pub(super) resets: VecDeque<u32>,
    pub(super) windows: VecDeque<StreamId>,
    pub(super) repairs: VecDeque<StreamId>,
    /// Quiet, light and busy.
    turns: [VecDeque<StreamId>; 3],
}

/// New bytes of one stream, for several packets that each take as many.
pub(crate) struct Run<'a> {
    pub(crate) count: usize,
    pub(crate) id: StreamId,
    pub(crate) range: Range<u64>,
    number: u32,
    bytes: (&'a [u8], &'a [u8]),
}

impl<'a> Run<'a> {
    /// Each with the rest of its bytes, where the buffer wraps.
    #[inline]
    pub(crate) fn segments(&self) -> impl Iterator<Item = (Segment<'a>, &'a [u8])> + use<'a> {
        let (stream, (front, back)) = (self.number, self.bytes);
        let (start, each) = (self.range.start, (front.len() + back.len()) / self.count);
        (0..self.count).map(move |place| {
            let [first, second] = pieces(front.len(), place * each..(place + 1) * each);
            let segment = Segment {
                stream,
                sequence: (start + (place * each) as u64) as u32,
                bytes: &front[first],
                is_last: false,
            };
            (segment, &back[second])
        })
    }
}

/// The bytes that a stream has lately sent.
#[derive(Default)]
pub(super) struct Activity {
    bytes: u64,
    second: u64,
}

impl Activity {
    #[inline]
    fn add(&mut self, now: Micros, bytes: u64) -> u64 {
        let second = now / SECOND;
        self.bytes = (self.bytes >> (second - self.second).min(63)).saturating_add(bytes);
        self.second = second;
        self.bytes
    }
}

impl Schedule {
    #[inline]
    pub(super) fn enqueue(&mut self, now: Micros, id: StreamId, activity: &mut Activity) {
        let bytes = activity.add(now, 0);
        let class = usize::from(bytes >= THRESHOLDS[0]) + usize::from(bytes >= THRESHOLDS[1]);
        self.turns[class].push_back(id);
    }

    /// What [`Urgency::Quiet`] lets go.
    #[inline]
    fn has_urgent_work(&self) -> bool {
        self.resets.len() + self.windows.len() + self.repairs.len() + self.turns[0].len() > 0
    }

    fn queues(&mut self) -> impl Iterator<Item = &mut VecDeque<StreamId>> {
        self.turns
            .iter_mut()
            .chain([&mut self.windows, &mut self.repairs])
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        let turns: usize = self.turns.iter().map(VecDeque::capacity).sum();
        (turns + self.windows.capacity() + self.repairs.capacity() + self.resets.capacity())
            * size_of::<StreamId>()
    }

    pub(super) fn trim(&mut self, exists: impl Fn(&StreamId) -> bool) {
        for queue in self.queues() {
            queue.retain(&exists);
            queue.shrink_to(2 * queue.len());
        }
        self.resets.shrink_to(2 * self.resets.len());
    }
}

impl Streams {
    #[inline]
    pub(crate) fn may_have_work(&self) -> bool {
        let [_, light, busy] = &self.schedule.turns;
        !(busy.is_empty() && light.is_empty()) || self.schedule.has_urgent_work()
    }

    /// Adds frames while there is room, and a part for each.
    #[inline]
    pub(crate) fn fill(
        &mut self,
        urgency: Urgency,
        writer: &mut Writer<'_>,
        parts: &mut VecDeque<Part>,
    ) {
        let classes = if urgency == Urgency::Quiet { 1 } else { 3 };
        while writer.room() > SEGMENT_LEN {
            let schedule = &mut self.schedule;
            let part = if let Some(number) = schedule.resets.pop_front() {
                writer.push(Frame::Reset(number));
                Some(Part::Reset(number))
            } else if let Some(id) = schedule.windows.pop_front() {
                self.write_window(id, writer)
            } else if let Some(id) = schedule.repairs.pop_front() {
                self.write_loss(id, writer)
            } else if let Some(id) = schedule.turns[..classes]
                .iter_mut()
                .find_map(VecDeque::pop_front)
            {
                self.write_news(id, writer)
            } else {
                return;
            };
            if let Some(part) = part {
                parts.push_back(part);
            }
        }
    }

    /// Up to `most` packets' worth, if the turn is that of a stream which is not quiet and fills one.
    /// [`Self::stir`] follows.
    #[inline]
    pub(crate) fn take_run(&mut self, each: usize, most: usize) -> Option<Run<'_>> {
        if self.schedule.has_urgent_work() {
            return None;
        }
        let [_, light, busy] = &mut self.schedule.turns;
        let turns = if light.is_empty() { busy } else { light };
        let id = *turns.front()?;
        let stream = self.table.get_mut(id)?;
        let number = stream.number?;
        let count = (stream.sender.unsent() / each).min(most).min(LONGEST_RUN);
        let range = stream.sender.take_news((count * each) as u64)?;
        turns.pop_front();
        stream.has_turn = false;
        stream.activity.add(self.now, range.end - range.start);
        Some(Run {
            count,
            id,
            bytes: stream.sender.buffer.get(range.clone()),
            range,
            number,
        })
    }

    fn write_window(&mut self, id: StreamId, writer: &mut Writer<'_>) -> Option<Part> {
        let stream = self.table.get_mut(id)?;
        stream.owes_window = false;
        writer.push(Frame::Window(stream.number?, stream.receiver.limit as u32));
        Some(Part::Window(id))
    }

    fn write_loss(&mut self, id: StreamId, writer: &mut Writer<'_>) -> Option<Part> {
        let stream = self.table.get_mut(id)?;
        let range = stream
            .sender
            .take_loss((writer.room() - SEGMENT_LEN) as u64);
        stream.is_repairing = stream.sender.has_losses();
        if stream.is_repairing {
            self.schedule.repairs.push_back(id);
        }
        stream.sender.write(stream.number?, range.as_ref()?, writer);
        range.map(|range| Part::Bytes(id, range))
    }

    #[inline]
    fn write_news(&mut self, id: StreamId, writer: &mut Writer<'_>) -> Option<Part> {
        let stream = self.table.get_mut(id)?;
        stream.has_turn = false;
        let range = stream
            .sender
            .take_news((writer.room() - SEGMENT_LEN) as u64)?;
        let number = *stream.number.get_or_insert_with(|| self.numbers.assign(id));
        stream.sender.write(number, &range, writer);
        stream.activity.add(self.now, range.end - range.start);
        self.stir(id);
        Some(Part::Bytes(id, range))
    }
}
