//! The BIOs, and the bytes that wait on either side of the enclave.

use std::cell::{Cell, RefCell};
use std::mem::take;

use tls_client::{Buffers, records};
use tls_link::{Action, Blob, News};

use super::{RECEIVED_SHUTDOWN, Ssl, Stop};
use crate::crypto::{Bio, Owned};
use crate::error::Reason;
use crate::settings::option;

/// Three full records.
const READ_AHEAD: u16 = 50_000;

#[derive(Default)]
pub(crate) struct Transport {
    pub(crate) reader: RefCell<Option<Owned<Bio>>>,
    pub(crate) writer: RefCell<Option<Owned<Bio>>>,
    /// From the peer, for the enclave.
    pub(super) incoming: RefCell<Vec<u8>>,
    /// From the enclave. Each is freed when it has been used, so an idle connection holds none.
    pub(super) ready: RefCell<Buffers>,
    pub(super) plaintext_read: Cell<usize>,
}

impl Transport {
    pub(crate) fn pending(&self) -> usize {
        self.ready.borrow().plaintext.len() - self.plaintext_read.get()
    }
}

impl Ssl {
    fn bio(&self, which: &RefCell<Option<Owned<Bio>>>) -> Result<Owned<Bio>, Stop> {
        let bio = which.borrow().clone();
        bio.ok_or_else(|| self.fail(Reason::BIO_NOT_SET, ""))
    }

    /// Reads once. Unless told to, it takes nothing beyond a record, since the server may go on
    /// to wait for the socket.
    pub(super) fn fill(&self) -> Result<(), Stop> {
        let bio = self.bio(&self.transport.reader)?;
        let mut incoming = self.transport.incoming.take();
        let most = match self.settings.borrow().reads_ahead {
            true => READ_AHEAD,
            false => records::missing(&incoming).try_into().unwrap_or(u16::MAX),
        };
        let read = bio.read(&mut incoming, most);
        if read <= 0 {
            incoming.shrink_to_fit();
        }
        self.transport.incoming.replace(incoming);
        if read > 0 {
            Ok(())
        } else if bio.should_retry() {
            Err(Stop::WantRead)
        } else if !bio.is_at_end() {
            Err(Stop::System(read))
        } else if self.has_option(option::IGNORE_UNEXPECTED_EOF) {
            self.shutdown.update(|flags| flags | RECEIVED_SHUTDOWN);
            Err(Stop::Closed)
        } else {
            Err(self.fail(Reason::UNEXPECTED_EOF, ""))
        }
    }

    /// Takes the whole records that have come.
    pub(super) fn whole_records(&self) -> Result<Option<Vec<u8>>, Stop> {
        let mut incoming = self.transport.incoming.borrow_mut();
        let len = records::whole(&incoming).map_err(|_| self.fail(Reason::WRONG_VERSION, ""))?;
        if len == 0 || (len == incoming.len() && records::is_change_cipher_spec(&incoming)) {
            return Ok(None);
        }
        let rest = incoming.split_off(len);
        Ok(Some(std::mem::replace(&mut incoming, rest)))
    }

    /// Reads until there is something for the enclave, and gives it that.
    pub(super) fn receive(&self) -> Result<News, Stop> {
        loop {
            match self.whole_records()? {
                Some(records) => return Ok(self.call(Action::Receive(Blob(&records)))),
                None => self.fill()?,
            }
        }
    }

    pub(super) fn call(&self, action: Action) -> News {
        let into = &mut self.transport.ready.borrow_mut();
        let mut news = match self.in_enclave.get() {
            Some(session) => session.call(action, into),
            None => {
                let (session, news) = crate::daemon::start(action, into);
                session
                    .into_iter()
                    .for_each(|session| drop(self.in_enclave.set(session)));
                news
            }
        };
        if take(&mut news.is_closed) {
            self.shutdown.update(|flags| flags | RECEIVED_SHUTDOWN);
        }
        news
    }

    /// Writes the records that wait.
    pub(super) fn drain(&self) -> Result<(), Stop> {
        let mut records = take(&mut self.transport.ready.borrow_mut().records);
        while !records.is_empty() {
            let bio = self.bio(&self.transport.writer)?;
            let written = bio.write(&records);
            if written <= 0 {
                self.transport.ready.borrow_mut().records = records;
                return Err(if bio.should_retry() {
                    Stop::WantWrite
                } else {
                    Stop::System(-1)
                });
            }
            records.drain(..records.len().min(written as usize));
        }
        Ok(())
    }

    /// The same, for those that the peer is waiting for.
    pub(super) fn flush(&self) -> Result<(), Stop> {
        if self.transport.ready.borrow().records.is_empty() {
            return Ok(());
        }
        self.drain()?;
        // Whatever a buffering BIO cannot pass on now goes with the next write.
        self.bio(&self.transport.writer)?.flush();
        Ok(())
    }

    /// Fails, with a last try at writing an alert that waits.
    pub(super) fn abort(&self, reason: Reason, detail: impl std::fmt::Display) -> Stop {
        self.transport.ready.borrow_mut().plaintext = Vec::new();
        self.transport.plaintext_read.set(0);
        let _ = self.flush();
        self.fail(reason, detail)
    }

    /// The same, with this alert in place of whatever waits, while nothing is encrypted.
    pub(super) fn abort_plainly(
        &self,
        alert: u8,
        reason: Reason,
        detail: impl std::fmt::Display,
    ) -> Stop {
        self.transport.ready.borrow_mut().records = records::plain_alert(alert).into();
        self.abort(reason, detail)
    }
}
