//! Packets in the clear: what goes into each, when it may go, and what is learnt from those that come.

mod congestion;
mod flight;
pub(crate) mod frame;
mod mtu;
mod pacer;
mod receipts;
mod round_trip;

use self::congestion::Congestion;
use self::flight::{Flight, MAX_PACKETS, Sent, Witness};
use self::frame::{Ack, Frame, NUMBER_LEN, SEGMENT_LEN, Writer};
use self::mtu::Mtu;
use self::pacer::Pacer;
use self::receipts::Receipts;
use self::round_trip::RoundTrip;
use crate::session::{OVERHEAD, Session};
use crate::streams::{Part, Streams, Urgency};
use crate::{Error, MAX_DATAGRAM, Micros, Role, SECOND, StreamId};

/// Without an answer for this long, a link is in doubt, and then dead.
const DOUBT: Micros = SECOND;
const SILENCE: Micros = 8 * SECOND;
/// Within the time for which firewalls and NATs keep a UDP flow.
const KEEPALIVE: Micros = 15 * SECOND;
const TRIM_INTERVAL: Micros = 4 * SECOND;
/// How far urgent packets may go ahead of the window and the pacer.
const OVERDRAFT: usize = 3 * MAX_DATAGRAM;

pub(crate) struct Transport {
    now: Micros,
    pub(crate) streams: Streams,
    flight: Flight,
    receipts: Receipts,
    round_trip: RoundTrip,
    congestion: Congestion,
    pacer: Pacer,
    mtu: Mtu,
    /// The initiator waits to be spoken to, since the responder's handshake ends later.
    may_speak: bool,
    has_heard: bool,
    last_sent: Micros,
    /// Since when we have been owed an ACK.
    unanswered: Option<Micros>,
    /// Tail-loss probes since the last ACK.
    probes: u32,
    /// Packets that are sent until this many bytes have arrived tell little of the path's rate.
    starved_until: u64,
    waits_for_pacer: bool,
    next_trim: Option<Micros>,
}

struct Parties<'a> {
    now: Micros,
    streams: &'a mut Streams,
    congestion: &'a mut Congestion,
    mtu: &'a mut Mtu,
}

impl Witness for Parties<'_> {
    #[inline]
    fn packets(&mut self, sent: &Sent, count: usize, has_arrived: bool) {
        self.congestion.note(sent, count, has_arrived);
        self.mtu.note(self.now, sent, has_arrived);
    }

    #[inline]
    fn part(&mut self, part: &Part, has_arrived: bool) {
        self.streams.settle(part, has_arrived);
    }
}

impl Transport {
    pub(crate) fn new(role: Role, budget: usize, now: Micros) -> Self {
        Self {
            now,
            streams: Streams::new(role, budget, now),
            flight: Flight::default(),
            receipts: Receipts::default(),
            round_trip: RoundTrip::default(),
            congestion: Congestion::default(),
            pacer: Pacer::default(),
            mtu: Mtu::default(),
            may_speak: role == Role::Responder,
            has_heard: false,
            last_sent: now,
            unanswered: Some(now),
            probes: 0,
            starved_until: 0,
            waits_for_pacer: false,
            next_trim: None,
        }
    }

    /// Gives the time, which never goes back.
    #[inline]
    pub(crate) fn advance(&mut self, now: Micros) -> Micros {
        self.now = self.now.max(now);
        self.streams.now = self.now;
        self.now
    }

    pub(crate) fn is_healthy(&self, now: Micros) -> bool {
        let doubt = DOUBT.max(3 * self.round_trip.patience());
        self.has_heard && self.unanswered.is_none_or(|since| now < since + doubt)
    }

    pub(crate) fn mtu(&self) -> usize {
        self.mtu.size
    }

    pub(crate) fn held(&self) -> usize {
        self.streams.held() + self.flight.held()
    }

    pub(crate) fn trim(&mut self) {
        self.streams.trim();
        self.flight.trim();
    }

    #[inline]
    pub(crate) fn read(&mut self, stream: StreamId, buffer: &mut [u8]) -> usize {
        self.streams.read(stream, buffer, self.round_trip.smoothed)
    }

