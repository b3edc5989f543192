//! What outlives a descriptor, a restart and an upgrade: each relay's pair of identities and its
//! uptime. `docs/storage.md` has the format.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddrV4;

use super::uptime::{Reliability, Uptime};
use crate::{Error, HOUR, Id, Result, require};

const VERSION: u8 = 1;
const MAX_RECORDS: usize = 100_000;
const RECORD_LEN: usize = 99;
/// Sums lose a twentieth in each such time.
const FADING: u64 = 12 * HOUR;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct History {
    records: BTreeMap<Id, Record>,
    owners: HashMap<[u8; 32], Id>,
    /// How long this authority has watched, up to `updated`.
    watched: u64,
    updated: u64,
}

#[derive(Debug, PartialEq)]
struct Record {
    ed25519: [u8; 32],
    last_heard: u64,
    /// Where it was last reached, if it ever was.
    orport: Option<SocketAddrV4>,
    uptime: Uptime,
}

impl History {
    /// The relays that have one of these identities, and not the other.
    pub(super) fn rivals(&self, identity: &Id, ed25519: &[u8; 32]) -> Vec<Id> {
        let has_changed = self
            .records
            .get(identity)
            .is_some_and(|record| record.ed25519 != *ed25519);
        let other = self.owners.get(ed25519).filter(|owner| *owner != identity);
        other
            .into_iter()
            .chain(has_changed.then_some(identity))
            .copied()
            .collect()
    }

    /// Gives those that had to be forgotten to make room.
    pub(super) fn pin(&mut self, now: u64, identity: Id, ed25519: [u8; 32]) -> Vec<Id> {
        let mut forgotten = Vec::new();
        if self.records.len() >= MAX_RECORDS && !self.records.contains_key(&identity) {
            forgotten.extend(self.records.keys());
            forgotten.sort_by_cached_key(|identity| self.rank(identity));
            forgotten.truncate(MAX_RECORDS / 100);
            forgotten.iter().for_each(|identity| self.forget(identity));
        }
        let new = Record {
            ed25519,
            last_heard: now,
            orport: None,
            uptime: Uptime::default(),
        };
        self.records.entry(identity).or_insert(new).last_heard = now;
        self.owners.insert(ed25519, identity);
        forgotten
    }

    pub(super) fn forget(&mut self, identity: &Id) {
        if let Some(record) = self.records.remove(identity) {
            self.owners.remove(&record.ed25519);
        }
    }

    /// Lowest for those that are least worth remembering: never reached, and longest silent.
    pub(super) fn rank(&self, identity: &Id) -> Option<(bool, u64)> {
        self.records
            .get(identity)
            .map(|record| (record.orport.is_some(), record.last_heard))
    }

    pub(super) fn update(&mut self, identity: &Id, change: impl FnOnce(&mut Uptime)) {
        if let Some(record) = self.records.get_mut(identity) {
            change(&mut record.uptime);
        }
    }

    /// A move counts as `penalty` seconds down, which is how long clients go to the old place.
    pub(super) fn reached(&mut self, now: u64, identity: &Id, orport: SocketAddrV4, penalty: u64) {
        if let Some(record) = self.records.get_mut(identity) {
            if record
                .orport
                .replace(orport)
                .is_some_and(|old| old != orport)
            {
                record.uptime.go_down(now.saturating_sub(penalty));
            }
            record.uptime.go_up(now);
        }
    }

    pub(super) fn figures(&self, now: u64, identity: &Id) -> Reliability {
        self.records
            .get(identity)
            .map(|record| record.uptime.figures(now))
            .unwrap_or_default()
    }

    /// How long it has been up without a break.
    pub(super) fn run_length(&self, now: u64, identity: &Id) -> u64 {
        match self
            .records
            .get(identity)
            .and_then(|record| record.uptime.state)
        {
            Some((true, since)) => now.saturating_sub(since),
            _ => 0,
        }
    }

    /// Whether its own figures say more than the uptimes that relays claim.
    pub(super) fn is_long_enough(&self) -> bool {
        self.watched > 4 * HOUR
    }

