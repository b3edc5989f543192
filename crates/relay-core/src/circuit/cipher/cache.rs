//! The expanded keys and key streams of the circuits that were last busy.
//!
//! An expanded AES key takes 704 bytes, and wide AES instructions want more blocks than a cell
//! has. So a circuit keeps only its keys, and a worker keeps the rest for a few circuits.

use super::{cgo, tor1};

/// Few enough to stay in a core's own cache.
const PLACES: usize = 128;

/// What one worker has worked out from circuits' keys. Any of it can be worked out again.
#[derive(Default)]
pub(crate) struct KeyCache {
    pub(super) streams: Ring<tor1::KeyStream>,
    pub(super) schedules: Ring<cgo::Schedule>,
}

/// Where a circuit last had its entry. Another may have taken the place since.
#[derive(Clone, Copy, Default)]
pub(super) struct Hint(u8);

/// The entry that is replaced is the oldest.
pub(super) struct Ring<T> {
    entries: Vec<T>,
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
    /// The entry that `fits`, which is made by `new` or from the oldest by `reuse` if it has gone.
    #[inline]
    pub(super) fn find(
        &mut self,
        hint: &mut Hint,
        fits: impl FnOnce(&T) -> bool,
        new: impl FnOnce() -> T,
        reuse: impl FnOnce(&mut T),
    ) -> &mut T {
        if !self.entries.get(usize::from(hint.0)).is_some_and(fits) {
            hint.0 = self.oldest as u8;
            match self.entries.get_mut(self.oldest) {
                Some(entry) => reuse(entry),
                None => self.entries.push(new()),
            }
            self.oldest = (self.oldest + 1) % PLACES;
        }
        &mut self.entries[usize::from(hint.0)]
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
                            1 => cipher.encrypt(cache, &mut cell),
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
