//! The directory cache, which the host stores and cannot read.

use std::collections::VecDeque;

use attest::CacheCipher;
use host_link::{CacheKey, CacheRecord, Fatal, LogEvent, MAX_BODY, ToEnclave, ToHost};
use relay_core::LoadId;

use crate::port::{Port, out_of_turn};

pub(crate) struct Cache {
    cipher: CacheCipher,
    /// The first has been asked of the host. Each reader has only a few out at a time.
    reads: VecDeque<Read>,
}

/// Who wants records.
#[derive(Clone, Copy)]
pub(crate) enum Reader {
    Agent,
    Worker(usize, LoadId),
}

struct Read {
    reader: Reader,
    records: Vec<(CacheKey, Option<Vec<u8>>)>,
}

impl Cache {
    pub(crate) fn new(key: &[u8; 32]) -> Self {
        Self {
            cipher: CacheCipher::new(key),
            reads: VecDeque::new(),
        }
    }

    /// Shows `take` and `also` every record, one at a time. Any that is not ours, or no longer is because
    /// the working keys are new, is removed.
    pub(crate) fn restore(
        &self,
        port: &mut Port,
        take: impl FnOnce(&mut dyn Iterator<Item = Vec<u8>>),
        mut also: impl FnMut(&mut Port, &[u8]) -> Result<(), Fatal>,
    ) -> Result<(), Fatal> {
        port.tell(ToHost::LoadCache(None));
        let (mut documents, mut dropped, mut outcome) = (0, 0, Ok(()));
        let mut next = || loop {
            let CacheRecord(key, sealed) = match port.expect()? {
                ToEnclave::Cached(Some(record)) => record,
                ToEnclave::Cached(None) => return Ok(None),
                _ => return Err(out_of_turn()),
            };
            if let Ok(record) = self.cipher.decrypt(&key.0, &sealed) {
                documents += 1;
                also(port, &record)?;
                return Ok(Some(record));
            }
            dropped += 1;
            port.tell(ToHost::SetCache(key, None));
        };
        take(&mut std::iter::from_fn(|| {
            next().map_err(|fatal| outcome = Err(fatal)).ok()?
        }));
        if documents + dropped > 0 {
            port.log(LogEvent::CacheLoaded { documents, dropped });
        }
        outcome
    }

    pub(crate) fn read(&mut self, port: &mut Port, reader: Reader, names: &[Vec<u8>]) {
        let records = names
            .iter()
            .map(|name| (CacheKey(self.cipher.name(name)), None))
            .collect();
        self.reads.push_back(Read { reader, records });
        if self.reads.len() == 1 {
            self.ask(port);
        }
    }

    fn ask(&self, port: &mut Port) {
        if let Some(read) = self.reads.front() {
            let keys = read.records.iter().map(|(key, _)| *key).collect();
            port.tell(ToHost::LoadCache(Some(keys)));
        }
    }

    /// Takes one of the records that are being read. Anything else is ignored.
    pub(crate) fn received(&mut self, CacheRecord(key, sealed): CacheRecord) {
        let mut wanted = self
            .reads
            .front_mut()
            .into_iter()
            .flat_map(|read| &mut read.records);
        if let Some((_, place)) = wanted.find(|(wanted, _)| *wanted == key) {
            *place = self.cipher.decrypt(&key.0, &sealed).ok();
        }
    }

    /// Ends a read, and gives what it found.
    pub(crate) fn finish(&mut self, port: &mut Port) -> Result<(Reader, Vec<Vec<u8>>), Fatal> {
        let Read { reader, records } = self.reads.pop_front().ok_or_else(out_of_turn)?;
        self.ask(port);
        Ok((
            reader,
            records
                .into_iter()
                .filter_map(|(_, record)| record)
                .collect(),
        ))
    }

    pub(crate) fn put(&self, port: &mut Port, name: &[u8], record: &[u8]) -> Result<(), Fatal> {
        let key = self.cipher.name(name);
        match self.cipher.encrypt(&key, record) {
            // The margin is for the rest of the message.
            Ok(sealed) if sealed.len() + 64 > MAX_BODY => {}
            Ok(sealed) => port.tell(ToHost::SetCache(CacheKey(key), Some(sealed))),
            Err(error) => port.log(LogEvent::NotCached {
                cause: error.to_string(),
            }),
        }
        port.flush_if_full()
    }

    pub(crate) fn remove(&self, port: &mut Port, name: &[u8]) {
        port.tell(ToHost::SetCache(CacheKey(self.cipher.name(name)), None));
    }
}
