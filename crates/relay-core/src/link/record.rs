//! TLS records after the handshake, opened and sealed in place.
//!
//! This is the part that kernel TLS would take over from rustls: RFC 8446 §5 with §4.6.3's key
//! updates, and the AEAD records of RFC 5288 and RFC 7905.

use rustls::crypto::tls13::{Hkdf, OkmBlock};
use rustls::{ConnectionTrafficSecrets, ExtractedSecrets, SupportedCipherSuite};
use zeroize::Zeroizing;

use super::aead::{Aead, TAG};
use super::framing::Reassembler;
use super::{CELL_LEN, LinkError};

const HEADER: usize = 5;
const EXPLICIT_NONCE: usize = 8;
const MAX_PLAINTEXT: usize = 1 << 14;
const MAX_CIPHERTEXT: usize = MAX_PLAINTEXT + 256;

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const NEW_SESSION_TICKET: u8 = 4;
const KEY_UPDATE: u8 = 24;

/// How many cells fit in one record.
pub(crate) const RECORD_CELLS: usize = MAX_PLAINTEXT / CELL_LEN;
/// The most that sealing adds to a record's plaintext, a key update included.
pub(crate) const RECORD_OVERHEAD: usize = 2 * (HEADER + EXPLICIT_NONCE + TAG);
/// The bytes that one key may protect, within AES-GCM's safety margin (RFC 8446 §5.5).
const KEY_CAPACITY: u64 = 1 << 38;
/// rustls accepts no more key updates than this without data between them.
const MAX_EARLY_UPDATES: usize = 32;

/// TLS 1.3's chain of traffic secrets.
struct Ratchet {
    hkdf: &'static dyn Hkdf,
    secret: Zeroizing<Vec<u8>>,
    key_len: usize,
}

/// The keys of one direction.
struct Protection {
    aead: Aead,
    iv: [u8; 12],
    sequence: u64,
    /// `None` in TLS 1.2.
    ratchet: Option<Ratchet>,
}

pub(crate) struct RecordReader {
    keys: Protection,
    records: Reassembler,
    /// The peer has asked that we change our keys too.
    pub(crate) update_requested: bool,
}

pub(crate) struct RecordWriter {
    keys: Protection,
    used: u64,
    pub(crate) update_due: bool,
}

/// Takes over from rustls. `traffic` has TLS 1.3's first secrets for reading and for writing.
pub(super) fn take_over(
    suite: SupportedCipherSuite,
    extracted: ExtractedSecrets,
    traffic: [Zeroizing<Vec<u8>>; 2],
) -> Result<(RecordReader, RecordWriter), LinkError> {
    let hkdf = suite.tls13().map(|suite| suite.hkdf_provider);
    let [read, write] = traffic.map(|secret| hkdf.map(|hkdf| (hkdf, secret)));
    let reader = RecordReader::new(Protection::new(extracted.rx, read)?);
    Ok((
        reader,
        RecordWriter::new(Protection::new(extracted.tx, write)?),
    ))
}

/// Both ends of one direction under a known key, so that a harness can skip the handshake.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn keyed_for_tests() -> (RecordReader, RecordWriter) {
    let keys = || Protection {
        aead: Aead::gcm(&[7; 16]).expect("AES-128 takes 16 bytes"),
        iv: [9; 12],
        sequence: 0,
        ratchet: None,
    };
    (RecordReader::new(keys()), RecordWriter::new(keys()))
}

impl RecordReader {
    fn new(keys: Protection) -> Self {
        Self {
            keys,
            records: Reassembler::default(),
            update_requested: false,
        }
    }

