//! A set of sequence numbers.

use std::collections::VecDeque;
use std::ops::Range;

/// Where every count starts. Each stream thus wraps within its first 4 KiB, and each link within
/// its first 4,096 packets, so a fault in wrapping cannot hide.
pub(crate) const ORIGIN: u64 = (1 << 32) - 4096;

/// The number with these low bits that is closest to `near`.
pub(crate) fn widen(low: u32, near: u64) -> u64 {
    near.saturating_add_signed(i64::from(low.wrapping_sub(near as u32) as i32))
}

/// Sorted, and no two touch.
#[derive(Debug, Default)]
pub(crate) struct Ranges(VecDeque<Range<u64>>);

impl Ranges {
    #[inline]
    pub(crate) fn insert(&mut self, new: Range<u64>) {
        match self.0.back_mut() {
            _ if new.is_empty() => {}
            Some(last) if last.end == new.start => last.end = new.end,
            _ => self.merge(new),
        }
    }

    fn merge(&mut self, new: Range<u64>) {
        let first = self.0.partition_point(|old| old.end < new.start);
        let after = self.0.partition_point(|old| old.start <= new.end);
        if first == after {
            return self.0.insert(first, new);
        }
        self.0[first] = new.start.min(self.0[first].start)..new.end.max(self.0[after - 1].end);
        self.0.drain(first + 1..after);
    }

    pub(crate) fn covers(&self, range: &Range<u64>) -> bool {
        let index = self.0.partition_point(|old| old.end < range.end);
        self.0
            .get(index)
            .is_some_and(|old| old.start <= range.start)
    }

    /// Removes the range that reaches from `start` or before, and gives the first number it lacks.
    #[inline]
    pub(crate) fn advance(&mut self, mut start: u64) -> u64 {
        while let Some(first) = self.0.pop_front_if(|first| first.start <= start) {
            start = start.max(first.end);
        }
        start
    }

    /// Removes up to `most` of the lowest numbers, which are consecutive.
    pub(crate) fn take_first(&mut self, most: u64) -> Option<Range<u64>> {
        let first = self.0.front_mut()?;
        if first.end - first.start <= most {
            return self.0.pop_front();
        }
        first.start += most;
        Some(first.start - most..first.start)
    }

    pub(crate) fn newest_first(&self) -> impl Iterator<Item = &Range<u64>> {
        self.0.iter().rev()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn held(&self) -> usize {
        self.0.capacity() * size_of::<Range<u64>>()
    }

    pub(crate) fn trim(&mut self) {
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_table_of_flags() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut ranges, mut flags) = (Ranges::default(), [false; 120]);
            for _ in 0..30 {
                let [new, asked] = [0, 1].map(|least| {
                    let start = rng.usize(..100);
                    start..start + rng.usize(least..9)
                });
                ranges.insert(new.start as u64..new.end as u64);
                flags[new].fill(true);
                let covers = ranges.covers(&(asked.start as u64..asked.end as u64));
                assert_eq!(covers, !flags[asked].contains(&false));
                let runs = flags.split(|flag| !flag).filter(|run| !run.is_empty());
                assert_eq!(ranges.len(), runs.count());
            }
        }
    }

    #[test]
    fn a_number_is_widened_across_the_wrap_in_both_directions() {
        assert_eq!(widen(5, ORIGIN), (1 << 32) + 5);
        assert_eq!(widen(u32::MAX, (7 << 32) + 5), (7 << 32) - 1);
    }
}
