//! What Arti's managers would keep in files: a version, and then a JSON object of their records.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tor_persist::{Error, JsonValue, LockStatus, StateMgr};

use super::lock;

const VERSION: u8 = 1;

#[derive(Clone, Default)]
pub(super) struct State(Arc<Mutex<Records>>);

#[derive(Default)]
struct Records {
    by_name: BTreeMap<String, JsonValue>,
    has_changed: bool,
}

impl State {
    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let json = bytes
            .strip_prefix(&[VERSION])
            .ok_or("they are from a later release")?;
        let by_name = serde_json::from_slice(json).map_err(|_| "the record is damaged")?;
        Ok(Self(Arc::new(Mutex::new(Records {
            by_name,
            has_changed: false,
        }))))
    }

    pub(super) fn take_change(&self) -> Option<Vec<u8>> {
        let records = &mut *lock(&self.0);
        let json = std::mem::take(&mut records.has_changed)
            .then(|| serde_json::to_vec(&records.by_name))?;
        Some([vec![VERSION], json.ok()?].concat())
    }
}

/// Only Arti can make its error, so a record that does not fit its type counts as absent.
impl StateMgr for State {
    fn load<D: DeserializeOwned>(&self, name: &str) -> Result<Option<D>, Error> {
        Ok(lock(&self.0)
            .by_name
            .get(name)
            .and_then(|record| D::deserialize(record).ok()))
    }

    fn store<S: Serialize>(&self, name: &str, record: &S) -> Result<(), Error> {
        if let Ok(new) = serde_json::to_value(record) {
            let records = &mut *lock(&self.0);
            records.has_changed |= records.by_name.get(name) != Some(&new);
            records.by_name.insert(name.into(), new);
        }
        Ok(())
    }

    fn can_store(&self) -> bool {
        true
    }

    fn try_lock(&self) -> Result<LockStatus, Error> {
        Ok(LockStatus::AlreadyHeld)
    }

    fn unlock(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_given_once_and_keeps_records_that_this_release_does_not_know() {
        let state = State::from_bytes(b"\x01{\"guards\":[1],\"later\":true}").unwrap();
        assert_eq!(state.load("guards").unwrap(), Some([1]));
        state.store("guards", &[1]).unwrap();
        assert_eq!(state.take_change(), None);
        state.store("guards", &[2]).unwrap();
        assert_eq!(
            state.take_change().unwrap(),
            b"\x01{\"guards\":[2],\"later\":true}"
        );
        assert_eq!(state.take_change(), None);
        assert_eq!(
            State::from_bytes(b"\x02{}").err().unwrap(),
            "they are from a later release"
        );
    }
}
