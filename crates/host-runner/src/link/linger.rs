//! Closes sockets without losing what was sent on them.
//!
//! Closing a socket that has unread bytes, or that gets more, makes the kernel reset it and
//! drop whatever it has yet to send. So a socket stays open until the peer has closed too.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const LONGEST_STAY: Duration = Duration::from_secs(30);
/// Bounds the descriptors and memory that peers can tie up by not closing.
const MOST_SOCKETS: usize = 4096;
/// An abandoned download is not worth receiving in full.
const MOST_DISCARDED: usize = 1 << 20;
/// How long the kernel gets to send our last bytes to a peer that will not stop.
const GRACE: Duration = Duration::from_secs(5);

/// The sockets that the enclave is done with. They finish in the runtime's spare moments.
pub(super) struct Lingerers {
    places: Arc<Semaphore>,
}

impl Default for Lingerers {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(MOST_SOCKETS)),
        }
    }
}

impl Lingerers {
    pub(super) fn close(&self, stream: TcpStream, backlog: Vec<u8>) {
        if backlog.is_empty() && SockRef::from(&stream).shutdown(Shutdown::Write).is_err() {
            return;
        }
        if let Ok(place) = Arc::clone(&self.places).try_acquire_owned() {
            tokio::spawn(async move {
                // There is nobody left to tell how it went.
                let _ = timeout(LONGEST_STAY, linger(stream, backlog)).await;
                drop(place);
            });
        }
    }
}

async fn linger(mut stream: TcpStream, backlog: Vec<u8>) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let send = async move {
        if !backlog.is_empty() {
            writer.write_all(&backlog).await?;
            writer.shutdown().await?;
        }
        Ok(())
    };
    // Both at once, since the peer may not read until it has been able to write.
    let ((), peer_closed) = tokio::try_join!(send, discard(reader))?;
    if !peer_closed {
        sleep(GRACE).await;
    }
    Ok(())
}

/// Reads and drops the peer's bytes, and says whether it got to their end.
async fn discard(reader: ReadHalf<'_>) -> io::Result<bool> {
    let mut discarded = 0;
    while discarded < MOST_DISCARDED {
        reader.readable().await?;
        match reader.try_read(&mut [0; 16 * 1024]) {
            Ok(0) => return Ok(true),
            Ok(len) => discarded += len,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
