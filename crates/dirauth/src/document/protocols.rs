//! Lists of subprotocol versions, such as `Link=3-5 Relay=2` (dir-spec §2.1.1).

use std::collections::BTreeMap;
use std::fmt::Write;

/// Each name with a bit for each version. Any name counts, known or not.
pub(crate) struct Protocols<'a>(Vec<(&'a str, u64)>);

impl<'a> Protocols<'a> {
    /// Takes only what C tor does, which refuses a whole vote for one list that it cannot read.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let version = |text: &str| {
            let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse::<u8>()
                .ok()
                .filter(|&number| is_plain && number < 64)
        };
        let range = |bits: u64, text: &str| {
            let (low, high) = text.split_once('-').unwrap_or((text, text));
            let (low, high) = (version(low)?, version(high)?);
            (low <= high).then(|| bits | ((u64::MAX << low) & (u64::MAX >> (63 - high))))
        };
        let entry = |text: &'a str| {
            let (name, ranges) = text.split_once('=')?;
            let is_name = (1..=100).contains(&name.len())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            let bits = match ranges {
                "" => 0,
                _ => ranges.split(',').try_fold(0, range)?,
            };
            is_name.then_some((name, bits))
        };
        let entries = text.split(' ').filter(|word| !word.is_empty());
        entries.map(entry).collect::<Option<_>>().map(Self)
    }

    /// The versions that at least `threshold` of the lists have.
    pub(crate) fn agreed(lists: impl Iterator<Item = Self>, threshold: usize) -> String {
        let mut tallies = BTreeMap::<_, Vec<u64>>::new();
        for Self(list) in lists {
            // Of a name that repeats, the first counts.
            for (name, bits) in list.into_iter().rev().collect::<BTreeMap<_, _>>() {
                tallies.entry(name).or_default().push(bits);
            }
        }
        let entries = tallies.into_iter().filter_map(|(name, all)| {
            let has = |version: &u8| {
                all.iter().filter(|&bits| bits >> version & 1 == 1).count() >= threshold
            };
            let versions: Vec<_> = (0..64).filter(has).collect();
            let mut entry = format!("{name}=");
            for run in versions.chunk_by(|a, b| a + 1 == *b) {
                let _ = match run {
                    [low, .., high] => write!(entry, "{low}-{high},"),
                    _ => write!(entry, "{},", run[0]),
                };
            }
            entry.strip_suffix(',').map(str::to_owned)
        });
        entries.collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_counted_one_by_one_and_joined_into_ranges() {
        let lists = [
            "Link=1-4 Zebra=63 Cons=1",
            "Zebra=0,63 Link=3-5,1 Link=2",
            "Link=5 Empty=",
        ];
        let lists = lists
            .into_iter()
            .map(|text| Protocols::parse(text).unwrap());
        assert_eq!(Protocols::agreed(lists, 2), "Link=1,3-5 Zebra=63");
        for bad in [
            "Link", "=1", "Link=64", "Link=2-1", "Link=1,", "Link=+1", "Li_nk=1", "A=1\tB=1",
        ] {
            assert!(Protocols::parse(bad).is_none(), "{bad}");
        }
    }
}