    /// Decrypts every whole record, and calls `each` on the application data.
    #[inline]
    pub(crate) fn feed(
        &mut self,
        input: &mut [u8],
        mut each: impl FnMut(&mut [u8]) -> Result<(), LinkError>,
    ) -> Result<(), LinkError> {
        self.records.feed(input, record_len, |record| {
            match self.keys.open(record).ok_or(LinkError::BadRecord)? {
                (APPLICATION_DATA, data) => each(data),
                (HANDSHAKE, [KEY_UPDATE, 0, 0, 1, requested @ (0 | 1)]) => {
                    self.update_requested |= *requested == 1;
                    self.keys.update().ok_or(LinkError::BadRecord)
                }
                (HANDSHAKE, [NEW_SESSION_TICKET, ..]) => Ok(()),
                (ALERT, _) => Err(LinkError::Closed),
                _ => Err(LinkError::BadRecord),
            }
        })
    }

    pub(crate) fn held(&self) -> usize {
        self.records.held()
    }

    pub(crate) fn trim(&mut self) {
        self.records.trim();
    }
}

/// The length of the record that starts `bytes`, or of its header if that is not all there.
pub(super) fn record_len(bytes: &[u8]) -> Result<usize, LinkError> {
    match *bytes {
        [20..=23, 3, _, high, low, ..] => match usize::from(u16::from_be_bytes([high, low])) {
            len @ ..=MAX_CIPHERTEXT => Ok(HEADER + len),
            _ => Err(LinkError::BadRecord),
        },
        [_, _, _, _, _, ..] => Err(LinkError::BadRecord),
        _ => Ok(HEADER),
    }
}

impl RecordWriter {
    fn new(keys: Protection) -> Self {
        Self {
            keys,
            used: 0,
            update_due: false,
        }
    }

    /// Appends one record, whose plaintext `fill` appends. Fails if the keys are worn out and
    /// cannot be changed, which takes 256 GiB of TLS 1.2.
    #[inline]
    pub(crate) fn write(
        &mut self,
        out: &mut Vec<u8>,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), LinkError> {
        if self.update_due || self.used >= KEY_CAPACITY {
            self.keys.ratchet.as_ref().ok_or(LinkError::Closed)?;
            let message = [KEY_UPDATE, 0, 0, 1, 0];
            self.keys
                .seal(out, HANDSHAKE, |out| out.extend_from_slice(&message));
            self.keys.update().ok_or(LinkError::Closed)?;
            (self.used, self.update_due) = (0, false);
        }
        let start = out.len();
        self.keys.seal(out, APPLICATION_DATA, fill);
        self.used += (out.len() - start) as u64;
        Ok(())
    }
}

