//! A quota of bytes for each day, week or month, and hibernation once it is used up.

use std::ops::Range;
use std::str::FromStr;

use rand::RngExt;
use time::{Time, UtcDateTime};

use crate::{ConfigError, Now};

const DAY: u64 = 86_400;

/// A quota, as C tor's `AccountingMax`, `AccountingRule` and `AccountingStart` give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accounting {
    /// Bytes in each period.
    pub max: u64,
    /// Which bytes count.
    pub rule: AccountingRule,
    /// When each period starts.
    pub start: AccountingStart,
}

impl Accounting {
    /// A quota for each calendar month, in each direction.
    pub fn new(max: u64) -> Self {
        let start = AccountingStart {
            period: Period::Month(1),
            time: Time::MIDNIGHT,
        };
        Self {
            max,
            rule: AccountingRule::Max,
            start,
        }
    }
}

/// Which bytes count against a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccountingRule {
    /// Those of the busier direction.
    Max,
    /// Those of both directions.
    Sum,
    /// Those read.
    In,
    /// Those written.
    Out,
}

/// When a period starts, in UTC. Parse one from `day HH:MM`, `week D HH:MM` with Monday as 1, or
/// `month D HH:MM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccountingStart {
    period: Period,
    time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Period {
    Day,
    Week(u8),
    Month(u8),
}

impl FromStr for AccountingStart {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let parse = || {
            let text = text.to_ascii_lowercase();
            let day = |word: &str, last| word.parse().ok().filter(|day| (1..=last).contains(day));
            let (period, time) = match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                ["day", time] => (Period::Day, time),
                ["week", number, time] => (Period::Week(day(number, 7)?), time),
                ["month", number, time] => (Period::Month(day(number, 28)?), time),
                _ => return None,
            };
            let (hour, minute) = time.split_once(':')?;
            let time = Time::from_hms(hour.parse().ok()?, minute.parse().ok()?, 0).ok()?;
            Some(Self { period, time })
        };
        parse().ok_or(ConfigError::AccountingStart)
    }
}

impl AccountingStart {
    /// The period that holds `now`, in seconds since 1970.
    fn period_at(self, now: u64) -> Range<u64> {
        let is_start = |&time: &u64| {
            UtcDateTime::from_unix_timestamp(time as i64).is_ok_and(|time| match self.period {
                Period::Day => true,
                Period::Week(day) => time.weekday().number_from_monday() == day,
                Period::Month(day) => time.day() == day,
            })
        };
        let offset = (self.time - Time::MIDNIGHT).whole_seconds() as u64;
        let latest = (now - offset) / DAY * DAY + offset;
        let start = (0..32).map(|days| latest - days * DAY).find(is_start);
        let end = (1..33).map(|days| latest + days * DAY).find(is_start);
        start.unwrap_or(latest)..end.unwrap_or(latest + DAY)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wakefulness {
    #[default]
    Awake,
    /// The quota is nearly gone: what is open goes on, and nothing new is taken.
    Drowsy,
    Asleep,
}

/// What has been used of the quota. Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    pub(crate) period: Range<u64>,
    /// Read, and written.
    pub(crate) bytes: [u64; 2],
    pub(crate) wakes: u64,
    /// When the quota ran low, or 0.
    pub(crate) ran_low: u64,
}

impl Ledger {
    pub(crate) fn update(&mut self, now: Now, quota: &Accounting, bytes: [u64; 2]) -> Wakefulness {
        if !self.period.contains(&now.unix()) {
            self.open_period(now, quota);
        }
        self.bytes = [0, 1].map(|side| self.bytes[side].saturating_add(bytes[side]));
        let [read, written] = self.bytes;
        let used = match quota.rule {
            AccountingRule::Max => read.max(written),
            AccountingRule::Sum => read.saturating_add(written),
            AccountingRule::In => read,
            AccountingRule::Out => written,
        };
        // The last twentieth, or 500 MiB, is for circuits to finish with.
        let is_low = used >= quota.max - (quota.max / 20).min(500 << 20);
        if is_low && self.ran_low == 0 {
            self.ran_low = now.unix();
        }
        match is_low {
            _ if used >= quota.max || now.unix() < self.wakes => Wakefulness::Asleep,
            true => Wakefulness::Drowsy,
            false => Wakefulness::Awake,
        }
    }

