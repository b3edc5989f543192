//! One thread's end of its link.

use std::num::NonZeroU64;
use std::time::Duration;

use host_link::{Batch, ConnId, Decoder, Fatal, Frame, LogEvent, ToEnclave, ToHost};

use crate::Link;
use crate::clock::{Clock, micros};

pub(crate) struct Port {
    link: Box<dyn Link>,
    pub(crate) incoming: Decoder,
    pub(crate) outgoing: Batch,
    pub(crate) clock: Clock,
    /// The host's timer for this link.
    armed: Duration,
}

impl Port {
    pub(crate) fn new(link: Box<dyn Link>, clock: Clock) -> Self {
        Self {
            link,
            incoming: Decoder::default(),
            outgoing: Batch::default(),
            clock,
            armed: Duration::ZERO,
        }
    }

    pub(crate) fn tell(&mut self, message: ToHost) {
        self.outgoing.message(&message);
    }

    pub(crate) fn log(&mut self, event: LogEvent) {
        self.tell(ToHost::Log(event));
    }

    pub(crate) fn flush(&mut self) -> Result<(), Fatal> {
        self.outgoing.send(&mut self.link).map_err(broken)
    }

    pub(crate) fn flush_if_full(&mut self) -> Result<(), Fatal> {
        if self.outgoing.is_full() {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Sends what is waiting, and blocks until the host says something, or `deadline`.
    pub(crate) fn turn(&mut self, deadline: Duration) -> Result<(), Fatal> {
        // A timer that fires early costs one idle turn, and moving it would cost on every turn.
        if deadline < self.armed || self.armed <= self.clock.now().monotonic() {
            self.armed = deadline;
            self.tell(ToHost::SetTimer(micros(deadline)));
        }
        self.flush()?;
        self.incoming.read_from(&mut self.link).map_err(broken)
    }

    /// Waits for the next message other than the time. Only for a link with no connections.
    pub(crate) fn expect(&mut self) -> Result<ToEnclave, Fatal> {
        self.flush()?;
        loop {
            match self.incoming.next_frame().map_err(broken)? {
                Some(Frame::Message(ToEnclave::Time { monotonic, unix })) => {
                    self.clock.set(monotonic, unix)
                }
                Some(Frame::Message(message)) => return Ok(message),
                Some(Frame::Data(..)) => return Err(out_of_turn()),
                None => self.incoming.read_from(&mut self.link).map_err(broken)?,
            }
        }
    }

    /// Says why this thread stops, if the link still works.
    pub(crate) fn stop(mut self, fatal: Fatal) {
        self.tell(ToHost::Fatal(fatal));
        let _ = self.flush();
    }
}

pub(crate) fn broken(cause: impl std::fmt::Display) -> Fatal {
    Fatal::Host(cause.to_string())
}

pub(crate) fn refused(cause: impl std::fmt::Display) -> Fatal {
    Fatal::Settings(cause.to_string())
}

pub(crate) fn out_of_turn() -> Fatal {
    broken("it sent a message out of turn")
}

/// Our own ids are never 0, and the host's cannot be.
pub(crate) fn conn_id(id: u64) -> ConnId {
    ConnId(NonZeroU64::new(id).unwrap_or(NonZeroU64::MAX))
}
