//! What the host counts for itself.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use host_link::{LogEvent, Severity};

use crate::log::Log;

/// When so many handshakes have failed and none has worked, the fault is likely ours.
const SUSPICIOUS_FAILURES: u64 = 10;

#[derive(Default)]
pub(crate) struct Counts {
    /// The bytes read and written on TCP connections.
    pub(crate) tcp: [Counter; 2],
    /// By [`Class`], then whether it was accepted, then whether it is IPv6: those made and those closed.
    pub(super) connections: [[[[Counter; 2]; 2]; 2]; 4],
    pub(crate) exhausted: Counter,
    /// Answers, names that do not exist, and failures.
    pub(crate) lookups: [Counter; 3],
    /// Reads and writes of the links, for each of which a thread leaves the enclave and comes back.
    pub(crate) crossings: Counter,
    pub(crate) dtls: DtlsCounts,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Channel,
    Exit,
    Directory,
    Socks,
}

/// Counts a connection as open for as long as it lives.
pub(crate) struct Tally {
    counts: Arc<Counts>,
    place: [usize; 3],
}

#[derive(Default)]
pub(crate) struct DtlsCounts {
    pub(crate) sent: Traffic,
    pub(crate) received: Traffic,
    pub(crate) unsent: Counter,
    pub(super) opened: Counter,
    pub(super) ended: Counter,
    pub(super) failed: Counter,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(super) datagrams: Counter,
    pub(super) bytes: Counter,
}

impl Counts {
    /// All bytes read, and all written.
    pub(crate) fn traffic(&self) -> [u64; 2] {
        let udp = [&self.dtls.received, &self.dtls.sent];
        [0, 1].map(|side| self.tcp[side].get() + udp[side].bytes.get())
    }

    /// The channels that have been accepted or dialled, over IPv4 and over IPv6.
    pub(crate) fn channels_made(&self, were_accepted: bool) -> [u64; 2] {
        let families = &self.connections[Class::Channel as usize][usize::from(were_accepted)];
        families.each_ref().map(|[made, _]| made.get())
    }

    pub(crate) fn tally(
        self: &Arc<Self>,
        class: Class,
        was_accepted: bool,
        peer: SocketAddr,
    ) -> Tally {
        let tally = Tally {
            counts: Arc::clone(self),
            place: [class as usize, was_accepted.into(), peer.is_ipv6().into()],
        };
        tally.counters()[0].add(1);
        tally
    }
}

impl Counter {
    #[inline]
    pub(crate) fn add(&self, more: usize) {
        self.0.fetch_add(more as u64, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Tally {
    pub(crate) fn is_channel(&self) -> bool {
        self.place[0] == Class::Channel as usize
    }

    fn counters(&self) -> &[Counter; 2] {
        let [class, direction, family] = self.place;
        &self.counts.connections[class][direction][family]
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.counters()[1].add(1);
    }
}

impl Traffic {
    pub(crate) fn add(&self, datagrams: usize, bytes: usize) {
        self.datagrams.add(datagrams);
        self.bytes.add(bytes);
    }
}

impl DtlsCounts {
    pub(crate) fn note(&self, event: &LogEvent, log: &Log) {
        match event {
            LogEvent::DtlsOpened { .. } => self.opened.add(1),
            LogEvent::DtlsEnded {
                had_opened: true, ..
            } => self.ended.add(1),
            LogEvent::DtlsEnded { cause: Some(_), .. } => {
                self.failed.add(1);
                if self.failed.get() == SUSPICIOUS_FAILURES && self.opened.get() == 0 {
                    let text = format_args!(
                        "{SUSPICIOUS_FAILURES} DTLS handshakes have failed and none has worked, so \
                         circuits use TLS. Check that the firewall lets UDP through on the DTLSPort."
                    );
                    log.write(Severity::Warn, text);
                }
            }
            _ => {}
        }
    }
}