    /// What may still be read, and written. A direction that does not count has the whole quota.
    pub(crate) fn left(&self, quota: &Accounting) -> [u64; 2] {
        let [read, written] = self.bytes;
        let used = match quota.rule {
            AccountingRule::Max => [read, written],
            AccountingRule::Sum => [read.saturating_add(written); 2],
            AccountingRule::In => [read, 0],
            AccountingRule::Out => [0, written],
        };
        used.map(|used| quota.max.saturating_sub(used))
    }

    /// Takes up a changed start of the period, and keeps what has been used.
    pub(crate) fn realign(&mut self, now: Now, quota: &Accounting) {
        let period = quota.start.period_at(now.unix());
        if self.period.contains(&now.unix()) && self.period != period {
            (self.period, self.wakes) = (period, 0);
        }
    }

    /// A relay that will not last the period wakes at a random time in it, so that such relays
    /// are not all awake at its start and all asleep at its end.
    fn open_period(&mut self, now: Now, quota: &Accounting) {
        let period = quota.start.period_at(now.unix());
        let lasted = self.ran_low.saturating_sub(self.wakes);
        let spare = match self.ran_low {
            0 => 0,
            _ => (period.end - period.start).saturating_sub(lasted + lasted / 10 + 1),
        };
        let wakes = (period.start + rand::rng().random_range(0..=spare)).max(now.unix());
        *self = Self {
            period,
            bytes: [0; 2],
            wakes,
            ran_low: 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    fn show(unix: u64) -> String {
        let time = UtcDateTime::from_unix_timestamp(unix as i64).unwrap();
        format!("{} {}:{}", time.date(), time.hour(), time.minute())
    }

    #[test]
    fn periods_follow_the_calendar() {
        // It is Friday, 25 December 2026, 10:20.
        for (start, from, to) in [
            ("day 10:20", "2026-12-25 10:20", "2026-12-26 10:20"),
            ("Day 10:21", "2026-12-24 10:21", "2026-12-25 10:21"),
            ("week 7 0:00", "2026-12-20 0:0", "2026-12-27 0:0"),
            ("month 26 23:59", "2026-11-26 23:59", "2026-12-26 23:59"),
            ("month 1 00:00", "2026-12-01 0:0", "2027-01-01 0:0"),
        ] {
            let period = start
                .parse::<AccountingStart>()
                .unwrap()
                .period_at(at(0).unix());
            assert_eq!([period.start, period.end].map(show), [from, to]);
        }
        for bad in [
            "",
            "day",
            "day 24:00",
            "week 0 1:00",
            "month 29 1:00",
            "year 1 1:00",
        ] {
            assert!(bad.parse::<AccountingStart>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_relay_that_ran_out_early_wakes_in_time_to_use_its_next_quota() {
        let quota = Accounting {
            start: "day 10:20".parse().unwrap(),
            ..Accounting::new(1000)
        };
        let waking_times = (0..50).map(|_| {
            let mut ledger = Ledger::default();
            assert_eq!(ledger.update(at(0), &quota, [900, 900]), Wakefulness::Awake);
            assert_eq!(
                ledger.update(at(40_000), &quota, [50, 0]),
                Wakefulness::Drowsy
            );
            assert_eq!(
                ledger.update(at(40_001), &quota, [0, 100]),
                Wakefulness::Asleep
            );
            (DAY..2 * DAY)
                .step_by(600)
                .find(|&time| ledger.update(at(time), &quota, [0; 2]) == Wakefulness::Awake)
                .unwrap()
        });
        let times: Vec<_> = waking_times.collect();
        assert!(times.iter().all(|time| time + 40_000 < 2 * DAY));
        assert!(times.iter().any(|time| *time > DAY + 10_000));
    }
}
