//! Requests that are for the directory authority in the same program, if there is one.

use std::sync::Arc;

use attest::WorkingKey;
use bytes::Bytes;

use super::{Ticket, http};

/// What a relay has to know if it is also a directory authority. The `dirauth` crate does the rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuthorityRole {
    /// The DirPort for its descriptor.
    pub dirport: u16,
    /// The longest body that may be posted to a path, if any may.
    pub longest_post: fn(&str) -> Option<usize>,
    /// For its claims.
    pub voting_key: Option<WorkingKey>,
}

/// A request for the authority. Answer every one with [`Referral::answer`].
#[derive(Debug)]
pub struct Referral {
    pub(super) id: ReferralId,
    path: String,
    body: Option<Bytes>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ReferralId(pub(super) Ticket, pub(super) Lane);

/// The authority's answer, for [`Event::Answered`](crate::Event::Answered).
#[derive(Debug)]
pub struct Reply {
    pub(super) id: ReferralId,
    pub(super) status: u16,
    pub(super) reason: String,
    pub(super) documents: Vec<Arc<str>>,
}

/// Each has its own line, so that no number of downloads or descriptors holds up a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Voting,
    Uploads,
    Downloads,
}

impl AuthorityRole {
    /// With no voting key.
    pub fn new(dirport: u16, longest_post: fn(&str) -> Option<usize>) -> Self {
        Self {
            dirport,
            longest_post,
            voting_key: None,
        }
    }

    /// `None` for what any cache can answer.
    pub(super) fn lane(&self, is_post: bool, path: &str) -> Option<Lane> {
        let is_under = |folders: &[&str]| {
            folders.iter().any(|folder| {
                path.strip_prefix("/tor/")
                    .is_some_and(|rest| rest.starts_with(folder))
            })
        };
        match is_post {
            true => (self.longest_post)(path).map(|_| {
                if is_under(&["post/"]) {
                    Lane::Voting
                } else {
                    Lane::Uploads
                }
            }),
            false if is_under(&["status-vote/current/consensus"]) => None,
            false
                if is_under(&["status-vote/next/"])
                    && !is_under(&["status-vote/next/bandwidth"]) =>
            {
                Some(Lane::Voting)
            }
            false => {
                is_under(&["server/", "extra/", "keys/", "status-vote/"]).then_some(Lane::Downloads)
            }
        }
    }
}

impl Referral {
    /// `request` is whole. Also gives its head.
    pub(super) fn new(id: ReferralId, request: Vec<u8>) -> (Self, Vec<u8>) {
        let request = Bytes::from(request);
        let (path, body, head) = http::split_request(&request).unwrap_or_default();
        let referral = Self {
            id,
            path: path.into(),
            body: body.map(|body| request.slice_ref(body)),
        };
        (referral, head.into())
    }

    /// Without any `.z` at its end.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// `None` for a GET.
    pub fn body(&self) -> Option<&[u8]> {
        self.body.as_deref()
    }

    /// With the status 404, the relay looks in its own cache.
    pub fn answer(self, status: u16, reason: &str, documents: Vec<Arc<str>>) -> Reply {
        Reply {
            id: self.id,
            status,
            reason: http::plain_reason(reason),
            documents,
        }
    }
}

impl Reply {
    /// What it may come to hold alone, for as long as its client takes. Anyone can have the
    /// authority let go of a descriptor, but it replaces a vote or a consensus only once a round.
    pub(super) fn footprint(&self) -> usize {
        let lens = self.documents.iter().map(|text| text.len());
        self.reason.len()
            + lens
                .map(|len| size_of::<Bytes>() + if len <= 50_000 { len } else { 0 })
                .sum::<usize>()
    }
}
