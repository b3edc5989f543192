//! The relay's keys: born here, and stored only sealed. `docs/storage.md` lists each record.

use std::fmt::Display;
use std::mem;
use std::time::Duration;

use attest::{Sealer, Tier};
use host_link::{Fatal, KeyFile, LogEvent, ToEnclave, ToHost};
use rand::RngExt;
use relay_core::{Directory, Identity, KeyError, Keys, Now, OfflineKey, Relay, WorkingKeys};
use zeroize::Zeroizing;

use crate::Settings;
use crate::identity::{self, IdentityRecord};
use crate::port::{Port, out_of_turn};

pub(crate) const WORKING: &str = "working-keys";
const HISTORY: &str = "history";
const VOTING: &str = "voting-keys";
const RELAY_HISTORY: &str = "relay-history";
const INTERIM: &str = "interim-keys";
/// How long before an offline signing key ends the operator is reminded, at each renewal.
const REMINDER: Duration = Duration::from_secs(7 * 86_400);

/// A record's contents, or why they cannot be had.
pub(crate) type Opened = Result<Zeroizing<Vec<u8>>, String>;
type CacheKey = Zeroizing<[u8; 32]>;

pub(crate) struct Vault {
    sealer: Sealer,
    /// What the working keys are bound to, besides the image.
    context: Vec<u8>,
    identity: Identity,
    working: WorkingKeys,
    /// Set if the master key is offline.
    offline_key: Option<OfflineKey>,
    has_new_offline_key: bool,
    has_interim_file: bool,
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
        let stored = load(port, KeyFile::Working)?;
        let identity = open_identity(port, &sealer, stored.is_some())?;
        let (context, now) = (context(&identity, settings), port.clock.now());
        let opened = stored.map(|record| open_working(&sealer, &context, &record));
        if let Some(Err(cause)) = &opened {
            port.log(LogEvent::WorkingKeysLost {
                cause: cause.clone(),
            });
        }
        let opened = opened.and_then(Result::ok);
        let (is_new, interim) = (opened.is_none(), load(port, KeyFile::Interim)?);
        let (cache_key, mut working) = match opened {
            Some(opened) => opened,
            None => (
                Zeroizing::new(rand::rng().random()),
                new_working(port, &sealer, &identity, interim.as_deref())?,
            ),
        };
        let is_renewed = renew(port, &mut working, &Directory::default(), settings)?;
        let offline_key = settings
            .offline_key()
            .filter(|_| identity.is_offline())
            .cloned();
        let keys = certify(&identity, &working, offline_key.as_ref(), now).map_err(uncertified)?;
        let mut vault = Self {
            sealer,
            context,
            identity,
            working,
            offline_key,
            has_new_offline_key: false,
            has_interim_file: interim.is_some(),
            cache_key,
            keys,
            unsaved: None,
        };
        if is_new || is_renewed {
            for file in vault.save_working(port)? {
                await_saved(port, file)?;
            }
        }
        vault.remind(port);
        Ok(vault)
    }

    /// A host that wants only the keys stops here.
    pub(crate) fn announce(&self, port: &mut Port, settings: &Settings) {
        port.log(LogEvent::Identity {
            nickname: settings.nickname().into(),
            rsa: self.identity.fingerprint(),
            ed25519: self.identity.ed25519_fingerprint(),
        });
    }

    pub(crate) fn rsa_identity(&self) -> [u8; 20] {
        self.identity.rsa_identity()
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    pub(crate) fn cache_key(&self) -> &[u8; 32] {
        &self.cache_key
    }

    /// Takes a renewed signing key from a reload, if the identity needs one and this one will do.
    pub(crate) fn reload(&mut self, port: &mut Port, settings: &Settings) {
        let new = settings.offline_key();
        if self.identity.is_offline() && new != self.offline_key.as_ref() {
            match certify(&self.identity, &self.working, new, port.clock.now()) {
                Ok(_) => (self.offline_key, self.has_new_offline_key) = (new.cloned(), true),
                Err(error) => port.log(LogEvent::OfflineKey {
                    cause: error.to_string(),
                }),
            }
        }
    }

    /// Replaces the working keys that are due, and asks the host to store them.
    pub(crate) fn renew(
        &mut self,
        port: &mut Port,
        directory: &Directory,
        settings: &Settings,
    ) -> Result<(), Fatal> {
        if self.unsaved.is_none()
            && renew(port, &mut self.working, directory, settings)?
                | mem::take(&mut self.has_new_offline_key)
        {
            let keys = certify(
                &self.identity,
                &self.working,
                self.offline_key.as_ref(),
                port.clock.now(),
            );
            self.unsaved = Some(keys.map_err(uncertified)?);
            self.save_working(port)?;
            self.remind(port);
        }
        Ok(())
    }

    /// The host has stored the renewed keys, which now come into use.
    pub(crate) fn saved(&mut self) -> Result<&Keys, Fatal> {
        self.keys = self.unsaved.take().ok_or_else(out_of_turn)?;
        Ok(&self.keys)
    }

    /// A history that does not open is no reason to stay out of the network.
    pub(crate) fn restore_history(
        &self,
        port: &mut Port,
        workers: &mut [Relay],
    ) -> Result<(), Fatal> {
        let restore = |bytes: Opened| {
            let bytes = bytes?;
            let restored = workers
                .iter_mut()
                .try_for_each(|relay| relay.restore(&bytes));
            restored.map_err(|error| error.to_string())
        };
        if let Some(Err(cause)) = self.load_signed(port, KeyFile::History)?.map(restore) {
            port.log(LogEvent::HistoryLost { cause });
        }
        Ok(())
    }

    /// Reads one of the two histories, which are sealed to the signer.
    pub(crate) fn load_signed(
        &self,
        port: &mut Port,
        file: KeyFile,
    ) -> Result<Option<Opened>, Fatal> {
        let open = |record: Vec<u8>| {
            self.sealer.open(
                Tier::Signer,
                history_name(file),
                &owner(&self.identity),
                &record,
            )
        };
        Ok(load(port, file)?.map(|record| open(record).map_err(|error| error.to_string())))
    }

    pub(crate) fn save_signed(
        &self,
        port: &mut Port,
        file: KeyFile,
        bytes: &[u8],
    ) -> Result<(), Fatal> {
        let record = self.sealer.seal(
            Tier::Signer,
            history_name(file),
            &owner(&self.identity),
            bytes,
        );
        port.tell(ToHost::SaveKeys(file, record.map_err(key_failure)?));
        Ok(())
    }

    pub(crate) fn load_voting_keys(&self, port: &mut Port) -> Result<Option<Opened>, Fatal> {
        Ok(load(port, KeyFile::Voting)?
            .map(|record| open_measured(&self.sealer, VOTING, &self.context, &record)))
    }

    pub(crate) fn save_voting_keys(&self, port: &mut Port, bytes: &[u8]) -> Result<(), Fatal> {
        let record = self
            .sealer
            .seal(Tier::Measurement, VOTING, &self.context, bytes);
        port.tell(ToHost::SaveKeys(
            KeyFile::Voting,
            record.map_err(key_failure)?,
        ));
        Ok(())
    }

    /// Gives the files that it has asked the host to write.
    fn save_working(&mut self, port: &mut Port) -> Result<Vec<KeyFile>, Fatal> {
        let interim = self.working.interim_keys().map_err(key_failure)?;
        let interim = interim.map(|keys| {
            (
                KeyFile::Interim,
                self.sealer
                    .seal(Tier::Signer, INTERIM, &owner(&self.identity), &keys),
            )
        });
        let keys = self.working.to_bytes().map_err(key_failure)?;
        let bytes = Zeroizing::new([&self.cache_key[..], &keys].concat());
        let working = (
            KeyFile::Working,
            self.sealer
                .seal(Tier::Measurement, WORKING, &self.context, &bytes),
        );
        let save = |(file, record): (_, Result<_, _>)| {
            port.tell(ToHost::SaveKeys(file, record.map_err(key_failure)?));
            Ok(file)
        };
        // Left behind, they would come back at the next upgrade.
        let is_spent =
            mem::replace(&mut self.has_interim_file, interim.is_some()) && interim.is_none();
        let removal = is_spent.then_some((KeyFile::Interim, Ok(Vec::new())));
        interim
            .into_iter()
            .chain([working])
            .chain(removal)
            .map(save)
            .collect()
    }

    fn remind(&self, port: &mut Port) {
        let left = self.offline_key.as_ref().map(|key| {
            key.expires()
                .duration_since(port.clock.now().wall())
                .unwrap_or_default()
        });
        if let Some(left) = left.filter(|left| *left < REMINDER) {
            let cause = format!("its certificate ends in {} hours", left.as_secs() / 3600);
            port.log(LogEvent::OfflineKey { cause });
        }
    }
}

