//! The DNS look-ups that streams are waiting for.

use std::collections::BTreeMap;

use tor_cell::relaycell::StreamId;

use super::EdgeKey;
use crate::QueryId;

#[derive(Default)]
pub(crate) struct Resolver {
    last_id: u64,
    waiting: BTreeMap<QueryId, (EdgeKey, StreamId)>,
}

impl Resolver {
    pub(super) fn start(&mut self, edge: EdgeKey, stream: StreamId) -> QueryId {
        self.last_id += 1;
        self.waiting.insert(QueryId(self.last_id), (edge, stream));
        QueryId(self.last_id)
    }

    /// Ends a look-up, and gives the stream that waited for it.
    pub(crate) fn take(&mut self, query: QueryId) -> Option<(EdgeKey, StreamId)> {
        self.waiting.remove(&query)
    }
}
