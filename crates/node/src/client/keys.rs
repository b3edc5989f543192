//! What a client stores sealed. `docs/storage.md` lists each record.

use attest::{RecoveryPublicKey, Sealer, Tier};
use host_link::{ClientEvent, Fatal, KeyFile, LogEvent, ToHost};
use origin::ServiceKey;
use rand::RngExt;
use zeroize::Zeroizing;

use crate::Settings;
use crate::port::{Port, out_of_turn};
use crate::vault::{Opened, key_failure, load, open_measured, save};

const VERSION: u8 = 1;
const CACHE: &str = "client-cache-key";
const GUARDS: &str = "guards";
const SERVICE: &str = "onion-service";

/// An onion service's key, and the recovery key that was fixed with it.
pub struct ServiceRecord {
    /// Who else can ever have the key.
    pub recovery: RecoveryPublicKey,
    /// An expanded Ed25519 key. The host offers `None` to have the enclave make one.
    pub key: Option<Zeroizing<[u8; 64]>>,
}

impl ServiceRecord {
    /// The version, the recovery key and the key, not encrypted.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let key = self.key.as_ref().map_or(&[][..], |key| &key[..]);
        [&[VERSION][..], &self.recovery.0, key].concat().into()
    }

    /// Reads what [`ServiceRecord::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, &'static str> {
        let rest = bytes
            .strip_prefix(&[VERSION])
            .ok_or("it is from a later release")?;
        let (recovery, key) = rest.split_first_chunk().ok_or("it is cut short")?;
        let key = (!key.is_empty())
            .then(|| key.try_into().map(Zeroizing::new))
            .transpose();
        Ok(Self {
            recovery: RecoveryPublicKey(*recovery),
            key: key.map_err(|_| "it is damaged")?,
        })
    }

    /// The record in a file that `EnclaveMode none` wrote, if it is one.
    pub fn from_clear_file(file: &[u8]) -> Option<Self> {
        Self::from_bytes(
            &Sealer::unprotected()
                .open(Tier::Signer, SERVICE, &[], file)
                .ok()?,
        )
        .ok()
    }
}

/// A new image, or other trust, gets a new key and so an empty cache.
pub(super) fn cache_key(
    port: &mut Port,
    sealer: &Sealer,
    settings: &Settings,
) -> Result<Zeroizing<[u8; 32]>, Fatal> {
    let context = settings.claims();
    let opened = load(port, KeyFile::Client)?
        .and_then(|file| open_measured(sealer, CACHE, &context, &file).ok());
    if let Some(key) = opened.and_then(|bytes| bytes.strip_prefix(&[VERSION])?.try_into().ok()) {
        return Ok(Zeroizing::new(key));
    }
    let key = Zeroizing::new(rand::rng().random::<[u8; 32]>());
    let sealed = sealer.seal(
        Tier::Measurement,
        CACHE,
        &context,
        &Zeroizing::new([&[VERSION], &key[..]].concat()),
    );
    save(port, KeyFile::Client, sealed.map_err(key_failure)?)?;
    Ok(key)
}

pub(super) fn load_guards(port: &mut Port, sealer: &Sealer) -> Result<Option<Opened>, Fatal> {
    let open = |file: Vec<u8>| sealer.open(Tier::Signer, GUARDS, &[], &file);
    Ok(load(port, KeyFile::Guards)?.map(|file| open(file).map_err(|error| error.to_string())))
}

pub(super) fn save_guards(port: &mut Port, sealer: &Sealer, state: &[u8]) -> Result<(), Fatal> {
    let sealed = sealer
        .seal(Tier::Signer, GUARDS, &[], state)
        .map_err(key_failure)?;
    port.tell(ToHost::SaveKeys(KeyFile::Guards, sealed));
    Ok(())
}

/// Opens a service's key, or takes or makes one, and sees that it is stored and recoverable.
pub(super) fn service_key(
    port: &mut Port,
    sealer: &Sealer,
    number: u8,
) -> Result<ServiceKey, Fatal> {
    let unusable = |cause: &dyn ToString| Fatal::Service(number, cause.to_string());
    let (bytes, needs_sealing) = match load(port, KeyFile::ServiceSeed(number))? {
        Some(seed) => (seed.into(), true),
        None => {
            let file = load(port, KeyFile::Service(number))?.ok_or_else(out_of_turn)?;
            let opened = sealer.open(Tier::Signer, SERVICE, &[], &file);
            (
                opened.map_err(|error| unusable(&error))?,
                sealer.is_outdated(Tier::Signer, &file),
            )
        }
    };
    let mut record = ServiceRecord::from_bytes(&bytes).map_err(|cause| unusable(&cause))?;
    let key = ServiceKey::from_bytes(
        record
            .key
            .get_or_insert_with(|| ServiceKey::generate().to_bytes()),
    );
    let (key, bytes) = (
        key.ok_or_else(|| unusable(&"it is no Ed25519 key"))?,
        record.to_bytes(),
    );
    // The host stops here if the folder is another address's.
    port.log(LogEvent::Client(ClientEvent::Address(
        number,
        key.address(),
    )));
    if needs_sealing {
        let file = sealer
            .seal(Tier::Signer, SERVICE, &[], &bytes)
            .map_err(key_failure)?;
        save(port, KeyFile::Service(number), file)?;
    }
    let copy = record.recovery.copy(&bytes).map_err(key_failure)?;
    if load(port, KeyFile::ServiceRecovery(number))?.as_ref() != Some(&copy) {
        save(port, KeyFile::ServiceRecovery(number), copy)?;
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens_and_no_part_of_it_gives_a_key() {
        let bytes = [&[1][..], &[7; 32], &[8; 64]].concat();
        let record = ServiceRecord::from_bytes(&bytes).unwrap();
        assert_eq!(
            (record.recovery.0, record.key.as_deref()),
            ([7; 32], Some(&[8; 64]))
        );
        assert_eq!(*record.to_bytes(), bytes);
        for len in 0..bytes.len() {
            assert!(
                ServiceRecord::from_bytes(&bytes[..len])
                    .ok()
                    .and_then(|cut| cut.key)
                    .is_none()
            );
        }
    }
}