/// Opens the identity, or else takes or makes one, and sees that it is stored and recoverable.
fn open_identity(
    port: &mut Port,
    sealer: &Sealer,
    has_other_keys: bool,
) -> Result<Identity, Fatal> {
    let unusable = |cause: &dyn Display| Fatal::Identity(cause.to_string());
    let (bytes, needs_sealing) = match load(port, KeyFile::Identity)? {
        Some(file) => {
            let opened = sealer.open(Tier::Signer, identity::NAME, &[], &file);
            (
                opened.map_err(|error| unusable(&error))?,
                sealer.is_outdated(Tier::Signer, &file),
            )
        }
        None => (
            load(port, KeyFile::Seed)?.ok_or_else(out_of_turn)?.into(),
            true,
        ),
    };
    let mut record = IdentityRecord::from_bytes(&bytes).map_err(|error| unusable(&error))?;
    let identity = match &record.identity {
        Some(identity) => identity.clone(),
        None if has_other_keys => {
            return Err(unusable(
                &"keys/identity.sealed is missing, although other keys are there",
            ));
        }
        None => record
            .identity
            .insert(Identity::generate().map_err(key_failure)?)
            .clone(),
    };
    let bytes = record.to_bytes().map_err(key_failure)?;
    let copy = record.recovery.copy(&bytes).map_err(key_failure)?;
    if needs_sealing {
        let file = sealer.seal(Tier::Signer, identity::NAME, &[], &bytes);
        save(port, KeyFile::Identity, file.map_err(key_failure)?)?;
    }
    if load(port, KeyFile::Recovery)?.as_ref() != Some(&copy) {
        save(port, KeyFile::Recovery, copy)?;
    }
    Ok(identity)
}

