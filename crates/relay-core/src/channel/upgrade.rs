//! A channel's DTLS session, from the offer to its end. TLS stays open beside it throughout.

use std::net::SocketAddr;
use std::time::Duration;

use dtls_transport::{
    Error, Event, Handshake, Link, MAX_DATAGRAM, Offer, Progress, Role, StreamId, Token,
};
use tor_cell::chancell::{ChanCmd, RawCellBody};

use super::offer::Proposal;
use super::outbox::QueueKey;
use super::{Attachment, Channel, ChannelKey};
use crate::circuit::CircuitKey;
use crate::context::{Context, QuickMap, Timer};
use crate::job::Work;
use crate::limits::memory;
use crate::link::CELL_LEN;
use crate::{Command, Datagrams, Notice};

/// Between a session's end and the next offer. It doubles while sessions are short.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const LONG_SESSION: Duration = Duration::from_secs(600);
/// Offers that come faster than this are refused, since each costs a handshake.
const LEAST_INTERVAL: Duration = Duration::from_secs(5);
/// One session may hold this fraction of the relay's memory.
const BUDGET_FRACTION: usize = 4;

#[derive(Default)]
pub(super) struct Upgrade {
    stage: Stage,
    token: Option<Token>,
    /// For the responder, `None` until the first genuine datagram.
    peer: Option<SocketAddr>,
    streams: QuickMap<StreamId, (QueueKey, Attachment)>,
    /// The most that the link has held since the last audit.
    counted: usize,
    timer: Option<Duration>,
    began: Duration,
    pause: Duration,
    not_before: Duration,
    /// Whether the operator has been told that it works.
    has_worked: bool,
    /// Whether it is among the relay's channels with streams to serve.
    is_stirred: bool,
}

#[derive(Default)]
enum Stage {
    #[default]
    Resting,
    /// For ever, if the peer has no DTLS.
    Offered(Offer),
    /// `None` while a job has it.
    Shaking(Option<Box<Handshake>>),
    Open(Box<Link>),
}

/// Why a session is over.
pub(crate) enum Ending {
    Failed(Error),
    ByPeer,
    WithChannel,
}

/// One step of the handshake, as a job.
pub(crate) struct UpgradeStep {
    token: Option<Token>,
    handshake: Box<Handshake>,
    now: Duration,
    budget: usize,
}

pub(crate) struct UpgradeStepped {
    token: Option<Token>,
    progress: Result<Progress, Error>,
    datagram: Vec<u8>,
}

impl UpgradeStep {
    pub(crate) fn run(self) -> UpgradeStepped {
        let mut datagram = Vec::new();
        let progress = self.handshake.step(self.now, self.budget, &mut datagram);
        UpgradeStepped {
            token: self.token,
            progress,
            datagram,
        }
    }
}

impl Channel {
    /// Makes an offer, if we have dialled a relay and one is due.
    pub(crate) fn offer_upgrade(&mut self, cx: &mut Context) {
        let Some((port, endpoint)) = cx.dtls().filter(|_| self.wanted.is_some()) else {
            return;
        };
        let upgrade = self.upgrade.get_or_insert_default();
        if matches!(upgrade.stage, Stage::Resting) && cx.now.monotonic() >= upgrade.not_before {
            let offer = cx.seat.offer(&endpoint);
            upgrade.stage = Stage::Offered(offer.clone());
            self.propose(cx, &Proposal::Offer(port, offer));
        }
    }

    fn propose(&mut self, cx: &mut Context, proposal: &Proposal) {
        self.send_urgent(cx, 0, ChanCmd::PADDING, &proposal.to_body());
    }

    /// Takes a PADDING cell, which may be about the session.
    pub(crate) fn heed_padding(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        body: &RawCellBody,
    ) -> Result<(), Ending> {
        let is_relay = self.peer().is_some_and(|peer| peer.id.is_some());
        let (Some(proposal), Some((port, endpoint))) =
            (Proposal::parse(body), cx.dtls().filter(|_| is_relay))
        else {
            return Ok(());
        };
        // A session would be a way round the channel's own rate limit.
        let is_limited = cx.config.client_bandwidth.is_some() && self.is_stranger(cx);
        let (upgrade, now) = (self.upgrade.get_or_insert_default(), cx.now.monotonic());
        let (role, ours, theirs) = match (proposal, &upgrade.stage) {
            (Proposal::End, Stage::Resting) => return Ok(()),
            (Proposal::Offer(port, theirs), Stage::Offered(ours)) => {
                upgrade.peer = Some(SocketAddr::new(self.address.ip(), port));
                (Role::Initiator, ours.clone(), theirs)
            }
            (Proposal::Offer(_, theirs), Stage::Resting) if self.wanted.is_none() => {
                if now < upgrade.not_before
                    || is_limited
                    || !cx.has_time_for_job()
                    || !cx.budget.admit(memory::SESSION)
                {
                    self.propose(cx, &Proposal::End);
                    return Ok(());
                }
                (Role::Responder, cx.seat.offer(&endpoint), theirs)
            }
            (Proposal::Offer(..), Stage::Resting) => return Ok(()),
            _ => return Err(Ending::ByPeer),
        };
        let handshake = Handshake::new(&endpoint, role, &ours, &theirs, now);
        upgrade.arm(cx, key, handshake.poll_timeout());
        (upgrade.stage, upgrade.token) =
            (Stage::Shaking(Some(handshake.into())), Some(ours.token()));
        (upgrade.began, upgrade.not_before) = (now, now + LEAST_INTERVAL);
        cx.sessions.insert(ours.token(), key);
        if role == Role::Responder {
            self.propose(cx, &Proposal::Offer(port, ours));
        }
        Ok(())
    }

