//! An open session and its streams.

use std::fmt;
use std::time::Duration;

use crate::session::{OVERHEAD, Session};
use crate::transport::Transport;
use crate::{Error, Event, MAX_DATAGRAM, Micros, Role, StreamId, micros};

/// The two ends' streams, in one DTLS session.
///
/// After anything that it is given, take its events and then its datagrams until there are no
/// more. Calls for a stream that has gone do nothing.
pub struct Link {
    session: Session,
    pub(crate) transport: Transport,
    packet: [u8; MAX_DATAGRAM - OVERHEAD],
}

/// A datagram that [`Link::poll_transmit`] has appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transmitted {
    /// Its length.
    pub len: usize,
    /// It may be too long for the path. Send it by itself, so that no other fails with it.
    pub is_probe: bool,
}

impl Link {
    pub(crate) fn new(session: Session, role: Role, budget: usize, now: Micros) -> Self {
        Self {
            session,
            transport: Transport::new(role, budget, now),
            packet: [0; _],
        }
    }

    /// Takes a datagram from anyone, and says whether it had a packet of the peer's. One that is
    /// forged, damaged or replayed changes nothing.
    pub fn receive(&mut self, now: Duration, datagram: &[u8]) -> Result<bool, Error> {
        let (now, mut is_genuine) = (self.transport.advance(micros(now)), false);
        self.session.keep_time(now)?;
        self.session.receive(datagram, |packet| {
            is_genuine = true;
            self.transport.receive(packet)
        })?;
        Ok(is_genuine)
    }

    /// Does what time has made due, and appends the next datagram to `out`, if one may go now.
    pub fn poll_transmit(
        &mut self,
        now: Duration,
        out: &mut Vec<u8>,
    ) -> Result<Option<Transmitted>, Error> {
        let (now, start) = (self.transport.advance(micros(now)), out.len());
        let mut is_probe = false;
        if !self.session.poll_envelope(out) {
            match self.transport.compose(&mut self.packet)? {
                Some(composed) => {
                    self.session
                        .seal(&self.packet[..composed.len - OVERHEAD], out)?;
                    is_probe = composed.is_probe;
                }
                None if now >= self.session.deadline() => {
                    self.session.wake(now)?;
                    self.session.poll_envelope(out);
                }
                None => {}
            }
        }
        let len = out.len() - start;
        Ok((len > 0).then_some(Transmitted { len, is_probe }))
    }

    /// When [`Link::poll_transmit`], having given `None`, is to be called if nothing else happens.
    pub fn poll_timeout(&self) -> Duration {
        Duration::from_micros(self.transport.deadline().min(self.session.deadline()))
    }

    /// The next thing that has happened to a stream.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.transport.streams.poll_event()
    }

    /// Whether the peer has been heard, and has not left us unanswered for long since.
    pub fn is_healthy(&self, now: Duration) -> bool {
        self.transport.is_healthy(micros(now))
    }

    /// A new stream, of which the peer hears with its first byte. `None` if there are too many.
    pub fn open(&mut self) -> Option<StreamId> {
        self.transport.streams.open()
    }

    /// How much more it is worth writing. If that is little, [`Event::Writable`] will follow.
    pub fn room(&mut self, stream: StreamId) -> usize {
        self.transport.streams.room(stream)
    }

    /// Queues all of `bytes`. Beyond [`Link::room`], that is at the risk of the budget.
    pub fn write(&mut self, stream: StreamId, bytes: &[u8]) {
        self.write_each(stream, [bytes]);
    }

    /// Does what [`Link::write`] would for each piece, and is quicker.
    pub fn write_each<'a>(&mut self, stream: StreamId, pieces: impl IntoIterator<Item = &'a [u8]>) {
        self.transport.streams.write(stream, pieces.into_iter());
    }

    /// How many bytes are ready. The peer can send no more than a window beyond those read.
    pub fn readable(&self, stream: StreamId) -> usize {
        self.transport.streams.readable(stream)
    }

    /// Takes as many ready bytes as fit, and says how many.
    pub fn read(&mut self, stream: StreamId, buffer: &mut [u8]) -> usize {
        self.transport.read(stream, buffer)
    }

    /// Whether nothing will come beyond what is ready.
    pub fn has_ended(&self, stream: StreamId) -> bool {
        self.transport.streams.has_ended(stream)
    }

    /// Ends our direction after what has been written. The peer's goes on.
    pub fn finish(&mut self, stream: StreamId) {
        self.transport.streams.finish(stream);
    }

    /// Lets the stream go. What has been written is still delivered, for up to 30 seconds.
    pub fn close(&mut self, stream: StreamId) {
        self.transport.streams.close(stream);
    }

    /// Lets the stream go, and all that either end holds of it.
    pub fn reset(&mut self, stream: StreamId) {
        self.transport.streams.reset(stream);
    }

    /// The bytes that count against the budget. When it is exceeded, the largest stream is reset.
    pub fn held(&self) -> usize {
        self.transport.held()
    }

    /// Frees unused buffers, as happens anyway every few seconds.
    pub fn trim(&mut self) {
        self.transport.trim();
    }

    /// Each stream with buffers, their size, and roughly since when their oldest byte has waited.
    pub fn backlog(&self) -> impl Iterator<Item = (StreamId, usize, Duration)> {
        self.transport.streams.backlog()
    }

    /// The longest datagram that the path is known to carry.
    pub fn mtu(&self) -> usize {
        self.transport.mtu()
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
