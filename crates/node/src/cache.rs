//! The directory cache, which the host stores and cannot read.

use attest::CacheCipher;
use host_link::{CacheKey, Fatal, LogEvent, MAX_BODY, ToEnclave, ToHost};

use crate::port::{Port, out_of_turn};

pub(crate) struct Cache(CacheCipher);

impl Cache {
    pub(crate) fn new(key: &[u8; 32]) -> Self {
        Self(CacheCipher::new(key))
    }

    /// Reads up to `limit` bytes of records. Any that is not ours, or no longer is because the
    /// working keys are new, is removed.
    pub(crate) fn load(&self, port: &mut Port, limit: usize) -> Result<Vec<Vec<u8>>, Fatal> {
        port.tell(ToHost::LoadCache);
        let (mut records, mut total, mut dropped) = (Vec::new(), 0, 0);
        loop {
            let (key, sealed) = match port.expect()? {
                ToEnclave::Cached(key, sealed) => (key, sealed),
                ToEnclave::CacheEnd => break,
                _ => return Err(out_of_turn()),
            };
            match self.0.decrypt(&key.0, &sealed) {
                // The documents are held twice while they are being restored.
                Ok(record) if total + sealed.len() <= limit / 2 => {
                    total += sealed.len();
                    records.push(record);
                }
                _ => {
                    dropped += 1;
                    port.tell(ToHost::CacheRemove(key));
                }
            }
        }
        if records.len() + dropped > 0 {
            port.log(LogEvent::CacheLoaded {
                documents: records.len(),
                dropped,
            });
        }
        Ok(records)
    }

    pub(crate) fn put(&self, port: &mut Port, name: &[u8], record: &[u8]) -> Result<(), Fatal> {
        let key = self.0.name(name);
        let sealed = self.0.encrypt(&key, record);
        // The margin is for the rest of the message.
        if sealed.len() + 64 <= MAX_BODY {
            port.tell(ToHost::CachePut(CacheKey(key), sealed));
        }
        port.flush_if_full()
    }

    pub(crate) fn remove(&self, port: &mut Port, name: &[u8]) {
        port.tell(ToHost::CacheRemove(CacheKey(self.0.name(name))));
    }
}
