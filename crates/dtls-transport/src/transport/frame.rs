//! The frames of a packet. Each has four bits for its kind and twelve for its body's length.

use crate::Error;

const PADDING: u8 = 0;
const NUMBER: u8 = 1;
const ACK: u8 = 2;
const SEGMENT: u8 = 3;
const LAST_SEGMENT: u8 = 4;
const WINDOW: u8 = 5;
const RESET: u8 = 6;

const HEADER_LEN: usize = 2;
pub(crate) const NUMBER_LEN: usize = HEADER_LEN + 4;
/// A segment without its bytes, which is also as long as any frame for one stream.
pub(crate) const SEGMENT_LEN: usize = HEADER_LEN + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    /// The packet's number, which asks for an acknowledgement.
    Number(u32),
    Ack(Ack<'a>),
    Segment(Segment<'a>),
    /// A stream, and the sequence number that its bytes may reach.
    Window(u32, u32),
    Reset(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ack<'a> {
    pub(crate) largest: u32,
    /// In microseconds, since that packet came.
    pub(crate) delay: u16,
    /// From the largest down: how many came, how many did not, how many came, and so on.
    pub(crate) runs: &'a [[u8; 2]],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment<'a> {
    pub(crate) stream: u32,
    pub(crate) sequence: u32,
    pub(crate) bytes: &'a [u8],
    /// The stream ends after them.
    pub(crate) is_last: bool,
}

impl<'a> Frame<'a> {
    /// Takes the next frame off the front of `packet`. Those of unknown kinds are passed over.
    #[inline]
    pub(crate) fn next(packet: &mut &'a [u8]) -> Result<Option<Self>, Error> {
        while let [high, low, rest @ ..] = *packet
            && high >> 4 != PADDING
        {
            let malformed = || Error::Violation("a malformed frame");
            let len = u16::from_be_bytes([high & 15, *low]);
            let body;
            (body, *packet) = rest.split_at_checked(len.into()).ok_or_else(malformed)?;
            if high >> 4 <= RESET {
                return Self::parse(high >> 4, body).map(Some).ok_or_else(malformed);
            }
        }
        Ok(None)
    }

    #[inline]
    fn parse(kind: u8, body: &'a [u8]) -> Option<Self> {
        let (first, rest) = take_u32(body)?;
        Some(match (kind, rest) {
            (NUMBER, []) => Self::Number(first),
            (RESET, []) => Self::Reset(first),
            (WINDOW, [_, _, _, _]) => Self::Window(first, take_u32(rest)?.0),
            (ACK, [high, low, runs @ ..]) if runs.len() % 4 == 2 => Self::Ack(Ack {
                largest: first,
                delay: u16::from_be_bytes([*high, *low]),
                runs: runs.as_chunks().0,
            }),
            (SEGMENT | LAST_SEGMENT, _) => {
                let (sequence, bytes) = take_u32(rest)?;
                Self::Segment(Segment {
                    stream: first,
                    sequence,
                    bytes,
                    is_last: kind == LAST_SEGMENT,
                })
            }
            _ => return None,
        })
    }
}

#[inline]
fn take_u32(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (first, rest) = bytes.split_first_chunk()?;
    Some((u32::from_be_bytes(*first), rest))
}

/// Fills a packet. Whoever adds a frame has made sure of the room.
pub(crate) struct Writer<'a> {
    packet: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(packet: &'a mut [u8]) -> Self {
        Self { packet, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// What is left, besides the place of the packet's number.
    pub(crate) fn room(&self) -> usize {
        self.packet.len().saturating_sub(self.len + NUMBER_LEN)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, frame: Frame<'_>) {
        match frame {
            Frame::Number(number) => self.put(NUMBER, number, [], [&[], &[]]),
            Frame::Reset(stream) => self.put(RESET, stream, [], [&[], &[]]),
            Frame::Window(stream, limit) => {
                self.put(WINDOW, stream, limit.to_be_bytes(), [&[], &[]])
            }
            Frame::Ack(ack) => self.put(
                ACK,
                ack.largest,
                ack.delay.to_be_bytes(),
                [ack.runs.as_flattened(), &[]],
            ),
            Frame::Segment(segment) => self.push_segment(segment, &[]),
        }
    }

    /// For bytes that lie in two pieces.
    #[inline(always)]
    pub(crate) fn push_segment(&mut self, segment: Segment<'_>, more: &[u8]) {
        let kind = if segment.is_last {
            LAST_SEGMENT
        } else {
            SEGMENT
        };
        self.put(
            kind,
            segment.stream,
            segment.sequence.to_be_bytes(),
            [segment.bytes, more],
        );
    }

    pub(crate) fn pad_to(self, len: usize) {
        self.packet[self.len..len].fill(PADDING);
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, kind: u8, first: u32, second: [u8; N], tail: [&[u8]; 2]) {
        let len = 4 + N + tail[0].len() + tail[1].len();
        let header = (u16::from(kind) << 12 | len as u16).to_be_bytes();
        self.append(&header);
        self.append(&first.to_be_bytes());
        self.append(&second);
        if !tail[0].is_empty() {
            self.append(tail[0]);
        }
        if !tail[1].is_empty() {
            self.append(tail[1]);
        }
    }

    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) {
        self.packet[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_have_the_bytes_that_the_specification_gives() {
        let frames = [
            Frame::Ack(Ack {
                largest: 0xFFFF_F009,
                delay: 500,
                runs: &[[0, 3], [0, 1], [0, 6]],
            }),
            Frame::Segment(Segment {
                stream: 2,
                sequence: 0xFFFF_F000,
                bytes: b"hi",
                is_last: true,
            }),
            Frame::Window(3, 0x0001_0000),
            Frame::Reset(5),
            Frame::Number(0xFFFF_F004),
        ];
        let mut packet = [9; 60];
        let mut writer = Writer::new(&mut packet);
        frames.into_iter().for_each(|frame| writer.push(frame));
        writer.pad_to(60);
        let hex: String = packet.iter().map(|byte| format!("{byte:02x}")).collect();
        let expected = "200c fffff009 01f4 0003 0001 0006  400a 00000002 fffff000 6869 \
            5008 00000003 00010000  6004 00000005  1004 fffff004  000000000000000000000000";
        assert_eq!(hex, expected.replace(' ', ""));

        let with_unknown = [&[0xF0, 1, 7], &packet[..]].concat();
        let rest = &mut &with_unknown[..];
        assert!(std::iter::from_fn(|| Frame::next(rest).unwrap()).eq(frames));
        assert!(Frame::next(&mut &packet[..13]).is_err());
    }
}
