//! The DTLS session: its records, and the change of its keys (RFC 9147 §8).

pub(crate) mod envelope;
mod opening;
pub(crate) mod record;
pub(crate) mod secrets;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use self::envelope::Envelopes;
pub(crate) use self::opening::Opening;
use self::record::{Keys, Opened};
use crate::{Error, MAX_DATAGRAM, MILLISECOND, Micros, Role, Token};

/// What a datagram has before its packet: the token and the record's header.
pub(crate) const PREFIX: usize = size_of::<Token>() + record::HEADER_LEN;
/// What it has besides its packet.
pub(crate) const OVERHEAD: usize = PREFIX + record::TRAILER_LEN;
/// The peer sends its messages again, so any more answers are dropped.
const MAX_WAITING: usize = 8;
/// How long an unanswered message waits to be sent again.
pub(crate) const REPEAT: Micros = 500 * MILLISECOND;
/// What AES-GCM allows a key: records sealed, and forgeries tried (RFC 9147 §4.5.3).
const MOST_RECORDS: u64 = 1 << 24;
const MOST_FORGERIES: u64 = 1 << 36;
const KEY_UPDATE: u8 = 24;

pub(crate) struct Session {
    pub(crate) envelopes: Envelopes,
    sending: Keys,
    /// The peer's newest keys, and those before for its records that are still on their way.
    receiving: Keys,
    earlier: Option<Keys>,
    forgeries: u64,
    /// So many records of this epoch make a KeyUpdate due. The peer can ask for one sooner.
    update_after: u64,
    records_for_a_key: u64,
    /// The `message_seq` of our next KeyUpdate, or of the one that is out.
    message: u16,
    /// The numbers of the latest records that have carried it.
    updates: VecDeque<u64>,
    /// The initiator's end of the handshake, until the responder is heard.
    last_flight: Option<Vec<u8>>,
    /// The responder's ACK of that.
    last_ack: Option<Vec<u8>>,
    /// When `last_flight` or the KeyUpdate goes again.
    repeat_at: Micros,
    /// The contents of the ACKs that are to be sent.
    acks: VecDeque<Vec<u8>>,
}

impl Session {
    fn new(role: Role, envelopes: Envelopes, keys: [Keys; 2], records_for_a_key: u64) -> Self {
        let [sending, receiving] = keys;
        Self {
            envelopes,
            sending,
            receiving,
            earlier: None,
            forgeries: 0,
            update_after: records_for_a_key,
            records_for_a_key,
            // As many as each has sent in the handshake.
            message: if role == Role::Initiator { 4 } else { 6 },
            updates: VecDeque::new(),
            last_flight: None,
            last_ack: None,
            repeat_at: 0,
            acks: VecDeque::new(),
        }
    }

    fn repeat_until_heard(&mut self, now: Micros, flight: Vec<u8>) {
        (self.last_flight, self.repeat_at) = (Some(flight), now + REPEAT);
    }

    fn repeat_when_asked(&mut self, ack: Vec<u8>) {
        self.last_ack = Some(ack);
    }

