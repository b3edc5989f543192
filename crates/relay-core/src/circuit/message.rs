//! A view of a relay message inside its cell (tor-spec §6.1), since `tor-cell` boxes each body.

use rand::Rng;
use tor_bytes::Reader;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::chancell::{CELL_DATA_LEN, RawCellBody};
use tor_cell::relaycell::msg::Body;
use tor_cell::relaycell::{RelayCmd, StreamId};

use super::Verdict;
use crate::link::copy_cell;

/// The most that any message can carry.
pub(crate) const DATA_LEN: usize = Format::V0.capacity(true);
pub(super) const V1_DATA_LEN: usize = Format::V1.capacity(true);
/// Padding starts with this many zeros, kept for extensions.
const ZEROS: usize = 4;

/// Where a message's fields lie in its cell. Each cipher has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    V0,
    /// A 16-byte tag comes first, and only some commands have a stream id (proposal 359).
    V1,
}

impl Format {
    /// The longest body.
    pub(crate) const fn capacity(self, has_stream: bool) -> usize {
        CELL_DATA_LEN
            - match self {
                Self::V0 => 11,
                Self::V1 if has_stream => 21,
                Self::V1 => 19,
            }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) command: RelayCmd,
    pub(crate) stream: Option<StreamId>,
    pub(crate) body: &'a [u8],
    /// Whether it came in a RELAY_EARLY cell.
    pub(crate) is_early: bool,
    /// More than 1 for DATA cells whose bodies have been joined.
    pub(crate) cells: u32,
}

impl<'a> Message<'a> {
    #[inline]
    pub(crate) fn parse(format: Format, cell: &'a RawCellBody, is_early: bool) -> Verdict<Self> {
        let number = |at: usize| u16::from_be_bytes([cell[at], cell[at + 1]]);
        let (command, stream, len) = match format {
            Format::V0 => (cell[0].into(), StreamId::new(number(3)), number(9)),
            Format::V1 => {
                let command = RelayCmd::from(cell[16]);
                let stream = match command.accepts_streamid_val(None) {
                    // With an unknown command, there is no telling where the body starts.
                    true if !command.is_recognized() => return Err(DestroyReason::PROTOCOL),
                    true => None,
                    false => Some(StreamId::new(number(19)).ok_or(DestroyReason::PROTOCOL)?),
                };
                (command, stream, number(17))
            }
        };
        let room = &cell[CELL_DATA_LEN - format.capacity(stream.is_some())..];
        let body = room.get(..len.into()).ok_or(DestroyReason::PROTOCOL)?;
        Ok(Self {
            command,
            stream,
            body,
            is_early,
            cells: 1,
        })
    }

    pub(crate) fn decode<M: Body>(&self) -> Verdict<M> {
        M::decode_from_reader(&mut Reader::from_slice(self.body))
            .map_err(|_| DestroyReason::PROTOCOL)
    }
}

/// Writes a message over all of a cell. `fill` writes the body and gives its length.
#[inline]
pub(crate) fn write(
    format: Format,
    cell: &mut RawCellBody,
    command: RelayCmd,
    stream: Option<StreamId>,
    rng: &mut impl Rng,
    fill: impl FnOnce(&mut [u8]) -> usize,
) {
    cell[..CELL_DATA_LEN - Format::V1.capacity(true)].fill(0);
    let (header, room) = cell.split_at_mut(CELL_DATA_LEN - format.capacity(stream.is_some()));
    let len = fill(room);
    write_header(format, header, command, stream, len);
    if let Some(rest @ [_, ..]) = room.get_mut(len..) {
        let (zeros, padding) = rest.split_at_mut(ZEROS.min(rest.len()));
        zeros.fill(0);
        rng.fill_bytes(padding);
    }
}

/// Writes full DATA messages over the first cells, as far as the start of `data` fills them. Takes
/// those bytes, and says how many cells.
#[inline]
pub(crate) fn write_full(
    format: Format,
    cells: &mut [RawCellBody],
    stream: StreamId,
    data: &mut &[u8],
) -> usize {
    fn each<const HEADER: usize, const BODY: usize>(
        header: [u8; HEADER],
        cells: &mut [RawCellBody],
        data: &mut &[u8],
    ) -> usize {
        let bodies = data.as_chunks::<BODY>().0;
        let count = cells.len().min(bodies.len());
        for (cell, body) in cells.iter_mut().zip(bodies) {
            cell[..HEADER].copy_from_slice(&header);
            if let Some(room) = cell.last_chunk_mut() {
                copy_cell(room, body);
            }
        }
        *data = &data[count * BODY..];
        count
    }
    let (command, stream) = (RelayCmd::DATA, Some(stream));
    match format {
        Format::V0 => {
            let mut header = [0; CELL_DATA_LEN - DATA_LEN];
            write_header(format, &mut header, command, stream, DATA_LEN);
            each::<_, DATA_LEN>(header, cells, data)
        }
        Format::V1 => {
            let mut header = [0; CELL_DATA_LEN - V1_DATA_LEN];
            write_header(format, &mut header, command, stream, V1_DATA_LEN);
            each::<_, V1_DATA_LEN>(header, cells, data)
        }
    }
}

