//! Joins a socket to a Tor stream.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{Either, select};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, FutureExt};
use tor_proto::client::stream::DataStream;
use tor_rtcompat::SleepProviderExt;

use crate::{HostRuntime, Socket};

const PIECE: usize = 64 * 1024;
const STALL: Duration = Duration::from_secs(300);

/// Counts what may be open at once.
#[derive(Clone)]
pub(crate) struct Places(Arc<AtomicUsize>);

/// Gives its place back when it is dropped.
pub(crate) struct Place(Places);

impl Places {
    pub(crate) fn new(count: usize) -> Self {
        Self(Arc::new(count.into()))
    }

    pub(crate) fn take(&self) -> Option<Place> {
        let taken = self
            .0
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1));
        taken.ok().map(|_| Place(self.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Relaxed);
    }
}

/// Runs until either end has finished and what it sent has gone on, since Tor has no half-close.
/// `early` was read from the socket before. With a runtime, a stream that takes nothing is given up.
pub(crate) async fn pump(
    socket: Socket,
    early: &[u8],
    stream: DataStream,
    clock: Option<&HostRuntime>,
) {
    let ((from_socket, to_socket), (from_tor, to_tor)) = (socket.split(), stream.split());
    let (up, down) = (
        pin!(copy(early.chain(from_socket), to_tor, clock)),
        pin!(copy(from_tor, to_socket, None)),
    );
    // An end that takes nothing more may still have left bytes for the other direction.
    match select(up, down).await {
        Either::Left((Err(error), down)) if error.kind() != io::ErrorKind::TimedOut => {
            drop(down.await)
        }
        Either::Right((Err(_), up)) => drop(up.await),
        _ => {}
    }
}

/// Fails only if writing does.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    clock: Option<&HostRuntime>,
) -> io::Result<()> {
    let mut buffer = vec![0; PIECE];
    loop {
        let (len, has_ended) = fill(&mut from, &mut buffer).await;
        let write = async {
            to.write_all(&buffer[..len]).await?;
            to.flush().await
        };
        match clock {
            Some(clock) => clock.timeout(STALL, write).await??,
            None => write.await?,
        }
        if has_ended {
            let _ = to.close().await;
            return Ok(());
        }
    }
}

/// Waits for some bytes, and adds all that are ready.
async fn fill(from: &mut (impl AsyncRead + Unpin), buffer: &mut [u8]) -> (usize, bool) {
    let (mut len, mut next): (_, Option<io::Result<_>>) = (0, Some(from.read(buffer).await));
    while let Some(outcome) = next {
        match outcome {
            Ok(0) | Err(_) => return (len, true),
            Ok(more) => len += more,
        }
        next = (len < buffer.len())
            .then(|| from.read(&mut buffer[len..]).now_or_never())
            .flatten();
    }
    (len, false)
}
