//! UDP datagrams, which cross as the bytes of a connection that is no other's.

use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroU64;

use crate::{Batch, ConnId};

/// Each of its frames is one [`Train`]. There is no credit: what cannot be taken is dropped.
pub const DATAGRAMS: ConnId = ConnId(NonZeroU64::MAX);

/// Datagrams of one size, to or from one peer. The last may be shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Train<'a> {
    /// The other end.
    pub peer: SocketAddr,
    /// The length of each, which is not 0.
    pub size: u16,
    /// All of them, side by side.
    pub bytes: &'a [u8],
}

impl<'a> Train<'a> {
    /// What a frame has before the bytes: the address as IPv6, the port, and the size.
    pub const HEADER_LEN: usize = 20;

    /// Reads a frame's body.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (&[ip @ .., a, b, c, d], bytes) = body.split_first_chunk::<{ Train::HEADER_LEN }>()?;
        Some(Self {
            peer: SocketAddr::new(
                Ipv6Addr::from(ip).to_canonical(),
                u16::from_le_bytes([a, b]),
            ),
            size: Some(u16::from_le_bytes([c, d])).filter(|&size| size > 0)?,
            bytes,
        })
    }

    /// See [`Train::HEADER_LEN`].
    pub fn header(&self) -> [u8; Train::HEADER_LEN] {
        let ip = match self.peer {
            SocketAddr::V4(peer) => peer.ip().to_ipv6_mapped(),
            SocketAddr::V6(peer) => *peer.ip(),
        };
        let mut header = [0; _];
        header[..16].copy_from_slice(&ip.octets());
        header[16..18].copy_from_slice(&self.peer.port().to_le_bytes());
        header[18..].copy_from_slice(&self.size.to_le_bytes());
        header
    }

    /// One by one.
    pub fn datagrams(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        self.bytes.chunks(self.size.max(1).into())
    }
}

impl Batch {
    /// Adds datagrams.
    pub fn train(&mut self, train: Train<'_>) {
        self.data_with(|out| {
            out.extend_from_slice(&train.header());
            out.extend_from_slice(train.bytes);
            Some(DATAGRAMS)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_train_is_read_back_and_one_without_a_size_is_refused() {
        for peer in ["192.0.2.1:9001", "[2001:db8::1]:443"] {
            let train = Train {
                peer: peer.parse().unwrap(),
                size: 2,
                bytes: b"aabbc",
            };
            let mut batch = Batch::default();
            batch.train(train);
            let body = &batch.as_bytes()[crate::HEADER_LEN..];
            assert_eq!(Train::parse(body), Some(train));
            assert!(train.datagrams().eq([&b"aa"[..], b"bb", b"c"]));
            assert_eq!(Train::parse(&body[..19]), None);
        }
        assert_eq!(Train::parse(&[0; 30]), None);
    }
}
