//! A directory response, made a piece at a time, so that no job takes more than milliseconds and
//! no client makes the relay hold more than one piece.

use std::collections::VecDeque;

use bytes::Bytes;
use miniz_oxide::deflate::core::{
    CompressorOxide, TDEFLFlush, compress_to_output, create_comp_flags_from_zip_params,
};
use miniz_oxide::{MZ_ADLER32_INIT, mz_adler32_oxide};

use super::Request;
use super::record::Item;

/// The bytes that one job compresses.
const PIECE: usize = 256 * 1024;
/// The records that are read at once: about a piece's worth of descriptors.
const RECORDS: usize = 64;
const LEVEL: i32 = 3;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x5e];

/// A job for the directory.
pub(crate) enum Task {
    Answer(Box<Request>),
    Continue(Remainder),
}

/// The part of a response that is ready.
#[derive(Default)]
pub(crate) struct Response {
    /// Documents are shared with the directory, not copied.
    parts: VecDeque<Bytes>,
    /// The bytes that belong to this response alone.
    owned: usize,
    pub(super) rest: Option<Remainder>,
    /// The request was a good proof, so its circuit may read a private directory.
    pub(crate) admits: bool,
}

/// The documents that are still to come.
pub(crate) struct Remainder {
    items: VecDeque<Item>,
    /// The checksum of those that have gone, if they are being compressed.
    adler: Option<u32>,
    /// The bytes that were last read from the cache.
    loaded: usize,
}

impl Task {
    pub(crate) fn run(self) -> Response {
        match self {
            Self::Answer(request) => request.answer(),
            Self::Continue(rest) => rest.next_piece(),
        }
    }
}

impl Response {
    /// A body that needs no work.
    pub(super) fn ready(body: Bytes) -> Self {
        Self {
            parts: [body].into(),
            ..Self::default()
        }
    }

    pub(super) fn of(items: Vec<Item>, deflate: bool) -> Self {
        let adler = deflate.then_some(MZ_ADLER32_INIT);
        let response = Remainder {
            items: items.into(),
            adler,
            loaded: 0,
        }
        .next_piece();
        if deflate {
            response.after(Bytes::from_static(&ZLIB_HEADER))
        } else {
            response
        }
    }

    pub(super) fn after(mut self, start: Bytes) -> Self {
        self.parts.push_front(start);
        self
    }

    pub(super) fn is_drained(&self) -> bool {
        self.parts.is_empty()
    }

    /// Moves up to `limit` of the bytes that are ready to `out`.
    pub(crate) fn take(&mut self, mut limit: usize, out: &mut Vec<u8>) {
        while limit > 0
            && let Some(part) = self.parts.front_mut()
        {
            let taken = part.split_to(part.len().min(limit));
            out.extend_from_slice(&taken);
            limit -= taken.len();
            self.parts.pop_front_if(|part| part.is_empty());
        }
    }

    pub(crate) fn footprint(&self) -> usize {
        let rest = self.rest.as_ref().map_or(0, |rest| {
            rest.loaded + rest.items.capacity() * size_of::<Item>()
        });
        self.owned + self.parts.capacity() * size_of::<Bytes>() + rest
    }
}

impl Remainder {
    /// The names of the records that have to be read before the next piece.
    pub(super) fn wanted(&self) -> Vec<Vec<u8>> {
        let name = |item: &Item| match item {
            Item::Outside(kind, id) => Some(kind.name(id)),
            Item::Here(_) => None,
        };
        self.items.iter().take(RECORDS).map_while(name).collect()
    }

    /// Puts the records that were found in the place of those that were wanted.
    pub(super) fn supply(&mut self, records: &[Vec<u8>]) {
        self.items.drain(..self.wanted().len());
        self.loaded = records.iter().map(Vec::len).sum();
        let found = records
            .iter()
            .rev()
            .filter_map(|record| Item::from_record(record));
        found.for_each(|item| self.items.push_front(item));
    }

    fn next_piece(mut self) -> Response {
        let (mut parts, mut room) = (Vec::new(), PIECE);
        while room > 0
            && let Some(Item::Here(text)) = self.items.front_mut()
        {
            let part = text.split_to(text.len().min(room));
            if text.is_empty() {
                self.items.pop_front();
            }
            room -= part.len();
            parts.push(part);
        }
        let (is_last, mut owned) = (self.items.is_empty(), self.loaded);
        if let Some(adler) = &mut self.adler {
            let piece = deflate(&parts.concat(), adler, is_last);
            (owned, parts) = (piece.capacity(), vec![piece.into()]);
        }
        Response {
            parts: parts.into(),
            owned,
            rest: (!is_last).then_some(self),
            admits: false,
        }
    }
}

/// Each piece ends on a byte and refers to no other, so they join into one zlib stream although
/// no compressor is kept between them.
fn deflate(text: &[u8], adler: &mut u32, is_last: bool) -> Vec<u8> {
    let raw = create_comp_flags_from_zip_params(LEVEL, -15, 0);
    let flush = if is_last {
        TDEFLFlush::Finish
    } else {
        TDEFLFlush::Sync
    };
    let mut out = Vec::new();
    compress_to_output(
        &mut Box::new(CompressorOxide::new(raw)),
        text,
        flush,
        |bytes| {
            out.extend_from_slice(bytes);
            true
        },
    );
    *adler = mz_adler32_oxide(*adler, text);
    if is_last {
        out.extend(adler.to_be_bytes());
    }
    out
}
