//! Reads, writes and the end of a connection.

use std::ffi::c_int;

use tls_link::{Action, Blob, MAX_DATA, News};

use super::{RECEIVED_SHUTDOWN, SENT_SHUTDOWN, Ssl, Stage, Stop};
use crate::error::{Reason, raise};
use crate::settings::mode;

impl Ssl {
    /// Gives `take` the plaintext that waits, of which it says how much it has used.
    pub(crate) fn read(&self, take: impl FnOnce(&[u8]) -> usize) -> Result<(), Stop> {
        self.handshake()?;
        let transport = &self.transport;
        while transport.pending() == 0 {
            self.check(News {
                failure: self.deferred.take(),
                ..News::default()
            })?;
            if self.shutdown.get() & RECEIVED_SHUTDOWN != 0 {
                return Err(Stop::Closed);
            }
            let waiting = transport.ready.borrow().records.len();
            self.deferred.set(self.receive()?.failure);
            // An answer to the peer. If there is no room for it, it goes with the next write.
            if waiting == 0 {
                let _ = self.flush();
            }
        }
        let plaintext = &mut transport.ready.borrow_mut().plaintext;
        let start = transport.plaintext_read.take();
        match start + take(&plaintext[start..]) {
            end if end == plaintext.len() => *plaintext = Vec::new(),
            end => transport.plaintext_read.set(end),
        }
        Ok(())
    }

    /// After `WantWrite` the caller comes again with the same bytes, of which some are in records.
    pub(crate) fn write(&self, data: &[u8]) -> Result<usize, Stop> {
        self.handshake()?;
        if self.shutdown.get() & SENT_SHUTDOWN != 0 {
            raise(Reason::IS_SHUT_DOWN, "");
            return Err(Stop::Failed);
        }
        let is_partial = self.settings.borrow().mode & mode::PARTIAL_WRITE != 0;
        loop {
            let Some(rest) = data.get(self.written.get()..) else {
                return Err(self.fail(Reason::BAD_WRITE_RETRY, ""));
            };
            self.drain()?;
            if rest.is_empty() || (is_partial && self.written.get() > 0) {
                return Ok(self.written.take());
            }
            let part = &rest[..rest.len().min(MAX_DATA)];
            self.check(self.call(Action::Send(Blob(part))))?;
            self.written.update(|written| written + part.len());
        }
    }

    /// Gives 1 once both sides have closed.
    pub(crate) fn shut_down(&self) -> Result<c_int, Stop> {
        const BOTH: c_int = SENT_SHUTDOWN | RECEIVED_SHUTDOWN;
        if self.stage.get() != Stage::Open {
            raise(Reason::IN_HANDSHAKE, "");
            return Err(Stop::Failed);
        }
        if self.settings.borrow().shuts_down_quietly {
            self.shutdown.set(BOTH);
        } else if self.shutdown.get() & SENT_SHUTDOWN == 0 {
            self.shutdown.update(|flags| flags | SENT_SHUTDOWN);
            self.check(self.call(Action::Shutdown))?;
            self.flush()?;
        } else {
            self.flush()?;
            // Data that comes first is dropped, one request's worth for each call.
            match self.read(<[u8]>::len) {
                Ok(()) | Err(Stop::Closed) => {}
                Err(stop) => return Err(stop),
            }
        }
        Ok((self.shutdown.get() == BOTH).into())
    }

    fn check(&self, news: News) -> Result<(), Stop> {
        news.failure.map_or(Ok(()), |failure| {
            Err(self.abort(Reason::of(&failure), failure))
        })
    }
}
