//! The messages that reach the enclave of `sealion-tls`.
//!
//! A client, such as a server's worker, sends the daemon a [`Request`] and waits for its [`Reply`].
//! The daemon gathers the requests of all clients, tags each with the client's number, and gives
//! them to the enclave together. It has [`Command`]s of its own, under the number [`HOST`].
//!
//! A message is in postcard's encoding, after its length in four bytes, lowest first. On the way to
//! and from the enclave, the client's number comes between the two.

#![forbid(unsafe_code)]

mod command;
pub mod frame;
mod reply;
mod request;

use serde::{Deserialize, Serialize, Serializer};

pub use self::command::{Answer, Certified, Command, Key};
pub use self::reply::{Agreed, Cause, Failure, News, Reply};
pub use self::request::{Action, ClientAuth, Identity, Request, Resumption, Server, Settings};

/// Comes first in each [`Request`]. A server may outlive its daemon, and meet a later one.
pub const VERSION: u8 = 1;

/// The number of the daemon itself.
pub const HOST: u32 = 0;

/// The most records or plaintext in one request.
pub const MAX_DATA: usize = 128 << 10;

/// TLS's numbers for its two versions.
pub const TLS_1_2: u16 = 0x0303;
#[allow(missing_docs)]
pub const TLS_1_3: u16 = 0x0304;

/// Bytes that are copied whole. Serde takes a plain slice one byte at a time.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Blob<'a>(pub &'a [u8]);

impl Serialize for Blob<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(self.0)
    }
}

impl std::fmt::Debug for Blob<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}