    /// When [`Self::poll_envelope`] has something to send again.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Micros> {
        (self.last_flight.is_some() || self.sending.next >= self.update_after)
            .then_some(self.repeat_at)
    }

    /// Takes any datagram, and gives its packet if that is genuine and new.
    #[inline]
    pub(crate) fn receive<'a>(
        &mut self,
        datagram: &'a mut [u8],
    ) -> Result<Option<&'a [u8]>, Error> {
        if Token::of(datagram) != Some(self.envelopes.token()) || datagram.len() > MAX_DATAGRAM {
            return Ok(None);
        } else if datagram.get(size_of::<Token>()) == Some(&envelope::MARK) {
            return self.receive_envelope(datagram).map(|()| None);
        }
        match self.open(&mut datagram[size_of::<Token>()..])? {
            Some((_, opened)) if opened.kind == record::APPLICATION_DATA => {
                Ok(Some(opened.content))
            }
            Some((epoch, opened)) => self.heed(epoch, &opened).map(|()| None),
            None => Ok(None),
        }
    }

    #[cold]
    fn receive_envelope(&mut self, datagram: &[u8]) -> Result<(), Error> {
        let mut records = self.envelopes.open(datagram).unwrap_or_default();
        let mut is_repeated_flight = false;
        while let Some(record) = record::next(&mut records) {
            match self.open(&mut record.to_vec())? {
                Some((epoch, opened)) => self.heed(epoch, &opened)?,
                None => is_repeated_flight = true,
            }
        }
        if let Some(ack) = self.last_ack.clone().filter(|_| is_repeated_flight) {
            self.acknowledge(ack);
        }
        Ok(())
    }

    /// Gives its epoch too.
    #[inline]
    fn open<'a>(&mut self, record: &'a mut [u8]) -> Result<Option<(u64, Opened<'a>)>, Error> {
        let keys = match (record.first(), &mut self.earlier) {
            (Some(&flags), _) if flags == self.receiving.flags() => &mut self.receiving,
            (Some(&flags), Some(earlier)) if flags == earlier.flags() => earlier,
            _ => return Ok(None),
        };
        if let Some(opened) = keys.open(record) {
            // The responder sends no packet before it has all of our last flight.
            if opened.kind == record::APPLICATION_DATA {
                self.last_flight = None;
            }
            return Ok(Some((keys.epoch, opened)));
        }
        self.forgeries += 1;
        match self.forgeries < MOST_FORGERIES {
            true => Ok(None),
            false => Err(Error::dtls("too many records were forged")),
        }
    }

    /// Takes one of DTLS's own messages.
    #[cold]
    fn heed(&mut self, epoch: u64, opened: &Opened<'_>) -> Result<(), Error> {
        match (opened.kind, opened.content) {
            (record::ALERT, _) => return Err(Error::dtls("the peer closed the session")),
            (record::HANDSHAKE, &[KEY_UPDATE, 0, 0, 1, _, _, 0, 0, 0, 0, 0, 1, asks @ 0..=1]) => {
                // One in an earlier epoch is a repeat, whose ACK was lost.
                if epoch == self.receiving.epoch {
                    let updated = self.receiving.updated();
                    self.earlier = Some(std::mem::replace(&mut self.receiving, updated));
                    if asks == 1 {
                        self.update_after = 0;
                    }
                }
                self.acknowledge([&[0, 16], &record_number(epoch, opened.number)[..]].concat());
            }
            (record::ACK, [_, _, numbers @ ..]) => {
                let mut ours = self.updates.iter();
                let numbers = numbers.as_chunks().0;
                if ours.any(|&ours| numbers.contains(&record_number(self.sending.epoch, ours))) {
                    self.sending = self.sending.updated();
                    self.updates.clear();
                    self.message = self.message.wrapping_add(1);
                    (self.update_after, self.repeat_at) = (self.records_for_a_key, 0);
                }
            }
            _ => return Err(Error::Violation("an unexpected DTLS message")),
        }
        Ok(())
    }

    fn acknowledge(&mut self, content: Vec<u8>) {
        if self.acks.len() < MAX_WAITING {
            self.acks.push_back(content);
        }
    }

    /// Where the packet lies in a datagram of this length.
    #[inline]
    pub(crate) fn packet(len: usize) -> Range<usize> {
        PREFIX..len - record::TRAILER_LEN
    }

    /// Makes a datagram of one that has only its packet.
    #[inline]
    pub(crate) fn seal(&mut self, datagram: &mut [u8]) {
        if let Some((token, record)) = datagram.split_first_chunk_mut() {
            *token = self.envelopes.theirs().token.0;
            self.sending.seal(record::APPLICATION_DATA, record);
        }
    }

    /// Appends an envelope, if one of DTLS's own messages is due. It comes before any sealing.
    #[inline]
    pub(crate) fn poll_envelope(&mut self, now: Micros, out: &mut Vec<u8>) -> Result<bool, Error> {
        if self.sending.next >= MOST_RECORDS {
            return Err(Error::dtls("the peer has not let the keys change"));
        }
        let is_due = !self.acks.is_empty() || self.deadline().is_some_and(|due| now >= due);
        if is_due {
            let records = self.next_message(now);
            self.envelopes.seal(&records, out);
        }
        Ok(is_due)
    }

    #[cold]
    fn next_message(&mut self, now: Micros) -> Vec<u8> {
        if let Some(ack) = self.acks.pop_front() {
            return self.record(record::ACK, &ack);
        }
        self.repeat_at = now + REPEAT;
        if let Some(flight) = &self.last_flight {
            return flight.clone();
        }
        self.updates.truncate(MAX_WAITING - 1);
        self.updates.push_front(self.sending.next);
        let [high, low] = self.message.to_be_bytes();
        let update = [KEY_UPDATE, 0, 0, 1, high, low, 0, 0, 0, 0, 0, 1, 0];
        self.record(record::HANDSHAKE, &update)
    }

    pub(crate) fn record(&mut self, kind: u8, content: &[u8]) -> Vec<u8> {
        let mut record = [&[0; record::HEADER_LEN], content, &[0; record::TRAILER_LEN]].concat();
        self.sending.seal(kind, &mut record);
        record
    }
}

/// As an ACK names a record.
fn record_number(epoch: u64, number: u64) -> [u8; 16] {
    (u128::from(epoch) << 64 | u128::from(number)).to_be_bytes()
}
