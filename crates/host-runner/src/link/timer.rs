//! A link's one timer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::{Sleep, sleep};

/// Keeps a deadline in the far future within what `Instant` can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// The enclave may move its deadline in every batch. That costs nothing here: the runtime's
/// timer is touched only before waiting, and only if it would fire too late.
pub(super) struct Timer {
    epoch: Instant,
    /// As time since `epoch`.
    deadline: Option<Duration>,
    sleep: Pin<Box<Sleep>>,
}

impl Timer {
    pub(super) fn new(epoch: Instant) -> Self {
        Self {
            epoch,
            deadline: None,
            sleep: Box::pin(sleep(LONGEST_SLEEP)),
        }
    }

    pub(super) fn set(&mut self, deadline: Duration) {
        self.deadline = Some(deadline);
    }

    /// Whether the deadline has come by `now`. It is true only once.
    pub(super) fn fire(&mut self, now: Duration) -> bool {
        self.deadline.take_if(|deadline| *deadline <= now).is_some()
    }

    /// Has the task woken by the deadline, or perhaps before it.
    pub(super) fn arm(&mut self, cx: &mut Context<'_>, now: Duration) {
        let Some(deadline) = self.deadline else {
            return;
        };
        let deadline = (self.epoch + deadline.min(now + LONGEST_SLEEP)).into();
        if self.sleep.is_elapsed() || deadline < self.sleep.deadline() {
            self.sleep.as_mut().reset(deadline);
        }
        if self.sleep.as_mut().poll(cx) == Poll::Ready(()) {
            cx.waker().wake_by_ref();
        }
    }
}
