//! Arti's `Runtime`, on the state that [`Origin`](crate::Origin) keeps.

use std::fmt;
use std::future::{Future, Ready};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use futures::task::{FutureObj, Spawn, SpawnError};
use futures_rustls::rustls::ClientConfig;
use tor_general_addr::unix;
use tor_rtcompat::tls::TlsAcceptorSettings;
use tor_rtcompat::unimpl::{FakeListener, FakeStream};
use tor_rtcompat::{
    Blocking, CoarseInstant, CoarseTimeProvider, NetStreamProvider, RealCoarseTimeProvider,
    SleepProvider, TcpConnectOptions, TcpListenOptions, TlsProvider, UdpProvider, UdpSocket,
    UnixConnectOptions, UnixListenOptions,
};

use crate::link_check::Judge;
use crate::reactor::Shared;
use crate::socket::Socket;
use crate::tls::{Connector, TlsStream};

/// Spawns, sleeps and dials TCP. It cannot listen, and has neither UDP nor Unix sockets.
#[derive(Clone)]
pub struct HostRuntime {
    shared: Shared,
    tls: Connector,
    /// Neither kind of instant can be made from a number, so ours are offsets from these.
    epoch: (Instant, CoarseInstant),
}

impl HostRuntime {
    pub(crate) fn new(shared: Shared, tls: Arc<ClientConfig>) -> Self {
        Self {
            shared,
            tls: Connector {
                tls: tls.into(),
                judge: None,
            },
            epoch: (Instant::now(), RealCoarseTimeProvider::new().now_coarse()),
        }
    }

    /// The same runtime, whose links go on only if `judge` accepts their keys.
    pub(crate) fn judging_links(&self, judge: Judge) -> Self {
        let mut runtime = self.clone();
        runtime.tls.judge = Some(judge);
        runtime
    }

    /// Spawning fails only once the tasks have been dropped, when nothing needs doing.
    pub fn launch(&self, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.spawn_obj(Box::new(task).into());
    }
}

impl fmt::Debug for HostRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostRuntime").finish_non_exhaustive()
    }
}

impl Spawn for HostRuntime {
    fn spawn_obj(&self, task: FutureObj<'static, ()>) -> Result<(), SpawnError> {
        self.shared.lock().spawned.push(task);
        Ok(())
    }
}

/// No cell waits for this thread, so blocking work simply runs on it.
impl Blocking for HostRuntime {
    type ThreadHandle<T: Send + 'static> = Ready<T>;

    fn spawn_blocking<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(
        &self,
        work: F,
    ) -> Ready<T> {
        std::future::ready(work())
    }

    fn reenter_block_on<F: Future<Output: Send + 'static>>(&self, future: F) -> F::Output {
        futures::executor::block_on(future)
    }
}

pub struct Sleep {
    shared: Shared,
    key: (Duration, u64),
}

impl SleepProvider for HostRuntime {
    type SleepFuture = Sleep;

    fn sleep(&self, duration: Duration) -> Sleep {
        let mut state = self.shared.lock();
        Sleep {
            shared: self.shared.clone(),
            key: (state.monotonic.saturating_add(duration), state.next_id()),
        }
    }

    fn now(&self) -> Instant {
        self.epoch.0 + self.shared.lock().monotonic
    }

    fn wallclock(&self) -> SystemTime {
        self.shared.lock().wall
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.shared.lock();
        if state.monotonic >= self.key.0 {
            return Poll::Ready(());
        }
        state.timers.insert(self.key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        // The waker outlives the lock, since dropping it can drop a task.
        let _waker = self.shared.lock().timers.remove(&self.key);
    }
}

impl CoarseTimeProvider for HostRuntime {
    fn now_coarse(&self) -> CoarseInstant {
        self.epoch.1 + self.shared.lock().monotonic.into()
    }
}

#[async_trait]
impl NetStreamProvider for HostRuntime {
    type Stream = Socket;
    type Listener = NoListener;
    type ConnectOptions = TcpConnectOptions;
    type ListenOptions = TcpListenOptions;

    async fn connect(&self, peer: &SocketAddr, _: &TcpConnectOptions) -> io::Result<Socket> {
        Socket::connect(self.shared.clone(), *peer).await
    }

    async fn listen(&self, _: &SocketAddr, _: &TcpListenOptions) -> io::Result<NoListener> {
        Err(ErrorKind::Unsupported.into())
    }
}

#[async_trait]
impl NetStreamProvider<unix::SocketAddr> for HostRuntime {
    type Stream = FakeStream;
    type Listener = FakeListener<unix::SocketAddr>;
    type ConnectOptions = UnixConnectOptions;
    type ListenOptions = UnixListenOptions;

    async fn connect(
        &self,
        _: &unix::SocketAddr,
        _: &UnixConnectOptions,
    ) -> io::Result<FakeStream> {
        Err(ErrorKind::Unsupported.into())
    }

    async fn listen(
        &self,
        _: &unix::SocketAddr,
        _: &UnixListenOptions,
    ) -> io::Result<Self::Listener> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl TlsProvider<Socket> for HostRuntime {
    type Connector = Connector;
    type TlsStream = TlsStream;
    type Acceptor = Connector;
    type TlsServerStream = TlsStream;

    fn tls_connector(&self) -> Connector {
        self.tls.clone()
    }

    fn tls_acceptor(&self, _: TlsAcceptorSettings) -> io::Result<Connector> {
        Err(ErrorKind::Unsupported.into())
    }

    fn supports_keying_material_export(&self) -> bool {
        true
    }
}

#[async_trait]
impl UdpProvider for HostRuntime {
    type UdpSocket = NoUdp;

    async fn bind(&self, _: &SocketAddr) -> io::Result<NoUdp> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// A listener that cannot exist.
pub enum NoListener {}

impl tor_rtcompat::NetStreamListener for NoListener {
    type Stream = Socket;
    type Incoming = futures::stream::Empty<io::Result<(Socket, SocketAddr)>>;

    fn incoming(self) -> Self::Incoming {
        match self {}
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        match *self {}
    }
}

/// A UDP socket that cannot exist.
pub enum NoUdp {}

#[async_trait]
impl UdpSocket for NoUdp {
    async fn recv(&self, _: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        match *self {}
    }

    async fn send(&self, _: &[u8], _: &SocketAddr) -> io::Result<usize> {
        match *self {}
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        match *self {}
    }
}
