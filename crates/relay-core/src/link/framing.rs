//! Cuts a stream of bytes into records or cells without moving them.

use tor_cell::chancell::{CELL_DATA_LEN, ChanCmd, ChanMsg, RawCellBody};

use super::LinkError;

/// The length of a fixed-length cell in link protocols 4 and 5.
pub(crate) const CELL_LEN: usize = 5 + CELL_DATA_LEN;

pub(crate) type RawCell = [u8; CELL_LEN];

/// Copies a cell or its body, in pieces so small that the compiler calls no function for them.
#[inline(always)]
pub(crate) fn copy_cell<const N: usize>(to: &mut [u8; N], from: &[u8; N]) {
    const PIECE: usize = 128;
    for at in (0..N.div_ceil(PIECE)).map(|piece| (piece * PIECE).min(N - PIECE)) {
        to[at..at + PIECE].copy_from_slice(&from[at..at + PIECE]);
    }
}

/// Joins the one item that is split between two deliveries. All others are used in place.
#[derive(Default)]
pub(super) struct Reassembler {
    partial: Vec<u8>,
}

impl Reassembler {
    /// Calls `each` on every whole item. `measure` gives an item's length from its first bytes,
    /// or, if those are too few, a larger number of bytes that it has to see.
    #[inline]
    pub(super) fn feed(
        &mut self,
        mut input: &mut [u8],
        measure: impl Fn(&[u8]) -> Result<usize, LinkError>,
        mut each: impl FnMut(&mut [u8]) -> Result<(), LinkError>,
    ) -> Result<(), LinkError> {
        while !self.partial.is_empty() {
            let missing = measure(&self.partial)? - self.partial.len();
            if missing == 0 {
                each(&mut self.partial)?;
                self.partial.clear();
            } else if input.is_empty() {
                return Ok(());
            } else {
                let (head, rest) = input.split_at_mut(missing.min(input.len()));
                self.partial.reserve_exact(missing);
                self.partial.extend_from_slice(head);
                input = rest;
            }
        }
        loop {
            let len = measure(input)?;
            if len > input.len() {
                // Thousands of quiet channels should not each keep room for a record.
                if input.is_empty() && self.partial.capacity() > 2 * CELL_LEN {
                    self.partial = Vec::new();
                }
                self.partial.extend_from_slice(input);
                return Ok(());
            }
            let (item, rest) = input.split_at_mut(len);
            each(item)?;
            input = rest;
        }
    }

    pub(super) fn held(&self) -> usize {
        self.partial.capacity()
    }

    /// Frees the buffer unless it is in use.
    pub(super) fn trim(&mut self) {
        self.partial.shrink_to_fit();
    }
}

/// A fixed-length cell, borrowed from the record that it came in.
pub(crate) struct Cell<'a> {
    pub(crate) circuit_id: u32,
    pub(crate) command: ChanCmd,
    pub(crate) body: &'a mut RawCellBody,
}

impl<'a> From<&'a mut RawCell> for Cell<'a> {
    #[inline]
    fn from([a, b, c, d, command, body @ ..]: &'a mut RawCell) -> Self {
        Self {
            circuit_id: u32::from_be_bytes([*a, *b, *c, *d]),
            command: (*command).into(),
            body,
        }
    }
}

/// Reads the cells of an open channel.
#[derive(Default)]
pub(crate) struct CellReader {
    cells: Reassembler,
    /// What is left of a variable-length cell. After the handshake none means anything, so
    /// they are passed over and never held.
    skip: usize,
}

impl CellReader {
    #[inline]
    pub(crate) fn feed(
        &mut self,
        mut input: &mut [u8],
        mut each: impl FnMut(Cell<'_>) -> Result<(), LinkError>,
    ) -> Result<(), LinkError> {
        loop {
            let skipped = self.skip.min(input.len());
            self.skip -= skipped;
            input = &mut input[skipped..];
            if self.cells.partial.is_empty() {
                let mut whole = 0;
                for cell in input.as_chunks_mut().0.iter_mut().map(Cell::from) {
                    if cell.command.is_var_cell() {
                        break;
                    }
                    each(cell)?;
                    whole += CELL_LEN;
                }
                input = &mut input[whole..];
            }
            if input.is_empty() {
                return Ok(());
            }
            // One item at a time, since an item can change what follows it.
            let held = self.cells.partial.len();
            let needed = item_len(if held > 0 { &self.cells.partial } else { input });
            let (piece, rest) = input.split_at_mut((needed - held).min(input.len()));
            input = rest;
            let skip = &mut self.skip;
            self.cells.feed(
                piece,
                |bytes| Ok(item_len(bytes)),
                |item| match item {
                    [_, _, _, _, command, high, low] => {
                        *skip = u16::from_be_bytes([*high, *low]).into();
                        match ChanCmd::from(*command) {
                            command @ (ChanCmd::CERTS
                            | ChanCmd::AUTH_CHALLENGE
                            | ChanCmd::AUTHENTICATE) => Err(LinkError::Unexpected(command)),
                            _ => Ok(()),
                        }
                    }
                    _ => match <&mut RawCell>::try_from(item) {
                        Ok(cell) => each(cell.into()),
                        Err(_) => Err(LinkError::BadRecord),
                    },
                },
            )?;
        }
    }
}

/// The length of a fixed-length cell, or of the header of a variable-length one.
#[inline]
fn item_len(bytes: &[u8]) -> usize {
    match bytes.get(4) {
        Some(&command) if !ChanCmd::from(command).is_var_cell() => CELL_LEN,
        _ => 7,
    }
}

/// The body of a fixed-length cell, or `None` if the message does not fit.
pub(crate) fn encode_fixed(message: impl ChanMsg) -> Option<RawCellBody> {
    let mut bytes = Vec::with_capacity(CELL_DATA_LEN);
    message.encode_onto(&mut bytes).ok()?;
    let mut body = [0; CELL_DATA_LEN];
    body.get_mut(..bytes.len())?.copy_from_slice(&bytes);
    Some(body)
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use tor_cell::chancell::codec::ChannelCodec;
    use tor_cell::chancell::msg::{AnyChanMsg, Relay, Vpadding};
    use tor_cell::chancell::{AnyChanCell, CircId};

    use super::*;

    #[test]
    fn cells_match_tor_cell_however_the_stream_is_cut() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let (mut wire, mut sent) = (BytesMut::new(), Vec::new());
            for _ in 0..rng.usize(1..12) {
                let (id, mut body) = (rng.u32(1..), [0; CELL_DATA_LEN]);
                rng.fill(&mut body);
                let cell = if rng.bool() {
                    sent.push((id, body));
                    AnyChanCell::new(CircId::new(id), Relay::from_raw(body).into())
                } else {
                    let len = if rng.bool() { 0 } else { rng.u16(..2000) };
                    AnyChanCell::new(None, AnyChanMsg::Vpadding(Vpadding::new(len)))
                };
                ChannelCodec::new(4).write_cell(cell, &mut wire).unwrap();
            }
            let (mut reader, mut read) = (CellReader::default(), Vec::new());
            let longest = rng.choice([3, 600, 9000]).unwrap();
            while !wire.is_empty() {
                let mut piece = wire.split_to(rng.usize(..=longest.min(wire.len())));
                let each = |cell: Cell<'_>| {
                    assert_eq!(cell.command, ChanCmd::RELAY);
                    read.push((cell.circuit_id, *cell.body));
                    Ok(())
                };
                reader.feed(&mut piece, each).unwrap();
            }
            assert_eq!(read, sent);
        }
    }
}
