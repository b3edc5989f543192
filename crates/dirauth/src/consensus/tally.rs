//! The two ways in which votes on a value are counted.

use std::cmp::Ordering;

/// The lower of the two, if there are two in the middle.
pub(super) fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// The most frequent value and its count. A tie goes to the greatest.
pub(super) fn commonest<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    commonest_by(values, T::cmp)
}

pub(super) fn commonest_by<T: PartialEq + Copy>(
    values: impl IntoIterator<Item = T>,
    order: impl Fn(&T, &T) -> Ordering,
) -> Option<(T, usize)> {
    let mut values: Vec<_> = values.into_iter().collect();
    // Usually all agree, and then `order` is never needed. Values that it takes for equal stay in
    // the order of the votes, and count apart, as in C tor.
    values.sort_by(|a, b| if a == b { Ordering::Equal } else { order(a, b) });
    let runs = values
        .chunk_by(|a, b| a == b)
        .map(|run| (run[0], run.len()));
    runs.max_by_key(|(_, count)| *count)
}
