//! How many workers a relay has.

use relay_core::MAX_WORKERS;

use super::limits::LEAST_MEMORY;
use super::options::Options;
use super::{PROCESSORS, SettingsError};

#[derive(Clone, Debug)]
pub(super) struct Workers {
    /// `NumCPUs`.
    pub(super) asked: usize,
    processors: usize,
}

impl Workers {
    pub(super) fn read(options: &Options<'_>) -> Result<Self, SettingsError> {
        let whole = |text: &str| {
            text.parse()
                .map_err(|_| "the value must be a whole number".into())
        };
        Ok(Self {
            asked: options.last("NumCPUs", whole)?.unwrap_or(0),
            processors: options.last(PROCESSORS, whole)?.unwrap_or(0),
        })
    }

    /// Each has a second thread for its jobs, and the number of an image's threads is measured.
    pub(super) fn count(&self, heap: Option<usize>, memory_limit: usize) -> u8 {
        let wanted = match self.asked {
            0 => self.processors / 2,
            asked => asked,
        };
        let most = match heap.map(|heap| heap >> 20) {
            Some(..1024) => 3,
            Some(..4096) => 8,
            _ => MAX_WORKERS,
        };
        let affordable = memory_limit / LEAST_MEMORY as usize;
        wanted.min(affordable).clamp(1, most) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_are_as_many_as_asked_or_half_the_processors_if_they_fit() {
        for (asked, processors, heap, memory, expected) in [
            (0, 1, None, 512, 1),
            (0, 12, None, 512, 6),
            (5, 2, None, 512, 5),
            (usize::MAX, 2, None, 512, 16),
            (0, 64, Some(256 << 20), 128, 3),
            (0, 64, Some(1 << 30), 512, 8),
            (4, 64, None, 40, 2),
        ] {
            let workers = Workers { asked, processors };
            assert_eq!(workers.count(heap, memory << 20), expected);
        }
    }
}
