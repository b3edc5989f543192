//! The expanded keys and key streams of the circuits that were last busy.
//!
//! An expanded AES key takes 704 bytes, and wide AES instructions want more blocks than a cell
//! has. So a circuit keeps only its keys, and a worker keeps the rest for a few circuits.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{cgo, tor1};

/// Few enough to stay in a core's own cache.
const PLACES: usize = 128;

/// What one worker has worked out from circuits' keys. Any of it can be worked out again.
#[derive(Default)]
pub(crate) struct KeyCache {
    pub(super) streams: Ring<tor1::KeyStream>,
    pub(super) schedules: Ring<cgo::Schedule>,
}

/// Names the entry that was last made for a key. Another may have taken its place since.
///
/// The low byte is that place. The rest is never given twice, so it matches in no other cache.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Hint(u64);

/// The entry that is replaced is the oldest.
pub(super) struct Ring<T> {
    entries: Vec<(Hint, T)>,
    oldest: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            oldest: 0,
        }
    }
}

impl<T> Ring<T> {
    /// The entry for `hint`, which is made by `new` or from the oldest by `reuse` if it has gone.
    #[inline]
    pub(super) fn find(
        &mut self,
        hint: &mut Hint,
        new: impl FnOnce() -> T,
        reuse: impl FnOnce(&mut T),
    ) -> &mut T {
        static ISSUED: AtomicU64 = AtomicU64::new(1);
        let mut place = usize::from(hint.0 as u8);
        if self.entries.get(place).is_none_or(|entry| entry.0 != *hint) {
            (place, self.oldest) = (self.oldest, (self.oldest + 1) % PLACES);
            *hint = Hint(ISSUED.fetch_add(1, Relaxed) << 8 | place as u64);
            match self.entries.get_mut(place) {
                Some((owner, entry)) => {
                    *owner = *hint;
                    reuse(entry);
                }
                None => self.entries.push((*hint, new())),
            }
        }
        &mut self.entries[place].1
    }
}

/// Puts one key in the place of another. That erases the old one, whose destructor would take
/// longer than a cell does to erase it again byte by byte.
#[inline]
pub(super) fn overwrite<T>(place: &mut T, key: T) {
    std::mem::forget(std::mem::replace(place, key));
}

#[cfg(test)]
mod tests {
    use tor_cell::chancell::ChanCmd;

    use super::super::{Cipher, Format};
    use super::*;

    #[test]
    fn cells_come_out_the_same_whatever_the_cache_has_kept() {
        let mut rng = fastrand::Rng::with_seed(9);
        for format in [Format::V0, Format::V1] {
            let mut pairs = Vec::from_iter((0..PLACES + 9).map(|_| {
                let mut seed = [0; Cipher::SEED_LEN];
                rng.fill(&mut seed);
                [(); 2].map(|()| Cipher::new(format, &seed).0)
            }));
            let mut shared = KeyCache::default();
            for _ in 0..1500 {
                let which = rng.usize(..pairs.len());
                let [cached, alone] = &mut pairs[which];
                for _ in 0..rng.choice([1, 1, 3, 20]).unwrap() {
                    let action = rng.u8(..3);
                    let act = |cipher: &mut Cipher, cache: &mut KeyCache| {
                        let mut cell = [0; 509];
                        match action {
                            0 => _ = cipher.decrypt(cache, ChanCmd::RELAY, &mut cell),
                            1 => cipher.encrypt(cache, std::slice::from_mut(&mut cell)),
                            _ => _ = cipher.originate(cache, &mut cell),
                        }
                        cell
                    };
                    assert_eq!(
                        act(cached, &mut shared),
                        act(alone, &mut KeyCache::default())
                    );
                }
            }
        }
    }
}
