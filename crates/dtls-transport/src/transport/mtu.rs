//! The sizes of datagrams, and the search for the largest that the path carries (RFC 8899).

use super::flight::Sent;
use crate::{MAX_DATAGRAM, Micros, SECOND};

/// Every path is taken to carry this, as the handshake has shown.
pub(super) const BASE: usize = 1200;
/// A packet is padded to one of these, to [`BASE`] or to the MTU.
const FOR_AN_ACK: usize = 128;
const FOR_512_BYTES: usize = 640;
/// Ethernet under IPv4 and under IPv6, and the usual tunnels.
const CANDIDATES: [usize; 4] = [MAX_DATAGRAM, 1452, 1392, 1332];
const TRIES: usize = 3;
const SEARCH_INTERVAL: Micros = 600 * SECOND;
/// When so many large packets are lost with none arriving, the path may have narrowed.
const BLACK_HOLE: u32 = 8;

pub(super) struct Mtu {
    pub(super) size: usize,
    /// Probes that this search has lost.
    failures: usize,
    /// `None` while a probe is out.
    next_probe: Option<Micros>,
    large_losses: u32,
    /// When the last large packet that arrived was sent.
    last_good: Micros,
}

impl Default for Mtu {
    fn default() -> Self {
        Self {
            size: BASE,
            failures: 0,
            next_probe: Some(0),
            large_losses: 0,
            last_good: 0,
        }
    }
}

impl Mtu {
    #[inline]
    pub(super) fn padded(&self, len: usize) -> usize {
        match len {
            len if len <= FOR_AN_ACK => FOR_AN_ACK,
            len if len <= FOR_512_BYTES => FOR_512_BYTES,
            len if len <= BASE => BASE,
            _ => self.size,
        }
    }

    /// The size of a probe to send now.
    #[inline]
    pub(super) fn start_probe(&mut self, now: Micros) -> Option<usize> {
        self.next_probe.take_if(|due| *due <= now)?;
        let candidate = CANDIDATES
            .get(self.failures / TRIES)
            .copied()
            .filter(|&size| size > self.size);
        if candidate.is_none() {
            (self.failures, self.next_probe) = (0, Some(now + SEARCH_INTERVAL));
        }
        candidate
    }

    #[inline]
    pub(super) fn note(&mut self, now: Micros, sent: &Sent, has_arrived: bool) {
        if sent.is_mtu_probe {
            self.next_probe = Some(now);
            self.failures += usize::from(!has_arrived);
        }
        if sent.size > BASE && has_arrived {
            (self.large_losses, self.last_good) = (0, self.last_good.max(sent.at));
            if sent.is_mtu_probe {
                self.size = sent.size;
            }
        } else if sent.size > BASE && sent.size == self.size && sent.at > self.last_good {
            self.large_losses += 1;
            if self.large_losses >= BLACK_HOLE {
                let next_probe = self.next_probe.map(|_| now + SECOND);
                *self = Self {
                    next_probe,
                    ..Self::default()
                };
            }
        }
    }
}
