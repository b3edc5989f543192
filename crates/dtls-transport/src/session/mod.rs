//! The DTLS session: dimpl, and what is let in to it.

pub(crate) mod envelope;
pub(crate) mod provider;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use dimpl::{Dtls, Output};
use sha2::{Digest, Sha256};

use self::envelope::Envelopes;
use crate::{Endpoint, Error, MAX_DATAGRAM, MILLISECOND, Micros, Role, Token, micros};

/// What a datagram has besides its packet: the token, and the record's header, type and tag.
pub(crate) const OVERHEAD: usize = 8 + 5 + 1 + provider::TAG_LEN;
/// DTLS sends its messages again, so any more are dropped.
const MAX_WAITING: usize = 8;
/// dimpl times a new message from the last time that it was told.
const STALEST_CLOCK: Micros = 100 * MILLISECOND;

pub(crate) struct Session {
    dtls: Dtls,
    envelopes: Envelopes,
    /// DTLS's own messages, each for one envelope.
    waiting: VecDeque<Vec<u8>>,
    scratch: Vec<u8>,
    epoch: Instant,
    told: Micros,
    deadline: Instant,
    is_connected: bool,
    is_pinned: bool,
}

impl Session {
    pub(crate) fn new(endpoint: &Endpoint, role: Role, envelopes: Envelopes, now: Micros) -> Self {
        let (epoch, certificate) = (endpoint.epoch, (*endpoint.certificate).clone());
        let start = epoch + Duration::from_micros(now);
        let mut dtls = Dtls::new_13(endpoint.config.clone(), certificate, start);
        dtls.set_active(role == Role::Initiator);
        Self {
            dtls,
            envelopes,
            waiting: VecDeque::new(),
            scratch: vec![0; MAX_DATAGRAM],
            epoch,
            told: now,
            deadline: start,
            is_connected: false,
            is_pinned: false,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_connected && self.is_pinned
    }

    pub(crate) fn envelopes(&mut self) -> &mut Envelopes {
        &mut self.envelopes
    }

    pub(crate) fn deadline(&self) -> Micros {
        micros(self.deadline.saturating_duration_since(self.epoch))
    }

    /// Sends again what is overdue.
    pub(crate) fn wake(&mut self, now: Micros) -> Result<(), Error> {
        self.told = now;
        let now = self.epoch + Duration::from_micros(now);
        self.dtls.handle_timeout(now).map_err(failure)?;
        self.drain(|_| Ok(()))
    }

    #[inline]
    pub(crate) fn keep_time(&mut self, now: Micros) -> Result<(), Error> {
        match now >= self.told + STALEST_CLOCK {
            true => self.wake(now),
            false => Ok(()),
        }
    }

    /// Takes the contents of an envelope, before the session is open.
    pub(crate) fn shake(&mut self, records: &[u8]) -> Result<(), Error> {
        self.dtls.handle_packet(records).map_err(failure)?;
        self.drain(|_| Ok(()))
    }

    /// Takes any datagram once the session is open, and calls `each` on a packet that is genuine.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        datagram: &[u8],
        each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let records = match datagram.split_first_chunk() {
            Some((&token, _)) if Token(token) != self.envelopes.token() => None,
            Some((_, [envelope::MARK, ..])) => self.envelopes.open(datagram),
            Some((_, records)) if datagram.len() <= MAX_DATAGRAM => Some(records),
            _ => None,
        };
        if let Some(records) = records.filter(|records| are_encrypted(records)) {
            self.dtls.handle_packet(records).map_err(failure)?;
            self.drain(each)?;
            // dimpl loses a KeyUpdate if it comes to answer one just as it makes its own. Answering
            // at once leaves that to the one record in millions that reaches our limit.
            if datagram[8] == envelope::MARK {
                self.wake(self.told)?;
            }
        }
        Ok(())
    }

    /// Appends the datagram that carries `packet`.
    #[inline]
    pub(crate) fn seal(&mut self, packet: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        self.dtls.send_application_data(packet).map_err(failure)?;
        let token = &self.envelopes.theirs().token.0;
        let (start, len) = (
            out.len() + token.len(),
            packet.len() + OVERHEAD - token.len(),
        );
        out.extend_from_slice(token);
        out.resize(start + len, 0);
        match self.dtls.poll_output(&mut out[start..]) {
            Output::Packet(record) if record.len() == len => Ok(()),
            _ => Err(Error::dtls("a record was not sealed")),
        }
    }

    /// Appends an envelope, if one of DTLS's own messages waits.
    #[inline]
    pub(crate) fn poll_envelope(&mut self, out: &mut Vec<u8>) -> bool {
        let records = self.waiting.pop_front();
        records
            .map(|records| self.envelopes.seal(&records, out))
            .is_some()
    }

    /// Each flight fits one envelope, and outdates the one before.
    pub(crate) fn keep_newest(&mut self) {
        self.waiting.drain(..self.waiting.len().saturating_sub(1));
    }

    /// A full queue is fatal to dimpl, so this follows every call.
    #[inline]
    fn drain(&mut self, mut each: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        loop {
            match self.dtls.poll_output(&mut self.scratch) {
                Output::ApplicationData(packet) => each(packet)?,
                Output::Timeout(deadline) => {
                    self.deadline = deadline;
                    return Ok(());
                }
                Output::Packet(records)
                    if self.waiting.len() < MAX_WAITING && records.len() <= envelope::CAPACITY =>
                {
                    self.waiting.push_back(records.into());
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

/// Whether all have the header that we send (RFC 9147 §4): no id, 16 bits of sequence, a length.
#[inline]
fn are_encrypted(mut records: &[u8]) -> bool {
    while let [0x2C..=0x2F, _, _, high, low, rest @ ..] = records {
        match rest.get(u16::from_be_bytes([*high, *low]).into()..) {
            Some([]) => return true,
            Some(more) => records = more,
            None => break,
        }
    }
    false
}

fn failure(error: dimpl::Error) -> Error {
    match error {
        dimpl::Error::Timeout(_) => Error::Silent,
        other => Error::dtls(other),
    }
}