    /// [`Self::finish_receiving`] follows the last of a train.
    #[inline]
    pub(crate) fn receive(&mut self, mut packet: &[u8]) -> Result<(), Error> {
        let (mut number, mut ack, mut is_taken) = (None, None, true);
        while let Some(frame) = Frame::next(&mut packet)? {
            match frame {
                Frame::Number(value) => number = Some(value),
                Frame::Ack(value) => ack = Some(value),
                Frame::Segment(segment) => is_taken &= self.streams.segment(segment)?,
                Frame::Window(stream, limit) => self.streams.window(stream, limit),
                Frame::Reset(stream) => is_taken &= self.streams.peer_reset(stream),
            }
        }
        if let Some(number) = number.filter(|_| is_taken) {
            self.receipts.note(self.now, number);
        }
        ack.map_or(Ok(()), |ack| self.acknowledge(ack))
    }

    pub(crate) fn finish_receiving(&mut self) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_heard, true)
            && !std::mem::replace(&mut self.may_speak, true)
        {
            self.unanswered = None;
        }
        self.next_trim.get_or_insert(self.now + TRIM_INTERVAL);
        self.streams.keep_budget(self.flight.held())
    }

    fn acknowledge(&mut self, ack: Ack<'_>) -> Result<(), Error> {
        let now = self.now;
        let (flight, _, mut parties) = self.split();
        let Some((newest, is_timed)) = flight.acknowledge(now, ack, &mut parties)? else {
            return Ok(());
        };
        let sample = is_timed.then(|| {
            self.round_trip
                .update(now, now - newest.at, ack.delay.into())
        });
        self.find_losses();
        self.congestion.acknowledged(
            &newest,
            self.flight.progress,
            sample,
            self.round_trip.least(),
        );
        (self.unanswered, self.probes) = ((self.flight.bytes > 0).then_some(now), 0);
        Ok(())
    }

    fn find_losses(&mut self) {
        let (flight, round_trip, mut parties) = self.split();
        flight.find_losses(parties.now, round_trip, &mut parties);
    }

    #[inline]
    fn split(&mut self) -> (&mut Flight, &RoundTrip, Parties<'_>) {
        let parties = Parties {
            now: self.now,
            streams: &mut self.streams,
            congestion: &mut self.congestion,
            mtu: &mut self.mtu,
        };
        (&mut self.flight, &self.round_trip, parties)
    }

    /// When a packet has to go, whatever the window: as a tail-loss probe, or to keep alive.
    #[inline]
    fn probe_due(&self) -> Micros {
        let patience = self.round_trip.patience();
        self.last_sent
            + match self.flight.bytes {
                0 => KEEPALIVE,
                _ => (patience << self.probes.min(8)).min(patience.max(SECOND)),
            }
    }

    pub(crate) fn deadline(&self) -> Micros {
        let deadlines = [
            self.unanswered.map(|since| since + SILENCE),
            self.may_speak.then(|| self.probe_due()),
            self.receipts.deadline(),
            self.flight.loss_due,
            self.waits_for_pacer.then(|| self.pacer.resumes()),
            self.next_trim,
            self.streams.deadline(),
        ];
        deadlines
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(self.now + KEEPALIVE)
    }

    /// Writes the next packet, if one may go now, and gives the length of its datagram.
    #[inline]
    pub(crate) fn compose(&mut self, packet: &mut [u8], may_probe: bool) -> Option<usize> {
        if !self.may_speak {
            return None;
        }
        let now = self.now;
        let is_forced = now >= self.probe_due();
        if is_forced && self.flight.bytes > 0 {
            self.probes += 1;
            let (flight, _, mut parties) = self.split();
            flight.repeat_tail(&mut parties);
        }
        let urgency = if is_forced {
            Some(Urgency::Any)
        } else {
            self.least_urgency()
        };
        let probe = (may_probe && urgency == Some(Urgency::Any) && !is_forced)
            .then(|| self.mtu.start_probe(now))
            .flatten();
        // The large packets may be the ones that the path is losing.
        let most = probe.unwrap_or(if is_forced { mtu::BASE } else { self.mtu.size });

        let mut writer = Writer::new(&mut packet[..most - OVERHEAD]);
        let parts = self.flight.parts.len();
        if probe.is_none() {
            self.receipts.write(now, &mut writer);
            if let Some(urgency) = urgency {
                self.streams
                    .fill(urgency, &mut writer, &mut self.flight.parts);
            }
        }
        let is_numbered = is_forced || probe.is_some() || self.flight.parts.len() > parts;
        if !is_numbered {
            if urgency == Some(Urgency::Any) {
                self.starved_until = self.flight.progress.bytes + self.flight.bytes as u64 + 1;
            }
            if self.receipts.deadline().is_none_or(|due| now < due) {
                return None;
            }
        }
        let len = OVERHEAD + writer.len() + if is_numbered { NUMBER_LEN } else { 0 };
        let len = probe.unwrap_or_else(|| self.mtu.padded(len));
        if is_numbered {
            writer.push(Frame::Number(self.flight.next_number() as u32));
            self.note_sent(len, 1, probe.is_some());
        }
        if probe.is_none() {
            self.receipts.reported();
        }
        writer.pad_to(len - OVERHEAD);
        Some(len)
    }

    /// Appends up to `most` full datagrams of one stream, yet to be sealed, and says whether there
    /// were any. It follows [`Self::compose`], and does at once what that would do for each.
    #[inline]
    pub(crate) fn compose_run(&mut self, most: usize, out: &mut Vec<u8>) -> bool {
        let size = self.mtu.size;
        let free = self.congestion.window.saturating_sub(self.flight.bytes);
        let most = (free.min(self.pacer.room()).div_ceil(size))
            .min(MAX_PACKETS.saturating_sub(self.flight.len()))
            .min(most);
        let each = size - OVERHEAD - SEGMENT_LEN - NUMBER_LEN;
        let Some(run) = self.streams.take_run(each, most) else {
            return false;
        };
        let (start, first, count) = (out.len(), self.flight.next_number(), run.count);
        out.resize(start + count * size, 0);
        let datagrams = out[start..].chunks_exact_mut(size);
        for ((datagram, (segment, more)), number) in datagrams.zip(run.segments()).zip(first..) {
            let mut writer = Writer::new(&mut datagram[Session::packet(size)]);
            writer.push_segment(segment, more);
            writer.push(Frame::Number(number as u32));
        }
        let id = run.id;
        self.flight.parts.push_back(Part::Bytes(id, run.range));
        self.streams.stir(id);
        self.note_sent(size, count, false);
        true
    }

    /// Whether the streams have run dry within the last round trip.
    #[inline]
    fn is_starved(&self) -> bool {
        self.flight.progress.bytes < self.starved_until
    }

    #[inline]
    fn note_sent(&mut self, len: usize, count: usize, is_mtu_probe: bool) {
        let is_starved = self.is_starved();
        self.flight
            .push(self.now, (len, count), is_starved, is_mtu_probe);
        self.pacer.spend(len * count);
        self.last_sent = self.now;
        self.unanswered.get_or_insert(self.now);
    }

    /// It comes before composing.
    #[inline]
    pub(crate) fn do_chores(&mut self) -> Result<(), Error> {
        let now = self.now;
        if self.unanswered.is_some_and(|since| now >= since + SILENCE) {
            return Err(Error::Silent);
        }
        if self.flight.loss_due.is_some_and(|due| now >= due) {
            self.find_losses();
            self.unanswered = self.unanswered.filter(|_| self.flight.bytes > 0);
        }
        if self.next_trim.take_if(|due| now >= *due).is_some() {
            self.trim();
        }
        self.streams.expire();
        self.streams.keep_budget(self.flight.held())
    }

    /// What the window and the pacer let go now, if anything.
    #[inline]
    fn least_urgency(&mut self) -> Option<Urgency> {
        let window = self.congestion.window;
        let is_starved = self.is_starved();
        let rate = || self.congestion.pace(&self.round_trip, is_starved);
        self.pacer.advance(self.now, rate);
        let (crowding, haste) = (
            (self.flight.bytes + 1).saturating_sub(window),
            self.pacer.overdraft(),
        );
        let has_work = self.streams.may_have_work();
        self.waits_for_pacer = has_work && haste > 0 && crowding == 0;
        if has_work && crowding > 0 {
            self.congestion.note_full();
        }
        match crowding.max(haste) {
            _ if self.flight.len() >= MAX_PACKETS => None,
            0 => Some(Urgency::Any),
            1..=OVERDRAFT => Some(Urgency::Quiet),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_closed_before_the_first_packet_still_lingers() {
        let now = 100 * SECOND;
        let mut end = Transport::new(Role::Responder, 1 << 20, now);
        let id = end.streams.open().unwrap();
        end.streams.write(id, b"hello");
        end.streams.close(id);
        end.advance(now);
        end.do_chores().unwrap();
        assert_eq!(end.streams.backlog().count(), 1);
    }
}