/// They start from the interim onion keys, if the last image left any.
fn new_working(
    port: &mut Port,
    sealer: &Sealer,
    identity: &Identity,
    interim: Option<&[u8]>,
) -> Result<WorkingKeys, Fatal> {
    let mut working = WorkingKeys::generate(port.clock.now()).map_err(key_failure)?;
    let interim = interim.and_then(|file| {
        sealer
            .open(Tier::Signer, INTERIM, &owner(identity), file)
            .ok()
    });
    if let Some(Err(error)) = interim.map(|keys| working.restore_interim_keys(&keys)) {
        port.log(LogEvent::WorkingKeysLost {
            cause: error.to_string(),
        });
    }
    Ok(working)
}

fn renew(
    port: &mut Port,
    working: &mut WorkingKeys,
    directory: &Directory,
    settings: &Settings,
) -> Result<bool, Fatal> {
    let now = port.clock.now();
    let has_moved = working
        .set_interim(now, settings.prepares_upgrade())
        .map_err(key_failure)?;
    if has_moved && settings.prepares_upgrade() {
        port.log(LogEvent::Interim);
    }
    Ok(working.renew(now, directory).map_err(key_failure)? || has_moved)
}

fn certify(
    identity: &Identity,
    working: &WorkingKeys,
    offline: Option<&OfflineKey>,
    now: Now,
) -> Result<Keys, KeyError> {
    match offline {
        Some(signing) => Keys::offline(identity, working, signing, now),
        None => Keys::new(identity, working, now),
    }
}

fn uncertified(error: KeyError) -> Fatal {
    match error {
        KeyError::Offline(cause) => Fatal::OfflineKey(cause.into()),
        other => key_failure(other),
    }
}

fn owner(identity: &Identity) -> Vec<u8> {
    identity.ed25519_fingerprint().into_bytes()
}

pub(crate) fn context(identity: &Identity, settings: &Settings) -> Vec<u8> {
    [owner(identity), settings.claims()].concat()
}

fn open_working(
    sealer: &Sealer,
    context: &[u8],
    record: &[u8],
) -> Result<(CacheKey, WorkingKeys), String> {
    let bytes = open_measured(sealer, WORKING, context, record)?;
    let (cache_key, keys) = bytes.split_first_chunk().ok_or("the record is cut short")?;
    let keys = WorkingKeys::from_bytes(keys).map_err(|error| error.to_string())?;
    Ok((Zeroizing::new(*cache_key), keys))
}

pub(crate) fn open_measured(sealer: &Sealer, name: &str, context: &[u8], record: &[u8]) -> Opened {
    let bytes = sealer
        .open(Tier::Measurement, name, context, record)
        .map_err(|error| error.to_string())?;
    match sealer.is_outdated(Tier::Measurement, record) {
        true => Err("they are from before the microcode was updated".into()),
        false => Ok(bytes),
    }
}

fn history_name(file: KeyFile) -> &'static str {
    if file == KeyFile::History {
        HISTORY
    } else {
        RELAY_HISTORY
    }
}

pub(crate) fn load(port: &mut Port, file: KeyFile) -> Result<Option<Vec<u8>>, Fatal> {
    port.tell(ToHost::LoadKeys(file));
    match port.expect()? {
        ToEnclave::Keys(record) => Ok(record),
        _ => Err(out_of_turn()),
    }
}

pub(crate) fn save(port: &mut Port, file: KeyFile, contents: Vec<u8>) -> Result<(), Fatal> {
    port.tell(ToHost::SaveKeys(file, contents));
    await_saved(port, file)
}

pub(crate) fn await_saved(port: &mut Port, file: KeyFile) -> Result<(), Fatal> {
    (port.expect()? == ToEnclave::Saved(file))
        .then_some(())
        .ok_or_else(out_of_turn)
}

pub(crate) fn key_failure(cause: impl Display) -> Fatal {
    Fatal::Keys(cause.to_string())
}
