//! Runs TLS's handshake and Tor's, one job at a time.

use std::io::{Read, Write};
use std::net::IpAddr;
use std::sync::Arc;

use digest::Digest;
use rustls::Connection;
use tor_llcrypto::d::Sha256;

use super::negotiation::{Negotiation, Session};
use super::record::{self, RecordReader, RecordWriter};
use super::tls::{self, TrafficSecrets};
use super::{LinkError, Peer, WantedId};
use crate::{Keys, Now};

/// The most that a peer may send before the channel is open. It needs about 5,000.
const MAX_BYTES: usize = 48 * 1024;

pub(crate) struct Handshake {
    keys: Keys,
    is_initiator: bool,
    /// Made in the first job, because a client's first message takes a key exchange.
    tls: Option<Connection>,
    secrets: Arc<TrafficSecrets>,
    negotiation: Negotiation,
    ciphertext: Vec<u8>,
    plaintext: Vec<u8>,
    consumed: usize,
}

/// A handshake and the bytes that have arrived for it.
pub(crate) struct Step {
    pub(crate) handshake: Box<Handshake>,
    pub(crate) input: Vec<u8>,
    pub(crate) now: Now,
}

pub(crate) struct StepOutcome {
    /// To be sent even after a failure, since it may say why.
    pub(crate) output: Vec<u8>,
    pub(crate) progress: Result<Progress, LinkError>,
}

pub(crate) enum Progress {
    Unfinished(Box<Handshake>),
    Open(Box<Link>),
}

/// A finished handshake, with whatever arrived behind its last cell.
pub(crate) struct Link {
    pub(crate) peer: Peer,
    pub(crate) reader: RecordReader,
    pub(crate) writer: RecordWriter,
    pub(crate) plaintext: Vec<u8>,
    pub(crate) ciphertext: Vec<u8>,
}

impl Step {
    pub(crate) fn run(self) -> StepOutcome {
        let mut output = Vec::new();
        let progress = self.handshake.advance(&self.input, &mut output, self.now);
        StepOutcome { output, progress }
    }
}

impl Handshake {
    /// `wanted` is whom we dialled, or `None` if the peer dialled us. With no `own_addresses` we
    /// pass for a client.
    pub(crate) fn new(
        keys: &Keys,
        wanted: Option<WantedId>,
        peer_address: IpAddr,
        own_addresses: Option<Vec<IpAddr>>,
    ) -> Box<Self> {
        Box::new(Self {
            keys: keys.clone(),
            is_initiator: wanted.is_some(),
            tls: None,
            secrets: Arc::default(),
            negotiation: Negotiation::new(keys.clone(), wanted, peer_address, own_addresses),
            ciphertext: Vec::new(),
            plaintext: Vec::new(),
            consumed: 0,
        })
    }

    fn advance(
        mut self: Box<Self>,
        input: &[u8],
        output: &mut Vec<u8>,
        now: Now,
    ) -> Result<Progress, LinkError> {
        let mut tls = match self.tls.take() {
            Some(tls) => tls,
            None if self.is_initiator => tls::connect(self.secrets.clone())?,
            None => self.keys.credentials().tls.accept(self.secrets.clone())?,
        };
        self.ciphertext.extend_from_slice(input);
        let outcome = self.read_records(&mut tls, now);
        let cells = std::mem::take(&mut self.negotiation.output);
        // Neither write can fail: the cells are few, and the sink is a vector. Writing even
        // nothing makes rustls send a key update that it owes, whose keys it already uses.
        let _ = tls.writer().write(&cells);
        while tls.wants_write() && tls.write_tls(output).is_ok() {}

        let Some(peer) = outcome? else {
            self.tls = Some(tls);
            return Ok(Progress::Unfinished(self));
        };
        let suite = tls.negotiated_cipher_suite().ok_or(LinkError::BadRecord)?;
        let [client, server] = self.secrets.take();
        let traffic = if self.is_initiator {
            [server, client]
        } else {
            [client, server]
        };
        let (reader, writer) = record::take_over(suite, tls.dangerous_extract_secrets()?, traffic)?;
        Ok(Progress::Open(Box::new(Link {
            peer,
            reader,
            writer,
            plaintext: self.plaintext,
            ciphertext: self.ciphertext,
        })))
    }

    /// Gives rustls whole records, one at a time, so that it holds nothing when it hands over.
    fn read_records(&mut self, tls: &mut Connection, now: Now) -> Result<Option<Peer>, LinkError> {
        loop {
            let len = record::record_len(&self.ciphertext)?;
            let Some(mut record) = self.ciphertext.get(..len) else {
                return Ok(None);
            };
            self.consumed += len;
            if self.consumed > MAX_BYTES {
                return Err(LinkError::TooLong);
            }
            while !record.is_empty() {
                if tls.read_tls(&mut record).unwrap_or(0) == 0 {
                    return Err(LinkError::BadRecord);
                }
            }
            self.ciphertext.drain(..len);
            if tls.process_new_packets()?.peer_has_closed() {
                return Err(LinkError::Closed);
            }
            // This ends with WouldBlock, having read all that there is.
            let _ = tls.reader().read_to_end(&mut self.plaintext);
            if let Some(peer) = self.negotiation.read(&mut self.plaintext, tls, now)? {
                return Ok(Some(peer));
            }
        }
    }
}

impl Session for Connection {
    fn export(&self, label: &[u8], context: &[u8]) -> Result<[u8; 32], LinkError> {
        Ok(self.export_keying_material([0; 32], label, Some(context))?)
    }

    fn peer_certificate_digest(&self) -> Option<[u8; 32]> {
        Some(Sha256::digest(self.peer_certificates()?.first()?).into())
    }
}
