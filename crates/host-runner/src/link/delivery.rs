//! A batch for the enclave, put together in the caller's own buffer.

use std::collections::VecDeque;

use host_link::{Batch, ConnId, HEADER_LEN, data_header};

/// Frames go into `buffer`, and what does not fit goes into `spill`.
pub(super) struct Delivery<'a> {
    buffer: &'a mut [u8],
    len: usize,
    spill: &'a mut VecDeque<u8>,
}

impl<'a> Delivery<'a> {
    pub(super) fn new(buffer: &'a mut [u8], spill: &'a mut VecDeque<u8>) -> Self {
        Self {
            buffer,
            len: 0,
            spill,
        }
    }

    /// How much of the buffer is used.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many of a connection's bytes would still fit.
    pub(super) fn room(&self) -> usize {
        (self.buffer.len() - self.len).saturating_sub(HEADER_LEN)
    }

    /// Moves the frames of `messages` here.
    pub(super) fn take_from(&mut self, messages: &mut Batch) {
        let bytes = messages.as_bytes();
        let (fits, rest) = bytes.split_at(bytes.len().min(self.buffer.len() - self.len));
        self.buffer[self.len..][..fits.len()].copy_from_slice(fits);
        self.len += fits.len();
        self.spill.extend(rest);
        messages.clear();
    }

    /// Where the body of the next frame goes. `len` is at most [`Self::room`], and not zero.
    pub(super) fn body(&mut self, len: usize) -> &mut [u8] {
        &mut self.buffer[self.len + HEADER_LEN..][..len]
    }

    /// Makes a frame of the first `len` bytes of [`Self::body`].
    pub(super) fn commit(&mut self, conn: ConnId, len: usize) {
        self.buffer[self.len..][..HEADER_LEN].copy_from_slice(&data_header(conn, len));
        self.len += HEADER_LEN + len;
    }
}
