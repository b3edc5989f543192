//! How messages are marked off in a stream: a length of 32 bits, low byte first, then the message
//! in postcard's encoding, and then its payload.

use serde::{Deserialize, Serialize};

const WORD: usize = 4;

/// A length above the reader's limit, after which a stream makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLong(pub usize);

/// Appends a frame.
pub fn put(stream: &mut Vec<u8>, message: &impl Serialize, payload: &[u8]) {
    put_head(stream, message, payload.len());
    stream.extend_from_slice(payload);
}

/// Appends all of a frame but its payload.
pub fn put_head(stream: &mut Vec<u8>, message: &impl Serialize, payload_len: usize) {
    let start = stream.len();
    stream.extend([0; WORD]);
    // Only the writer can make this fail, and a vector does not.
    drop(postcard::to_io(message, &mut *stream));
    let len = u32::try_from(stream.len() - start - WORD + payload_len).unwrap_or(u32::MAX);
    stream[start..start + WORD].copy_from_slice(&len.to_le_bytes());
}

/// How much of the stream its first frame takes, as far as is known yet.
pub fn first_len(stream: &[u8], limit: usize) -> Result<usize, TooLong> {
    match stream
        .first_chunk()
        .map_or(0, |&len| u32::from_le_bytes(len) as usize)
    {
        len if len > limit => Err(TooLong(len)),
        len => Ok(WORD + len),
    }
}

/// The message and the payload of a whole frame.
pub fn decode<'a, T: Deserialize<'a>>(frame: &'a [u8]) -> Option<(T, &'a [u8])> {
    postcard::take_from_bytes(frame.get(WORD..)?).ok()
}

/// The whole frames at the start of a stream that is trusted.
pub fn all(mut stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || stream.split_off(..first_len(stream, usize::MAX).ok()?))
}
