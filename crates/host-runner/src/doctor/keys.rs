//! The data folder, and the keys in it.

use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use nix::unistd::{AccessFlags, Uid, access};

use super::Diagnosis;
use crate::config::{Config, EnclaveMode};
use crate::keys::{Seed, Unlock, offline_key_expiry};

const RENEW: &str =
    "Run `sealion --keygen` where the master key is, and copy the two ed25519_signing files here.";

pub(super) fn examine(found: &mut Diagnosis, config: &Config) {
    folder(found, config);
    if !config.parsed.is_client() {
        match Seed::find(config, &Unlock::default()) {
            Ok(None) => found.pass("keys", "There is a sealed identity."),
            Ok(Some(Seed::Imported(identity))) => {
                found.pass("keys", format_args!("C tor's identity {} will be imported.", identity.fingerprint()));
            }
            Ok(Some(Seed::New)) => found.warn("keys", "There is no identity, so a new one will be made. To keep C tor's, use its DataDirectory."),
            Ok(Some(_)) => found.pass("keys", "The identity from EnclaveMode none will be sealed."),
            Err(error) => found.fail("keys", error),
        }
    }
    if let Some(Ok(ends)) = config
        .host
        .has_offline_master
        .then(|| offline_key_expiry(&config.host.data_directory))
    {
        match ends
            .duration_since(SystemTime::now())
            .map(|left| left.as_secs() / 86_400)
        {
            Ok(days @ 7..) => found.pass(
                "keys",
                format_args!("The signing key is certified for {days} more days."),
            ),
            Ok(days) => found.warn(
                "keys",
                format_args!("The signing key is certified for only {days} more days. {RENEW}"),
            ),
            Err(_) => found.fail(
                "keys",
                format_args!("The signing key's certificate has expired. {RENEW}"),
            ),
        }
    }
    if config.host.mode != EnclaveMode::None {
        secrets(found, config);
    }
}

fn folder(found: &mut Diagnosis, config: &Config) {
    let root = std::path::absolute(&config.host.data_directory).unwrap_or_default();
    let (shown, nearest) = (
        root.display(),
        root.ancestors().find(|path| path.exists()).unwrap_or(&root),
    );
    let owner = root.metadata().ok().map(|found| Uid::from_raw(found.uid()));
    if owner.is_some_and(|owner| owner != Uid::effective()) {
        let text = format_args!(
            "{shown} is another user's. Run this as the relay's user, or give it the folder with `chown -R`."
        );
        return if Uid::effective().is_root() {
            found.warn("folder", text)
        } else {
            found.fail("folder", text)
        };
    }
    match access(nearest, AccessFlags::W_OK | AccessFlags::X_OK) {
        Ok(()) if nearest.is_dir() => found.pass("folder", format_args!("{shown} can be written to.")),
        _ => found.fail("folder", format_args!("{shown} cannot be written to. Make it for this user, or choose another DataDirectory.")),
    }
}

/// Those with which the host could read the identity.
fn secrets(found: &mut Diagnosis, config: &Config) {
    let keys = config.host.data_directory.join("keys");
    let signer = keys.join("enclave-signer.pem");
    if signer.exists() || config.host.sgx.signatures.is_empty() {
        let text = format_args!(
            "The enclave-signer key {} on this machine, as {}, and can read the identity. Keep it elsewhere, \
             run `sealion sign` there, and set EnclaveSignature.",
            if signer.exists() {
                "is"
            } else {
                "will be made"
            },
            signer.display()
        );
        found.warn("keys", text);
    }
    for path in [
        "recovery.key",
        "secret_id_key",
        "ed25519_master_id_secret_key",
    ]
    .map(|name| keys.join(name))
    {
        if path.exists() && keys.join("identity.sealed").exists() {
            found.warn(
                "keys",
                format_args!(
                    "{} gives the identity away. Move it to a safe place off this machine.",
                    path.display()
                ),
            );
        }
    }
}