impl Protection {
    fn new(
        (sequence, secrets): (u64, ConnectionTrafficSecrets),
        tls13: Option<(&'static dyn Hkdf, Zeroizing<Vec<u8>>)>,
    ) -> Result<Self, LinkError> {
        let (key, iv, aead) = match &secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv }
            | ConnectionTrafficSecrets::Aes256Gcm { key, iv } => {
                (key.as_ref(), iv, Aead::gcm(key.as_ref()))
            }
            ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
                (key.as_ref(), iv, Aead::chacha(key.as_ref()))
            }
            _ => return Err(LinkError::BadRecord),
        };
        let ratchet = tls13.map(|(hkdf, secret)| {
            let key_len = key.len();
            let first = Ratchet {
                hkdf,
                secret,
                key_len,
            };
            first.wind_to(key).ok_or(LinkError::BadRecord)
        });
        Ok(Self {
            aead: aead.ok_or(LinkError::BadRecord)?,
            iv: iv.as_ref().try_into().map_err(|_| LinkError::BadRecord)?,
            sequence,
            ratchet: ratchet.transpose()?,
        })
    }

    fn update(&mut self) -> Option<()> {
        let ratchet = self.ratchet.as_mut()?;
        ratchet.turn()?;
        self.aead = self
            .aead
            .rekeyed(&ratchet.expand(b"key", ratchet.key_len)?)?;
        self.iv = ratchet.expand(b"iv", 12)?[..].try_into().ok()?;
        self.sequence = 0;
        Some(())
    }

    /// The bytes of nonce that each record carries.
    fn explicit_len(&self) -> usize {
        match &self.ratchet {
            None if self.aead.is_gcm() => EXPLICIT_NONCE,
            _ => 0,
        }
    }

    /// The next record's nonce and sequence number.
    fn advance(&mut self) -> ([u8; 12], [u8; 8]) {
        let [a, b, c, d, low @ ..] = self.iv;
        let mut nonce = [a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0];
        nonce[4..].copy_from_slice(&(u64::from_be_bytes(low) ^ self.sequence).to_be_bytes());
        let sequence = self.sequence.to_be_bytes();
        self.sequence += 1;
        (nonce, sequence)
    }

    fn open<'a>(&mut self, record: &'a mut [u8]) -> Option<(u8, &'a mut [u8])> {
        let (header, rest) = record.split_first_chunk_mut::<HEADER>()?;
        let (explicit, rest) = rest.split_at_mut_checked(self.explicit_len())?;
        let (text, tag) = rest.split_last_chunk_mut::<TAG>()?;
        let (mut nonce, sequence) = self.advance();
        nonce[12 - explicit.len()..].copy_from_slice(explicit);
        if self.ratchet.is_none() {
            let associated = tls12_associated_data(sequence, header[0], text.len());
            self.aead.open(&nonce, &associated, text, tag)?;
            return Some((header[0], text));
        }
        self.aead.open(&nonce, header, text, tag)?;
        let end = text.iter().rposition(|&byte| byte != 0)?;
        Some((text[end], &mut text[..end]))
    }

    #[inline]
    fn seal(&mut self, out: &mut Vec<u8>, kind: u8, fill: impl FnOnce(&mut Vec<u8>)) {
        let (nonce, sequence) = self.advance();
        let start = out.len();
        out.extend_from_slice(&[0; HEADER]);
        out.extend_from_slice(&nonce[12 - self.explicit_len()..]);
        let text_start = out.len();
        fill(out);
        let is_tls13 = self.ratchet.is_some();
        if is_tls13 {
            out.push(kind);
        }
        let [high, low] = ((out.len() - start - HEADER + TAG) as u16).to_be_bytes();
        let header = [
            if is_tls13 { APPLICATION_DATA } else { kind },
            3,
            3,
            high,
            low,
        ];
        out[start..start + HEADER].copy_from_slice(&header);
        let text = &mut out[text_start..];
        let tag = if is_tls13 {
            self.aead.seal(&nonce, &header, text)
        } else {
            self.aead.seal(
                &nonce,
                &tls12_associated_data(sequence, kind, text.len()),
                text,
            )
        };
        out.extend_from_slice(&tag);
    }
}

fn tls12_associated_data(sequence: [u8; 8], kind: u8, len: usize) -> [u8; 13] {
    let ([a, b, c, d, e, f, g, h], [high, low]) = (sequence, (len as u16).to_be_bytes());
    [a, b, c, d, e, f, g, h, kind, 3, 3, high, low]
}

impl Ratchet {
    /// Finds the secret behind `key`, since the peer may have updated while rustls was in charge.
    fn wind_to(mut self, key: &[u8]) -> Option<Self> {
        for _ in 0..=MAX_EARLY_UPDATES {
            if subtle::ConstantTimeEq::ct_eq(&self.expand(b"key", key.len())?[..], key).into() {
                return Some(self);
            }
            self.turn()?;
        }
        None
    }

    fn turn(&mut self) -> Option<()> {
        self.secret = self.expand(b"traffic upd", self.secret.len())?;
        Some(())
    }

    /// HKDF-Expand-Label with no context (RFC 8446 §7.1).
    fn expand(&self, label: &[u8], len: usize) -> Option<Zeroizing<Vec<u8>>> {
        let mut output = Zeroizing::new(vec![0; len]);
        let lengths = [0, len as u8, 6 + label.len() as u8];
        let expander = self.hkdf.expander_for_okm(&OkmBlock::new(&self.secret));
        expander
            .expand_slice(&[&lengths, b"tls13 ", label, &[0]], &mut output)
            .ok()?;
        Some(output)
    }
}
