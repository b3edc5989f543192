//! The memory that all jobs share.

use std::cell::Cell;
use std::rc::Rc;

use super::Outcome;

/// Half of the heap. Sessions, the link and one compilation at a time have the rest.
const TOTAL: usize = 128 << 20;

/// One job's part, which it gives back when it ends.
#[derive(Default)]
pub(super) struct Share {
    all: Rc<Cell<usize>>,
    own: usize,
}

impl Share {
    /// An empty part of the same whole.
    pub(super) fn another(&self) -> Self {
        let all = self.all.clone();
        Self { all, own: 0 }
    }

    pub(super) fn grow(&mut self, bytes: usize) -> Outcome {
        if self.own + bytes > TOTAL {
            return Err(format!(
                "the job needs over {} MiB: try a smaller batch",
                TOTAL >> 20
            ));
        } else if self.all.get() + bytes > TOTAL {
            return Err("other jobs have the enclave's memory: try again later".into());
        }
        self.own += bytes;
        self.all.update(|all| all + bytes);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.all.update(|all| all - self.own);
    }
}
