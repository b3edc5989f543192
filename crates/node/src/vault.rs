//! The relay's keys: born here, and stored only sealed. `docs/storage.md` lists each record.

use attest::{Sealer, Tier};
use host_link::{Fatal, KeyFile, LogEvent, ToEnclave, ToHost};
use rand::RngExt;
use relay_core::{Directory, Identity, Keys, Relay, WorkingKeys};
use zeroize::Zeroizing;

use crate::Settings;
use crate::port::{Port, out_of_turn};

pub(crate) const IDENTITY: &str = "identity";
pub(crate) const WORKING: &str = "working-keys";
const HISTORY: &str = "history";

type CacheKey = Zeroizing<[u8; 32]>;

pub(crate) struct Vault {
    sealer: Sealer,
    /// What the working keys are bound to, besides the image.
    context: Vec<u8>,
    identity: Identity,
    working: WorkingKeys,
    cache_key: CacheKey,
    keys: Keys,
    /// Renewed keys, which are not used until they would survive a restart.
    unsaved: Option<Keys>,
}

impl Vault {
    /// Loads the keys, or makes them. A new identity is made only where no key file exists.
    pub(crate) fn open(
        port: &mut Port,
        sealer: Sealer,
        settings: &Settings,
    ) -> Result<Self, Fatal> {
        let (stored_identity, stored_working) = (
            load(port, KeyFile::Identity)?,
            load(port, KeyFile::Working)?,
        );
        let identity = match (stored_identity, &stored_working) {
            (Some(record), _) => {
                let unusable = |cause: &dyn std::fmt::Display| Fatal::Identity(cause.to_string());
                let bytes = sealer
                    .open(Tier::Signer, IDENTITY, &[], &record)
                    .map_err(|error| unusable(&error))?;
                Identity::from_bytes(&bytes).map_err(|error| unusable(&error))?
            }
            (None, Some(_)) => {
                return Err(Fatal::Identity(
                    "keys/identity.sealed is missing, although other keys are there".into(),
                ));
            }
            (None, None) => {
                let identity = Identity::generate().map_err(key_failure)?;
                let bytes = identity.to_bytes().map_err(key_failure)?;
                let record = sealer
                    .seal(Tier::Signer, IDENTITY, &[], &bytes)
                    .map_err(key_failure)?;
                port.tell(ToHost::SaveKeys(KeyFile::Identity, record));
                await_saved(port, KeyFile::Identity)?;
                identity
            }
        };

        let context = context(&identity, settings);
        let opened = stored_working.map(|record| open_working(&sealer, &context, &record));
        if let Some(Err(cause)) = &opened {
            port.log(LogEvent::WorkingKeysLost {
                cause: cause.clone(),
            });
        }
        let opened = opened.and_then(Result::ok);
        let (is_new, now) = (opened.is_none(), port.clock.now());
        let (cache_key, mut working) = match opened {
            Some(opened) => opened,
            None => (
                Zeroizing::new(rand::rng().random()),
                WorkingKeys::generate(now).map_err(key_failure)?,
            ),
        };
        let is_renewed = working
            .renew(now, &Directory::default())
            .map_err(key_failure)?;
        let keys = Keys::new(&identity, &working, now).map_err(key_failure)?;
        let vault = Self {
            sealer,
            context,
            identity,
            working,
            cache_key,
            keys,
            unsaved: None,
        };
        if is_new || is_renewed {
            vault.save_working(port)?;
            await_saved(port, KeyFile::Working)?;
        }
        port.log(LogEvent::Identity {
            nickname: settings.nickname().into(),
            rsa: vault.identity.fingerprint(),
            ed25519: vault.identity.ed25519_fingerprint(),
        });
        Ok(vault)
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    pub(crate) fn cache_key(&self) -> &[u8; 32] {
        &self.cache_key
    }

    /// Replaces the working keys that are due, and asks the host to store them.
    pub(crate) fn renew(&mut self, port: &mut Port, directory: &Directory) -> Result<(), Fatal> {
        let now = port.clock.now();
        if self.unsaved.is_none() && self.working.renew(now, directory).map_err(key_failure)? {
            self.unsaved =
                Some(Keys::new(&self.identity, &self.working, now).map_err(key_failure)?);
            self.save_working(port)?;
        }
        Ok(())
    }

    /// The host has stored the renewed keys, which now come into use.
    pub(crate) fn saved(&mut self) -> Result<&Keys, Fatal> {
        self.keys = self.unsaved.take().ok_or_else(out_of_turn)?;
        Ok(&self.keys)
    }

    /// A history that does not open is no reason to stay out of the network.
    pub(crate) fn restore_history(&self, port: &mut Port, relay: &mut Relay) -> Result<(), Fatal> {
        let mut restore = |record: Vec<u8>| {
            let owner = self.identity.ed25519_fingerprint();
            let bytes = self
                .sealer
                .open(Tier::Signer, HISTORY, owner.as_bytes(), &record);
            relay
                .restore(&bytes.map_err(|error| error.to_string())?)
                .map_err(|error| error.to_string())
        };
        if let Some(Err(cause)) = load(port, KeyFile::History)?.map(&mut restore) {
            port.log(LogEvent::HistoryLost { cause });
        }
        Ok(())
    }

    pub(crate) fn save_history(&self, port: &mut Port, bytes: &[u8]) -> Result<(), Fatal> {
        let owner = self.identity.ed25519_fingerprint();
        let record = self
            .sealer
            .seal(Tier::Signer, HISTORY, owner.as_bytes(), bytes);
        port.tell(ToHost::SaveKeys(
            KeyFile::History,
            record.map_err(key_failure)?,
        ));
        Ok(())
    }

    fn save_working(&self, port: &mut Port) -> Result<(), Fatal> {
        let keys = self.working.to_bytes().map_err(key_failure)?;
        let bytes = Zeroizing::new([&self.cache_key[..], &keys].concat());
        let record = self
            .sealer
            .seal(Tier::Measurement, WORKING, &self.context, &bytes);
        port.tell(ToHost::SaveKeys(
            KeyFile::Working,
            record.map_err(key_failure)?,
        ));
        Ok(())
    }
}

pub(crate) fn context(identity: &Identity, settings: &Settings) -> Vec<u8> {
    [
        identity.ed25519_fingerprint().into_bytes(),
        settings.claims(),
    ]
    .concat()
}

fn open_working(
    sealer: &Sealer,
    context: &[u8],
    record: &[u8],
) -> Result<(CacheKey, WorkingKeys), String> {
    let bytes = sealer
        .open(Tier::Measurement, WORKING, context, record)
        .map_err(|error| error.to_string())?;
    let (cache_key, keys) = bytes.split_first_chunk().ok_or("the record is cut short")?;
    let keys = WorkingKeys::from_bytes(keys).map_err(|error| error.to_string())?;
    Ok((Zeroizing::new(*cache_key), keys))
}

fn load(port: &mut Port, file: KeyFile) -> Result<Option<Vec<u8>>, Fatal> {
    port.tell(ToHost::LoadKeys(file));
    match port.expect()? {
        ToEnclave::Keys(record) => Ok(record),
        _ => Err(out_of_turn()),
    }
}

fn await_saved(port: &mut Port, file: KeyFile) -> Result<(), Fatal> {
    (port.expect()? == ToEnclave::Saved(file))
        .then_some(())
        .ok_or_else(out_of_turn)
}

pub(crate) fn key_failure(cause: impl std::fmt::Display) -> Fatal {
    Fatal::Keys(cause.to_string())
}