    pub(crate) fn advance(&mut self, now: u64) {
        let before = self.watched;
        self.watched += if self.updated == 0 {
            0
        } else {
            now.saturating_sub(self.updated)
        };
        self.updated = now;
        let periods = self.watched / FADING - before / FADING;
        if periods > 0 {
            let factor = 0.95f64.powi(periods.min(10_000) as i32);
            self.records
                .values_mut()
                .for_each(|record| record.uptime.fade(factor));
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut out = [&[VERSION][..], &self.watched.to_be_bytes()].concat();
        for (identity, record) in &self.records {
            let Uptime {
                state,
                runs,
                up,
                known,
            } = record.uptime;
            let orport = record.orport.unwrap_or(SocketAddrV4::new([0; 4].into(), 0));
            let spell = state.map_or(0, |(_, since)| self.updated.saturating_sub(since));
            out.extend(identity.iter().chain(&record.ed25519));
            out.extend(
                orport
                    .ip()
                    .octets()
                    .into_iter()
                    .chain(orport.port().to_be_bytes()),
            );
            out.push(state.map_or(0, |(is_up, _)| 1 + u8::from(is_up)));
            let numbers = [
                record.last_heard,
                spell,
                runs.to_bits(),
                up.to_bits(),
                known.to_bits(),
            ];
            out.extend(numbers.into_iter().flat_map(u64::to_be_bytes));
        }
        out
    }

    /// The time for which the authority was away counts neither for a relay nor against it.
    pub(crate) fn from_bytes(now: u64, bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::new("it is damaged");
        let ([version, watched @ ..], rest) = bytes.split_first_chunk::<9>().ok_or_else(damaged)?;
        require(*version == VERSION, "it is from a later release")?;
        let (records, leftover) = rest.as_chunks::<RECORD_LEN>();
        require(
            leftover.is_empty() && records.len() <= MAX_RECORDS,
            "it is damaged",
        )?;
        let mut history = Self {
            watched: u64::from_be_bytes(*watched).min(now),
            updated: now,
            ..Self::default()
        };
        for bytes in records {
            let (identity, record) = Record::read(now, bytes).ok_or_else(damaged)?;
            let is_new = history.owners.insert(record.ed25519, identity).is_none();
            require(
                is_new && history.records.insert(identity, record).is_none(),
                "it is damaged",
            )?;
        }
        Ok(history)
    }
}

impl Record {
    fn read(now: u64, bytes: &[u8]) -> Option<(Id, Self)> {
        let (identity, rest) = bytes.split_first_chunk()?;
        let (ed25519, rest) = rest.split_first_chunk()?;
        let (&[a, b, c, d, high, low, state @ 0..=2], rest) = rest.split_first_chunk()? else {
            return None;
        };
        let [last_heard, spell, sums @ ..] = <[_; 5]>::try_from(rest.as_chunks().0)
            .ok()?
            .map(u64::from_be_bytes);
        let [runs, up, known] = sums.map(f64::from_bits);
        let port = u16::from_be_bytes([high, low]);
        let record = Self {
            ed25519: *ed25519,
            last_heard,
            orport: (port != 0).then(|| SocketAddrV4::new([a, b, c, d].into(), port)),
            uptime: Uptime {
                state: (state > 0).then_some((state == 2, now.saturating_sub(spell))),
                runs,
                up,
                known,
            },
        };
        [runs, up, known]
            .iter()
            .all(|sum| (0.0..1e15).contains(sum))
            .then_some((*identity, record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000;

    fn one_relay() -> History {
        let mut history = History::default();
        history.advance(START);
        history.pin(START, [1; 20], [2; 32]);
        history.reached(START, &[1; 20], "192.0.2.1:443".parse().unwrap(), 0);
        history.reached(START + 500, &[1; 20], "192.0.2.1:80".parse().unwrap(), 200);
        history.advance(START + 1000);
        history
    }

    #[test]
    fn format_version_1_stays_readable_and_our_own_absence_is_not_counted() {
        let stored = format!(
            "0100000000000003e8{}{}c0000201005002000000006b49d20000000000000001f4\
             3ff00000000000004072c00000000000407f400000000000",
            "01".repeat(20),
            "02".repeat(32)
        );
        assert_eq!(hex::encode(one_relay().to_bytes()), stored);
        let later = History::from_bytes(START + 9000, &hex::decode(stored).unwrap()).unwrap();
        let expected = Reliability {
            mtbf: 400.0,
            wfu: 0.8,
            time_known: 1000.0,
        };
        assert_eq!(later.figures(START + 9000, &[1; 20]), expected);
        assert_eq!(later.rivals(&[3; 20], &[2; 32]), [[1; 20]]);
    }

    #[test]
    fn made_up_relays_never_push_out_one_that_was_reached() {
        let mut history = one_relay();
        for number in 0..MAX_RECORDS as u32 + 10 {
            let bytes = number.to_be_bytes().repeat(8);
            history.pin(
                START + 2000,
                bytes[..20].try_into().unwrap(),
                bytes.try_into().unwrap(),
            );
        }
        assert!(
            history.records.len() <= MAX_RECORDS && history.owners.len() == history.records.len()
        );
        assert_eq!(history.rivals(&[1; 20], &[9; 32]), [[1; 20]]);
    }
}
