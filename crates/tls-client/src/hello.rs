//! The ClientHello (RFC 8446 §4.1.2), which a server's callbacks see before the enclave does.

use std::ops::Range;

use tls_link::TLS_1_2;

use crate::records::{self, HANDSHAKE, HEADER_LEN};

/// The most bytes that it may take, and the most records: it is read afresh after each.
const MAX_LEN: usize = 64 << 10;
const MAX_RECORDS: usize = 128;
const CLIENT_HELLO: u8 = 1;

const SERVER_NAME: u16 = 0;
const ALPN: u16 = 16;
const SUPPORTED_VERSIONS: u16 = 43;

/// A ClientHello whose lengths add up. rustls checks the rest.
#[derive(Clone, Debug)]
pub struct Hello {
    body: Vec<u8>,
    suites: Range<usize>,
    extensions: Vec<(u16, Range<usize>)>,
}

/// Why the first bytes are no ClientHello.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadHello {
    /// They are a request in plain HTTP.
    Http,
    /// They are not TLS.
    NotTls,
    /// They are something else in TLS, or are malformed, or take over 64 KiB or 128 records.
    Malformed,
}

impl Hello {
    /// Reads the start of a stream. `None` means that more has to come.
    pub fn read(stream: &[u8]) -> Result<Option<Self>, BadHello> {
        let methods = ["GET ", "POST ", "HEAD ", "PUT "];
        if methods
            .iter()
            .any(|method| stream.starts_with(method.as_bytes()))
        {
            return Err(BadHello::Http);
        }
        let (mut rest, mut message) = (stream, Vec::new());
        for _ in 0..MAX_RECORDS {
            let Some(len) = records::first_len(rest).map_err(|_| BadHello::NotTls)? else {
                return Ok(None);
            };
            if rest[0] != HANDSHAKE
                || len == HEADER_LEN
                || stream.len() - rest.len() + len > MAX_LEN
            {
                return Err(BadHello::Malformed);
            }
            let Some(fragment) = rest.get(HEADER_LEN..len) else {
                return Ok(None);
            };
            message.extend_from_slice(fragment);
            rest = &rest[len..];
            let (&[CLIENT_HELLO], mut after) = message.split_at(1) else {
                return Err(BadHello::Malformed);
            };
            if let Some(body) = vector(&mut after, 3) {
                return Self::parse(body).map(Some).ok_or(BadHello::Malformed);
            }
        }
        Err(BadHello::Malformed)
    }

    fn parse(body: &[u8]) -> Option<Self> {
        // Where a part lies, given what follows it.
        let place = |part: &[u8], rest: &[u8]| {
            let end = body.len() - rest.len();
            end - part.len()..end
        };
        let mut rest = body.get(2 + 32..)?;
        vector(&mut rest, 1)?;
        let suites = vector(&mut rest, 2)?;
        let suites = place(suites, rest);
        vector(&mut rest, 1)?;
        if !rest.is_empty() {
            rest = only(rest, 2)?;
        }
        let mut extensions = Vec::new();
        while let Some((kind, after)) = rest.split_first_chunk() {
            rest = after;
            let data = vector(&mut rest, 2)?;
            extensions.push((u16::from_be_bytes(*kind), place(data, rest)));
        }
        let hello = Self {
            body: body.into(),
            suites,
            extensions,
        };
        let is_sound = rest.is_empty()
            && hello.extension(SERVER_NAME).is_some() == hello.server_name().is_some()
            && hello.extension(ALPN).is_some() == hello.protocols().is_some();
        is_sound.then_some(hello)
    }

    /// The data of the first extension of this type.
    pub fn extension(&self, kind: u16) -> Option<&[u8]> {
        let (_, place) = self.extensions.iter().find(|(other, _)| *other == kind)?;
        Some(&self.body[place.clone()])
    }

    /// Two bytes for each.
    pub fn raw_suites(&self) -> &[u8] {
        &self.body[self.suites.clone()]
    }

    /// Whether this suite is offered.
    pub fn has_suite(&self, number: u16) -> bool {
        pairs(self.raw_suites()).contains(&number)
    }

    /// The contents of an extension that lists groups or signature schemes.
    pub fn numbers(&self, kind: u16) -> Vec<u16> {
        let list = self.extension(kind).and_then(|data| only(data, 2));
        pairs(list.unwrap_or_default())
    }

