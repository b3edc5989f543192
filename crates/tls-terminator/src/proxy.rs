//! Ends TLS in the enclave for a server that knows nothing of it.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tls_client::suites::{GROUPS, NEW, OLD};
use tls_client::{Buffers, Channel, Hello, Session, records};
use tls_link::{Action, Blob, Failure, Identity, News, Server, Settings};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::arguments::{EnclaveOptions, Proxy};
use crate::certificate::Certificate;
use crate::daemon::Daemon;
use crate::folder::{CERTIFICATE, Folder, PRIVATE_DAEMON};
use crate::log;

const MAX_CONNECTIONS: usize = 4096;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
const IDLE_LIMIT: Duration = Duration::from_secs(600);
const READ_LEN: u64 = 48 << 10;
const SESSION_LIFETIME: u32 = 7200;

struct Shared {
    folder: Folder,
    /// The first is for a client that names no other.
    certificates: Vec<Certificate>,
    target: String,
    protocols: Vec<String>,
    channel: Mutex<Option<Arc<Channel>>>,
    last_logged: Mutex<Option<Instant>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(crate) async fn proxy(options: &EnclaveOptions, task: &Proxy) -> Result<()> {
    let (folder, target) = (&task.place.dir, &task.forward);
    let has_port = target
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    ensure!(
        has_port || target.starts_with("unix:"),
        "--forward takes HOST:PORT or unix:PATH"
    );
    let sites = folder.require_sites()?;
    let certificates = sites
        .iter()
        .map(|site| Certificate::read(&site.join(CERTIFICATE)));
    let shared = Arc::new(Shared {
        folder: folder.clone(),
        certificates: certificates.collect::<Result<_>>()?,
        target: target.clone(),
        protocols: task.alpn.clone(),
        channel: Mutex::default(),
        last_logged: Mutex::default(),
    });
    let listener = TcpListener::bind(task.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", task.listen))?;
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    if folder.connect().is_err() {
        let daemon = Daemon::private(options, folder)?;
        std::thread::spawn(|| daemon.run());
    } else if folder.has_private_daemon() {
        bail!(PRIVATE_DAEMON);
    }
    log(format_args!(
        "forwarding {} to {target}",
        listener.local_addr()?
    ));
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = room.clone().acquire_owned().await?;
        let Ok((client, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let shared = shared.clone();
        tokio::spawn(async move {
            if let Err(error) = shared.serve(client).await {
                shared.report(&error);
            }
            drop(place);
        });
    }
}

/// Marks the failures that are the operator's business, unlike a client's.
#[derive(Debug)]
struct Unreachable(String);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot reach {}", self.0)
    }
}

impl Shared {
    fn report(&self, error: &anyhow::Error) {
        let is_daemons = error
            .downcast_ref::<Failure>()
            .is_some_and(|it| it.cause.is_ours());
        let mut last = self
            .last_logged
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if (is_daemons || error.is::<Unreachable>())
            && last.is_none_or(|it| it.elapsed().as_secs() > 0)
        {
            log(format_args!("{error:#}"));
            *last = Some(Instant::now());
        }
    }

    async fn serve(&self, client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        let mut connection = timeout(HANDSHAKE_LIMIT, self.accept(client)).await??;
        let target = timeout(HANDSHAKE_LIMIT, self.dial())
            .await
            .unwrap_or_else(|late| Err(late.into()));
        connection
            .relay(target.context(Unreachable(self.target.clone()))?)
            .await
    }

    async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        if let Some(path) = self.target.strip_prefix("unix:") {
            return Ok(Box::new(UnixStream::connect(path).await?));
        }
        let stream = TcpStream::connect(&self.target).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }

    async fn accept(&self, mut client: TcpStream) -> Result<Connection> {
        let mut incoming = Vec::new();
        let hello = loop {
            match Hello::read(&incoming).map_err(|_| anyhow!("it is no ClientHello"))? {
                Some(hello) => break hello,
                None => ensure!(read(&mut client, &mut incoming).await? > 0),
            }
        };
        let len = records::whole(&incoming).unwrap_or(0);
        let mut ready = Buffers::default();
        let (session, mut news) = self.start(&hello, &incoming[..len], &mut ready)?;
        incoming.drain(..len);
        let mut it = Connection {
            client,
            session,
            incoming,
            ready,
            has_closed: false,
        };
        loop {
            it.client
                .write_all(&std::mem::take(&mut it.ready.records))
                .await?;
            it.has_closed = news.is_closed;
            match (news.failure, news.agreed) {
                (Some(failure), _) => return Err(failure.into()),
                (None, Some(_)) => return Ok(it),
                (None, None) => ensure!(read(&mut it.client, &mut it.incoming).await? > 0),
            }
            news = it.receive()?;
        }
    }

