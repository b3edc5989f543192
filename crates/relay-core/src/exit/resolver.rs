//! DNS look-ups: who waits for each, what has been learnt, and whether the resolver is alive.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use rand::{Rng, RngExt};
use tor_cell::relaycell::StreamId;

use super::EdgeKey;
use super::host::{first_of_each_family, is_host_name};
use crate::{Answer, Command, LookupError, Notice, Now, QueryId, Question};

/// A name is kept for one of two times, so that its own does not identify it.
pub(super) const SHORT_TTL: u32 = 5 * 60;
pub(super) const LONG_TTL: u32 = 60 * 60;
/// They are blurred by up to this much, so that they do not tell when a name was last asked for.
const TTL_BLUR: u32 = 4 * 60;

const MAX_CACHED: usize = 16_384;
const MAX_PENDING: usize = 8192;
/// A resolver gives up long before this. It is for a host that never answers.
const TIMEOUT: Duration = Duration::from_secs(60);
/// So many failures with no answer among them are the resolver's fault, not the names'.
const DEAD_AFTER: u32 = 5;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) type Outcome = Result<Answer, LookupError>;
type Waiter = (EdgeKey, StreamId);

#[derive(Default)]
pub(crate) struct Resolver {
    last_id: u64,
    pending: BTreeMap<QueryId, Pending>,
    by_question: HashMap<Question, QueryId>,
    /// With when each ends.
    cache: HashMap<Question, (Outcome, Duration)>,
    /// The cache's keys, oldest first.
    order: VecDeque<Question>,
    failures: u64,
    failures_in_a_row: u32,
    last_warning: Option<Duration>,
    is_thought_dead: bool,
}

struct Pending {
    question: Question,
    since: Duration,
    waiters: BTreeSet<Waiter>,
}

impl Resolver {
    /// Gives the outcome if it is known, and otherwise the look-up that `waiter` now waits for.
    pub(super) fn ask(
        &mut self,
        now: Now,
        question: Question,
        waiter: Waiter,
        commands: &mut VecDeque<Command>,
    ) -> Result<Outcome, QueryId> {
        if let Some((outcome, _)) = self
            .cache
            .get(&question)
            .filter(|(_, ends)| now.monotonic() < *ends)
        {
            return Ok(outcome.clone());
        }
        let query = match self.by_question.get(&question) {
            Some(&query) => query,
            None if self.pending.len() >= MAX_PENDING => return Ok(Err(LookupError::Transient)),
            None => {
                let query = self.new_id();
                commands.push_back(Command::Resolve(query, question.clone()));
                self.by_question.insert(question.clone(), query);
                query
            }
        };
        let new = || Pending {
            question,
            since: now.monotonic(),
            waiters: BTreeSet::new(),
        };
        self.pending
            .entry(query)
            .or_insert_with(new)
            .waiters
            .insert(waiter);
        Err(query)
    }

    pub(crate) fn new_id(&mut self) -> QueryId {
        self.last_id += 1;
        QueryId(self.last_id)
    }

    pub(super) fn cancel(&mut self, query: QueryId, waiter: Waiter) {
        if let Some(pending) = self.pending.get_mut(&query) {
            pending.waiters.remove(&waiter);
        }
    }

    /// Ends a look-up, and gives the streams that waited for it.
    pub(crate) fn finish(
        &mut self,
        now: Now,
        query: QueryId,
        outcome: &Outcome,
        rng: &mut impl Rng,
        commands: &mut VecDeque<Command>,
    ) -> BTreeSet<Waiter> {
        let Some(Pending {
            question, waiters, ..
        }) = self.pending.remove(&query)
        else {
            return BTreeSet::new();
        };
        self.by_question.remove(&question);
        commands.extend(self.judge_health(now, outcome).map(Command::Notify));
        let ttl = match outcome {
            Ok(Answer::Addresses(_, ttl) | Answer::Name(_, ttl)) => *ttl,
            Err(LookupError::NotFound) => 0,
            Err(LookupError::Transient) => return waiters,
        };
        let ends = now.monotonic() + Duration::from_secs(blur(rng, ttl).into());
        if self
            .cache
            .insert(question.clone(), (abridged(outcome), ends))
            .is_none()
        {
            self.order.push_back(question);
        }
        if self.order.len() > MAX_CACHED {
            self.order
                .pop_front()
                .and_then(|oldest| self.cache.remove(&oldest));
        }
        waiters
    }

    fn judge_health(&mut self, now: Now, outcome: &Outcome) -> Option<Notice> {
        if *outcome != Err(LookupError::Transient) {
            self.failures_in_a_row = 0;
            let failures = self.failures;
            return std::mem::take(&mut self.is_thought_dead)
                .then_some(Notice::ResolverRecovered { failures });
        }
        self.failures += 1;
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        let is_news = self
            .last_warning
            .is_none_or(|last| now.since(last) >= WARNING_INTERVAL);
        (self.failures_in_a_row >= DEAD_AFTER && is_news).then(|| {
            (self.last_warning, self.is_thought_dead) = (Some(now.monotonic()), true);
            Notice::ResolverFailing {
                failures: self.failures,
            }
        })
    }

    /// Forgets the names that have ended, and gives the look-ups that have had no answer in time.
    pub(crate) fn sweep(&mut self, now: Now) -> Vec<QueryId> {
        let before = self.cache.len();
        self.cache.retain(|_, (_, ends)| now.monotonic() < *ends);
        if self.cache.len() < before {
            self.order
                .retain(|question| self.cache.contains_key(question));
        }
        let overdue = self
            .pending
            .iter()
            .take_while(|(_, pending)| now.since(pending.since) > TIMEOUT);
        overdue.map(|(query, _)| *query).collect()
    }
}

/// All that a client could be told of an answer, which the host may have made any size.
fn abridged(outcome: &Outcome) -> Outcome {
    match outcome {
        Ok(Answer::Addresses(found, ttl)) => Ok(Answer::Addresses(
            first_of_each_family(found).collect(),
            *ttl,
        )),
        Ok(Answer::Name(name, _)) if !is_host_name(name) => Err(LookupError::NotFound),
        other => other.clone(),
    }
}

pub(super) fn blur(rng: &mut impl Rng, ttl: u32) -> u32 {
    let clipped = if ttl < SHORT_TTL { SHORT_TTL } else { LONG_TTL };
    rng.random_range(clipped - TTL_BLUR..=clipped + TTL_BLUR)
}
