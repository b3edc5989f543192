//! Slow work, handed out so that it holds up no cell.

use std::fmt;

use crate::channel::{ChannelKey, UpgradeStep, UpgradeStepped};
use crate::circuit::{CircuitKey, Created, Onionskin};
use crate::directory::{Response, Task, Ticket};
use crate::link::{Step, StepOutcome};
use crate::onion::{Establishment, IntroductionPoint};

/// Public-key cryptography or compression that the relay waits for.
///
/// Give every job's result back in [`Event::JobDone`](crate::Event::JobDone), in any order. The
/// relay limits how many are out, and refuses new work while results are overdue.
pub struct Job(pub(crate) Box<Work>);

/// What a [`Job`] produced.
pub struct JobResult(pub(crate) Box<Outcome>);

pub(crate) enum Work {
    Link(ChannelKey, Step),
    Upgrade(ChannelKey, UpgradeStep),
    Create(ChannelKey, CircuitKey, Onionskin),
    Introduction(CircuitKey, Establishment),
    Serve(Ticket, Task),
}

pub(crate) enum Outcome {
    Link(ChannelKey, StepOutcome),
    Upgrade(ChannelKey, UpgradeStepped),
    Create(ChannelKey, CircuitKey, Option<Box<Created>>),
    Introduction(CircuitKey, Option<IntroductionPoint>),
    Serve(Ticket, Response),
}

impl Job {
    /// Whether it is a circuit's handshake. That takes about as long as waking another thread and
    /// hearing back, so a thread with time to spare may as well run it.
    pub fn is_brief(&self) -> bool {
        matches!(*self.0, Work::Create(..))
    }

    /// Does the work, which takes from a tenth of a millisecond to some tens.
    pub fn run(self) -> JobResult {
        JobResult(Box::new(match *self.0 {
            Work::Link(channel, step) => Outcome::Link(channel, step.run()),
            Work::Upgrade(channel, step) => Outcome::Upgrade(channel, step.run()),
            Work::Create(channel, circuit, onionskin) => {
                Outcome::Create(channel, circuit, onionskin.answer().map(Box::new))
            }
            Work::Introduction(circuit, request) => Outcome::Introduction(circuit, request.check()),
            Work::Serve(ticket, task) => Outcome::Serve(ticket, task.run()),
        }))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}

impl fmt::Debug for JobResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobResult").finish_non_exhaustive()
    }
}
