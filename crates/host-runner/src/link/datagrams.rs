//! The DTLSPort's sockets. Datagrams come and go many to a system call.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{self, SocketAddr};
use std::ops::Range;
use std::task::{Context, Poll};

use host_link::{DATAGRAMS, Train};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::delivery::Delivery;
use crate::metrics::DtlsCounts;

/// The kernel joins a peer's datagrams up to this length.
const SLOT: usize = 1 << 16;
const SLOTS: usize = 16;
/// Asked of the kernel in each direction. It gives no more than `net.core.rmem_max` and `wmem_max`.
const KERNEL_BUFFER: usize = 8 << 20;
/// Longer datagrams are nobody's.
const LONGEST: usize = 1500;
/// The calls that one batch gets, so that a flood of datagrams leaves time for connections.
const CALLS: usize = 8;

pub(super) struct Datagrams {
    /// At most one of each family, and whether it is IPv6.
    sockets: Vec<(UdpSocket, UdpSocketState, bool)>,
    /// Only the pages that are written to take memory.
    buffer: Vec<u8>,
    found: [RecvMeta; SLOTS],
    /// The slots that have yet to be delivered, and how much of the first has been.
    waiting: Range<usize>,
    delivered: usize,
}

impl Datagrams {
    pub(super) fn new(sockets: Vec<net::UdpSocket>) -> io::Result<Self> {
        let prepare = |socket: net::UdpSocket| {
            // This also forbids fragments, as the search for the path's MTU needs.
            let state = UdpSocketState::new((&socket).into())?;
            SockRef::from(&socket).set_recv_buffer_size(KERNEL_BUFFER)?;
            SockRef::from(&socket).set_send_buffer_size(KERNEL_BUFFER)?;
            let is_ipv6 = socket.local_addr()?.is_ipv6();
            Ok((UdpSocket::from_std(socket)?, state, is_ipv6))
        };
        Ok(Self {
            buffer: vec![0; if sockets.is_empty() { 0 } else { SLOT * SLOTS }],
            sockets: sockets
                .into_iter()
                .map(prepare)
                .collect::<io::Result<_>>()?,
            found: Default::default(),
            waiting: 0..0,
            delivered: 0,
        })
    }

    /// What the kernel does not take is lost, as it might be anywhere on the way.
    pub(super) fn send(&self, train: Train<'_>, counts: &DtlsCounts) {
        let Some((socket, state, _)) = self
            .sockets
            .iter()
            .find(|(.., is_ipv6)| *is_ipv6 == train.peer.is_ipv6())
        else {
            return counts.unsent.add(train.datagrams().len());
        };
        let size = usize::from(train.size);
        for contents in train.bytes.chunks(size * state.max_gso_segments()) {
            let transmit = Transmit {
                destination: train.peer,
                ecn: None,
                contents,
                segment_size: Some(size),
                src_ip: None,
            };
            match state.try_send(socket.into(), &transmit) {
                Ok(()) => counts
                    .sent
                    .add(contents.len().div_ceil(size), contents.len()),
                Err(_) => counts.unsent.add(contents.len().div_ceil(size)),
            }
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Reads from a socket unless some datagrams wait already, and otherwise has the task woken.
    pub(super) fn receive(&mut self, cx: &mut Context<'_>) {
        for _ in 0..self.sockets.len() {
            if self.has_work() {
                return;
            }
            // Neither family can starve the other.
            self.sockets.rotate_left(1);
            let (socket, state, _) = &self.sockets[0];
            let mut count = 0;
            if let Poll::Ready(Ok(())) = socket.poll_recv_ready(cx) {
                let mut slots = self.buffer.chunks_mut(SLOT).map(IoSliceMut::new);
                let mut slots: [_; SLOTS] =
                    std::array::from_fn(|_| slots.next().unwrap_or(IoSliceMut::new(&mut [])));
                // A call that leaves a slot empty has drained the socket, which spares another.
                let _ = socket.try_io(Interest::READABLE, || {
                    count = state.recv(socket.into(), &mut slots, &mut self.found)?;
                    (count == SLOTS)
                        .then_some(())
                        .ok_or(ErrorKind::WouldBlock.into())
                });
                if count == 0 && socket.poll_recv_ready(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
            (self.waiting, self.delivered) = (0..count, 0);
        }
    }

    /// Fills up to half of the room that is left.
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context<'_>,
        delivery: &mut Delivery<'_>,
        counts: &DtlsCounts,
    ) {
        let (reserved, mut calls) = (delivery.room() / 2, 1);
        while self.has_work() {
            let slot = self.waiting.start;
            let RecvMeta {
                addr, len, stride, ..
            } = self.found[slot];
            if (1..=LONGEST).contains(&stride) {
                let rest = &self.buffer[slot * SLOT..][self.delivered..len];
                let room = delivery.room().saturating_sub(reserved + Train::HEADER_LEN);
                let bytes = if rest.len() <= room {
                    rest
                } else {
                    &rest[..room / stride * stride]
                };
                if !bytes.is_empty() {
                    put(addr, stride, bytes, delivery);
                    counts
                        .received
                        .add(bytes.len().div_ceil(stride), bytes.len());
                }
                self.delivered += bytes.len();
                if self.delivered < len {
                    return;
                }
            }
            (self.waiting.start, self.delivered) = (slot + 1, 0);
            if !self.has_work() && calls < CALLS {
                calls += 1;
                self.receive(cx);
            } else if !self.has_work() {
                cx.waker().wake_by_ref();
            }
        }
    }
}

fn put(peer: SocketAddr, size: usize, bytes: &[u8], delivery: &mut Delivery<'_>) {
    let (train, len) = (
        Train {
            peer,
            size: size as u16,
            bytes,
        },
        Train::HEADER_LEN + bytes.len(),
    );
    let (header, body) = delivery.body(len).split_at_mut(Train::HEADER_LEN);
    header.copy_from_slice(&train.header());
    body.copy_from_slice(bytes);
    delivery.commit(DATAGRAMS, len);
}
