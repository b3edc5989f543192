//! The thread that does the relay's slow work.

use std::sync::mpsc::Receiver;

use relay_core::Job;

use crate::letters::ToWorker;
use crate::mail::Address;

/// The queue needs no limit here: the relay stops taking work on when too many jobs are out.
pub(crate) fn run(jobs: Receiver<Job>, worker: Address<ToWorker>) {
    for job in jobs {
        worker.send(ToWorker::JobDone(job.run()));
    }
}
