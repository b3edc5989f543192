//! A page on loopback for the user to try, and the requests that show when the network is ready.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::error::Error;

const TEXT: &str = "Hello through three Sealion relays.\n";
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn serve() -> Result<SocketAddr, Error> {
    let answer = |mut stream: TcpStream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        let _ = stream.read(&mut [0; 8192])?;
        let head = format!(
            "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n",
            TEXT.len()
        );
        stream.write_all((head + TEXT).as_bytes())
    };
    let start = || {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr();
        thread::Builder::new().spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| drop(answer(stream)))
        })?;
        address
    };
    start().map_err(|error| Error::new(format!("Cannot serve a page on 127.0.0.1: {error}.")))
}

pub(super) fn count_relays(dirport: SocketAddr) -> Option<usize> {
    let consensus = exchange(
        dirport,
        b"GET /tor/status-vote/current/consensus HTTP/1.0\r\n\r\n",
    );
    Some(consensus.ok()?.matches("\nr ").count())
}

pub(super) fn comes_through(socks: SocketAddr, page: SocketAddr) -> bool {
    let request = [
        &[4, 1][..],
        &page.port().to_be_bytes(),
        &[127, 0, 0, 1, 0],
        b"GET / HTTP/1.0\r\n\r\n",
    ];
    exchange(socks, &request.concat()).is_ok_and(|answer| answer.ends_with(TEXT))
}

fn exchange(server: SocketAddr, request: &[u8]) -> io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect_timeout(&server, PATIENCE)?, Vec::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request)?;
    stream.take(1 << 20).read_to_end(&mut answer)?;
    Ok(String::from_utf8_lossy(&answer).into())
}
