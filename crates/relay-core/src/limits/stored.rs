//! The bandwidth history and the quota's ledger as bytes. `docs/storage.md` gives the format.

use super::meter::Day;
use super::{History, Ledger};

const VERSION: u8 = 1;
/// The numbers that come before the days.
const HEAD: usize = 7;

/// A stored history that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryError {
    /// The bytes are not what [`Command::Store`](crate::Command::Store) gives.
    #[error("it is damaged")]
    Damaged,
    /// The bytes come from a later release.
    #[error("it has format version {0}, which only a later release can read")]
    Version(u8),
}

pub(crate) fn write_history(history: &History, ledger: &Ledger) -> Vec<u8> {
    let Ledger {
        period,
        bytes: [read, written],
        wakes,
        ran_low,
    } = ledger.clone();
    let head: [u64; HEAD] = [
        period.start,
        period.end,
        wakes,
        ran_low,
        history.today,
        read,
        written,
    ];
    let days = history
        .days
        .as_flattened()
        .iter()
        .flat_map(|day| [day.total, day.peak]);
    let numbers = head.into_iter().chain(days).flat_map(u64::to_be_bytes);
    std::iter::once(VERSION).chain(numbers).collect()
}

pub(crate) fn read_history(bytes: &[u8]) -> Result<(History, Ledger), HistoryError> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => read(rest).ok_or(HistoryError::Damaged),
        Some((&version, _)) if version > VERSION => Err(HistoryError::Version(version)),
        _ => Err(HistoryError::Damaged),
    }
}

fn read(bytes: &[u8]) -> Option<(History, Ledger)> {
    let (numbers, []) = bytes.as_chunks() else {
        return None;
    };
    let numbers: Vec<_> = numbers.iter().copied().map(u64::from_be_bytes).collect();
    let (&[start, end, wakes, ran_low, today, read, written], days) =
        numbers.split_first_chunk::<HEAD>()?;
    let (days, []) = days.as_chunks() else {
        return None;
    };
    let times = [start, end, wakes, ran_low, today.saturating_mul(86_400)];
    if days.len() > History::MAX_DAYS || times.iter().any(|&time| time > u32::MAX.into()) {
        return None;
    }
    let day = |&[a, b, c, d]: &[u64; 4]| [(a, b), (c, d)].map(|(total, peak)| Day { total, peak });
    let history = History {
        today,
        days: days.iter().map(day).collect(),
    };
    Some((
        history,
        Ledger {
            period: start..end,
            bytes: [read, written],
            wakes,
            ran_low,
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_whole_and_no_part_of_it_passes() {
        let record: Vec<_> = std::iter::once(1)
            .chain((10..21u64).flat_map(u64::to_be_bytes))
            .collect();
        let (history, ledger) = read_history(&record).unwrap();
        assert_eq!(
            ledger,
            Ledger {
                period: 10..11,
                bytes: [15, 16],
                wakes: 12,
                ran_low: 13
            }
        );
        let days = vec![[
            Day {
                total: 17,
                peak: 18,
            },
            Day {
                total: 19,
                peak: 20,
            },
        ]];
        assert_eq!(history, History { today: 14, days });
        assert_eq!(write_history(&history, &ledger), record);

        for len in (0..record.len()).filter(|&len| len != 1 + 8 * HEAD) {
            assert_eq!(read_history(&record[..len]), Err(HistoryError::Damaged));
        }
        assert_eq!(read_history(&[2]), Err(HistoryError::Version(2)));
    }
}
