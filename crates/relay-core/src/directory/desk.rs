//! The directory requests that are under way, and whose turn it is.
//!
//! Only a few are worked on at once, so that handshakes never wait long behind them.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use slotmap::SlotMap;
use tor_cell::relaycell::StreamId;

use super::Response;
use super::http::Gatherer;
use super::referral::{AuthorityRole, Lane, Referral, ReferralId, Reply};
use super::response::Remainder;
use crate::exit::EdgeKey;
use crate::params::Params;
use crate::{ConnId, Now};

/// How many jobs, and how many reads of the cache, may be out.
const AT_ONCE: usize = 4;
/// For the request to arrive, and between two pieces of the response.
const STALL: Duration = Duration::from_secs(300);
/// A response keeps its consensus in memory after a newer one has come.
const LONGEST: Duration = Duration::from_secs(3600);

slotmap::new_key_type! {
    pub(crate) struct Ticket;
}

#[derive(Clone, Copy)]
pub(crate) enum Client {
    Stream {
        edge: EdgeKey,
        id: StreamId,
        /// Whether another relay stands between it and us.
        is_anonymous: bool,
    },
    Port {
        conn: ConnId,
        /// The address whose limits it counts against.
        limited_as: Option<IpAddr>,
    },
}

/// What has to be done for a request to go on.
pub(crate) enum Errand {
    Answer(Vec<u8>, Client, Option<Reply>),
    Refer(Referral),
    Continue(Remainder),
    Load(Vec<Vec<u8>>),
}

#[derive(Default)]
pub(crate) struct Desk {
    exchanges: SlotMap<Ticket, Exchange>,
    jobs: Line,
    loads: Line,
    /// By [`Lane`].
    referrals: [Line; 3],
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Ticket>,
    out: usize,
}

struct Exchange {
    client: Client,
    /// Until its job starts.
    request: Option<Gatherer>,
    /// The authority's, until the job starts that sends it.
    reply: Option<Reply>,
    reply_size: usize,
    response: Response,
    /// Whether it is in a line, or being worked on.
    is_busy: bool,
    opened: Duration,
    last_progress: Duration,
}

impl Desk {
    pub(crate) fn open(&mut self, now: Now, client: Client) -> Ticket {
        self.exchanges.insert(Exchange {
            client,
            request: Some(Gatherer::default()),
            reply: None,
            reply_size: 0,
            response: Response::default(),
            is_busy: false,
            opened: now.monotonic(),
            last_progress: now.monotonic(),
        })
    }

    pub(crate) fn close(&mut self, ticket: Ticket) -> Option<Client> {
        self.exchanges
            .remove(ticket)
            .map(|exchange| exchange.client)
    }

    pub(crate) fn client(&self, ticket: Ticket) -> Option<Client> {
        self.exchanges.get(ticket).map(|exchange| exchange.client)
    }

    /// Takes bytes of the request, and says whether more are needed.
    pub(crate) fn feed(
        &mut self,
        params: &Params,
        authority: Option<&AuthorityRole>,
        ticket: Ticket,
        bytes: &[u8],
    ) -> bool {
        let Some(Exchange {
            request: Some(request),
            is_busy: is_busy @ false,
            ..
        }) = self.exchanges.get_mut(ticket)
        else {
            return false;
        };
        *is_busy = request.add(bytes, params.onion_descriptor_bytes as usize, authority);
        let line = request
            .lane
            .map_or(&mut self.jobs, |lane| &mut self.referrals[lane as usize]);
        line.waiting.extend(is_busy.then_some(ticket));
        !*is_busy
    }

    /// Moves up to `limit` bytes of the response to `out`, and says whether they were its last.
    pub(crate) fn read(
        &mut self,
        now: Now,
        ticket: Ticket,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        let Some(
            exchange @ Exchange {
                request: None,
                is_busy: false,
                ..
            },
        ) = self.exchanges.get_mut(ticket)
        else {
            return false;
        };
        exchange.last_progress = now.monotonic();
        exchange.response.take(limit, out);
        match &exchange.response.rest {
            _ if !exchange.response.is_drained() => return false,
            None => return true,
            Some(rest) if rest.wanted().is_empty() => self.jobs.waiting.push_back(ticket),
            Some(_) => self.loads.waiting.push_back(ticket),
        }
        exchange.is_busy = true;
        false
    }