    /// Takes datagrams that have the session's token. Says whether the channel has become one
    /// with streams to serve.
    #[inline]
    pub(crate) fn receive_datagrams(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        from: SocketAddr,
        size: usize,
        train: &mut [u8],
    ) -> Result<bool, Error> {
        let Some(upgrade) = &mut self.upgrade else {
            return Ok(false);
        };
        match &mut upgrade.stage {
            Stage::Open(link) => {
                let genuine = link.receive(cx.now.monotonic(), size, train)?;
                if genuine > 0 {
                    cx.sockets.throttle.count_datagrams(genuine);
                    upgrade.recount(cx);
                }
                Ok(genuine > 0 && !std::mem::replace(&mut upgrade.is_stirred, true))
            }
            Stage::Shaking(Some(handshake)) => {
                if train.chunks(size).any(|datagram| handshake.admit(datagram)) {
                    upgrade.peer.get_or_insert(from);
                    upgrade.step(cx, key);
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    pub(crate) fn upgrade_timer_fired(&mut self, cx: &mut Context, key: ChannelKey) {
        if let Some(upgrade) = &mut self.upgrade {
            upgrade.timer = None;
            upgrade.step(cx, key);
            cx.sockets.schedule(self.conn);
        }
    }

    pub(crate) fn upgrade_stepped(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        step: UpgradeStepped,
    ) -> Result<(), Error> {
        let Some(upgrade) = self
            .upgrade
            .as_mut()
            .filter(|upgrade| upgrade.token == step.token)
        else {
            return Ok(());
        };
        upgrade.stage = match step.progress? {
            Progress::Open(link) => Stage::Open(link),
            Progress::Unfinished(handshake) => {
                upgrade.arm(cx, key, handshake.poll_timeout());
                Stage::Shaking(Some(handshake))
            }
        };
        let len = step.datagram.len();
        send(cx, upgrade.peer, len, step.datagram);
        cx.sockets.transmitted(self.conn, len, usize::MAX);
        cx.sockets.schedule(self.conn);
        Ok(())
    }

    /// Sends datagrams until they come to `share` bytes or no more may go, and gives their bytes.
    pub(crate) fn transmit_datagrams(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        share: usize,
        woken: &mut Vec<CircuitKey>,
    ) -> Result<usize, Error> {
        let Some(upgrade) = &mut self.upgrade else {
            return Ok(0);
        };
        let Stage::Open(link) = &mut upgrade.stage else {
            return Ok(0);
        };
        let share = if self.outbox.is_empty() {
            share
        } else {
            share.div_ceil(2)
        };
        let cells = self.outbox.feed(&mut cx.spares, link, woken);
        cx.meter.count_written(cells * CELL_LEN);

        let (now, mut total) = (cx.now.monotonic(), 0);
        while total < share
            && let Some(sent) =
                link.poll_transmit(now, (share - total) / MAX_DATAGRAM, &mut cx.train)?
        {
            let train = cx.train.clone();
            cx.train.clear();
            total += train.len();
            send(cx, upgrade.peer, sent.size, train);
        }

        if !upgrade.has_worked && link.is_healthy(now) {
            upgrade.has_worked = true;
            cx.notify(Notice::DtlsOpened { peer: self.address });
        }
        let due = link.poll_timeout();
        upgrade.arm(cx, key, due);
        upgrade.recount(cx);
        if total >= share {
            cx.sockets.schedule(self.conn);
        }
        Ok(total)
    }

    /// Gives the circuits that have lost their streams.
    pub(crate) fn end_upgrade(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        ending: Ending,
    ) -> Vec<Attachment> {
        let Some(upgrade) = &mut self.upgrade else {
            return Vec::new();
        };
        let (old, now) = (std::mem::take(&mut **upgrade), cx.now.monotonic());
        let was_long = old.has_worked && now - old.began >= LONG_SESSION;
        upgrade.pause = if was_long {
            FIRST_PAUSE
        } else {
            (2 * old.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE)
        };
        upgrade.not_before = if self.wanted.is_some() {
            now + upgrade.pause
        } else {
            old.not_before
        };
        if let Some(due) = old.timer {
            cx.timers.remove(&(due, Timer::Upgrade(key)));
        }
        let cause = match ending {
            Ending::Failed(error) => {
                self.propose(cx, &Proposal::End);
                Some(error.to_string())
            }
            Ending::ByPeer => Some("it gave the session up".into()),
            Ending::WithChannel => None,
        };
        if old
            .token
            .is_some_and(|token| cx.sessions.remove(&token).is_some())
        {
            cx.notify(Notice::DtlsEnded {
                peer: self.address,
                had_opened: old.has_worked,
                cause,
            });
        }
        old.streams
            .into_values()
            .map(|(_, attachment)| attachment)
            .collect()
    }

    #[inline]
    pub(crate) fn link(&mut self) -> Option<&mut Link> {
        self.upgrade.as_mut()?.link()
    }

    /// The next event that concerns a circuit.
    #[inline]
    pub(crate) fn poll_stream_event(&mut self) -> Option<Event> {
        let upgrade = self.upgrade.as_mut()?;
        upgrade.is_stirred = false;
        loop {
            match upgrade.link()?.poll_event()? {
                Event::Writable(stream) => {
                    if let Some((queue, _)) = upgrade.streams.get(&stream) {
                        self.outbox.resume(*queue);
                    }
                }
                event => return Some(event),
            }
        }
    }

    #[inline]
    pub(crate) fn has_cells_for_streams(&self) -> bool {
        self.outbox.has_cells_for_streams()
    }

    #[inline]
    pub(crate) fn find_stream(&self, stream: StreamId) -> Option<Attachment> {
        self.upgrade
            .as_ref()?
            .streams
            .get(&stream)
            .map(|(_, attachment)| *attachment)
    }

    pub(super) fn streams(
        &self,
    ) -> std::collections::hash_map::Values<'_, StreamId, (QueueKey, Attachment)> {
        self.upgrade
            .as_ref()
            .map(|upgrade| upgrade.streams.values())
            .unwrap_or_default()
    }
}

impl Upgrade {
    #[inline]
    pub(super) fn link(&mut self) -> Option<&mut Link> {
        match &mut self.stage {
            Stage::Open(link) => Some(link),
            _ => None,
        }
    }

    /// A session in doubt takes no new circuit.
    pub(super) fn open_stream(&mut self, cx: &Context) -> Option<StreamId> {
        self.link()
            .filter(|link| link.is_healthy(cx.now.monotonic()))?
            .open()
    }

    pub(super) fn attach(&mut self, stream: StreamId, queue: QueueKey, attachment: Attachment) {
        self.streams.insert(stream, (queue, attachment));
    }

    pub(super) fn detach(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
    }

    /// Frees unused buffers, and gives the size of what it holds besides its streams' bytes.
    pub(super) fn trim(&mut self) -> usize {
        self.streams.shrink_to(2 * self.streams.len());
        let mut tables = 0;
        if let Stage::Open(link) = &mut self.stage {
            link.trim();
            self.counted = link.held();
            tables = self.counted - link.backlog().map(|(_, bytes, _)| bytes).sum::<usize>();
        }
        tables + self.token.map_or(0, |_| memory::SESSION)
    }

    #[inline]
    fn recount(&mut self, cx: &mut Context) {
        let held = self.link().map_or(0, |link| link.held());
        cx.budget.queue(held.saturating_sub(self.counted));
        self.counted = self.counted.max(held);
    }

    fn step(&mut self, cx: &mut Context, key: ChannelKey) {
        if let Stage::Shaking(handshake) = &mut self.stage
            && let Some(handshake) = handshake.take()
        {
            let (now, budget) = (cx.now.monotonic(), cx.config.memory_limit / BUDGET_FRACTION);
            cx.run(Work::Upgrade(
                key,
                UpgradeStep {
                    token: self.token,
                    handshake,
                    now,
                    budget,
                },
            ));
        }
    }

    /// A timer that fires early costs one idle turn, and moving it would cost on every turn.
    #[inline]
    fn arm(&mut self, cx: &mut Context, key: ChannelKey, due: Duration) {
        // Timers fire as the clock moves, so one that is due already goes with the next tick.
        let due = due.max(cx.now.monotonic() + Duration::from_micros(1));
        if self.timer.is_none_or(|armed| due < armed) {
            if let Some(armed) = self.timer.replace(due) {
                cx.timers.remove(&(armed, Timer::Upgrade(key)));
            }
            cx.timers.insert((due, Timer::Upgrade(key)));
        }
    }
}

fn send(cx: &mut Context, peer: Option<SocketAddr>, size: usize, bytes: Vec<u8>) {
    if let Some(peer) = peer.filter(|_| !bytes.is_empty()) {
        cx.command(Command::Send(Datagrams { peer, size, bytes }));
    }
}
