//! `RunAsDaemon`: a second process runs the relay, and the first waits until it has started.

use std::env;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::config::Config;
use crate::error::Error;

/// Marks the second process.
pub(crate) const MARK: &str = "SEALION_IS_DAEMON";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// With `RunAsDaemon`, starts this program again in the background, with the same arguments. Says
/// whether it has, in which case this process should end.
pub fn detach(config: &Config) -> Result<bool, Error> {
    if env::var_os(MARK).is_some() {
        // It fails only in a process that leads a group already.
        let _ = rustix::process::setsid();
        return Ok(false);
    } else if !config.host.service.is_daemon || env::var_os("NOTIFY_SOCKET").is_some() {
        return Ok(false);
    } else if config.source.torrc.is_some() && config.source.torrc_file().is_none() {
        return Err(config.listing.blame(
            "RunAsDaemon",
            "it needs a torrc in a file, and not on standard input",
        ));
    }
    match start() {
        Ok(None) => Ok(true),
        Ok(Some(words)) => Err(Error::new(match words.trim().rsplit_once("sealion: ") {
            Some((_, cause)) => cause,
            None => "It stopped as it started. Its log says why.",
        })),
        Err(error) => Err(Error::new(format!(
            "Cannot go into the background: {error}."
        ))),
    }
}

/// Gives its last words if it has failed.
fn start() -> io::Result<Option<String>> {
    // It may have become another user by the time that it is ready.
    let folder = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o711))
        .tempdir()?;
    let path = folder.path().join(format!("{:x}", rand::random::<u64>()));
    let socket = UnixDatagram::bind(&path)?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o666))?;
    socket.set_read_timeout(Some(POLL_INTERVAL))?;
    let mut child = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .envs([(MARK, &path), ("NOTIFY_SOCKET", &path)])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut message = [0; 64];
    while child.try_wait()?.is_none() {
        if socket
            .recv(&mut message)
            .is_ok_and(|len| message[..len].starts_with(b"READY=1"))
        {
            return Ok(None);
        }
    }
    let mut words = String::new();
    child
        .stderr
        .take()
        .map(|mut pipe| pipe.read_to_string(&mut words))
        .transpose()?;
    Ok(Some(words))
}