    /// The versions that are offered. Of those before TLS 1.3, only the highest may be named.
    pub fn versions(&self) -> Vec<u16> {
        match self.extension(SUPPORTED_VERSIONS) {
            Some(data) => pairs(only(data, 1).unwrap_or_default()),
            None => vec![u16::from_be_bytes([self.body[0], self.body[1]]).min(TLS_1_2)],
        }
    }

    /// The name in SNI, which is printable ASCII.
    pub fn server_name(&self) -> Option<&[u8]> {
        let entry = only(self.extension(SERVER_NAME)?, 2)?.strip_prefix(&[0])?;
        only(entry, 2).filter(|name| name.len() < 256 && name.iter().all(u8::is_ascii_graphic))
    }

    /// The list for ALPN, which [`strings`] takes.
    pub fn protocols(&self) -> Option<&[u8]> {
        only(self.extension(ALPN)?, 2).filter(|list| !list.is_empty() && strings(list).is_some())
    }
}

/// Splits a list in which each string has its length in a byte before it, and none is empty.
pub fn strings(mut list: &[u8]) -> Option<Vec<&[u8]>> {
    let mut found = Vec::new();
    while !list.is_empty() {
        found.push(vector(&mut list, 1).filter(|string| !string.is_empty())?);
    }
    Some(found)
}

/// Takes off a vector whose length has `width` bytes.
fn vector<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let len = bytes.split_off(..width)?.iter();
    bytes.split_off(..len.fold(0, |len, &byte| len << 8 | usize::from(byte)))
}

/// A vector with nothing after it.
fn only(mut bytes: &[u8], width: usize) -> Option<&[u8]> {
    vector(&mut bytes, width).filter(|_| bytes.is_empty())
}

fn pairs(bytes: &[u8]) -> Vec<u16> {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u16::from_be_bytes)
        .collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A ClientHello, in records with this much of it each.
    pub(crate) fn records(fragment: usize) -> Vec<u8> {
        let extensions: &[&[u8]] = &[
            b"\0\0\0\x0b\0\x09\0\0\x06a.test",
            b"\0\x10\0\x05\0\x03\x02h2",
            b"\0\x2b\0\x03\x02\x03\x04",
            b"\0\x0a\0\x04\0\x02\0\x1d",
        ];
        let extensions = extensions.concat();
        let start = b"\0\0\x02\x13\x01\x01\0\0";
        let body = [&[3; 34][..], start, &[extensions.len() as u8], &extensions].concat();
        let message = [&[1, 0, 0, body.len() as u8], &body[..]].concat();
        let record = |part: &[u8]| [&[22, 3, 1, 0, part.len() as u8], part].concat();
        message.chunks(fragment).flat_map(record).collect()
    }

    #[test]
    fn a_hello_is_read_however_it_is_split() {
        for fragment in [1, 3, 200] {
            let stream = records(fragment);
            assert!((0..stream.len()).all(|len| matches!(Hello::read(&stream[..len]), Ok(None))));
            let hello = Hello::read(&stream).unwrap().unwrap();
            assert_eq!(hello.server_name(), Some(&b"a.test"[..]));
            assert_eq!(strings(hello.protocols().unwrap()).unwrap(), [b"h2"]);
            assert_eq!(
                (hello.versions(), hello.numbers(10)),
                (vec![0x0304], vec![29])
            );
            assert!(hello.has_suite(0x1301) && !hello.has_suite(0x1302));
        }
    }

    #[test]
    fn what_is_no_hello_is_named() {
        let fault = |stream: &[u8]| Hello::read(stream).unwrap_err();
        assert_eq!(fault(b"GET / HTTP/1.1"), BadHello::Http);
        assert_eq!(fault(b"SSH-2.0-"), BadHello::NotTls);
        let mut with_newline = records(200);
        let dot = with_newline.iter().position(|&byte| byte == b'.').unwrap();
        with_newline[dot] = b'\n';
        assert_eq!(fault(&with_newline), BadHello::Malformed);
        let endless = [&[22, 3, 1, 0x40, 0, 1][..], &[0xff; 0x3fff]]
            .concat()
            .repeat(4);
        assert_eq!(fault(&endless), BadHello::Malformed);
    }
}
