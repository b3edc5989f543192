//! From two offers to a link.

use std::fmt;
use std::time::Duration;

use crate::session::Opening;
use crate::session::envelope::Envelopes;
use crate::{Endpoint, Error, Link, Micros, Offer, SECOND, micros};

const TIMEOUT: Micros = 10 * SECOND;

/// Which end this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It knows the peer's address, and sends first.
    Initiator,
    /// It answers to the address of the first datagram that is admitted, and to no other.
    Responder,
}

/// A DTLS handshake. Only [`Handshake::step`] is slow, so that can run on another thread.
pub struct Handshake {
    endpoint: Endpoint,
    role: Role,
    state: State,
    /// What has been admitted since the last step.
    records: Option<Vec<u8>>,
    gives_up: Micros,
}

#[allow(
    clippy::large_enum_variant,
    reason = "the small one is a boxed large one"
)]
enum State {
    /// Until the first step, a handshake costs next to nothing.
    Offered(Envelopes),
    Started(Box<Opening>),
}

/// What a step has led to.
#[derive(Debug)]
pub enum Progress {
    /// There is more to do.
    Unfinished(Box<Handshake>),
    /// The peer has the key that it offered.
    Open(Box<Link>),
}

impl Handshake {
    /// `ours` is what the peer was given, by this `endpoint`.
    pub fn new(
        endpoint: &Endpoint,
        role: Role,
        ours: &Offer,
        theirs: &Offer,
        now: Duration,
    ) -> Self {
        Self {
            endpoint: endpoint.clone(),
            role,
            state: State::Offered(Envelopes::new(ours, theirs)),
            records: None,
            gives_up: micros(now) + TIMEOUT,
        }
    }

    /// Says whether a datagram is the peer's and new. If so a step is due, and if not nothing has
    /// changed.
    pub fn admit(&mut self, datagram: &[u8]) -> bool {
        let envelopes = match &mut self.state {
            State::Offered(envelopes) => envelopes,
            State::Started(opening) => &mut opening.envelopes,
        };
        let records = envelopes.open(datagram);
        records
            .map(|records| self.records = Some(records.into()))
            .is_some()
    }

    /// When a step is due if no datagram is admitted.
    pub fn poll_timeout(&self) -> Duration {
        Duration::from_micros(match (&self.state, self.role) {
            (_, Role::Responder) => self.gives_up,
            (State::Offered(_), _) => 0,
            (State::Started(opening), _) => opening.deadline().min(self.gives_up),
        })
    }

    /// Does what is due, and appends at most one datagram to `out`. A responder sends none but in
    /// answer to one as large. The link's streams and tables will hold at most `budget` bytes.
    pub fn step(
        mut self: Box<Self>,
        now: Duration,
        budget: usize,
        out: &mut Vec<u8>,
    ) -> Result<Progress, Error> {
        let (now, records) = (micros(now), self.records.take());
        if now >= self.gives_up {
            return Err(Error::Silent);
        }
        if records.is_none() && self.role == Role::Responder {
            return Ok(Progress::Unfinished(self));
        }
        let mut opening = match self.state {
            State::Offered(envelopes) => {
                Box::new(Opening::new(&self.endpoint, self.role, envelopes, now))
            }
            State::Started(opening) => opening,
        };
        opening.step(now, records.as_deref(), out)?;
        if opening.is_done() {
            let link = Link::new(opening.finish(now)?, self.role, budget, now);
            return Ok(Progress::Open(Box::new(link)));
        }
        self.state = State::Started(opening);
        Ok(Progress::Unfinished(self))
    }
}

impl fmt::Debug for Handshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handshake")
            .field("role", &self.role)
            .finish_non_exhaustive()
    }
}
