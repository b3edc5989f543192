//! The ExtORPort, where a transport proves itself and names its client before TLS begins.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use hmac::{Hmac, Mac};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::host::Host;
use crate::link::listen_locally;
use crate::storage::publish_file;

const COOKIE_HEADER: &[u8; 32] = b"! Extended ORPort Auth Cookie !\n";
const SAFE_COOKIE: u8 = 1;
const DONE: u16 = 0;
const USERADDR: u16 = 1;
const OKAY: [u8; 4] = [0x10, 0, 0, 0];
const MOST_COMMANDS: usize = 16;
const HANDSHAKES: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Gives the address that it has opened.
pub(super) fn open(
    address: SocketAddr,
    (path, mode): &(PathBuf, u32),
    host: &Arc<Host>,
) -> Result<SocketAddr, Error> {
    let cookie: [u8; 32] = rand::random();
    publish_file(path, &[*COOKIE_HEADER, cookie].concat(), *mode)?;
    let (listener, address) = listen_locally(address, "Extended OR", &host.log)?;
    host.lifetime
        .task(serve(listener, cookie, Arc::clone(host)));
    Ok(address)
}

async fn serve(listener: TcpListener, cookie: [u8; 32], host: Arc<Host>) {
    let places = Arc::new(Semaphore::new(HANDSHAKES));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((mut stream, peer)) = listener.accept().await else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let (lifetime, host) = (&host.lifetime, Arc::clone(&host));
        lifetime.task(async move {
            let handshake = async {
                authenticate(&mut stream, &cookie, rand::random()).await?;
                read_commands(&mut stream).await
            };
            if let Ok(Ok(client)) = timeout(TIMEOUT, handshake).await
                && let Ok(stream) = stream.into_std()
            {
                let arrival = (stream, client.unwrap_or(peer), host_link::Door::Or);
                host.hand_over(host.handovers.choose(), arrival);
            }
            drop(place);
        });
    }
}

async fn authenticate(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    cookie: &[u8; 32],
    ours: [u8; 32],
) -> io::Result<()> {
    stream.write_all(&[SAFE_COOKIE, 0]).await?;
    if stream.read_u8().await? != SAFE_COOKIE {
        return Err(ErrorKind::Unsupported.into());
    }
    let (mut theirs, mut proof) = ([0; 32], [0; 32]);
    stream.read_exact(&mut theirs).await?;
    let hash = |direction: &str| {
        let mac = Hmac::<Sha256>::new_from_slice(cookie).expect("HMAC takes any key");
        mac.chain_update(format!("ExtORPort authentication {direction} hash"))
            .chain_update(theirs)
            .chain_update(ours)
    };
    stream
        .write_all(&[&hash("server-to-client").finalize().into_bytes()[..], &ours].concat())
        .await?;
    stream.read_exact(&mut proof).await?;
    let is_right = hash("client-to-server").verify_slice(&proof).is_ok();
    stream.write_u8(is_right.into()).await?;
    is_right
        .then_some(())
        .ok_or(ErrorKind::PermissionDenied.into())
}

/// Gives the client's address, if the transport names one.
async fn read_commands(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Option<SocketAddr>> {
    let mut client = None;
    for _ in 0..MOST_COMMANDS {
        let command = stream.read_u16().await?;
        let mut body = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut body).await?;
        match command {
            DONE => return stream.write_all(&OKAY).await.map(|()| client),
            USERADDR => {
                client = Some(
                    String::from_utf8_lossy(&body)
                        .parse()
                        .map_err(io::Error::other)?,
                )
            }
            _ => {}
        }
    }
    Err(ErrorKind::InvalidData.into())
}

/// No bytes pass for a transport that has the cookie.
pub(super) fn fuzz(bytes: &[u8]) {
    let stream = || tokio::io::join(bytes, tokio::io::sink());
    let both = async {
        assert!(
            authenticate(&mut stream(), &rand::random(), [0; 32])
                .await
                .is_err()
        );
        let _ = read_commands(&mut stream()).await;
    };
    assert!(
        pin!(both)
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_clients_address_is_taken_and_what_follows_done_is_left() {
        let (mut script, mut answer) = (
            &b"\0\x02\0\x05obfs4\0\x01\0\x0c192.0.2.7:80\0\0\0\0TLS"[..],
            Vec::new(),
        );
        let client = read_commands(&mut tokio::io::join(&mut script, &mut answer))
            .await
            .unwrap();
        assert_eq!(
            (client, script, &answer[..]),
            ("192.0.2.7:80".parse().ok(), &b"TLS"[..], &OKAY[..])
        );
    }
}
