//! A page on loopback for the user to try, and SOCKS to fetch it with.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const TEXT: &str = "Hello through three Sealion relays.\n";
const PATIENCE: Duration = Duration::from_secs(2);
const GRANTED: u8 = 90;

pub(super) async fn serve(listener: TcpListener) {
    let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\nContent-Length";
    let page = format!("{head}: {}\r\n\r\n{TEXT}", TEXT.len());
    while let Ok((mut stream, _)) = listener.accept().await {
        let answer = async {
            let _ = stream.read(&mut [0; 8192]).await?;
            stream.write_all(page.as_bytes()).await
        };
        let _ = timeout(PATIENCE, answer).await;
    }
}

/// By SOCKS 4a.
pub(super) async fn connect(socks: SocketAddr, host: &str, port: u16) -> io::Result<TcpStream> {
    let (mut stream, mut reply) = (TcpStream::connect(socks).await?, [0; 8]);
    let request = [
        &[4, 1][..],
        &port.to_be_bytes(),
        &[0, 0, 0, 1, 0],
        host.as_bytes(),
        &[0],
    ];
    stream.write_all(&request.concat()).await?;
    stream.read_exact(&mut reply).await?;
    match reply[1] {
        GRANTED => Ok(stream),
        _ => Err(io::Error::other(format!(
            "the client could not reach {host}:{port}"
        ))),
    }
}

pub(super) async fn comes_through(socks: SocketAddr, page: SocketAddr) -> bool {
    let fetch = async {
        let (mut stream, mut answer) = (
            connect(socks, "127.0.0.1", page.port()).await?,
            String::new(),
        );
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        stream
            .take(1 << 20)
            .read_to_string(&mut answer)
            .await
            .map(|_| answer)
    };
    matches!(timeout(PATIENCE, fetch).await, Ok(Ok(answer)) if answer.ends_with(TEXT))
}
