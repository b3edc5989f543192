//! Tor's version numbers (version-spec).

use std::cmp::Ordering;

/// C tor takes the rest of a line after `#` for a comment.
const ENDS_WORD: [char; 3] = [' ', '\t', '#'];

/// The fields are in the order in which C tor compares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version<'a> {
    numbers: [u32; 3],
    /// 0 for `pre`, 1 for `rc` and 2 for a release, in the oldest style of number.
    status: u8,
    patch: u32,
    tag: &'a [u8],
    /// From `(r1234)`, or else the length and the digits of `(git-1234)`.
    revision: i32,
    commit: (usize, &'a str),
}

impl<'a> Version<'a> {
    /// Takes `0.4.9.11-dev`, with or without `Tor ` before it.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let mut rest = text.strip_prefix("Tor ").unwrap_or(text);
        let mut version = Self {
            numbers: [0; 3],
            status: 2,
            patch: 0,
            tag: &[],
            revision: 0,
            commit: (0, ""),
        };
        let is_over = |rest: &str| rest.is_empty() || rest.starts_with('-');
        for at in 0..3 {
            if at == 2 && is_over(rest) {
                break;
            } else if at > 0 {
                rest = rest.strip_prefix('.')?;
            }
            version.numbers[at] = number(&mut rest)?;
        }
        if !is_over(rest) {
            let mut statuses = (0..).zip(["pre", "rc", "."]);
            (version.status, rest) =
                statuses.find_map(|(status, mark)| Some((status, rest.strip_prefix(mark)?)))?;
            version.patch = number(&mut rest)?;
        }
        rest = rest.strip_prefix(['-', '.']).unwrap_or(rest);
        let (tag, rest) = rest.split_at(rest.find(ENDS_WORD).unwrap_or(rest.len()));
        version.tag = &tag.as_bytes()[..tag.len().min(31)];
        if let Some(rest) = rest.trim_start().strip_prefix("(r") {
            let digits = rest
                .find(|c: char| !c.is_ascii_digit())
                .map_or(rest, |end| &rest[..end]);
            version.revision = digits.parse().unwrap_or(0);
        } else if let Some(rest) = rest.trim_start().strip_prefix("(git-") {
            let (digits, _) = rest.split_once(')')?;
            version.commit = (
                (1..=20)
                    .contains(&hex::decode(digits).ok()?.len())
                    .then_some(digits.len())?,
                digits,
            );
        }
        Some(version)
    }

    /// Versions in order, and then other texts. Two spellings of one version are equal.
    pub(crate) fn compare(a: &str, b: &str) -> Ordering {
        let key = |text| Version::parse(text).ok_or(text);
        key(a).cmp(&key(b))
    }

    /// What a vote says of a relay with this `platform`: `Tor`, its number and any revision.
    pub(crate) fn in_platform(platform: &str) -> Option<&str> {
        let word_end = |from: usize| {
            platform[from..]
                .find(ENDS_WORD)
                .map_or(platform.len(), |len| from + len)
        };
        let end = platform.starts_with("Tor ").then(|| word_end(4))?;
        Some(
            &platform[..if platform[end..].starts_with(" (r") {
                word_end(end + 1)
            } else {
                end
            }],
        )
    }
}

fn number(rest: &mut &str) -> Option<u32> {
    let len = rest.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, after) = rest.split_at(len);
    *rest = after;
    digits.parse::<i32>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_number_and_then_by_tag_with_other_texts_last() {
        let sorted = [
            "0.0.9pre1",
            "0.0.9rc1",
            "0.0.9",
            "0.4",
            "0.4.8.0-alpha-dev",
            "0.4.8.9",
            "0.4.8.9-dev",
            "0.4.8.9-dev (git-ab)",
            "0.4.8.9-dev (r7)",
            "Tor 0.4.8.10",
            "0.4.10.1-alpha",
            "0.4.x",
            "arti 1.0",
        ];
        for pair in sorted.windows(2) {
            assert_eq!(
                Version::compare(pair[0], pair[1]),
                Ordering::Less,
                "{pair:?}"
            );
        }
        for bad in [
            "",
            "4",
            "0.4.",
            "0.4.8.",
            "0.4.8x",
            "0.4.2147483648",
            "+0.4.8",
        ] {
            assert_eq!(Version::parse(bad), None, "{bad}");
        }
    }
}
