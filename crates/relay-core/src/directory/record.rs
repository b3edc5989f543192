//! The records of the cache, which lives outside the enclave. `docs/storage.md` has the format.

use bytes::Bytes;

use super::{DocumentId, Flavor};

/// The first byte of a record and of its name. The second is its [`Kind`].
const VERSION: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Certificate,
    Consensus(Flavor),
    Descriptor(Flavor),
    /// A consensus that is kept to make diffs from.
    Base(Flavor),
    Diff,
}

/// A document to serve.
#[derive(Clone)]
pub(super) enum Item {
    Here(Bytes),
    /// It is large or seldom asked for, and is read from the cache when it is.
    Outside(Kind, DocumentId),
}

/// A record's name, with what to store under it, or `None` to remove it.
pub(super) type Change = (Vec<u8>, Option<Vec<u8>>);

impl Kind {
    /// The position here is the kind's number.
    const ALL: [Self; 8] = [
        Self::Certificate,
        Self::Consensus(Flavor::Microdesc),
        Self::Consensus(Flavor::Full),
        Self::Descriptor(Flavor::Microdesc),
        Self::Descriptor(Flavor::Full),
        Self::Base(Flavor::Microdesc),
        Self::Base(Flavor::Full),
        Self::Diff,
    ];

    pub(super) fn name(self, id: &[u8]) -> Vec<u8> {
        self.prefixed(&[id])
    }

    pub(super) fn store(self, id: &[u8], contents: &[&[u8]]) -> Change {
        (self.name(id), Some(self.prefixed(contents)))
    }

    pub(super) fn forget(self, id: &[u8]) -> Change {
        (self.name(id), None)
    }

    fn prefixed(self, parts: &[&[u8]]) -> Vec<u8> {
        let number = Self::ALL.iter().take_while(|kind| **kind != self).count();
        [&[&[VERSION, number as u8][..]], parts].concat().concat()
    }

    /// A record's kind and contents.
    pub(super) fn of_record(record: &[u8]) -> Option<(Self, &[u8])> {
        let [VERSION, kind, contents @ ..] = record else {
            return None;
        };
        Some((*Self::ALL.get(usize::from(*kind))?, contents))
    }
}

impl Item {
    /// The document in a record that was read for an [`Item::Outside`].
    pub(super) fn from_record(record: &[u8]) -> Option<Self> {
        let text = match Kind::of_record(record)? {
            (Kind::Diff, contents) => contents.get(size_of::<DocumentId>()..)?,
            (_, text) => text,
        };
        Some(Self::Here(Bytes::copy_from_slice(text)))
    }
}
