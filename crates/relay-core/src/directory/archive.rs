//! Older consensuses, and the diffs from them to the current one (dir-spec §4.5).
//!
//! They are kept outside, and come back one at a time when there is a new consensus.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use digest::Digest;
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use tor_consdiff::{DiffSizeStrictness, apply_diff, gen_cons_diff, looks_like_diff};
use tor_llcrypto::d::Sha3_256;

use super::record::{Change, Item, Kind};
use super::{Consensus, DocumentId, Flavor, Prepared, Shelf, http};

/// A client whose consensus is older than these gets a whole one.
const MAX_BASES: usize = 24;

/// For one flavour.
#[derive(Default)]
pub(super) struct Archive {
    /// Each one's digest, by when it became valid.
    bases: BTreeMap<u64, DocumentId>,
    /// Those that still need a diff, oldest first.
    to_do: Vec<DocumentId>,
}

impl Archive {
    /// Takes back the contents of a [`Kind::Base`] record.
    pub(super) fn restore(
        &mut self,
        flavor: Flavor,
        contents: &[u8],
        changes: &mut VecDeque<Change>,
    ) {
        if let Some((time, digest, _)) = split_base(contents) {
            self.bases.insert(time, digest);
            self.prune(flavor, 0, changes);
        }
    }

    /// Drops the diffs to the last consensus, and starts on those to `new`.
    pub(super) fn add(
        &mut self,
        flavor: Flavor,
        new: &Consensus,
        shelf: &mut Shelf,
        changes: &mut VecDeque<Change>,
    ) {
        for diff in std::mem::take(&mut shelf.diffs).values() {
            if let Item::Outside(kind, id) = diff.text {
                changes.push_back(kind.forget(&id));
            }
        }
        self.bases.insert(new.valid_after, new.digest);
        let contents = [
            &new.valid_after.to_be_bytes()[..],
            &new.digest,
            &new.deflated,
        ];
        changes.push_back(Kind::Base(flavor).store(&new.digest, &contents));
        self.prune(
            flavor,
            new.valid_after
                .saturating_sub(3600 * u64::from(new.params.diff_hours)),
            changes,
        );
        self.to_do = self
            .bases
            .range(..new.valid_after)
            .map(|(_, digest)| *digest)
            .collect();
    }

    fn prune(&mut self, flavor: Flavor, oldest: u64, changes: &mut VecDeque<Change>) {
        while let Some((&time, digest)) = self.bases.first_key_value()
            && (time < oldest || self.bases.len() > MAX_BASES + 1)
        {
            changes.push_back(Kind::Base(flavor).forget(digest));
            self.bases.pop_first();
        }
    }

    /// The name of the record to make the next diff from.
    pub(super) fn next_wanted(&mut self, flavor: Flavor) -> Option<Vec<u8>> {
        self.to_do
            .pop()
            .map(|digest| Kind::Base(flavor).name(&digest))
    }
}

/// Makes the diff from the contents of a [`Kind::Base`] record to the shelf's consensus.
pub(super) fn add_diff(
    flavor: Flavor,
    shelf: &mut Shelf,
    contents: &[u8],
    changes: &mut VecDeque<Change>,
) -> Option<()> {
    let (time, from, deflated) = split_base(contents)?;
    let current = shelf
        .consensus
        .as_ref()
        .filter(|current| time < current.valid_after)?;
    let base = decompress_to_vec_zlib_with_limit(deflated, http::MAX_BODY).ok()?;
    let (base, target) = (
        str::from_utf8(&base).ok()?,
        str::from_utf8(&current.text).ok()?,
    );
    let text = gen_cons_diff(base, target, DiffSizeStrictness::Generate).ok()?;

    // A read of the cache would show the host how old a client's consensus is, so the diffs that
    // clients use stay in memory too.
    let deflated =
        (flavor == Flavor::Microdesc).then(|| compress_to_vec_zlib(text.as_bytes(), 6).into());
    // Named for both ends, so that the host cannot serve an old diff in a new one's place.
    let id: DocumentId = Sha3_256::digest([from, current.digest].concat()).into();
    changes.push_back(Kind::Diff.store(&id, &[&id, text.as_bytes()]));
    let diff = Prepared {
        text: Item::Outside(Kind::Diff, id),
        deflated,
    };
    Arc::make_mut(&mut shelf.diffs).insert(from, diff);
    Some(())
}

/// The consensus that a server's answer stands for, which may be a diff from `base`.
pub(super) fn expand(answer: String, base: Option<&Consensus>) -> Result<String, String> {
    if !looks_like_diff(&answer) {
        return Ok(answer);
    }
    let base = base.ok_or("it sent a diff, and we have no consensus")?;
    let text = str::from_utf8(&base.text).unwrap_or_default();
    let applied = apply_diff(text, &answer, Some(base.digest), DiffSizeStrictness::Apply);
    let checked = applied.and_then(|new| new.check_digest().map(|()| new.to_string()));
    checked.map_err(|error| format!("its consensus diff does not apply: {error}"))
}

pub(super) fn signed_digest(consensus: &str) -> DocumentId {
    let signed = consensus.split_inclusive("\ndirectory-signature ").next();
    Sha3_256::digest(signed.unwrap_or(consensus)).into()
}

fn split_base(contents: &[u8]) -> Option<(u64, DocumentId, &[u8])> {
    let (time, rest) = contents.split_first_chunk()?;
    let (digest, deflated) = rest.split_first_chunk()?;
    Some((u64::from_be_bytes(*time), *digest, deflated))
}
