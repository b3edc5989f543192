//! Making a connection from the address that the operator chose.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::net::{TcpSocket, TcpStream};

/// The `OutboundBindAddress` options.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sources {
    pub(crate) any: Vec<IpAddr>,
    pub(crate) channel: Vec<IpAddr>,
    pub(crate) exit: Vec<IpAddr>,
}

impl Sources {
    pub(super) fn choose(&self, peer: IpAddr, is_exit: bool) -> Option<IpAddr> {
        let own = if is_exit { &self.exit } else { &self.channel };
        let found = own
            .iter()
            .chain(&self.any)
            .find(|source| source.is_ipv6() == peer.is_ipv6());
        found
            .copied()
            .filter(|source| source.is_loopback() || !peer.is_loopback())
    }
}

pub(super) async fn connect(source: Option<IpAddr>, peer: SocketAddr) -> io::Result<TcpStream> {
    let socket = if peer.is_ipv6() {
        TcpSocket::new_v6()
    } else {
        TcpSocket::new_v4()
    }?;
    if let Some(source) = source {
        socket.bind((source, 0).into())?;
    }
    socket.connect(peer).await
}
