//! Joins the DATA messages that follow each other on one stream, which then gets them in one piece.

use tor_cell::chancell::RawCellBody;
use tor_cell::relaycell::{RelayCmd, StreamId};

use super::message::{DATA_LEN, Format, Message, V1_DATA_LEN};
use crate::link::copy_cell;

#[derive(Default)]
pub(crate) struct Joined {
    stream: Option<StreamId>,
    cells: u32,
    len: usize,
    /// Its length only grows.
    bytes: Vec<u8>,
}

impl Joined {
    /// Starts afresh with a DATA message, and makes room for so many `more`.
    #[inline]
    pub(crate) fn start(&mut self, first: Message<'_>, more: usize) {
        (self.stream, self.cells, self.len) = (first.stream, 1, first.body.len());
        let room = self.bytes.len().max((1 + more) * DATA_LEN);
        self.bytes.resize(room, 0);
        self.bytes[..self.len].copy_from_slice(first.body);
    }

    /// Says whether the cell is a full DATA message of the same stream, and has been added.
    #[inline(always)]
    pub(super) fn add_if_full(&mut self, format: Format, cell: &RawCellBody) -> bool {
        let ([a, b], command) = (
            StreamId::get_or_zero(self.stream).to_be_bytes(),
            RelayCmd::DATA.into(),
        );
        match format {
            Format::V0 => {
                let [high, low] = (DATA_LEN as u16).to_be_bytes();
                [cell[0], cell[3], cell[4], cell[9], cell[10]] == [command, a, b, high, low]
                    && self.add::<DATA_LEN>(cell).is_some()
            }
            Format::V1 => {
                let [high, low] = (V1_DATA_LEN as u16).to_be_bytes();
                cell[16..21] == [command, high, low, a, b]
                    && self.add::<V1_DATA_LEN>(cell).is_some()
            }
        }
    }

    #[inline(always)]
    fn add<const N: usize>(&mut self, cell: &RawCellBody) -> Option<()> {
        let room = self.bytes.get_mut(self.len..)?.first_chunk_mut::<N>()?;
        copy_cell(room, cell.last_chunk()?);
        (self.cells, self.len) = (self.cells + 1, self.len + N);
        Some(())
    }

    #[inline]
    pub(crate) fn message(&self) -> Message<'_> {
        Message {
            command: RelayCmd::DATA,
            stream: self.stream,
            body: &self.bytes[..self.len],
            is_early: false,
            cells: self.cells,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::write_full;
    use super::*;

    #[test]
    fn a_cell_is_added_only_if_it_parses_as_full_data_of_the_stream() {
        let (stream, bytes) = (StreamId::new(258).unwrap(), [7; DATA_LEN]);
        for format in [Format::V0, Format::V1] {
            let mut full = [[0; _]];
            write_full(format, &mut full, stream, &mut &bytes[..]);
            let first = Message::parse(format, &full[0], false).unwrap();
            for bit in 0..8 * 24 {
                let (mut cell, mut joined) = (full[0], Joined::default());
                cell[bit / 8] ^= 1 << (bit % 8);
                let next = Message::parse(format, &cell, false).ok().filter(|next| {
                    let shape = |it: &Message<'_>| (it.command, it.stream, it.body.len());
                    shape(next) == shape(&first)
                });
                joined.start(first, 1);
                assert_eq!(joined.add_if_full(format, &cell), next.is_some());
                let (all, more) = (joined.message(), next.map_or(&[][..], |next| next.body));
                assert_eq!(all.body, [first.body, more].concat());
                assert_eq!(all.cells, 1 + u32::from(next.is_some()));
            }
        }
    }
}
