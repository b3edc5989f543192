//! Takes the enclave's byte stream apart without copying connections' bytes.

use std::num::NonZeroU64;

use host_link::{ConnId, DATAGRAMS, Decoder, Frame, HEADER_LEN, ToHost};

use crate::error::Error;

/// A whole message, or as much of a connection's frame as has come.
pub(super) enum Piece<'a> {
    Data(ConnId, &'a [u8]),
    /// Part of a frame of datagrams, and whether that ends here.
    Datagrams(&'a [u8], bool),
    Message(ToHost),
}

/// Remembers its place between writes, which may end anywhere.
#[derive(Default)]
pub(super) struct Splitter {
    header: [u8; HEADER_LEN],
    header_len: usize,
    /// Whose the current body is. A message's is nobody's.
    conn: Option<ConnId>,
    body_left: usize,
    /// Is given the frames that are messages, and no others.
    messages: Decoder,
}

impl Splitter {
    /// Takes the next piece off the front of `bytes`. With `None`, all of them are used up.
    pub(super) fn next<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Piece<'a>>, Error> {
        while !bytes.is_empty() {
            let message = if self.body_left == 0 {
                self.take_header(bytes)?
            } else {
                let body = take(bytes, self.body_left);
                self.body_left -= body.len();
                match self.conn {
                    Some(DATAGRAMS) => {
                        return Ok(Some(Piece::Datagrams(body, self.body_left == 0)));
                    }
                    Some(conn) => return Ok(Some(Piece::Data(conn, body))),
                    None => self.decode(body)?,
                }
            };
            if let Some(message) = message {
                return Ok(Some(Piece::Message(message)));
            }
        }
        Ok(None)
    }

    fn take_header(&mut self, bytes: &mut &[u8]) -> Result<Option<ToHost>, Error> {
        let part = take(bytes, HEADER_LEN - self.header_len);
        self.header[self.header_len..][..part.len()].copy_from_slice(part);
        self.header_len = (self.header_len + part.len()) % HEADER_LEN;
        if self.header_len != 0 {
            return Ok(None);
        }
        let header @ [a, b, c, d, conn @ ..] = self.header;
        self.body_left = u32::from_le_bytes([a, b, c, d]) as usize;
        self.conn = NonZeroU64::new(u64::from_le_bytes(conn)).map(ConnId);
        match self.conn {
            Some(_) => Ok(None),
            None => self.decode(&header),
        }
    }

    /// `part` never reaches beyond the end of one message.
    fn decode(&mut self, mut part: &[u8]) -> Result<Option<ToHost>, Error> {
        while !part.is_empty() {
            self.messages
                .read_from(&mut part)
                .map_err(Error::broken_link)?;
        }
        match self.messages.next_frame().map_err(Error::broken_link)? {
            Some(Frame::Message(message)) => Ok(Some(message)),
            Some(Frame::Data(..)) | None => Ok(None),
        }
    }
}

fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (taken, rest) = bytes.split_at(most.min(bytes.len()));
    *bytes = rest;
    taken
}
