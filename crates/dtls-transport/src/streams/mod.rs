//! A link's streams: each a TCP of its own, under the link's acknowledgements and window.

mod buffer;
mod numbers;
mod receiver;
mod schedule;
mod sender;

use std::collections::VecDeque;
use std::mem::replace;
use std::ops::Range;
use std::time::Duration;

use slotmap::SlotMap;

use self::numbers::{Found, Numbers};
use self::receiver::Receiver;
pub(crate) use self::schedule::Urgency;
use self::schedule::{Activity, Schedule};
use self::sender::Sender;
use crate::transport::frame::Segment;
use crate::{Error, Micros, Role, SECOND};

const MAX_STREAMS: usize = 1 << 16;
const INITIAL_WINDOW: u64 = 64 << 10;
const MAX_WINDOW: u64 = 4 << 20;
/// How much a stream is asked for ahead of its sending, and how much once memory is short.
const UNSENT: usize = 32 << 10;
const UNSENT_WHEN_SHORT: usize = 2 << 10;
const LINGER: Micros = 30 * SECOND;

slotmap::new_key_type! {
    /// Names a stream at one end of one link.
    pub struct StreamId;
}

/// Something that has happened to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The peer has opened it. It stays until it is closed or reset.
    Opened(StreamId),
    /// More bytes are ready, or its end has come.
    Readable(StreamId),
    /// It has room again, for at least 1,024 bytes.
    Writable(StreamId),
    /// It has gone, by the peer's wish or for the budget's sake.
    Reset(StreamId),
}

/// Something in a packet that has to be sent again if the packet is lost.
pub(crate) enum Part {
    Bytes(StreamId, Range<u64>),
    Window(StreamId),
    Reset(u32),
}

#[derive(Default)]
struct Stream {
    /// One of ours has none until it first sends.
    number: Option<u32>,
    sender: Sender,
    receiver: Receiver,
    activity: Activity,
    /// Whether it is in each of the schedule's queues, and in that of events.
    has_turn: bool,
    is_repairing: bool,
    owes_window: bool,
    is_announced: bool,
    wants_room: bool,
    /// Its owner has let it go.
    is_closed: bool,
    /// Its share of [`Streams::buffered`].
    counted: usize,
}

pub(crate) struct Streams {
    pub(crate) now: Micros,
    table: SlotMap<StreamId, Stream>,
    numbers: Numbers,
    schedule: Schedule,
    events: VecDeque<Event>,
    /// The closed streams, and when each is given up.
    lingering: VecDeque<(Micros, StreamId)>,
    buffered: usize,
    budget: usize,
}

impl Streams {
    pub(crate) fn new(role: Role, budget: usize, now: Micros) -> Self {
        Self {
            now,
            table: SlotMap::default(),
            numbers: Numbers::new(role),
            schedule: Schedule::default(),
            events: VecDeque::new(),
            lingering: VecDeque::new(),
            buffered: 0,
            budget,
        }
    }

