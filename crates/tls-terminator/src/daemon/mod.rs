//! The daemon: it admits clients on a Unix socket, and shares them among the enclave's threads.

mod access;
mod hub;

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use tls_link::{Failure, Reply, frame};

use self::access::Access;
pub(crate) use self::access::parent;
pub(crate) use self::hub::{Door, Hub};
use crate::arguments::{EnclaveOptions, Serve};
use crate::enclave::Enclave;
use crate::folder::{Folder, LOCK, SEALED};
use crate::log;

/// Each thread of a server is one.
const MAX_CLIENTS: usize = 4096;
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Daemon {
    enclave: Enclave,
    folder: Folder,
    access: Access,
    listener: UnixListener,
    /// When each key's file was written, as of the last try at loading it.
    tried: HashMap<PathBuf, Option<SystemTime>>,
    _lock: File,
}

pub(crate) fn serve(options: &EnclaveOptions, task: &Serve) -> Result<()> {
    if let Some(supervisor) = task.supervisor {
        rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
        anyhow::ensure!(
            std::os::unix::process::parent_id() == supervisor,
            "the supervisor has gone"
        );
    }
    let access = Access::new(&task.allow_user, task.supervisor)?;
    Daemon::start(options, &task.place.dir, access, task.threads)?.run()
}

impl Daemon {
    /// One that only this user and root can use.
    pub(crate) fn private(options: &EnclaveOptions, folder: &Folder) -> Result<Self> {
        Self::start(options, folder, Access::private(), None)
    }

    fn start(
        options: &EnclaveOptions,
        folder: &Folder,
        access: Access,
        threads: Option<u8>,
    ) -> Result<Self> {
        options.enclave_mode.platform()?;
        folder.require_sites()?;
        let run = folder.install_library()?;
        let lock = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(run.join(LOCK));
        let lock = lock.with_context(|| format!("cannot write in {}", run.display()))?;
        if lock.try_lock().is_err() {
            bail!("a daemon for {} is running already", folder.0.display());
        }
        lock.set_len(access.is_private.into())?;
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or(cores.min(tls_core::MAX_THREADS.into()) as u8);
        let mut enclave = Enclave::start(options, folder, threads)?;
        let mut tried = HashMap::new();
        if load_new_keys(&mut enclave, folder, &mut tried) == 0 {
            bail!("no key in {} can be opened", folder.0.display());
        }

        let socket = run.join(tls_client::SOCKET);
        let listener = folder.with_socket(|path| {
            fs::remove_file(path).or_else(|e| {
                if e.kind() == ErrorKind::NotFound {
                    Ok(())
                } else {
                    Err(e)
                }
            })?;
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(access.socket_mode()))?;
            Ok(listener)
        });
        let listener =
            listener.with_context(|| format!("cannot listen on {}", socket.display()))?;
        log(format_args!("listening on {}", socket.display()));
        Ok(Self {
            enclave,
            folder: folder.clone(),
            access,
            listener,
            tried,
            _lock: lock,
        })
    }

    pub(crate) fn run(mut self) -> ! {
        let mut last_logged: Option<Instant> = None;
        loop {
            let outcome = match self.listener.accept() {
                Ok((socket, _)) => self.admit(socket),
                Err(error) => {
                    std::thread::sleep(Duration::from_millis(100));
                    Err(error.to_string())
                }
            };
            if let Err(cause) = outcome
                && last_logged.is_none_or(|last| last.elapsed() > LOG_INTERVAL)
            {
                log(format_args!("a client is refused: {cause}"));
                last_logged = Some(Instant::now());
            }
        }
    }

    fn admit(&mut self, mut socket: UnixStream) -> Result<(), String> {
        let mut verdict = self.access.check(&socket);
        if self.enclave.doors.iter().map(Door::clients).sum::<usize>() > MAX_CLIENTS {
            verdict = verdict.and(Err(format!("the daemon has {MAX_CLIENTS} clients already")));
        }
        if let Err(cause) = &verdict {
            let (mut reply, mut stream) = (Reply::default(), Vec::new());
            reply.news.failure = Some(Failure::daemon(cause));
            frame::put(&mut stream, None, &reply);
            let _ = socket.write_all(&stream);
            return verdict;
        }
        // A reload starts new workers, so they find the keys that were made for it.
        load_new_keys(&mut self.enclave, &self.folder, &mut self.tried);
        let door = self.enclave.doors.iter().min_by_key(|door| door.clients());
        door.map_or(Ok(()), |door| door.admit(socket))
            .map_err(|error| error.to_string())
    }
}

/// Says how many there were.
fn load_new_keys(
    enclave: &mut Enclave,
    folder: &Folder,
    tried: &mut HashMap<PathBuf, Option<SystemTime>>,
) -> usize {
    let mut count = 0;
    for site in folder.sites() {
        let written = site
            .join(SEALED)
            .metadata()
            .and_then(|it| it.modified())
            .ok();
        if tried.insert(site.clone(), written) == Some(written) {
            continue;
        }
        match enclave.load(&site) {
            Ok(key) => {
                let mark = if key.is_imported { "imported " } else { "" };
                log(format_args!("loaded the {mark}key in {}", site.display()));
                count += 1;
            }
            Err(error) => log(format_args!("{error:#}")),
        }
    }
    count
}
