//! One request to a relay over BEGIN_DIR, with `origin` on a plain socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use origin::{Command, DirectoryClient, Origin};
use tor_rtcompat::SpawnExt;

use crate::error::Error;

const PATIENCE: Duration = Duration::from_secs(30);
const WINDOW: u32 = 1 << 16;

/// The document at `path`, and the RSA identity that the relay proved, which must be any given.
pub(super) fn get(
    address: SocketAddr,
    identity: Option<[u8; 20]>,
    path: &str,
) -> Result<(Vec<u8>, [u8; 20]), Error> {
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    let fetch = || {
        let tls = relay_core::unstable::tls_client_config().map_err(io::Error::other)?;
        let mut origin = Origin::new(tls, WINDOW, Duration::ZERO, SystemTime::now());
        let (runtime, (sender, outcome)) = (origin.runtime().clone(), mpsc::channel());
        let exchange = async move {
            let identity = match identity {
                Some(identity) => identity,
                None => origin::identify(&runtime, address).await?,
            };
            let answer = DirectoryClient::new(&runtime)
                .exchange(address, identity, request.as_bytes(), Default::default())
                .await?;
            Ok::<_, origin::Error>((answer, identity))
        };
        origin
            .runtime()
            .spawn(async move { drop(sender.send(exchange.await)) })
            .map_err(io::Error::other)?;
        let (answer, identity) = drive(&mut origin, &outcome)?.map_err(io::Error::other)?;
        Ok((body(&answer)?.to_vec(), identity))
    };
    fetch().map_err(|error: io::Error| {
        Error::new(format!("Cannot get {path} from {address}: {error}."))
    })
}

/// Only the newest connection is served, which is all that one request after another needs.
fn drive<T>(origin: &mut Origin, outcome: &mpsc::Receiver<T>) -> io::Result<T> {
    let (start, mut buffer) = (Instant::now(), [0; 16 * 1024]);
    let (mut current, mut credit): (Option<(u64, TcpStream)>, usize) = (None, 0);
    while let Some(left) = PATIENCE
        .checked_sub(start.elapsed())
        .filter(|left| !left.is_zero())
    {
        origin.run(start.elapsed(), SystemTime::now());
        if let Ok(outcome) = outcome.try_recv() {
            return Ok(outcome);
        }
        match (origin.poll_command(), &mut current) {
            (Some(Command::Connect(conn, address)), _) => {
                (current, credit) = (Some((conn, TcpStream::connect_timeout(&address, left)?)), 0);
                origin.connected(conn);
            }
            (Some(Command::Send(conn, bytes)), Some((own, socket))) if conn == *own => {
                socket.set_write_timeout(Some(left))?;
                socket.write_all(&bytes)?;
                origin.sent(conn, bytes.len() as u32);
            }
            (Some(Command::Read(conn, bytes)), Some((own, _))) if conn == *own => {
                credit += bytes as usize
            }
            (Some(_), _) => {}
            (None, Some((conn, socket))) if credit > 0 => {
                socket.set_read_timeout(Some(left))?;
                let room = credit.min(buffer.len());
                match socket.read(&mut buffer[..room]) {
                    Ok(0) => {
                        origin.closed(*conn, None);
                        current = None;
                    }
                    Ok(len) => {
                        credit -= len;
                        origin.received(*conn, &buffer[..len]);
                    }
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::WouldBlock | ErrorKind::Interrupted
                        ) => {}
                    Err(error) => return Err(error),
                }
            }
            (None, _) => return Err(io::Error::other("it closed the connection")),
        }
    }
    Err(io::Error::other("it did not answer within 30 seconds"))
}

fn body(answer: &[u8]) -> io::Result<&[u8]> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    match (head.parse(answer), head.code) {
        (Ok(httparse::Status::Complete(len)), Some(200)) => Ok(&answer[len..]),
        (_, Some(code)) if code != 200 => {
            Err(io::Error::other(format!("it answered with status {code}")))
        }
        _ => Err(io::Error::other("its answer is not HTTP")),
    }
}
