//! The format that all directory documents share (dir-spec §1.2).

use std::fmt;
use std::str::FromStr;

use base64ct::{Base64, Base64Unpadded, Encoding};
use time::{Date, Month, UtcDateTime};

use crate::{Error, Result, require};

/// More than any descriptor or header has.
const MAX_FIELDS: usize = 4096;

/// A line, and the object after it.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    pub(crate) keyword: &'a str,
    /// The rest of the line.
    pub(crate) text: &'a str,
    /// With its BEGIN and END lines, or empty.
    pub(crate) armour: &'a str,
    /// Where the item starts and ends in its document.
    pub(crate) start: usize,
    pub(crate) end: usize,
}

/// A document's items, one at a time.
#[derive(Clone)]
pub(crate) struct Items<'a> {
    document: &'a str,
    at: usize,
}

impl<'a> Items<'a> {
    pub(crate) fn of(document: &'a str) -> Self {
        Self { document, at: 0 }
    }

    fn line(&mut self) -> Option<&'a str> {
        let line = self.document[self.at..].split_inclusive('\n').next()?;
        self.at += line.len();
        Some(line.strip_suffix('\n').unwrap_or(line))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        let (start, line) = loop {
            match (self.at, self.line()?) {
                (_, "") => {}
                found => break found,
            }
        };
        let line = line.strip_prefix("opt ").unwrap_or(line);
        let (keyword, text) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        let armour_start = self.at;
        if self.document[self.at..].starts_with("-----BEGIN ") {
            while self
                .line()
                .is_some_and(|line| !line.starts_with("-----END "))
            {}
        }
        Some(Item {
            keyword,
            text: text.trim_start_matches([' ', '\t']),
            armour: &self.document[armour_start..self.at],
            start,
            end: self.at,
        })
    }
}

impl<'a> Item<'a> {
    pub(crate) fn malformed(&self) -> Error {
        Error(format!("its {:.40} line is malformed", self.keyword))
    }

    pub(crate) fn arguments(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        self.text.split_ascii_whitespace()
    }

    /// The first arguments. Any more are for later versions.
    pub(crate) fn words<const N: usize>(&self) -> Result<[&'a str; N]> {
        let mut arguments = self.arguments();
        let words: [_; N] = std::array::from_fn(|_| arguments.next().unwrap_or(""));
        match words.last() {
            Some(&"") => Err(self.malformed()),
            _ => Ok(words),
        }
    }

    pub(crate) fn parse<T: FromStr>(&self, word: &str) -> Result<T> {
        word.parse().map_err(|_| self.malformed())
    }

    pub(crate) fn value<T: FromStr>(&self) -> Result<T> {
        self.parse(self.words::<1>()?[0])
    }

    pub(crate) fn unhex<const N: usize>(&self, word: &str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        hex::decode_to_slice(word, &mut bytes).map_err(|_| self.malformed())?;
        Ok(bytes)
    }

    pub(crate) fn hex<const N: usize>(&self) -> Result<[u8; N]> {
        self.unhex(self.words::<1>()?[0])
    }

    pub(crate) fn time(&self) -> Result<u64> {
        let [day, clock] = self.words()?;
        Time::parse(day, clock).ok_or_else(|| self.malformed())
    }

    pub(crate) fn object(&self) -> Result<Vec<u8>> {
        let lines = self
            .armour
            .lines()
            .filter(|line| !line.starts_with("-----"));
        let bytes = Base64::decode_vec(&lines.collect::<String>()).ok();
        bytes
            .filter(|bytes| !bytes.is_empty())
            .ok_or_else(|| self.malformed())
    }
}

/// The items of a short document, by keyword.
pub(crate) struct Fields<'a>(pub(crate) Vec<Item<'a>>);

impl<'a> Fields<'a> {
    pub(crate) fn of(document: &'a str) -> Result<Self> {
        Self::gather(Items::of(document))
    }

