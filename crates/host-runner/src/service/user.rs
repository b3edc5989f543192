//! `User`: giving up root, once the ports are open.

use std::ffi::CString;
use std::path::Path;

use nix::unistd::{Uid, User, chown, initgroups, setgid, setuid};

use crate::config::Config;
use crate::error::Error;
use crate::storage::make_private_folder;

/// It does nothing without that option, or if this is that user already.
pub(crate) fn change(config: &Config) -> Result<(), Error> {
    let Some(name) = &config.host.service.user else {
        return Ok(());
    };
    let blame = |cause: String| config.listing.blame("User", &cause);
    let user =
        User::from_name(name).map_err(|error| blame(format!("cannot look it up: {error}")))?;
    let user = user.ok_or_else(|| blame("there is no such user".into()))?;
    if user.uid == Uid::effective() {
        return Ok(());
    } else if !Uid::effective().is_root() {
        return Err(blame(
            "only root can become another user. Under systemd, remove this line".into(),
        ));
    }
    give_new_folder(&config.host.data_directory, &user)?;
    // Its groups include `sgx`, where that guards the device.
    initgroups(&CString::new(user.name).unwrap_or_default(), user.gid)
        .and_then(|()| setgid(user.gid))
        .and_then(|()| setuid(user.uid))
        .map_err(|error| blame(format!("cannot become that user: {error}")))
}

fn give_new_folder(path: &Path, user: &User) -> Result<(), Error> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    make_private_folder(path)?;
    chown(path, Some(user.uid), Some(user.gid))
        .map_err(|error| Error::file("change the owner of", path, &error.into()))
}
