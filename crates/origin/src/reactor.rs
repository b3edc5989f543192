//! The executor, and the state that its tasks share with the outside.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use futures::executor::LocalPool;
use futures::task::{FutureObj, Spawn};
use futures_rustls::rustls::ClientConfig;

use crate::HostRuntime;
use crate::socket::{Connection, Socket};

/// Something that the tasks need done. Their own connections have even numbers, each used once.
#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    /// Open a TCP connection.
    Connect(u64, SocketAddr),
    /// Send these bytes.
    Send(u64, Vec<u8>),
    /// Deliver up to this many more bytes.
    Read(u64, u32),
    /// Send what is left and close.
    Close(u64),
}

pub(crate) struct State {
    pub(crate) monotonic: Duration,
    pub(crate) wall: SystemTime,
    pub(crate) send_window: usize,
    /// Counts in twos, for connections and timers alike.
    last_id: u64,
    pub(crate) connections: HashMap<u64, Connection>,
    pub(crate) timers: BTreeMap<(Duration, u64), Waker>,
    pub(crate) commands: VecDeque<Command>,
    pub(crate) spawned: Vec<FutureObj<'static, ()>>,
}

impl State {
    pub(crate) fn next_id(&mut self) -> u64 {
        self.last_id += 2;
        self.last_id
    }
}

/// Only one thread ever takes this lock. It is there because Arti's traits ask for `Sync`.
#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs the tasks that are spawned on its [`HostRuntime`].
pub struct Origin {
    shared: Shared,
    runtime: HostRuntime,
    tasks: LocalPool,
}

impl Origin {
    /// `tls` should leave the peer's identity to Tor's own handshake. `send_window` is how many
    /// bytes a connection may have that are not yet reported as sent.
    pub fn new(
        tls: Arc<ClientConfig>,
        send_window: u32,
        monotonic: Duration,
        wall: SystemTime,
    ) -> Self {
        let shared = Shared(Arc::new(Mutex::new(State {
            monotonic,
            wall,
            send_window: send_window as usize,
            last_id: 0,
            connections: HashMap::new(),
            timers: BTreeMap::new(),
            commands: VecDeque::new(),
            spawned: Vec::new(),
        })));
        Self {
            runtime: HostRuntime::new(shared.clone(), tls),
            shared,
            tasks: LocalPool::new(),
        }
    }

    /// The handle through which tasks reach the clock and the network.
    pub fn runtime(&self) -> &HostRuntime {
        &self.runtime
    }

    /// Someone has connected to us. `None` unless the number is odd and free.
    pub fn accept(&self, conn: u64) -> Option<Socket> {
        Socket::accept(self.shared.clone(), conn)
    }

    /// A connection has opened.
    pub fn connected(&self, conn: u64) {
        self.update(conn, Connection::connected);
    }

    /// Bytes have arrived. More than was allowed ends the connection.
    pub fn received(&self, conn: u64, bytes: &[u8]) {
        self.update(conn, |connection| connection.received(bytes));
    }

    /// Bytes have left.
    pub fn sent(&self, conn: u64, bytes: u32) {
        self.update(conn, |connection| connection.sent(bytes));
    }

    /// A connection has ended, with an error or without, or could not be made.
    pub fn closed(&self, conn: u64, error: Option<ErrorKind>) {
        self.update(conn, |connection| connection.closed(error));
    }

    fn update(&self, conn: u64, change: impl FnOnce(&mut Connection)) {
        let wakers = self
            .shared
            .lock()
            .connections
            .get_mut(&conn)
            .map(|connection| {
                change(connection);
                connection.take_wakers()
            });
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    /// Sets the clocks, and runs the tasks until each of them waits.
    pub fn run(&mut self, monotonic: Duration, wall: SystemTime) {
        let due = {
            let mut state = self.shared.lock();
            (state.monotonic, state.wall) = (monotonic, wall);
            let later = state.timers.split_off(&(monotonic, u64::MAX));
            std::mem::replace(&mut state.timers, later)
        };
        due.into_values().for_each(Waker::wake);
        loop {
            self.tasks.run_until_stalled();
            let spawned = std::mem::take(&mut self.shared.lock().spawned);
            if spawned.is_empty() {
                return;
            }
            for task in spawned {
                // This fails only once the pool has been dropped.
                let _ = self.tasks.spawner().spawn_obj(task);
            }
        }
    }

    /// The next thing to do.
    pub fn poll_command(&self) -> Option<Command> {
        self.shared.lock().commands.pop_front()
    }

    /// When, on the monotonic clock, [`Origin::run`] is next due.
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.shared
            .lock()
            .timers
            .first_key_value()
            .map(|((due, _), _)| *due)
    }
}