    /// Those ahead of the first relay in a vote or a consensus.
    pub(crate) fn of_header(document: &'a str) -> Result<Self> {
        let is_past = |item: &Item<'_>| {
            ["r", "directory-footer", "directory-signature"].contains(&item.keyword)
        };
        Self::gather(Items::of(document).take_while(|item| !is_past(item)))
    }

    fn gather(items: impl Iterator<Item = Item<'a>>) -> Result<Self> {
        let items: Vec<_> = items.take(MAX_FIELDS + 1).collect();
        require(items.len() <= MAX_FIELDS, "it has too many lines")?;
        Ok(Self(items))
    }

    pub(crate) fn all(&self, keyword: &str) -> impl Iterator<Item = &Item<'a>> {
        self.0.iter().filter(move |item| item.keyword == keyword)
    }

    pub(crate) fn has(&self, keyword: &str) -> bool {
        self.all(keyword).next().is_some()
    }

    pub(crate) fn maybe(&self, keyword: &str) -> Result<Option<&Item<'a>>> {
        let mut found = self.all(keyword);
        match (found.next(), found.next()) {
            (first, None) => Ok(first),
            _ => Err(Error(format!("it has more than one {keyword} line"))),
        }
    }

    pub(crate) fn one(&self, keyword: &str) -> Result<&Item<'a>> {
        self.maybe(keyword)?
            .ok_or_else(|| Error(format!("it has no {keyword} line")))
    }

    pub(crate) fn text(&self, keyword: &str) -> Result<Option<&'a str>> {
        Ok(self.maybe(keyword)?.map(|item| item.text))
    }

    /// Call this before Arti reads these items. It panics on a date before 1970, which an
    /// enclave's `SystemTime` cannot hold.
    pub(crate) fn check_dates(&self, keyword: &str) -> Result<()> {
        self.all(keyword).try_for_each(|item| item.time().map(drop))
    }
}

/// Seconds since 1970, shown as `2026-12-25 10:20:00`.
pub(crate) struct Time(pub(crate) u64);

impl Time {
    pub(crate) fn parse(day: &str, clock: &str) -> Option<u64> {
        let numbers = |text: &str, separator| {
            let mut parts = text.splitn(3, separator).map(str::parse::<u16>);
            Some((
                parts.next()?.ok()?,
                parts.next()?.ok()?,
                parts.next()?.ok()?,
            ))
        };
        let small = |number| u8::try_from(number).ok();
        let ((year, month, day), (hour, minute, second)) =
            (numbers(day, '-')?, numbers(clock, ':')?);
        let date = Date::from_calendar_date(
            year.into(),
            Month::try_from(small(month)?).ok()?,
            small(day)?,
        );
        let time = date
            .ok()?
            .with_hms(small(hour)?, small(minute)?, small(second)?)
            .ok()?;
        time.as_utc().unix_timestamp().try_into().ok()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = UtcDateTime::from_unix_timestamp(self.0 as i64).unwrap_or(UtcDateTime::MAX);
        let (hour, minute, second) = time.as_hms();
        write!(f, "{} {hour:02}:{minute:02}:{second:02}", time.date())
    }
}

/// A label and bytes, shown in their armour.
pub(crate) struct Object<'a>(pub(crate) &'a str, pub(crate) &'a [u8]);

impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "-----BEGIN {}-----", self.0)?;
        for line in self.1.chunks(48) {
            writeln!(f, "{}", Base64::encode_string(line))?;
        }
        writeln!(f, "-----END {}-----", self.0)
    }
}

pub(crate) fn base64(bytes: &[u8]) -> String {
    Base64Unpadded::encode_string(bytes)
}

/// With or without padding.
pub(crate) fn unbase64<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let len = Base64Unpadded::decode(text.trim_end_matches('='), &mut bytes)
        .ok()?
        .len();
    (len == N).then_some(bytes)
}
