//! The named heap sizes.

use std::fmt;
use std::str::FromStr;

/// How much heap an enclave has. The size is measured, so there are only a few.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EnclaveSize {
    /// 256 MiB.
    #[default]
    Small,
    /// 1 GiB.
    Medium,
    /// 4 GiB.
    Large,
}

/// A name that is no [`EnclaveSize`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not an enclave size: use small, medium or large")]
pub struct UnknownSize(String);

impl EnclaveSize {
    /// Every size, smallest first.
    pub const ALL: &[Self] = &[Self::Small, Self::Medium, Self::Large];

    /// The heap's size in bytes.
    pub fn heap_size(self) -> u64 {
        match self {
            Self::Small => 256 << 20,
            Self::Medium => 1 << 30,
            Self::Large => 4 << 30,
        }
    }

    /// How many threads it can have at once, its first included.
    pub fn threads(self) -> usize {
        match self {
            Self::Small => 8,
            Self::Medium => 17,
            Self::Large => 33,
        }
    }
}

impl fmt::Display for EnclaveSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Small => "small",
            Self::Medium => "medium",
            Self::Large => "large",
        })
    }
}

impl FromStr for EnclaveSize {
    type Err = UnknownSize;

    fn from_str(name: &str) -> Result<Self, UnknownSize> {
        let size = Self::ALL
            .iter()
            .find(|size| size.to_string().eq_ignore_ascii_case(name));
        size.copied().ok_or_else(|| UnknownSize(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_in_any_case_and_others_are_refused() {
        assert_eq!("small".parse(), Ok(EnclaveSize::Small));
        assert_eq!("Medium".parse(), Ok(EnclaveSize::Medium));
        assert_eq!("LARGE".parse(), Ok(EnclaveSize::Large));
        assert!(
            "huge"
                .parse::<EnclaveSize>()
                .unwrap_err()
                .to_string()
                .contains("`huge`")
        );
    }
}
