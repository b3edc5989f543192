//! An open session and its streams.

use std::fmt;
use std::time::Duration;

use crate::session::Session;
use crate::transport::Transport;
use crate::{Error, Event, MAX_DATAGRAM, Micros, Role, StreamId, micros};

/// As many datagrams as a kernel's segmentation offload takes: they fit in 64 KiB.
const LONGEST_TRAIN: usize = 40;

/// The two ends' streams, in one DTLS session.
///
/// After anything that it is given, take its events and then its datagrams until there are no
/// more. Calls for a stream that has gone do nothing.
pub struct Link {
    pub(crate) session: Session,
    pub(crate) transport: Transport,
    datagram: [u8; MAX_DATAGRAM],
}

/// The datagrams that [`Link::poll_transmit`] has appended, side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transmitted {
    /// The length of each, though the last may be shorter.
    pub size: usize,
}

impl Link {
    pub(crate) fn new(session: Session, role: Role, budget: usize, now: Micros) -> Self {
        Self {
            session,
            transport: Transport::new(role, budget, now),
            datagram: [0; _],
        }
    }

    /// Takes datagrams from anyone, and spoils them. They lie side by side, and each has `size`
    /// bytes, though the last may be shorter. Gives the bytes of those that had a packet of the
    /// peer's. One that is forged, damaged or replayed changes nothing.
    pub fn receive(
        &mut self,
        now: Duration,
        size: usize,
        datagrams: &mut [u8],
    ) -> Result<usize, Error> {
        self.transport.advance(micros(now));
        let mut genuine = 0;
        for datagram in datagrams.chunks_mut(size.max(1)) {
            let len = datagram.len();
            if let Some(packet) = self.session.receive(datagram)? {
                genuine += len;
                self.transport.receive(packet)?;
            }
        }
        if genuine > 0 {
            self.transport.finish_receiving()?;
        }
        Ok(genuine)
    }

    /// Does what time has made due, and appends datagrams to `out` if any may go now: at least one,
    /// and no more than `most` or 40. One that may be too long for the path comes alone.
    pub fn poll_transmit(
        &mut self,
        now: Duration,
        most: usize,
        out: &mut Vec<u8>,
    ) -> Result<Option<Transmitted>, Error> {
        let (now, start) = (self.transport.advance(micros(now)), out.len());
        if self.session.poll_envelope(now, out)? {
            let size = out.len() - start;
            return Ok(Some(Transmitted { size }));
        }
        self.transport.do_chores()?;
        let Some(size) = self.compose(out, true) else {
            return Ok(None);
        };
        // None that follows can be longer.
        if size == self.transport.mtu() {
            let end = start + size * most.min(LONGEST_TRAIN);
            while out.len() < end
                && (self.transport.compose_run((end - out.len()) / size, out)
                    || self.compose(out, false) == Some(size))
            {}
        }
        for datagram in out[start..].chunks_mut(size) {
            self.session.seal(datagram);
        }
        Ok(Some(Transmitted { size }))
    }

    /// Appends a datagram that is yet to be sealed, and gives its length.
    #[inline]
    fn compose(&mut self, out: &mut Vec<u8>, may_probe: bool) -> Option<usize> {
        let packet = &mut self.datagram[Session::packet(MAX_DATAGRAM)];
        let len = self.transport.compose(packet, may_probe)?;
        out.extend_from_slice(&self.datagram[..len]);
        Some(len)
    }

    /// When [`Link::poll_transmit`], having given `None`, is to be called if nothing else happens.
    pub fn poll_timeout(&self) -> Duration {
        let own = self.session.deadline().unwrap_or(Micros::MAX);
        Duration::from_micros(self.transport.deadline().min(own))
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
        self.transport.streams.write(stream, bytes);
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
