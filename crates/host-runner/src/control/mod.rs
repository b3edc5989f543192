//! The control port (control-spec), for monitors such as nyx. `docs/monitoring.md` has its commands.

mod auth;
mod conf;
mod events;
mod info;
mod options;
mod reply;
mod request;
mod session;

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use host_link::Severity;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use self::auth::Cookie;
pub use self::auth::hash_password;
pub(crate) use self::events::Events;
use self::events::History;
pub(crate) use self::options::ControlOptions;
pub(crate) use self::request::fuzz;
use crate::error::Error;
use crate::link::listen_locally;
use crate::log::Log;
use crate::service::Service;
use crate::storage::{publish_file, set_mode};

/// For each listener.
const CONNECTIONS: usize = 64;

#[derive(Default)]
pub(crate) struct Listeners {
    tcp: Vec<TcpListener>,
    unix: Vec<UnixListener>,
    /// As `GETINFO net/listeners/control` gives them.
    names: Vec<String>,
    cookie: Option<Cookie>,
    files: Files,
}

/// Those that go when the relay stops.
#[derive(Default)]
pub(crate) struct Files(Vec<PathBuf>);

/// What all sessions share.
struct Desk {
    service: Arc<Service>,
    names: Vec<String>,
    cookie: Option<Cookie>,
    history: Mutex<History>,
}

impl Listeners {
    pub(crate) fn open(options: &ControlOptions, log: &Log) -> Result<Self, Error> {
        let mut opened = Self::default();
        if options.ports.is_empty() && options.sockets.is_empty() {
            return Ok(opened);
        }
        // A controller that finds the port open will read the cookie at once.
        opened.cookie = options.cookie.as_ref().map(Cookie::write).transpose()?;
        let mut list = String::new();
        for &address in &options.ports {
            let (listener, address) = listen_locally(address, "Control", log)?;
            opened.tcp.push(listener);
            opened.names.push(address.to_string());
            list += &format!("PORT={address}\n");
        }
        for (path, mode) in &options.sockets {
            opened.unix.push(listen_at(path, *mode)?);
            opened.files.0.push(path.clone());
            opened.names.push(format!("unix:{}", path.display()));
            list += &format!("UNIX_PORT={}\n", path.display());
            log.write(
                Severity::Notice,
                format_args!("Opened Control listener on {}.", path.display()),
            );
        }
        if let Some((path, mode)) = &options.list {
            publish_file(path, list.as_bytes(), *mode)?;
            opened.files.0.push(path.clone());
        }
        if !options.ports.is_empty() && !options.has_authentication() {
            let text = "Any program on this machine can reconfigure the relay through the ControlPort. Set CookieAuthentication 1.";
            log.write(Severity::Warn, text);
        }
        Ok(opened)
    }

    /// Serves controllers on the present runtime.
    pub(crate) fn serve(self, service: &Arc<Service>) -> Files {
        if self.names.is_empty() {
            return self.files;
        }
        let desk = Arc::new(Desk {
            service: Arc::clone(service),
            names: self.names,
            cookie: self.cookie,
            history: Mutex::default(),
        });
        service.events.tap(&service.host.log);
        let lifetime = &service.host.lifetime;
        lifetime.task(events::measure_bandwidth(Arc::clone(&desk)));
        for listener in self.tcp.into_iter().map(Arc::new) {
            lifetime.task(accept(Arc::clone(&desk), move || {
                let listener = Arc::clone(&listener);
                async move { Some(listener.accept().await.ok()?.0) }
            }));
        }
        for listener in self.unix.into_iter().map(Arc::new) {
            lifetime.task(accept(Arc::clone(&desk), move || {
                let listener = Arc::clone(&listener);
                async move { Some(listener.accept().await.ok()?.0) }
            }));
        }
        self.files
    }
}

async fn accept<S, F>(desk: Arc<Desk>, next: impl Fn() -> F)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    F: Future<Output = Option<S>>,
{
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        match next().await {
            Some(stream) => {
                let session = session::run(stream, Arc::clone(&desk));
                desk.service.host.lifetime.task(async {
                    session.await;
                    drop(place);
                });
            }
            None => sleep(Duration::from_secs(1)).await,
        }
    }
}

fn listen_at(path: &Path, mode: u32) -> Result<UnixListener, Error> {
    let open = || {
        if let Some(folder) = path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(if mode == 0o600 { 0o700 } else { 0o755 })
                .create(folder)?;
        }
        let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
        if is_socket && UnixStream::connect(path).is_err() {
            fs::remove_file(path)?;
        }
        UnixListener::bind(path)
    };
    let listener = open().map_err(|error| Error::file("listen on", path, &error))?;
    set_mode(path, mode).map(|()| listener)
}

impl Drop for Files {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