    #[inline]
    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        loop {
            let event = self.events.pop_front()?;
            let (Event::Readable(id) | Event::Writable(id)) = event else {
                return Some(event);
            };
            if let Some(stream) = self.table.get_mut(id).filter(|stream| !stream.is_closed) {
                stream.is_announced &= event != Event::Readable(id);
                return Some(event);
            }
        }
    }

    pub(crate) fn open(&mut self) -> Option<StreamId> {
        (self.has_place() && self.numbers.has_more()).then(|| self.table.insert(Stream::default()))
    }

    /// The table cannot shrink, and one more stream can double it.
    fn has_place(&self) -> bool {
        self.table.len() < MAX_STREAMS.min(self.budget / 8 / size_of::<Stream>())
    }

    #[inline]
    fn is_short_of_memory(&self) -> bool {
        self.buffered > self.budget / 4
    }

    #[inline]
    fn unsent(&self) -> usize {
        if self.is_short_of_memory() {
            UNSENT_WHEN_SHORT
        } else {
            UNSENT
        }
    }

    #[inline]
    pub(crate) fn room(&mut self, id: StreamId) -> usize {
        let unsent = self.unsent();
        self.table.get_mut(id).map_or(0, |stream| {
            let room = stream.sender.room(unsent);
            stream.wants_room |= room < unsent / 2;
            room
        })
    }

    #[inline]
    pub(crate) fn write(&mut self, id: StreamId, bytes: &[u8]) {
        if let Some(stream) = self
            .table
            .get_mut(id)
            .filter(|stream| !stream.sender.is_finished)
        {
            let buffer = &mut stream.sender.buffer;
            buffer.put(self.now, buffer.end(), bytes);
            self.room(id);
            self.stir(id);
        }
    }

    pub(crate) fn finish(&mut self, id: StreamId) {
        if let Some(stream) = self.table.get_mut(id) {
            stream.sender.is_finished = true;
            self.stir(id);
        }
    }

    pub(crate) fn close(&mut self, id: StreamId) {
        if let Some(stream) = self.table.get_mut(id).filter(|stream| !stream.is_closed) {
            (stream.is_closed, stream.receiver) = (true, Receiver::default());
            self.lingering.push_back((self.now + LINGER, id));
            self.finish(id);
        }
    }

    pub(crate) fn reset(&mut self, id: StreamId) {
        let number = self.remove(id).and_then(|stream| stream.number);
        self.schedule.resets.extend(number);
    }

    /// Resets a stream without its owner's asking.
    fn abandon(&mut self, id: StreamId) {
        self.announce_reset(id);
        self.reset(id);
    }

    fn announce_reset(&mut self, id: StreamId) {
        if self.table.get(id).is_some_and(|stream| !stream.is_closed) {
            self.events.push_back(Event::Reset(id));
        }
    }

    fn remove(&mut self, id: StreamId) -> Option<Stream> {
        let stream = self.table.remove(id)?;
        self.buffered -= stream.counted;
        stream
            .number
            .into_iter()
            .for_each(|number| self.numbers.remove(number));
        Some(stream)
    }

    #[inline]
    pub(crate) fn readable(&self, id: StreamId) -> usize {
        self.table
            .get(id)
            .map_or(0, |stream| stream.receiver.readable())
    }

    pub(crate) fn has_ended(&self, id: StreamId) -> bool {
        self.table
            .get(id)
            .is_none_or(|stream| stream.receiver.has_ended())
    }

    #[inline]
    pub(crate) fn read(&mut self, id: StreamId, buffer: &mut [u8], round_trip: Micros) -> usize {
        let may_grow = !self.is_short_of_memory();
        let Some(stream) = self.table.get_mut(id) else {
            return 0;
        };
        let len = stream.receiver.read(self.now, buffer);
        if stream.receiver.widen_window(self.now, round_trip, may_grow) {
            self.owe_window(id);
        }
        len
    }

    fn owe_window(&mut self, id: StreamId) {
        if let Some(stream) = self.table.get_mut(id)
            && !replace(&mut stream.owes_window, true)
        {
            self.schedule.windows.push_back(id);
        }
    }

    /// Says whether the segment may be acknowledged.
    #[inline]
    pub(crate) fn segment(&mut self, segment: Segment<'_>) -> Result<bool, Error> {
        let id = match self.numbers.find(segment.stream) {
            Found::Open(id) => id,
            Found::New if self.has_place() => {
                let id = self.table.insert(Stream {
                    number: Some(segment.stream),
                    ..Stream::default()
                });
                self.numbers.insert(segment.stream, id);
                self.events.push_back(Event::Opened(id));
                id
            }
            Found::New => {
                self.schedule.resets.push_back(segment.stream);
                return Ok(true);
            }
            Found::Gone => return Ok(true),
            Found::Later => return Ok(false),
        };
        let Some(stream) = self.table.get_mut(id).filter(|stream| !stream.is_closed) else {
            return Ok(true);
        };
        let state = |receiver: &Receiver| (receiver.readable(), receiver.has_ended());
        let (before, held) = (state(&stream.receiver), stream.receiver.held());
        let is_taken = stream.receiver.take(self.now, segment)?;
        if state(&stream.receiver) != before && !replace(&mut stream.is_announced, true) {
            self.events.push_back(Event::Readable(id));
        }
        // One packet can name a hundred streams, and ask each for a whole window.
        if stream.receiver.held() != held {
            stream.recount(&mut self.buffered);
            self.keep_budget(0)?;
        }
        Ok(is_taken)
    }

    pub(crate) fn window(&mut self, number: u32, limit: u32) {
        if let Some(id) = self.numbers.get(number)
            && let Some(stream) = self.table.get_mut(id)
        {
            stream.sender.widen_window(limit);
            self.stir(id);
        }
    }

    /// Says whether the reset may be acknowledged.
    pub(crate) fn peer_reset(&mut self, number: u32) -> bool {
        let found = self.numbers.find(number);
        if let Found::Open(id) = found {
            self.announce_reset(id);
            self.remove(id);
        }
        !matches!(found, Found::Later)
    }

    #[inline]
    pub(crate) fn settle(&mut self, part: &Part, has_arrived: bool) {
        match *part {
            Part::Bytes(id, ref range) => {
                if let Some(stream) = self.table.get_mut(id) {
                    stream.sender.settle(self.now, range.clone(), has_arrived);
                    if stream.sender.has_losses() && !replace(&mut stream.is_repairing, true) {
                        self.schedule.repairs.push_back(id);
                    }
                    match stream.sender.is_riddled() {
                        true => self.abandon(id),
                        false => self.stir(id),
                    }
                }
            }
            _ if has_arrived => {}
            Part::Window(id) => self.owe_window(id),
            Part::Reset(number) => self.schedule.resets.push_back(number),
        }
    }

    /// Does whatever follows from a change to a stream's sending half.
    #[inline]
    pub(crate) fn stir(&mut self, id: StreamId) {
        let unsent = self.unsent();
        let Some(stream) = self.table.get_mut(id) else {
            return;
        };
        stream.recount(&mut self.buffered);
        if !stream.has_turn && stream.sender.has_news() {
            stream.has_turn = true;
            self.schedule.enqueue(self.now, id, &mut stream.activity);
        }
        if stream.wants_room && stream.sender.room(unsent) >= unsent / 2 {
            stream.wants_room = false;
            self.events.push_back(Event::Writable(id));
        }
        if stream.is_closed && stream.sender.is_delivered() {
            self.remove(id);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Micros> {
        self.lingering.front().map(|(due, _)| *due)
    }

    #[inline]
    pub(crate) fn expire(&mut self) {
        while let Some(&(due, id)) = self.lingering.front()
            && (due <= self.now || !self.table.contains_key(id))
        {
            self.lingering.pop_front();
            self.reset(id);
        }
    }

    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.buffered
            + self.table.capacity() * (size_of::<Stream>() + 8)
            + self.numbers.held()
            + self.schedule.held()
            + self.events.capacity() * size_of::<Event>()
            + self.lingering.capacity() * size_of::<(Micros, StreamId)>()
    }

    /// `others` is what the rest of the link holds.
    #[inline]
    pub(crate) fn keep_budget(&mut self, others: usize) -> Result<(), Error> {
        match self.held() + others > self.budget {
            true => self.shed(others),
            false => Ok(()),
        }
    }

    /// It goes well under the budget, so that it is not soon needed again.
    #[cold]
    fn shed(&mut self, others: usize) -> Result<(), Error> {
        self.trim();
        let mut sizes = Vec::from_iter(self.backlog().map(|(id, bytes, _)| (bytes, id)));
        sizes.sort_unstable();
        while self.held() + others > self.budget / 8 * 7 {
            self.abandon(sizes.pop().ok_or(Error::OverBudget)?.1);
        }
        Ok(())
    }

    pub(crate) fn trim(&mut self) {
        for stream in self.table.values_mut() {
            stream.sender.trim();
            stream.receiver.trim();
            stream.recount(&mut self.buffered);
        }
        self.numbers.trim();
        self.schedule.trim(|id| self.table.contains_key(*id));
        self.lingering
            .retain(|(_, id)| self.table.contains_key(*id));
        self.lingering.shrink_to(2 * self.lingering.len());
        self.events.shrink_to(2 * self.events.len());
    }

    pub(crate) fn backlog(&self) -> impl Iterator<Item = (StreamId, usize, Duration)> {
        self.table
            .iter()
            .filter(|(_, stream)| stream.counted > 0)
            .map(|(id, stream)| {
                let buffers = [&stream.sender.buffer, &stream.receiver.buffer];
                let since = buffers
                    .into_iter()
                    .filter_map(|buffer| buffer.waiting_since())
                    .min();
                (
                    id,
                    stream.counted,
                    Duration::from_micros(since.unwrap_or(self.now)),
                )
            })
    }
}

impl Stream {
    #[inline]
    fn recount(&mut self, total: &mut usize) {
        let held = self.sender.held() + self.receiver.held();
        *total = *total - replace(&mut self.counted, held) + held;
    }
}