/// `header` is all zeros.
#[inline]
fn write_header(
    format: Format,
    header: &mut [u8],
    command: RelayCmd,
    stream: Option<StreamId>,
    len: usize,
) {
    let (command_at, stream_at, len_at) = match format {
        Format::V0 => (0, 3, 9),
        Format::V1 => (16, 19, 17),
    };
    header[command_at] = command.into();
    header[len_at..][..2].copy_from_slice(&(len as u16).to_be_bytes());
    if stream.is_some() {
        header[stream_at..][..2].copy_from_slice(&StreamId::get_or_zero(stream).to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use tor_cell::relaycell::msg::{AnyRelayMsg, Data};
    use tor_cell::relaycell::{AnyRelayMsgOuter, RelayCellFormat, UnparsedRelayMsg};

    use super::*;

    const FORMATS: [(Format, RelayCellFormat); 2] = [
        (Format::V0, RelayCellFormat::V0),
        (Format::V1, RelayCellFormat::V1),
    ];

    #[test]
    fn tor_cell_reads_what_we_write() {
        let mut rng = fastrand::Rng::with_seed(4);
        for (format, theirs) in FORMATS {
            let capacity = format.capacity(true);
            for len in 1..=capacity {
                let (mut cell, mut data) = ([0; CELL_DATA_LEN], vec![0; len]);
                let stream = StreamId::new(rng.u16(1..));
                rng.fill(&mut data);
                write(
                    format,
                    &mut cell,
                    RelayCmd::DATA,
                    stream,
                    &mut rand::rng(),
                    |room| {
                        room[..len].copy_from_slice(&data);
                        len
                    },
                );
                let read = AnyRelayMsgOuter::decode_singleton(theirs, cell.into()).unwrap();
                assert_eq!(read.stream_id(), stream);
                assert!(matches!(read.msg(), AnyRelayMsg::Data(read) if read.as_ref() == data));
                let padding = &cell[CELL_DATA_LEN - capacity + len..];
                assert!(padding.iter().take(ZEROS).all(|&byte| byte == 0));
                if len + ZEROS + 16 <= capacity {
                    assert_ne!(cell[CELL_DATA_LEN - 16..], [0; 16]);
                }
            }
        }
    }

    #[test]
    fn full_cells_are_those_that_would_be_written_one_by_one() {
        let (data, stream) = (
            Vec::from_iter((0..1600).map(|at| (at / 7) as u8)),
            StreamId::new(258),
        );
        for ((format, _), (places, expected)) in FORMATS.into_iter().zip([(5, 3), (2, 2)]) {
            let (mut cells, mut rest) = (vec![[9; _]; places], &data[..]);
            assert_eq!(
                write_full(format, &mut cells, stream.unwrap(), &mut rest),
                expected
            );
            assert_eq!(rest, &data[expected * format.capacity(true)..]);
            for (cell, bytes) in cells[..expected]
                .iter()
                .zip(data.chunks(format.capacity(true)))
            {
                let (mut alone, rng) = ([7; _], &mut rand::rng());
                write(format, &mut alone, RelayCmd::DATA, stream, rng, |room| {
                    room.copy_from_slice(bytes);
                    bytes.len()
                });
                assert_eq!(*cell, alone);
            }
        }
    }

    #[test]
    fn we_read_any_cell_as_tor_cell_does() {
        let mut rng = fastrand::Rng::with_seed(5);
        for (format, theirs) in FORMATS.repeat(5000) {
            let mut cell = [0; CELL_DATA_LEN];
            rng.fill(&mut cell);
            (cell[0], cell[9]) = (RelayCmd::DATA.into(), rng.u8(..3));
            (cell[16], cell[17]) = (cell[0], cell[9]);
            let theirs = UnparsedRelayMsg::from_singleton_body(theirs, cell.into());
            let theirs = theirs.ok().and_then(|theirs| theirs.decode::<Data>().ok());
            let ours = Message::parse(format, &cell, false)
                .ok()
                .filter(|ours| !ours.body.is_empty());
            assert_eq!(
                ours.map(|ours| (ours.stream, ours.body)),
                theirs
                    .as_ref()
                    .map(|theirs| (theirs.stream_id(), theirs.msg().as_ref())),
            );
        }
    }

    #[test]
    fn in_v1_only_stream_commands_have_an_id_and_unknown_ones_are_refused() {
        for (command, expected) in [
            (RelayCmd::SENDME, Some(false)),
            (RelayCmd::PADDING_NEGOTIATE, Some(false)),
            (RelayCmd::XON, Some(true)),
            (200.into(), None),
        ] {
            let mut cell = [0; CELL_DATA_LEN];
            (cell[16], cell[20]) = (command.into(), 1);
            let message = Message::parse(Format::V1, &cell, false).ok();
            assert_eq!(message.map(|message| message.stream.is_some()), expected);
        }
    }
}