    pub(crate) fn next_errand(&mut self) -> Option<(Ticket, Errand)> {
        let job = self.jobs.next(|ticket| {
            let exchange = self.exchanges.get_mut(ticket)?;
            match exchange.request.take() {
                Some(request) => Some(Errand::Answer(
                    request.bytes,
                    exchange.client,
                    exchange.reply.take(),
                )),
                None => std::mem::take(&mut exchange.response)
                    .rest
                    .map(Errand::Continue),
            }
        });
        let job = job.or_else(|| {
            self.referrals.iter_mut().find_map(|line| {
                line.next(|ticket| {
                    let request = self.exchanges.get_mut(ticket)?.request.as_mut()?;
                    let (referral, head) = Referral::new(
                        ReferralId(ticket, request.lane?),
                        std::mem::take(&mut request.bytes),
                    );
                    request.bytes = head;
                    Some(Errand::Refer(referral))
                })
            })
        });
        job.or_else(|| {
            self.loads.next(|ticket| {
                Some(Errand::Load(
                    self.exchanges.get(ticket)?.response.rest.as_ref()?.wanted(),
                ))
            })
        })
    }

    /// Takes a job's result, and gives the client that can now read.
    pub(crate) fn served(&mut self, ticket: Ticket, response: Response) -> Option<Client> {
        self.jobs.out = self.jobs.out.saturating_sub(1);
        let exchange = self.exchanges.get_mut(ticket)?;
        (exchange.response, exchange.is_busy) = (response, false);
        Some(exchange.client)
    }

    /// Gives the bytes that the request now holds.
    pub(crate) fn answered(&mut self, reply: Reply) -> usize {
        let (ReferralId(ticket, lane), size) = (reply.id, reply.footprint());
        let line = &mut self.referrals[lane as usize];
        line.out = line.out.saturating_sub(1);
        if let Some(exchange) = self.exchanges.get_mut(ticket) {
            (exchange.reply, exchange.reply_size) = (Some(reply), size);
            match lane {
                Lane::Voting => self.jobs.waiting.push_front(ticket),
                _ => self.jobs.waiting.push_back(ticket),
            }
        }
        size
    }

    pub(crate) fn loaded(&mut self, ticket: Ticket, records: &[Vec<u8>]) {
        self.loads.out = self.loads.out.saturating_sub(1);
        if let Some(rest) = self
            .exchanges
            .get_mut(ticket)
            .and_then(|exchange| exchange.response.rest.as_mut())
        {
            rest.supply(records);
            // Ahead of the rest, or what has been read could pile up.
            self.jobs.waiting.push_front(ticket);
        }
    }

    pub(crate) fn tickets(&self) -> Vec<Ticket> {
        self.exchanges.keys().collect()
    }

    pub(crate) fn overdue(&self, now: Now) -> Vec<Ticket> {
        let is_overdue = |exchange: &Exchange| {
            now.since(exchange.last_progress) > STALL || now.since(exchange.opened) > LONGEST
        };
        let overdue = self
            .exchanges
            .iter()
            .filter(|(_, exchange)| is_overdue(exchange));
        overdue.map(|(ticket, _)| ticket).collect()
    }

    /// Takes what has closed out of the lines. Gives the bytes that each request holds, and when
    /// it last moved.
    pub(crate) fn trim(&mut self) -> impl Iterator<Item = (Ticket, usize, Duration)> {
        for line in [&mut self.jobs, &mut self.loads]
            .into_iter()
            .chain(&mut self.referrals)
        {
            line.waiting
                .retain(|&ticket| self.exchanges.contains_key(ticket));
        }
        self.exchanges.iter().map(|(ticket, exchange)| {
            let request = exchange
                .request
                .as_ref()
                .map_or(0, |request| request.bytes.capacity());
            (
                ticket,
                request + exchange.reply_size + exchange.response.footprint(),
                exchange.last_progress,
            )
        })
    }
}

impl Line {
    fn next(
        &mut self,
        mut start: impl FnMut(Ticket) -> Option<Errand>,
    ) -> Option<(Ticket, Errand)> {
        while self.out < AT_ONCE
            && let Some(ticket) = self.waiting.pop_front()
        {
            if let Some(errand) = start(ticket) {
                self.out += 1;
                return Some((ticket, errand));
            }
        }
        None
    }
}
