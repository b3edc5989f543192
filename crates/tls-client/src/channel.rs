//! A socket to the daemon, and the sessions on it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tls_link::{Action, Cause, Failure, News, Reply, Request, VERSION, frame};

/// How long a daemon that has stopped can hold up its client.
const PATIENCE: Duration = Duration::from_secs(5);
/// So many finished sessions may wait for the next request to tell of them.
const MAX_FINISHED: usize = 16;
const FIRST_BUFFER_LEN: usize = 20 << 10;

/// One request is under way at a time.
#[derive(Debug)]
pub struct Channel {
    process: u32,
    next_session: AtomicU32,
    is_broken: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    socket: UnixStream,
    finished: Vec<u32>,
    request: Vec<u8>,
    reply: Vec<u8>,
}

/// Where replies are appended.
#[derive(Debug, Default)]
pub struct Buffers {
    /// For the peer.
    pub records: Vec<u8>,
    /// From the peer.
    pub plaintext: Vec<u8>,
}

impl Channel {
    /// Takes a new connection to the daemon's socket, and checks that the daemon will serve it.
    fn new(socket: UnixStream) -> io::Result<Arc<Self>> {
        socket.set_write_timeout(Some(PATIENCE))?;
        let mut state = State {
            socket,
            finished: Vec::new(),
            request: Vec::new(),
            reply: vec![0; FIRST_BUFFER_LEN],
        };
        if let Some(failure) = state
            .call(0, Action::None, &mut Buffers::default())?
            .failure
        {
            return Err(io::Error::other(failure));
        }
        Ok(Arc::new(Self {
            process: std::process::id(),
            next_session: AtomicU32::new(0),
            is_broken: AtomicBool::new(false),
            state: Mutex::new(state),
        }))
    }

    /// Whether this process has it only because its parent had.
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Whether the daemon has gone, with all the sessions.
    fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }

    /// Whether it can take a new session. Half the numbers are spare, so that none is used twice.
    fn is_usable(&self) -> bool {
        !self.is_broken() && self.next_session.load(Relaxed) < 1 << 31
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call(&self, session: u32, action: Action, into: &mut Buffers) -> io::Result<News> {
        if self.is_inherited() {
            return Err(io::Error::other("the connection is another process's"));
        }
        let mut state = self.state();
        if self.is_broken() {
            return Err(io::Error::other("it has gone, and the session with it"));
        }
        let outcome = state.call(session, action, into);
        self.is_broken.store(outcome.is_err(), Relaxed);
        outcome
    }
}

impl State {
    fn call(&mut self, session: u32, action: Action, into: &mut Buffers) -> io::Result<News> {
        let request = Request {
            version: VERSION,
            finished: std::mem::take(&mut self.finished),
            session,
            action,
        };
        self.request.clear();
        frame::put(&mut self.request, None, &request);
        if let Err(too_long) = frame::first(&self.request) {
            self.finished = request.finished;
            return Ok(failed(too_long));
        }
        match self.socket.write_all(&self.request) {
            // A daemon that refuses us says why before it closes.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(plainly(error)),
            _ => {}
        }
        let mut filled = 0;
        let reply = loop {
            if let Some(reply) = frame::first(&self.reply[..filled]).map_err(io::Error::other)? {
                break frame::decode::<Reply>(reply.message);
            }
            if filled == self.reply.len() {
                self.reply.resize(2 * filled, 0);
            }
            match self
                .wait()
                .and_then(|()| self.socket.read(&mut self.reply[filled..]))
            {
                Ok(0) => return Err(io::Error::other("it has closed the connection")),
                Ok(read) => filled += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(plainly(error)),
            }
        };
        let reply = reply.ok_or_else(|| io::Error::other("its reply is malformed"))?;
        into.records.extend_from_slice(reply.records.0);
        into.plaintext.extend_from_slice(reply.plaintext.0);
        Ok(reply.news)
    }

    /// A thread that slept in `read` would also be woken, for nothing, when its request is taken.
    fn wait(&self) -> io::Result<()> {
        let patience = PATIENCE.try_into().ok();
        match poll(
            &mut [PollFd::new(&self.socket, PollFlags::IN)],
            patience.as_ref(),
        )? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }
}

fn plainly(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => io::Error::other(format!("it has not answered in {PATIENCE:?}")),
        _ => error,
    }
}

fn failed(text: impl std::fmt::Display) -> News {
    News {
        failure: Some(Failure::daemon(text)),
        ..News::default()
    }
}

/// One TLS connection. The enclave forgets it soon after it is dropped.
#[derive(Debug)]
pub struct Session {
    channel: Arc<Channel>,
    number: u32,
}

impl Session {
    /// Starts one with `Accept` or `Connect`, on the channel that is kept or else on a new one.
    pub fn start(
        kept: &mut Option<Arc<Channel>>,
        connect: impl FnOnce() -> io::Result<UnixStream>,
        action: Action,
        into: &mut Buffers,
    ) -> io::Result<(Self, News)> {
        // A child may have closed its descriptor, whose number is then another's.
        std::mem::forget(kept.take_if(|channel| channel.is_inherited()));
        let mut attempt = |channel: &Arc<Channel>| {
            let session = Self {
                channel: channel.clone(),
                number: channel.next_session.fetch_add(1, Relaxed),
            };
            let news = session.call(action.clone(), into);
            (session, news)
        };
        // One that has been idle may be to a daemon that has since been replaced.
        let started = kept
            .as_ref()
            .filter(|channel| channel.is_usable())
            .map(&mut attempt);
        let lacks_key = |news: &News| {
            news.failure
                .as_ref()
                .is_some_and(|it| it.cause == Cause::NoKey)
        };
        match started.filter(|(session, news)| !session.channel.is_broken() && !lacks_key(news)) {
            Some(started) => Ok(started),
            None => Ok(attempt(kept.insert(Channel::new(connect()?)?))),
        }
    }

    /// Waits for the enclave to do this.
    pub fn call(&self, action: Action, into: &mut Buffers) -> News {
        let outcome = self.channel.call(self.number, action, into);
        outcome.unwrap_or_else(|error| {
            failed(format_args!("the daemon of sealion-tls is lost: {error}"))
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.channel.is_inherited() || self.channel.is_broken() {
            return;
        }
        let mut state = self.channel.state();
        state.finished.push(self.number);
        if state.finished.len() >= MAX_FINISHED {
            drop(state);
            self.call(Action::None, &mut Buffers::default());
        }
    }
}
