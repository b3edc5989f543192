//! Gives jobs their circuits and their sealed inputs, and logs what little the host knows of them.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use eval_circuit::Hash;
use eval_core::frame;
use eval_core::link::{Answer, JobId, ToEnclave};
use eval_core::protocol::InputId;
use eval_formats::{Body, Loaded};

use super::Store;
use crate::log;

/// Whole blocks of either length, and whole subtrees of the hash. It stays in the cache.
const PIECE: u64 = 160 << 10;

pub(crate) struct Library {
    circuits: BTreeMap<Hash, (PathBuf, Loaded)>,
    store: Option<Store>,
    /// They take turns. Each has got so far.
    streams: VecDeque<(JobId, Hash, u64)>,
    begun: BTreeMap<JobId, (Hash, Instant)>,
    logs_jobs: bool,
}

impl Library {
    pub(crate) fn new(
        circuits: impl IntoIterator<Item = (PathBuf, Loaded)>,
        store: Option<Store>,
        logs_jobs: bool,
    ) -> Self {
        Self {
            circuits: circuits.into_iter().map(|it| (it.1.hash, it)).collect(),
            store,
            streams: VecDeque::new(),
            begun: BTreeMap::new(),
            logs_jobs,
        }
    }

    pub(super) fn find(&mut self, job: JobId, hash: &Hash, frames: &mut Vec<u8>) {
        self.begun.insert(job, (*hash, Instant::now()));
        let (answer, payload) = match self.circuits.get(hash).map(|(_, it)| (&it.head, &it.body)) {
            Some((head, Body::Gates(_))) => (Answer::Head, head.to_bytes()),
            Some((_, Body::Program(text))) => (Answer::Program, text.clone().into()),
            None => (Answer::Failed, Vec::new()),
        };
        frame::put(frames, &ToEnclave::Answer(job, answer), &payload);
    }

    pub(super) fn start_streaming(&mut self, job: JobId, hash: Hash) {
        self.streams.push_back((job, hash, 0));
    }

    pub(super) fn is_streaming(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Reads a frame of gates straight into the enclave's buffer, and gives its length. What cannot
    /// go there goes to `frames`.
    pub(super) fn next_piece(&mut self, buffer: &mut [u8], frames: &mut Vec<u8>) -> usize {
        let Some((job, hash, offset)) = self.streams.pop_front() else {
            return 0;
        };
        let Some((
            _,
            Loaded {
                head,
                body: Body::Gates(file),
                ..
            },
        )) = self.circuits.get(&hash)
        else {
            return 0;
        };
        let (len, mut start) = (PIECE.min(head.body_len() - offset), Vec::new());
        frame::put_head(
            &mut start,
            &ToEnclave::Answer(job, Answer::Gates),
            len as usize,
        );
        let (whole_len, mut spare) = (start.len() + len as usize, Vec::new());
        let whole = buffer.get_mut(..whole_len).unwrap_or_else(|| {
            spare.resize(whole_len, 0);
            &mut spare
        });
        whole[..start.len()].copy_from_slice(&start);
        if let Err(error) = file.read_exact_at(&mut whole[start.len()..], offset) {
            answer(job, Err(error).context("cannot read the gates"), frames);
            return 0;
        }
        if offset + len < head.body_len() {
            self.streams.push_back((job, hash, offset + len));
        }
        frames.extend(&spare);
        whole_len - spare.len()
    }

    pub(super) fn load(&self, job: JobId, id: InputId, frames: &mut Vec<u8>) {
        let record = self
            .store
            .as_ref()
            .context("the server has no --dir")
            .and_then(|it| it.load(id));
        answer(
            job,
            record.map(|record| (Answer::Sealed(id), record)),
            frames,
        );
    }

    pub(super) fn store(&self, job: JobId, id: InputId, record: &[u8], frames: &mut Vec<u8>) {
        let kept = self
            .store
            .as_ref()
            .context("the server has no --dir")
            .and_then(|it| it.keep(id, record));
        answer(job, kept.map(|()| (Answer::Stored, Vec::new())), frames);
    }

    pub(super) fn end(&mut self, job: JobId, is_well: bool) {
        self.streams.retain(|(streamed, ..)| *streamed != job);
        if let Some((hash, start)) = self.begun.remove(&job).filter(|_| self.logs_jobs) {
            let circuit = match self.circuits.get(&hash) {
                Some((path, _)) => path.display().to_string(),
                None => format!("the unknown circuit {}", hex::encode(hash)),
            };
            let (outcome, time) = (
                if is_well { "ended" } else { "failed" },
                start.elapsed().as_secs_f64(),
            );
            log(format_args!(
                "job {job} has {outcome} after {time:.4} s, with {circuit}"
            ));
        }
    }
}

fn answer(job: JobId, outcome: Result<(Answer, Vec<u8>)>, frames: &mut Vec<u8>) {
    let (answer, payload) = outcome.unwrap_or_else(|error| {
        log(format_args!("job {job}: {error:#}"));
        (Answer::Failed, Vec::new())
    });
    frame::put(frames, &ToEnclave::Answer(job, answer), &payload);
}
