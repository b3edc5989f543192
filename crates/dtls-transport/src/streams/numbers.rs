//! The streams' numbers on the wire. The initiator's are even, and none is used twice.

use std::collections::HashMap;

use super::{MAX_STREAMS, StreamId};
use crate::Role;
use crate::ranges::Ranges;

/// A peer numbers its streams in the order of their first segments, so only loss leaves gaps.
const MAX_GAPS: usize = 1024;

pub(super) struct Numbers {
    /// The peer chooses half of them, so the hash has to resist collisions.
    open: HashMap<u32, StreamId>,
    /// The one that was last found, since segments come in runs.
    recent: Option<(u32, StreamId)>,
    next: u32,
    /// All that the peer has ever used, halved.
    used: Ranges,
}

pub(super) enum Found {
    Open(StreamId),
    /// The peer has just opened it.
    New,
    Gone,
    /// It cannot be remembered until some gaps have been filled.
    Later,
}

impl Numbers {
    pub(super) fn new(role: Role) -> Self {
        Self {
            open: HashMap::new(),
            recent: None,
            next: u32::from(role == Role::Responder),
            used: Ranges::default(),
        }
    }

    /// With room for every stream that is open and has no number yet.
    pub(super) fn has_more(&self) -> bool {
        self.next < u32::MAX - 4 * MAX_STREAMS as u32
    }

    pub(super) fn assign(&mut self, id: StreamId) -> u32 {
        let number = self.next;
        self.next += 2;
        self.insert(number, id);
        number
    }

    pub(super) fn insert(&mut self, number: u32, id: StreamId) {
        self.open.insert(number, id);
    }

    pub(super) fn remove(&mut self, number: u32) {
        self.open.remove(&number);
        self.recent = None;
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<StreamId> {
        self.open.get(&number).copied()
    }

    /// A number is new only once.
    #[inline]
    pub(super) fn find(&mut self, number: u32) -> Found {
        match self.recent {
            Some((recent, id)) if recent == number => Found::Open(id),
            _ => self.search(number),
        }
    }

    fn search(&mut self, number: u32) -> Found {
        if let Some(id) = self.get(number) {
            self.recent = Some((number, id));
            return Found::Open(id);
        }
        let half = u64::from(number / 2);
        if number % 2 == self.next % 2 || self.used.covers(&(half..half + 1)) {
            return Found::Gone;
        }
        let follows = half == 0 || self.used.covers(&(half - 1..half));
        if self.used.len() >= MAX_GAPS && !follows {
            return Found::Later;
        }
        self.used.insert(half..half + 1);
        Found::New
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.open.capacity() * 2 * size_of::<(u32, StreamId)>() + self.used.held()
    }

    pub(super) fn trim(&mut self) {
        self.open.shrink_to(2 * self.open.len());
    }
}
