//! The host's end of the link. It runs on the enclave's own thread, each time that reads or writes.

use std::io::{self, Read, Write};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use enclave_loader::QuotingEnclave;
use enclave_service::Mode;
use eval_core::frame;
use eval_core::link::{Settings, ToEnclave, ToHost};

use super::{Library, Sockets};
use crate::log;

pub(crate) struct Hub {
    /// The most that the enclave has had in use.
    pub(crate) heap: Arc<AtomicUsize>,
    quoting: QuotingEnclave,
    is_quoted: bool,
    sockets: Sockets,
    library: Library,
    /// Frames for the enclave, of which it has had `given` bytes.
    frames: Vec<u8>,
    given: usize,
    /// The start of a frame from it.
    partial: Vec<u8>,
    start: Instant,
    seconds: u64,
}

impl Hub {
    pub(crate) fn new(
        mode: Mode,
        settings: &Settings,
        sockets: Sockets,
        library: Library,
    ) -> Result<Self> {
        let (quoting, mut frames) = (mode.quoting_enclave(), Vec::new());
        let target = quoting.target().context("cannot get a quote")?;
        frame::put(&mut frames, &ToEnclave::Start(settings.clone()), &target);
        Ok(Self {
            heap: Arc::default(),
            quoting,
            is_quoted: false,
            sockets,
            library,
            frames,
            given: 0,
            partial: Vec::new(),
            start: Instant::now(),
            seconds: 0,
        })
    }

    fn obey(&mut self, message: ToHost, payload: &[u8]) -> Result<()> {
        let frames = &mut self.frames;
        match message {
            ToHost::Report => {
                let quote = self.quoting.quote(payload).context("cannot get a quote")?;
                frame::put(frames, &ToEnclave::Quote, quote.as_bytes());
                self.is_quoted = true;
                self.sockets.announce();
            }
            ToHost::Send(party) => self.sockets.send(party, payload),
            ToHost::Close(party) => self.sockets.close(party),
            ToHost::Circuit(job, hash) => self.library.find(job, &hash, frames),
            ToHost::Gates(job, hash) => self.library.start_streaming(job, hash),
            ToHost::Load(job, id) => self.library.load(job, id, frames),
            ToHost::Store(job, id) => self.library.store(job, id, payload, frames),
            ToHost::Ended(job, is_well) => self.library.end(job, is_well),
            ToHost::Heap(peak) => self.heap.store(peak, Relaxed),
        }
        Ok(())
    }

    fn gather(&mut self) -> io::Result<()> {
        let next_second =
            Duration::from_secs(self.seconds + 1).saturating_sub(self.start.elapsed());
        let wait = if self.library.is_streaming() {
            Duration::ZERO
        } else {
            next_second
        };
        self.sockets.poll(wait, &mut self.frames)?;
        let seconds = self.start.elapsed().as_secs();
        if mem::replace(&mut self.seconds, seconds) != seconds {
            frame::put(&mut self.frames, &ToEnclave::Time(seconds), &[]);
            self.sockets.sweep();
        }
        Ok(())
    }
}

impl Read for Hub {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.frames.is_empty() && self.is_quoted {
                self.gather()?;
            }
            let mut len = (&self.frames[self.given..]).read(buffer)?;
            self.given += len;
            if self.given == self.frames.len() {
                self.frames.clear();
                self.given = 0;
                len += self
                    .library
                    .next_piece(&mut buffer[len..], &mut self.frames);
            }
            if len > 0 || !self.is_quoted {
                return Ok(len);
            }
        }
    }
}

impl Write for Hub {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut stream, mut used) = (mem::take(&mut self.partial), 0);
        stream.extend_from_slice(bytes);
        for whole in frame::all(&stream) {
            let decoded = frame::decode(whole).context("bug: a malformed frame");
            if let Err(error) = decoded.and_then(|(message, payload)| self.obey(message, payload)) {
                log(format_args!("{error:#}"));
                return Err(io::ErrorKind::Other.into());
            }
            used += whole.len();
        }
        stream.drain(..used);
        self.partial = stream;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
