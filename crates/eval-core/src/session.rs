//! One party's connection.

use std::io::{BufRead, Write};
use std::mem;

use attest::Zeroizing;
use rustls::{Error, ServerConnection};

use crate::frame::{self, TooLong};
use crate::jobs::{Context, Jobs};
use crate::link::{PartyId, ToHost};
use crate::tls;

const RECORD: usize = 16 << 10;

pub(crate) struct Session {
    party: PartyId,
    tls: ServerConnection,
    /// The start of a frame.
    partial: Zeroizing<Vec<u8>>,
    pub(crate) opened: u64,
}

impl Session {
    pub(crate) fn new(party: PartyId, tls: ServerConnection, opened: u64) -> Self {
        let partial = Zeroizing::default();
        Self {
            party,
            tls,
            partial,
            opened,
        }
    }

    /// An error says what the party has done.
    pub(crate) fn receive(&mut self, mut bytes: &[u8], jobs: &mut Jobs) -> Result<(), String> {
        while !bytes.is_empty() {
            if !self.tls.read_tls(&mut bytes).is_ok_and(|read| read > 0) {
                return Err("has sent too long a TLS message".into());
            }
            let state = self
                .tls
                .process_new_packets()
                .map_err(|error| match error {
                    Error::DecryptError => {
                        "has had a message replayed, reordered or changed on its way".into()
                    }
                    _ => String::from("has broken TLS"),
                })?;
            while let Some(frame) = self.next_frame(jobs.frame_limit(self.party))? {
                let key = self
                    .tls
                    .peer_certificates()
                    .and_then(|it| tls::key_in(it.first()?));
                jobs.on_frame(self.party, &key.ok_or("has shown no key")?, &frame);
                if !jobs.is_seated(self.party) {
                    return Ok(());
                }
            }
            if state.peer_has_closed() {
                return Err("has left".into());
            }
        }
        Ok(())
    }

    fn next_frame(&mut self, limit: usize) -> Result<Option<Zeroizing<Vec<u8>>>, String> {
        loop {
            let len = frame::first_len(&self.partial, limit);
            let len = len.map_err(|TooLong(len)| {
                format!("has sent {len} bytes where the limit is {limit}")
            })?;
            let missing = len - self.partial.len();
            if missing == 0 {
                return Ok(Some(mem::take(&mut self.partial)));
            }
            let mut reader = self.tls.reader();
            let Ok(part @ [_, ..]) = reader.fill_buf() else {
                return Ok(None);
            };
            let taken = part.len().min(missing);
            self.partial.reserve_exact(missing);
            self.partial.extend_from_slice(&part[..taken]);
            reader.consume(taken);
        }
    }

    /// Gives the host all that TLS has to send, after these bytes.
    pub(crate) fn send(&mut self, plain: &[u8], context: &mut Context) {
        for part in plain.chunks(RECORD) {
            // It fails only once the session has, and then an alert goes instead.
            let _ = self.tls.writer().write_all(part);
            self.flush(context);
        }
        self.flush(context);
    }

    pub(crate) fn close(mut self, context: &mut Context) {
        self.tls.send_close_notify();
        self.flush(context);
        context.tell_host(&ToHost::Close(self.party), &[]);
    }

    fn flush(&mut self, context: &mut Context) {
        let mut records = Vec::new();
        while self.tls.wants_write() && self.tls.write_tls(&mut records).is_ok() {}
        if !records.is_empty() {
            context.tell_host(&ToHost::Send(self.party), &records);
        }
    }
}
