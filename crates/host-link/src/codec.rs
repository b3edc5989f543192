//! Frames to bytes and back.

use std::io::{self, Read, Write};
use std::num::NonZeroU64;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ConnId;

/// The length of a frame's header.
pub const HEADER_LEN: usize = 12;

/// The longest body of a frame: room for a consensus several times today's size.
pub const MAX_BODY: usize = 16 << 20;

/// The room that a buffer keeps between batches. It grows only for a longer frame.
const USUAL_CAPACITY: usize = 256 * 1024;

/// A way in which the other side broke the format. The link cannot be used afterwards.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A header announces more than [`MAX_BODY`].
    #[error("a frame of {0} bytes is over the limit of {MAX_BODY}")]
    TooLong(usize),
    /// A message is of no known kind, is cut short, has too long a list, or has bytes left over.
    #[error("a message is malformed")]
    Malformed,
}

/// One decoded frame. Bytes are lent mutably so that they can be decrypted where they lie.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a, M> {
    /// Bytes of a connection.
    Data(ConnId, &'a mut [u8]),
    /// Anything else.
    Message(M),
}

/// The header for `len` bytes of `conn`, for a sender that fills a buffer of its own.
pub fn data_header(conn: ConnId, len: usize) -> [u8; HEADER_LEN] {
    header(conn.0.get(), len)
}

fn header(conn: u64, len: usize) -> [u8; HEADER_LEN] {
    // An absurd length saturates, so that the receiver refuses it instead of losing its place.
    let len = u32::try_from(len).unwrap_or(u32::MAX);
    let mut header = [0; HEADER_LEN];
    header[..4].copy_from_slice(&len.to_le_bytes());
    header[4..].copy_from_slice(&conn.to_le_bytes());
    header
}

/// Frames that wait to cross together.
#[derive(Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
}

impl Batch {
    /// Adds a message.
    pub fn message(&mut self, message: &impl Serialize) {
        let start = self.open_frame();
        // Only the writer can make this fail, and a vector does not.
        let _ = postcard::to_io(message, &mut self.bytes);
        self.close_frame(start, 0);
    }

    /// Adds bytes of a connection.
    pub fn data(&mut self, conn: ConnId, bytes: &[u8]) {
        self.data_with(|out| {
            out.extend_from_slice(bytes);
            Some(conn)
        });
    }

    /// Lets `fill` append a connection's bytes straight to the batch, and name the connection.
    /// Returns false, having added nothing, if it names none.
    pub fn data_with(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> Option<ConnId>) -> bool {
        let start = self.open_frame();
        let conn = fill(&mut self.bytes);
        match conn {
            Some(conn) => self.close_frame(start, conn.0.get()),
            None => self.bytes.truncate(start),
        }
        conn.is_some()
    }

    /// The encoded frames.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the batch is large enough that a longer one would save nothing.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= USUAL_CAPACITY
    }

    /// Forgets the frames.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * USUAL_CAPACITY);
    }

    /// Writes the frames, if there are any, and forgets them.
    pub fn send(&mut self, link: &mut (impl Write + ?Sized)) -> io::Result<()> {
        link.write_all(&self.bytes)?;
        self.clear();
        Ok(())
    }

    fn open_frame(&mut self) -> usize {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; HEADER_LEN]);
        start
    }

    fn close_frame(&mut self, start: usize, conn: u64) {
        let len = self.bytes.len() - start - HEADER_LEN;
        self.bytes[start..start + HEADER_LEN].copy_from_slice(&header(conn, len));
    }
}

/// Cuts a byte stream into frames. It holds one read's worth, or one frame if that is longer.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read and not yet decoded.
    start: usize,
    end: usize,
}

impl Decoder {
    /// Reads once from `link`. Call [`Decoder::next_frame`] until it has none before reading again.
    /// The end of the stream is an error, since a link outlives its users.
    pub fn read_from(&mut self, link: &mut (impl Read + ?Sized)) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        let wanted = (self.end + USUAL_CAPACITY / 2).max(USUAL_CAPACITY);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        } else if self.end == 0 && self.buffer.len() > 2 * USUAL_CAPACITY {
            self.buffer = vec![0; USUAL_CAPACITY];
        }
        let room = &mut self.buffer[self.end..];
        match link.read(room)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            read if read > room.len() => Err(io::ErrorKind::InvalidData.into()),
            read => {
                self.end += read;
                Ok(())
            }
        }
    }

    /// The next frame, if all of it has been read.
    pub fn next_frame<M: DeserializeOwned>(&mut self) -> Result<Option<Frame<'_, M>>, Error> {
        let Some((frame, len)) = Frame::parse(&mut self.buffer[self.start..self.end])? else {
            return Ok(None);
        };
        self.start += len;
        Ok(Some(frame))
    }
}

impl<'a, M: DeserializeOwned> Frame<'a, M> {
    /// The frame at the start of `bytes` and its length, if all of it is there.
    fn parse(bytes: &'a mut [u8]) -> Result<Option<(Self, usize)>, Error> {
        let Some((&mut [a, b, c, d, ref conn @ ..], rest)) =
            bytes.split_first_chunk_mut::<HEADER_LEN>()
        else {
            return Ok(None);
        };
        let len = u32::from_le_bytes([a, b, c, d]) as usize;
        if len > MAX_BODY {
            return Err(Error::TooLong(len));
        }
        let Some(body) = rest.get_mut(..len) else {
            return Ok(None);
        };
        let frame = match NonZeroU64::new(u64::from_le_bytes(*conn)) {
            Some(conn) => Self::Data(ConnId(conn), body),
            None => match postcard::take_from_bytes(body) {
                Ok((message, [])) => Self::Message(message),
                _ => return Err(Error::Malformed),
            },
        };
        Ok(Some((frame, HEADER_LEN + len)))
    }
}
