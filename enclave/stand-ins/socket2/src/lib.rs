//! What `tor-rtcompat` names. Sockets are the host's, so none can be made here.

#![forbid(unsafe_code)]

use std::io::{ErrorKind, Result};
use std::net::{SocketAddr, TcpListener};

pub enum Domain {
    IPV4,
    IPV6,
}

pub enum Type {
    STREAM,
}

/// Has no values, so its methods can never be called.
pub enum Socket {}

impl Socket {
    pub fn new(_: Domain, _: Type, _protocol: Option<()>) -> Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn set_nonblocking(&self, _: bool) -> Result<()> {
        match *self {}
    }

    pub fn set_send_buffer_size(&self, _: usize) -> Result<()> {
        match *self {}
    }

    pub fn set_recv_buffer_size(&self, _: usize) -> Result<()> {
        match *self {}
    }

    pub fn bind(&self, _: &SocketAddr) -> Result<()> {
        match *self {}
    }

    pub fn listen(&self, _backlog: i32) -> Result<()> {
        match *self {}
    }
}

impl From<Socket> for TcpListener {
    fn from(socket: Socket) -> Self {
        match socket {}
    }
}
