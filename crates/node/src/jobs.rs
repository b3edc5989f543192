//! The thread that does the relay's slow work.

use std::sync::mpsc::Receiver;

use relay_core::Job;

use crate::mail::Address;
use crate::worker::Letter;

/// The queue needs no limit here: the relay stops taking work on when too many jobs are out.
pub(crate) fn run(jobs: Receiver<Job>, worker: Address<Letter>) {
    for job in jobs {
        worker.send(Letter::JobDone(job.run()));
    }
}
