//! Joins the circuits that start here to the control link.

use std::io::ErrorKind;

use host_link::{CloseReason, ToEnclave, ToHost};
use origin::{Command, Origin};

use crate::port::{Port, conn_id};

/// Gives the message back, unless it is the time or about one of their connections.
pub(crate) fn deliver(port: &mut Port, origin: &Origin, message: ToEnclave) -> Option<ToEnclave> {
    match message {
        ToEnclave::Time { monotonic, unix } => port.clock.set(monotonic, unix),
        ToEnclave::Connected(conn) => origin.connected(conn.0.get()),
        ToEnclave::Credit { conn, bytes } => origin.sent(conn.0.get(), bytes),
        ToEnclave::Closed(conn, why) => origin.closed(conn.0.get(), error_kind(why)),
        other => return Some(other),
    }
    None
}

/// Passes on all that they need done, and says how many bytes they send.
pub(crate) fn forward(port: &mut Port, origin: &Origin) -> u64 {
    let mut sent = 0;
    while let Some(command) = origin.poll_command() {
        match command {
            Command::Connect(id, peer) => port.tell(ToHost::Connect {
                conn: conn_id(id),
                peer,
                is_exit: false,
            }),
            Command::Send(id, bytes) => {
                sent += bytes.len() as u64;
                port.outgoing.data(conn_id(id), &bytes);
            }
            Command::Read(id, bytes) => port.tell(ToHost::Credit {
                conn: conn_id(id),
                bytes,
            }),
            Command::Close(id) => port.tell(ToHost::Close(conn_id(id))),
        }
    }
    sent
}

fn error_kind(reason: CloseReason) -> Option<ErrorKind> {
    Some(match reason {
        CloseReason::Finished => return None,
        CloseReason::Refused => ErrorKind::ConnectionRefused,
        CloseReason::Reset => ErrorKind::ConnectionReset,
        CloseReason::TimedOut => ErrorKind::TimedOut,
        CloseReason::Unreachable => ErrorKind::HostUnreachable,
        CloseReason::Exhausted => ErrorKind::OutOfMemory,
        CloseReason::Other => ErrorKind::Other,
    })
}
