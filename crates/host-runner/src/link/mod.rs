//! The host's end of a link: sockets, timers, DNS and storage behind `Read` and `Write`.
//!
//! Both run on the calling thread. `write` acts on each frame at once, and `read` drives the
//! link's own runtime until there is something to tell, so a batch never changes threads.

mod connection;
mod connections;
mod datagrams;
mod delivery;
mod doorbell;
mod frames;
mod handovers;
mod linger;
mod listeners;
mod services;
mod sources;
mod steering;
#[cfg(test)]
mod tests;
mod timer;
mod turns;
mod window;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::mem;
use std::sync::Arc;

use host_link::{Door, LinkId, ToEnclave};
use tokio::runtime::{self, Runtime};
use tokio::task::{coop, yield_now};

pub(crate) use self::doorbell::Doorbell;
use self::frames::Splitter;
pub(crate) use self::handovers::{Arrival, Handovers};
pub(crate) use self::listeners::{Listening, listen_locally, open_door};
use self::services::Services;
pub(crate) use self::sources::Sources;
use crate::error::Error;
use crate::host::Host;

/// A caller's buffer that is shorter than this is served from one of our own.
const SHORTEST_BUFFER: usize = 4096;

/// The host's end of one link.
pub(crate) struct HostLink {
    services: Services,
    splitter: Splitter,
    /// The end of the last batch, which did not fit the caller's buffer.
    spill: VecDeque<u8>,
    /// Whether the last batch was complete before the kernel had been asked for news.
    skipped_driver: bool,
    host: Arc<Host>,
    runtime: Runtime,
}

impl HostLink {
    /// Makes the links in the order of [`LinkId::all`]. The first worker's accepts for all.
    pub(crate) fn all(
        host: &Arc<Host>,
        workers: u8,
        listeners: Vec<Listening>,
        settings: Vec<(String, String)>,
    ) -> io::Result<Vec<Self>> {
        host.handovers.set_workers(workers);
        let mut shares = Vec::from_iter(LinkId::all(workers).map(|id| (id, Vec::new())));
        // Each DTLS address has one socket for each worker, in their order.
        let mut turns = (0..workers).cycle();
        for (socket, door) in listeners {
            let id = match door {
                Door::Socks(_) => LinkId::Control,
                Door::Dtls => LinkId::Worker(turns.next().unwrap_or(0)),
                Door::Or | Door::Directory => LinkId::Worker(0),
            };
            if let Some((_, share)) = shares.get_mut(id.index()) {
                share.push((socket, door));
            }
        }
        let links = shares
            .into_iter()
            .map(|(id, share)| Self::new(host, id, share));
        let mut links = links.collect::<io::Result<Vec<_>>>()?;
        let control = &mut links[LinkId::Control.index()];
        control.services.tell(&ToEnclave::Settings(settings));
        Ok(links)
    }

    fn new(host: &Arc<Host>, id: LinkId, listeners: Vec<Listening>) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let services = {
            let _entered = runtime.enter();
            Services::new(Arc::clone(host), id, listeners)?
        };
        Ok(Self {
            services,
            splitter: Splitter::default(),
            spill: VecDeque::new(),
            skipped_driver: false,
            host: Arc::clone(host),
            runtime,
        })
    }

    /// Waits for a batch, and returns how much of it is in `buffer`. The rest is in `spill`.
    fn next_batch(&mut self, buffer: &mut [u8]) -> usize {
        self.services.flush_cache();
        // A link that always has work never parks, and would not hear of other sockets.
        let must_yield = self.skipped_driver || self.services.has_work();
        let mut first_poll = !must_yield;
        let batch = async {
            if must_yield {
                yield_now().await;
            }
            poll_fn(|cx| {
                self.skipped_driver = mem::take(&mut first_poll);
                self.services.poll_batch(cx, buffer, &mut self.spill)
            })
            .await
        };
        // The buffer bounds the work; tokio's budget would cut a batch short at 128 operations.
        self.runtime.block_on(coop::unconstrained(batch))
    }
}

impl Read for HostLink {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.host.lifetime.is_over() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let len = self.fill(buffer)?;
        self.host.counts.crossings.add(1);
        self.host.record(&buffer[..len]);
        Ok(len)
    }
}

impl HostLink {
    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.spill.is_empty() && !buffer.is_empty() {
            if buffer.len() >= SHORTEST_BUFFER {
                return Ok(self.next_batch(buffer));
            }
            let mut start = [0; SHORTEST_BUFFER];
            let len = self.next_batch(&mut start);
            self.spill.extend(&start[..len]);
            self.spill.rotate_right(len);
        }
        let len = self.spill.read(buffer)?;
        if self.spill.is_empty() {
            self.spill.shrink_to(SHORTEST_BUFFER);
        }
        Ok(len)
    }
}

impl Write for HostLink {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len();
        self.host.counts.crossings.add(1);
        self.host.record(bytes);
        let _entered = self.runtime.enter();
        let mut act = || -> Result<(), Error> {
            while let Some(piece) = self.splitter.next(&mut bytes)? {
                self.services.act_on(piece)?;
            }
            Ok(())
        };
        match act() {
            Ok(()) => Ok(len),
            Err(error) => {
                let failure = io::Error::other(error.to_string());
                self.host.stop(error);
                Err(failure)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
