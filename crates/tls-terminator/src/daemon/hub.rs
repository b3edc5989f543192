//! The host's end of one link. When its enclave thread reads, it waits on that thread for its
//! clients, and gives a batch with one request from each that has any.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, UNIX_EPOCH};

use mio::{Events, Interest, Poll, Token, Waker};
use tls_link::{Command, HOST, frame};

const DOOR: Token = Token(usize::MAX);

/// Where new clients come in.
pub(crate) struct Door {
    arrivals: mpsc::Sender<UnixStream>,
    waker: Waker,
    count: Arc<AtomicUsize>,
}

impl Door {
    pub(super) fn clients(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(super) fn admit(&self, socket: UnixStream) -> io::Result<()> {
        self.count.fetch_add(1, Relaxed);
        self.arrivals.send(socket).map_err(io::Error::other)?;
        self.waker.wake()
    }
}

pub(crate) struct Hub {
    poll: Poll,
    events: Events,
    arrivals: mpsc::Receiver<UnixStream>,
    count: Arc<AtomicUsize>,
    clients: HashMap<u32, Client>,
    last_number: u32,
    /// Those that may have a request, in turn.
    queue: VecDeque<u32>,
    scratch: Vec<u8>,
    batch: VecDeque<u8>,
    replies: Vec<u8>,
    told_time: u64,
}

/// It holds at most two frames' worth of requests, and one reply.
struct Client {
    socket: mio::net::UnixStream,
    input: Vec<u8>,
    output: Vec<u8>,
    is_readable: bool,
    has_hung_up: bool,
    is_queued: bool,
}

impl Hub {
    pub(crate) fn new() -> io::Result<(Self, Door)> {
        let (poll, (sender, arrivals), count) = (Poll::new()?, mpsc::channel(), Arc::default());
        let door = Door {
            arrivals: sender,
            waker: Waker::new(poll.registry(), DOOR)?,
            count: Arc::clone(&count),
        };
        let hub = Self {
            poll,
            events: Events::with_capacity(256),
            arrivals,
            count,
            clients: HashMap::new(),
            last_number: HOST,
            queue: VecDeque::new(),
            scratch: vec![0; frame::MAX_LEN],
            batch: VecDeque::new(),
            replies: Vec::new(),
            told_time: 0,
        };
        Ok((hub, door))
    }

    /// Has this link start the other threads, and gives a socket for commands.
    pub(crate) fn lead(&mut self, threads: u8) -> io::Result<UnixStream> {
        let mut start = Vec::new();
        (1..threads).for_each(|index| frame::put(&mut start, Some(HOST), &Command::Thread(index)));
        self.batch = start.into();
        let (ours, theirs) = UnixStream::pair()?;
        self.add(HOST, ours).map(|()| theirs)
    }

    fn add(&mut self, number: u32, socket: UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let mut socket = mio::net::UnixStream::from_std(socket);
        self.poll
            .registry()
            .register(&mut socket, Token(number as usize), Interest::READABLE)?;
        let client = Client {
            socket,
            input: Vec::new(),
            output: Vec::new(),
            is_readable: false,
            has_hung_up: false,
            is_queued: false,
        };
        self.clients.insert(number, client);
        Ok(())
    }

    fn wait(&mut self) -> io::Result<()> {
        let patience = (!self.queue.is_empty()).then_some(Duration::ZERO);
        match self.poll.poll(&mut self.events, patience) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in &self.events {
            let Ok(number) = event.token().0.try_into() else {
                continue;
            };
            if let Some(client) = self.clients.get_mut(&number) {
                client.has_hung_up |= event.is_read_closed() || event.is_error();
                client.is_readable = true;
                if !std::mem::replace(&mut client.is_queued, true) {
                    self.queue.push_back(number);
                }
            }
        }
        while let Ok(socket) = self.arrivals.try_recv() {
            while self.last_number == HOST || self.clients.contains_key(&self.last_number) {
                self.last_number = self.last_number.wrapping_add(1);
            }
            if self.add(self.last_number, socket).is_err() {
                self.count.fetch_sub(1, Relaxed);
            }
        }
        Ok(())
    }

