//! The frames that cross between the enclave and its host, and their codec.
//!
//! Each enclave thread has one *link*: a blocking byte stream to the host, named by a
//! [`LinkId`]. The thread writes a [`Batch`] of frames, then reads until the host has
//! something to say, so one pair of crossings moves the bytes of many sockets.
//!
//! A frame is either a connection's bytes or a message ([`ToHost`], [`ToEnclave`]):
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | Length of the body, little-endian, at most [`MAX_BODY`] |
//! | 8 | The connection that the body belongs to, or 0 for a message |
//! | … | The connection's bytes, or the message in postcard's encoding |
//!
//! UDP datagrams are the bytes of the connection [`DATAGRAMS`].
//!
//! # Credit
//!
//! Neither side sends a connection more bytes than the other has granted, so a slow socket
//! stalls no other. The enclave starts with [`SEND_WINDOW`] and the host with nothing.
//!
//! Both ends are always built together, so the format has no version and this crate is not
//! part of Sealion's stable interface.

#![forbid(unsafe_code)]

mod authority_log;
mod client_log;
mod codec;
mod list;
mod log;
mod message;
mod status;
mod train;

pub use authority_log::AuthorityEvent;
pub use client_log::ClientEvent;
pub use codec::{Batch, Decoder, Error, Frame, HEADER_LEN, MAX_BODY, data_header};
pub use list::MAX_LIST;
pub use log::{Fatal, LogEvent, Severity};
pub use message::{
    Answer, CacheKey, CacheRecord, CloseReason, ConnId, Door, KeyFile, LinkId, LookupError,
    Question, Quoted, ToEnclave, ToHost,
};
pub use status::{Load, Quota, Status};
pub use train::{DATAGRAMS, Train};

/// How many bytes the enclave may send on a new connection before the host grants more.
pub const SEND_WINDOW: u32 = 128 * 1024;