    fn start(&self, hello: &Hello, records: &[u8], ready: &mut Buffers) -> Result<(Session, News)> {
        let name = String::from_utf8_lossy(hello.server_name().unwrap_or_default());
        let named = self
            .certificates
            .iter()
            .find(|certificate| certificate.is_for(&name));
        let certificate = named.unwrap_or(&self.certificates[0]);
        let settings = Settings {
            suites: NEW.iter().chain(&OLD).map(|suite| suite.number).collect(),
            groups: GROUPS.iter().map(|group| group.number).collect(),
            protocols: self
                .protocols
                .iter()
                .map(|name| Blob(name.as_bytes()))
                .collect(),
            identity: Some(Identity {
                public_key: Blob(&certificate.public_key),
                chain: certificate.chain.iter().map(|der| Blob(der)).collect(),
                status: Blob(&[]),
            }),
        };
        let server = Server {
            lifetime: SESSION_LIFETIME,
            ..Server::default()
        };
        let action = Action::Accept(settings, server, Blob(records));
        let mut kept = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        let connect = || self.folder.connect();
        let started = Session::start(&mut kept, connect, action, ready);
        started.context(Unreachable("the daemon".into()))
    }
}

struct Connection {
    client: TcpStream,
    session: Session,
    incoming: Vec<u8>,
    ready: Buffers,
    has_closed: bool,
}

impl Connection {
    fn receive(&mut self) -> Result<News> {
        let len = records::whole(&self.incoming).map_err(|_| anyhow!("it is not TLS"))?;
        if len == 0 {
            return Ok(News::default());
        }
        let news = self.session.call(
            Action::Receive(Blob(&self.incoming[..len])),
            &mut self.ready,
        );
        self.incoming.drain(..len);
        Ok(news)
    }

    /// A side is read only when the other has taken all that came before. The client's records
    /// can call for answers, so it waits too if those pile up.
    async fn relay(&mut self, target: Box<dyn Stream>) -> Result<()> {
        let (mut from_target, mut to_target) = tokio::io::split(target);
        let (mut plaintext, mut target_has_closed, mut has_told_target) =
            (Vec::new(), false, false);
        loop {
            let Buffers {
                records: for_client,
                plaintext: for_target,
            } = &mut self.ready;
            if self.has_closed
                && for_target.is_empty()
                && !std::mem::replace(&mut has_told_target, true)
            {
                let _ = to_target.shutdown().await;
            }
            if target_has_closed && for_client.is_empty() {
                self.client.shutdown().await?;
                // Closing with unread bytes would reset the connection, and lose the last of ours.
                let mut nowhere = tokio::io::sink();
                let _ = timeout(
                    HANDSHAKE_LIMIT,
                    tokio::io::copy(&mut self.client, &mut nowhere),
                )
                .await;
                return Ok(());
            }
            let (mut from_client, mut to_client) = self.client.split();
            let may_read = !self.has_closed
                && for_target.is_empty()
                && for_client.len() < 2 * READ_LEN as usize;
            let news = tokio::select! {
                written = to_client.write(for_client), if !for_client.is_empty() => {
                    for_client.drain(..written?);
                    continue;
                }
                written = to_target.write(for_target), if !for_target.is_empty() => {
                    // A target may answer and close before it has read all. The answer still counts.
                    for_target.drain(..written.unwrap_or(for_target.len()));
                    continue;
                }
                len = read(&mut from_client, &mut self.incoming), if may_read => {
                    self.has_closed = len? == 0;
                    self.receive()?
                }
                len = read(&mut from_target, &mut plaintext), if !target_has_closed && for_client.is_empty() => {
                    target_has_closed = !matches!(len, Ok(1..));
                    // With no close_notify, the client can tell that the target has failed.
                    if len.is_err() {
                        continue;
                    }
                    let sent = std::mem::take(&mut plaintext);
                    let action = if target_has_closed { Action::Shutdown } else { Action::Send(Blob(&sent)) };
                    self.session.call(action, &mut self.ready)
                }
                () = sleep(IDLE_LIMIT) => bail!("it is idle"),
            };
            self.has_closed |= news.is_closed;
            if let Some(failure) = news.failure {
                let _ = self.client.try_write(&self.ready.records);
                return Err(failure.into());
            }
        }
    }
}

async fn read(from: &mut (impl AsyncRead + Unpin), into: &mut Vec<u8>) -> io::Result<usize> {
    into.reserve(READ_LEN as usize);
    from.take(READ_LEN).read_buf(into).await
}
