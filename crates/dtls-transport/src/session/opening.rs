//! dimpl's handshake, up to the keys that it leads to.

use std::time::{Duration, Instant};

use dimpl::{Dtls, Output};
use sha2::{Digest, Sha256};

use super::Session;
use super::envelope::{self, Envelopes};
use super::record::{self, Keys};
use super::secrets::{self, Secrets};
use crate::{Endpoint, Error, MAX_DATAGRAM, Micros, Role, micros};

pub(crate) struct Opening {
    dtls: Dtls,
    pub(crate) envelopes: Envelopes,
    role: Role,
    records_for_a_key: u64,
    secrets: Secrets,
    /// What dimpl has last sealed under our traffic secret, so with the highest number.
    last_record: Vec<u8>,
    /// Each flight fits one envelope, and outdates the one before.
    flight: Vec<u8>,
    epoch: Instant,
    deadline: Instant,
    is_connected: bool,
    is_pinned: bool,
}

impl Opening {
    pub(crate) fn new(endpoint: &Endpoint, role: Role, envelopes: Envelopes, now: Micros) -> Self {
        let (epoch, certificate) = (endpoint.epoch, (*endpoint.certificate).clone());
        let start = epoch + Duration::from_micros(now);
        let mut dtls = Dtls::new_13(endpoint.config.clone(), certificate, start);
        dtls.set_active(role == Role::Initiator);
        Self {
            dtls,
            envelopes,
            role,
            records_for_a_key: endpoint.records_for_a_key,
            secrets: Secrets::default(),
            last_record: Vec::new(),
            flight: Vec::new(),
            epoch,
            deadline: start,
            is_connected: false,
            is_pinned: false,
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_connected && self.is_pinned
    }

    pub(crate) fn deadline(&self) -> Micros {
        micros(self.deadline.saturating_duration_since(self.epoch))
    }

    /// Takes the contents of an envelope, if one has come, and appends the one that is then due.
    pub(crate) fn step(
        &mut self,
        now: Micros,
        records: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let now = self.epoch + Duration::from_micros(now);
        self.flight.clear();
        self.call(|dtls| dtls.handle_timeout(now))?;
        if let Some(records) = records {
            self.call(|dtls| dtls.handle_packet(records))?;
        }
        if !self.flight.is_empty() {
            self.envelopes.seal(&self.flight, out);
        }
        Ok(())
    }

    /// Once it is done. dimpl seals nothing after this, so no number is used twice.
    pub(crate) fn finish(mut self, now: Micros) -> Result<Session, Error> {
        let unknown = || Error::dtls("the traffic secrets are not known");
        let (ours, theirs) = match (self.role, self.secrets) {
            (Role::Initiator, [Some(ours), Some(theirs)])
            | (Role::Responder, [Some(theirs), Some(ours)]) => (ours, theirs),
            _ => return Err(unknown()),
        };
        let (mut ours, mut last_ack) = (Keys::first(ours), &[][..]);
        if !self.last_record.is_empty() {
            // This moves the keys on to the number after dimpl's.
            last_ack = ours
                .open(&mut self.last_record)
                .ok_or_else(unknown)?
                .content;
        }
        let keys = [ours, Keys::first(theirs)];
        let mut session = Session::new(self.role, self.envelopes, keys, self.records_for_a_key);
        match self.role {
            Role::Initiator => session.repeat_until_heard(now, self.flight),
            Role::Responder => session.repeat_when_asked(last_ack.into()),
        }
        Ok(session)
    }

    /// A full queue is fatal to dimpl, so it is drained after every call.
    fn call(
        &mut self,
        call: impl FnOnce(&mut Dtls) -> Result<(), dimpl::Error>,
    ) -> Result<(), Error> {
        secrets::watch(&mut self.secrets, || call(&mut self.dtls)).map_err(failure)?;
        let mut scratch = [0; MAX_DATAGRAM];
        loop {
            match self.dtls.poll_output(&mut scratch) {
                Output::Timeout(deadline) => {
                    self.deadline = deadline;
                    return Ok(());
                }
                Output::Packet(mut records) if records.len() <= envelope::CAPACITY => {
                    self.flight = records.into();
                    while let Some(record) = record::next(&mut records) {
                        if record::is_of_first_epoch(record) {
                            self.last_record = record.into();
                        }
                    }
                }
                Output::PeerCert(certificate) => {
                    if Sha256::digest(certificate)[..] != self.envelopes.theirs().certificate {
                        return Err(Error::WrongCertificate);
                    }
                    self.is_pinned = true;
                }
                Output::Connected => self.is_connected = true,
                Output::CloseNotify => return Err(Error::dtls("the peer closed the session")),
                Output::BufferTooSmall { .. } => {
                    return Err(Error::Violation("an oversized message"));
                }
                _ => {}
            }
        }
    }
}

fn failure(error: dimpl::Error) -> Error {
    match error {
        dimpl::Error::Timeout(_) => Error::Silent,
        other => Error::dtls(other),
    }
}