    fn gather(&mut self) {
        let mut batch = Vec::from(std::mem::take(&mut self.batch));
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        if std::mem::replace(&mut self.told_time, now) != now {
            frame::put(&mut batch, Some(HOST), &Command::Time(now));
        }
        for _ in 0..self.queue.len() {
            let Some(number) = self.queue.pop_front_if(|_| batch.len() < frame::MAX_LEN) else {
                break;
            };
            let Some(client) = self.clients.get_mut(&number) else {
                continue;
            };
            match client.take_turn(number, &self.poll, &mut self.scratch, &mut batch) {
                Ok(true) => self.queue.push_back(number),
                Ok(false) => client.is_queued = false,
                Err(error) => {
                    if error.kind() == ErrorKind::InvalidData {
                        crate::log(format_args!("a client is dropped: {error}"));
                    }
                    self.clients.remove(&number);
                    if number != HOST {
                        self.count.fetch_sub(1, Relaxed);
                        frame::put_encoded(&mut batch, Some(number), &[]);
                    }
                }
            }
        }
        self.batch = batch.into();
    }
}

impl Client {
    /// Adds its next request to the batch, and says whether it may have another.
    fn take_turn(
        &mut self,
        number: u32,
        poll: &Poll,
        scratch: &mut [u8],
        batch: &mut Vec<u8>,
    ) -> io::Result<bool> {
        if !self.output.is_empty() {
            let waiting = std::mem::take(&mut self.output);
            self.send(number, poll, &waiting)?;
            if !self.output.is_empty() {
                return Ok(false);
            }
            poll.registry().reregister(
                &mut self.socket,
                Token(number as usize),
                Interest::READABLE,
            )?;
        }
        let invalid = |error| io::Error::new(ErrorKind::InvalidData, error);
        if self.is_readable && frame::first(&self.input).map_err(invalid)?.is_none() {
            match self.socket.read(scratch) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(read) => {
                    self.input.extend_from_slice(&scratch[..read]);
                    // A short read has emptied the socket, and more will make a new event.
                    self.is_readable = read == scratch.len() || self.has_hung_up;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
                Err(error) => return Err(error),
            }
        }
        let Some(request) = frame::first(&self.input).map_err(invalid)? else {
            return Ok(self.is_readable);
        };
        if request.message.is_empty() {
            return Err(io::Error::new(
                ErrorKind::InvalidData,
                "its message is empty",
            ));
        }
        frame::put_encoded(batch, Some(number), request.message);
        self.input.drain(..request.len);
        Ok(self.is_readable || !self.input.is_empty())
    }

    /// Keeps what the socket has no room for. Until that is written, no request is taken.
    fn send(&mut self, number: u32, poll: &Poll, bytes: &[u8]) -> io::Result<()> {
        let written = match self.output.is_empty().then(|| self.socket.write(bytes)) {
            Some(Ok(written)) => written,
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => 0,
        };
        if written < bytes.len() {
            self.output.extend_from_slice(&bytes[written..]);
            let both = Interest::READABLE | Interest::WRITABLE;
            poll.registry()
                .reregister(&mut self.socket, Token(number as usize), both)?;
        }
        Ok(())
    }
}

impl Read for Hub {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.batch.is_empty() {
            self.wait()?;
            self.gather();
        }
        self.batch.read(out)
    }
}

impl Write for Hub {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.replies.extend_from_slice(bytes);
        let mut used = 0;
        while let Some(reply) =
            frame::first_tagged(&self.replies[used..]).map_err(io::Error::other)?
        {
            let (number, len) = (reply.client, reply.message.len());
            let end = used + reply.len;
            // The length takes the place of the client's number, which makes it an untagged frame.
            let untagged = &mut self.replies[end - len - 4..end];
            untagged[..4].copy_from_slice(&(len as u32).to_le_bytes());
            if let Some(client) = self.clients.get_mut(&number) {
                // A client that has gone is found out when it is read.
                let _ = client.send(number, &self.poll, untagged);
            }
            used = end;
        }
        self.replies.drain(..used);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clients of the requests in the next batch.
    fn batch(hub: &mut Hub) -> Vec<u32> {
        let mut buffer = vec![0; 2 * frame::MAX_LEN];
        let len = hub.read(&mut buffer).unwrap();
        let (mut rest, mut clients) = (&buffer[..len], Vec::new());
        while let Some(next) = frame::first_tagged(rest).unwrap() {
            clients.extend(Some(next.client).filter(|&client| client != HOST));
            rest = &rest[next.len..];
        }
        clients.sort();
        if clients.is_empty() {
            batch(hub)
        } else {
            clients
        }
    }

    #[test]
    fn one_crossing_takes_a_request_from_each_client_that_reads_its_replies() {
        let (mut hub, door) = Hub::new().unwrap();
        let _kept = [3, 3, 1].map(|requests| {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            theirs.write_all(&b"\x01\0\0\0x".repeat(requests)).unwrap();
            door.admit(ours).unwrap();
            theirs
        });
        assert_eq!(batch(&mut hub), [1, 2, 3]);
        let mut unread = Vec::new();
        (0..8).for_each(|_| frame::put_encoded(&mut unread, Some(1), &[0; frame::MAX_LEN]));
        hub.write_all(&unread).unwrap();
        assert_eq!([batch(&mut hub), batch(&mut hub)], [[2], [2]]);
    }
}
