//! The memory that all jobs share.

use std::cell::Cell;
use std::rc::Rc;

use super::Outcome;

/// Of the heap's 256 MiB, sessions and one compilation can each take 60, and the link and the
/// compiled programs 16 each.
const TOTAL: usize = 96 << 20;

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
        match self.try_grow(bytes)? {
            true => Ok(()),
            false => Err("other jobs have the enclave's memory: try again later".into()),
        }
    }

    /// Gives false if there will be room only once other jobs have ended.
    pub(super) fn try_grow(&mut self, bytes: usize) -> Outcome<bool> {
        if self.own + bytes > TOTAL {
            return Err(format!(
                "the job needs over {} MiB: try a smaller batch",
                TOTAL >> 20
            ));
        } else if self.all.get() + bytes > TOTAL {
            return Ok(false);
        }
        self.own += bytes;
        self.all.update(|all| all + bytes);
        Ok(true)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.all.update(|all| all - self.own);
    }
}
