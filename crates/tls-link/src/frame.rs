//! How messages are marked off in a stream.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The longest message.
pub const MAX_LEN: usize = 256 << 10;

const WORD: usize = 4;

/// A length above [`MAX_LEN`], after which a stream makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLong(pub usize);

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a message of {} bytes is over {MAX_LEN}", self.0)
    }
}

impl std::error::Error for TooLong {}

/// A frame at the start of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Whose it is, if it is tagged.
    pub client: u32,
    /// An empty one tells the enclave that the client has gone.
    pub message: &'a [u8],
    /// How much of the stream it takes.
    pub len: usize,
}

/// The first frame on a client's socket, if all of it has come.
pub fn first(stream: &[u8]) -> Result<Option<Frame<'_>>, TooLong> {
    split(stream, WORD)
}

/// The same on a link to the enclave.
pub fn first_tagged(stream: &[u8]) -> Result<Option<Frame<'_>>, TooLong> {
    split(stream, 2 * WORD)
}

fn split(stream: &[u8], head_len: usize) -> Result<Option<Frame<'_>>, TooLong> {
    let Some((head, rest)) = stream.split_at_checked(head_len) else {
        return Ok(None);
    };
    let mut words = head.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let len = words.next().unwrap_or(0) as usize;
    if len > MAX_LEN {
        return Err(TooLong(len));
    }
    Ok(rest.get(..len).map(|message| Frame {
        client: words.next().unwrap_or(0),
        message,
        len: head_len + len,
    }))
}

/// Appends a message, with the client's number if it is for a link to the enclave.
pub fn put(stream: &mut Vec<u8>, client: Option<u32>, message: &impl Serialize) {
    // Only the writer can make this fail, and a vector does not.
    enclose(stream, client, |to| drop(postcard::to_io(message, to)));
}

/// As [`put`], for one that is encoded already.
pub fn put_encoded(stream: &mut Vec<u8>, client: Option<u32>, message: &[u8]) {
    enclose(stream, client, |to| to.extend_from_slice(message));
}

fn enclose(stream: &mut Vec<u8>, client: Option<u32>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = stream.len();
    stream.extend([0; WORD]);
    stream.extend(client.into_iter().flat_map(u32::to_le_bytes));
    let body = stream.len();
    write(stream);
    let len = u32::try_from(stream.len() - body).unwrap_or(u32::MAX);
    stream[start..start + WORD].copy_from_slice(&len.to_le_bytes());
}

/// `None` unless the bytes are exactly one such message.
pub fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(message).ok()?;
    rest.is_empty().then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Blob;

    #[test]
    fn a_frame_is_given_only_when_it_is_whole() {
        let mut stream = Vec::new();
        put(&mut stream, Some(7), &Blob(b"hello"));
        for len in 0..stream.len() {
            assert_eq!(first_tagged(&stream[..len]), Ok(None));
        }
        let len = stream.len();
        stream.extend(b"next");
        let frame = first_tagged(&stream).unwrap().unwrap();
        assert_eq!((frame.client, frame.len), (7, len));
        assert_eq!(decode(frame.message), Some(Blob(b"hello")));
        assert_eq!(decode::<Blob>(&stream[8..]), None);
    }

    #[test]
    fn a_long_frame_is_refused_by_its_head() {
        assert_eq!(first(&(MAX_LEN as u32).to_le_bytes()), Ok(None));
        let head = (MAX_LEN as u32 + 1).to_le_bytes();
        assert_eq!(first(&head), Err(TooLong(MAX_LEN + 1)));
    }
}
