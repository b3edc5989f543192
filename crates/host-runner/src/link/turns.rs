//! Which connection reads next, and how much.
//!
//! Long reads are cheap: they take fewer system calls and split fewer TLS records. So that a lone
//! cell does not wait behind them, quiet connections have a queue of their own.

use std::collections::VecDeque;

use host_link::ConnId;

/// A busy turn may read this much, divided by the connections that are waiting as it begins. It is
/// a few milliseconds of work.
const ROUND: usize = 2 << 20;
/// A quiet turn, and the least for a busy one. To read as much at once makes a connection busy.
const SMALLEST_SHARE: usize = 16 * 1024;
/// How much the whole link reads before a busy connection counts as quiet again. Bytes serve as
/// the clock, because on a link that reads little there is nothing to wait behind.
const BUSY_FOR: u64 = 2 * ROUND as u64;

/// What the queues know of one connection.
#[derive(Default)]
pub(super) struct Standing {
    is_queued: bool,
    /// By [`Turns::read`].
    busy_until: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) id: ConnId,
    /// How much it may read.
    pub(super) share: usize,
}

#[derive(Default)]
pub(super) struct Turns {
    quiet: VecDeque<ConnId>,
    /// With what is left of a turn that the end of a batch cut short.
    busy: VecDeque<(ConnId, Option<usize>)>,
    /// The bytes that all turns have read.
    read: u64,
}

impl Standing {
    pub(super) fn is_queued(&self) -> bool {
        self.is_queued
    }

    pub(super) fn begin_turn(&mut self) {
        self.is_queued = false;
    }
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.quiet.is_empty() && self.busy.is_empty()
    }

    /// Queues a connection that has news, unless it is waiting already.
    pub(super) fn push(&mut self, id: ConnId, standing: &mut Standing) {
        if standing.is_queued {
            return;
        }
        standing.is_queued = true;
        match self.read < standing.busy_until {
            true => self.busy.push_back((id, None)),
            false => self.quiet.push_back(id),
        }
    }

    /// Quiet connections come first until the batch is half full, and then busy ones do.
    pub(super) fn pop(&mut self, is_half_full: bool) -> Option<Turn> {
        let waiting = self.quiet.len() + self.busy.len();
        if (!is_half_full || self.busy.is_empty())
            && let Some(id) = self.quiet.pop_front()
        {
            let share = if waiting == 1 { ROUND } else { SMALLEST_SHARE };
            return Some(Turn { id, share });
        }
        let (id, left) = self.busy.pop_front()?;
        let share = (ROUND / waiting).max(SMALLEST_SHARE);
        let share = left.map_or(share, |left| left.min(share));
        Some(Turn { id, share })
    }

    /// Notes that `turn` read `len` bytes, and queues it again if it `has_more`.
    pub(super) fn finish(
        &mut self,
        turn: Turn,
        standing: &mut Standing,
        len: usize,
        has_more: bool,
    ) {
        self.read += len as u64;
        if len >= SMALLEST_SHARE {
            standing.busy_until = self.read + BUSY_FOR;
        }
        standing.is_queued = has_more;
        match (has_more, turn.share.saturating_sub(len)) {
            (false, _) => {}
            (true, 0) => self.busy.push_back((turn.id, None)),
            // Otherwise the same connections could meet the end of a batch in every round.
            (true, left) => self.busy.push_front((turn.id, Some(left))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;

    const BATCH: usize = 256 * 1024 - 40;

    /// Connections with made-up sockets, which are read as `Connections` does it.
    struct Model {
        turns: Turns,
        standings: Vec<Standing>,
        unread: Vec<usize>,
    }

    impl Model {
        fn new(connections: usize) -> Self {
            Self {
                turns: Turns::default(),
                standings: (0..connections).map(|_| Standing::default()).collect(),
                unread: vec![0; connections],
            }
        }

        fn arrive(&mut self, index: usize, len: usize) {
            self.unread[index] += len;
            let id = ConnId(NonZeroU64::new(index as u64 + 1).unwrap());
            self.turns.push(id, &mut self.standings[index]);
        }

        /// Each read's connection and length.
        fn batch(&mut self) -> Vec<(usize, usize)> {
            let (mut room, mut reads) = (BATCH, Vec::new());
            while room > 0
                && let Some(turn) = self.turns.pop(room <= BATCH / 2)
            {
                let index = turn.id.0.get() as usize - 1;
                let (standing, unread) = (&mut self.standings[index], &mut self.unread[index]);
                let len = turn.share.min(room).min(*unread);
                (room, *unread) = (room - len, *unread - len);
                self.turns.finish(turn, standing, len, *unread > 0);
                reads.push((index, len));
            }
            reads
        }

        fn batches(&mut self, count: usize) -> Vec<(usize, usize)> {
            (0..count).flat_map(|_| self.batch()).collect()
        }
    }

    #[test]
    fn any_number_of_floods_get_equal_shares_in_long_reads() {
        for floods in (1..=40).chain([200]) {
            let mut model = Model::new(floods);
            (0..floods).for_each(|index| model.arrive(index, 1 << 30));
            // Until all have had their quiet turn.
            model.batches(30);
            let reads = model.batches(400);
            let mut totals = vec![0; floods];
            reads.iter().for_each(|&(index, len)| totals[index] += len);
            let (least, most) = (totals.iter().min().unwrap(), totals.iter().max().unwrap());
            let share = (ROUND / floods).max(SMALLEST_SHARE);
            assert!(most - least <= share, "{floods}: {totals:?}");
            assert!(reads.len() <= 400 * (BATCH / share + 2), "{floods}");
        }
    }

    #[test]
    fn a_busy_connection_becomes_quiet_again() {
        for (batches, passes) in [(2, false), (20, true)] {
            let mut model = Model::new(17);
            model.arrive(0, SMALLEST_SHARE);
            model.batch();
            (1..17).for_each(|index| model.arrive(index, 1 << 30));
            model.batches(batches);
            model.arrive(0, 514);
            assert_eq!(model.batch()[0] == (0, 514), passes);
        }
    }

    #[test]
    fn a_sudden_flood_takes_a_short_turn_unless_it_is_alone() {
        let mut model = Model::new(2);
        model.arrive(0, 1 << 30);
        model.arrive(1, 514);
        assert_eq!(model.batch()[..2], [(0, SMALLEST_SHARE), (1, 514)]);

        let mut model = Model::new(1);
        model.arrive(0, 100_000);
        assert_eq!(model.batch(), [(0, 100_000)]);
    }
}
