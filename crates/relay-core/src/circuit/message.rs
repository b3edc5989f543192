//! A view of a relay message inside its cell (tor-spec §6.1), since `tor-cell` boxes each body.

use rand::Rng;
use tor_bytes::Reader;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::chancell::{CELL_DATA_LEN, RawCellBody};
use tor_cell::relaycell::msg::Body;
use tor_cell::relaycell::{RelayCmd, StreamId};

use super::Verdict;

const HEADER: usize = 11;
/// The most that one message can carry.
pub(crate) const DATA_LEN: usize = CELL_DATA_LEN - HEADER;
/// Padding starts with this many zeros, kept for extensions.
const ZEROS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) command: RelayCmd,
    pub(crate) stream: Option<StreamId>,
    pub(crate) body: &'a [u8],
    /// Whether it came in a RELAY_EARLY cell.
    pub(crate) is_early: bool,
}

impl<'a> Message<'a> {
    #[inline]
    pub(crate) fn parse(cell: &'a RawCellBody, is_early: bool) -> Verdict<Self> {
        let [command, _, _, s0, s1, _, _, _, _, l0, l1, rest @ ..] = cell;
        let len = usize::from(u16::from_be_bytes([*l0, *l1]));
        Ok(Self {
            command: (*command).into(),
            stream: StreamId::new(u16::from_be_bytes([*s0, *s1])),
            body: rest.get(..len).ok_or(DestroyReason::PROTOCOL)?,
            is_early,
        })
    }

    pub(crate) fn decode<M: Body>(&self) -> Verdict<M> {
        M::decode_from_reader(&mut Reader::from_slice(self.body))
            .map_err(|_| DestroyReason::PROTOCOL)
    }
}

/// Writes a message into a zeroed cell. `fill` writes the body and gives its length.
#[inline]
pub(crate) fn write(
    cell: &mut RawCellBody,
    command: RelayCmd,
    stream: Option<StreamId>,
    rng: &mut impl Rng,
    fill: impl FnOnce(&mut [u8]) -> usize,
) {
    let [kind, _, _, s0, s1, _, _, _, _, l0, l1, rest @ ..] = cell;
    let len = fill(rest);
    *kind = command.into();
    [*s0, *s1] = StreamId::get_or_zero(stream).to_be_bytes();
    [*l0, *l1] = (len as u16).to_be_bytes();
    if let Some(padding) = rest.get_mut(len + ZEROS..) {
        rng.fill_bytes(padding);
    }
}

#[cfg(test)]
mod tests {
    use tor_cell::relaycell::msg::{AnyRelayMsg, Data};
    use tor_cell::relaycell::{AnyRelayMsgOuter, RelayCellFormat, UnparsedRelayMsg};

    use super::*;

    #[test]
    fn tor_cell_reads_what_we_write() {
        let mut rng = fastrand::Rng::with_seed(4);
        for len in 1..=DATA_LEN {
            let (mut cell, mut data) = ([0; CELL_DATA_LEN], vec![0; len]);
            let stream = StreamId::new(rng.u16(1..));
            rng.fill(&mut data);
            write(
                &mut cell,
                RelayCmd::DATA,
                stream,
                &mut rand::rng(),
                |room| {
                    room[..len].copy_from_slice(&data);
                    len
                },
            );
            let read =
                AnyRelayMsgOuter::decode_singleton(RelayCellFormat::V0, cell.into()).unwrap();
            assert_eq!(read.stream_id(), stream);
            assert!(matches!(read.msg(), AnyRelayMsg::Data(read) if read.as_ref() == data));
            assert!(
                cell[HEADER + len..]
                    .iter()
                    .take(ZEROS)
                    .all(|&byte| byte == 0)
            );
            if len + ZEROS + 16 <= DATA_LEN {
                assert_ne!(cell[CELL_DATA_LEN - 16..], [0; 16]);
            }
        }
    }

    #[test]
    fn we_read_any_cell_as_tor_cell_does() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let mut cell = [0; CELL_DATA_LEN];
            rng.fill(&mut cell);
            (cell[0], cell[9]) = (RelayCmd::DATA.into(), rng.u8(..3));
            let theirs = UnparsedRelayMsg::from_singleton_body(RelayCellFormat::V0, cell.into());
            let theirs = theirs.unwrap().decode::<Data>().ok();
            let ours = Message::parse(&cell, false)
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
}
