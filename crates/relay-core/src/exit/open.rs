//! From BEGIN, BEGIN_DIR or RESOLVE to its answer (tor-spec §6.2 and §6.4).

use std::net::{IpAddr, SocketAddr};

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::msg::{
    AnyRelayMsg, Begin, BeginFlags, Connected, End, EndReason, Resolve, Resolved, ResolvedVal,
};
use tor_cell::relaycell::{RelayCmd, StreamId};

use super::Edge;
use super::flow::Flow;
use super::host::{Host, first_of_each_family, is_host_name};
use super::resolver::{LONG_TTL, SHORT_TTL, blur};
use super::stream::{State, Stream};
use crate::circuit::{Message, Source, Verdict};
use crate::context::Context;
use crate::directory::Client;
use crate::limits::{Wakefulness, memory};
use crate::sockets::Owner;
use crate::{Answer, LookupError, Purpose, Question};

/// `DoSStreamCreationDefenseType`'s value for closing the circuit, not only the stream.
const CLOSE_CIRCUIT: u32 = 3;

impl Edge {
    pub(super) fn open(&mut self, cx: &mut Context, id: StreamId, message: Message<'_>) -> Verdict {
        let is_directory = message.command == RelayCmd::BEGIN_DIR;
        let is_lookup = message.command == RelayCmd::RESOLVE;
        cx.counts.streams[usize::from(is_directory) + 2 * usize::from(is_lookup)] += 1;
        let (client, is_known) = match self.source {
            // A client that exits at its first hop is using the relay as a plain proxy.
            Source::Client(_) if !is_directory => return Err(DestroyReason::PROTOCOL),
            Source::Client(address) => (Some(address), false),
            // So is one that makes up an identity to pass for a relay.
            Source::Relay(id, _) => (
                None,
                cx.directory
                    .roster()
                    .is_none_or(|roster| roster.has_relay(&id)),
            ),
        };
        let mut commons = cx.seat.commons();
        let openings = &mut self.openings;
        let is_allowed = commons
            .clients
            .may_open_stream(cx.now, &cx.params, openings, client);
        drop(commons);
        if !is_allowed {
            if cx.params.dos_stream_defense == CLOSE_CIRCUIT {
                return Err(DestroyReason::RESOURCELIMIT);
            }
            self.end(cx, id, EndReason::MISC);
        } else if cx.wakefulness != Wakefulness::Awake {
            self.end(cx, id, EndReason::HIBERNATING);
        } else if !cx.budget.admit(memory::STREAM) {
            self.end(cx, id, EndReason::RESOURCELIMIT);
        } else if is_directory {
            let is_anonymous = client.is_none();
            let ticket = cx.desk.open(
                cx.now,
                Client::Stream {
                    edge: self.key,
                    id,
                    is_anonymous,
                },
            );
            self.insert(cx, id, State::Directory(ticket), false);
            self.replies.push_back((id, Connected::new_empty().into()));
        } else if !is_known && cx.params.refuse_unknown_exits == 1 {
            self.end(cx, id, EndReason::TORPROTOCOL);
        } else if is_lookup {
            self.resolve(cx, id, &message.decode()?);
        } else {
            match message.decode() {
                Ok(begin) => self.begin(cx, id, &begin),
                Err(_) => self.end(cx, id, EndReason::TORPROTOCOL),
            }
        }
        Ok(())
    }

    fn insert(&mut self, cx: &mut Context, id: StreamId, state: State, has_socket: bool) {
        let conn = has_socket.then(|| cx.sockets.reserve(Owner::Stream(self.key, id)));
        self.streams.insert(
            id,
            Stream::new(cx.now, state, conn, Flow::new(self.uses_xon)),
        );
    }

    fn begin(&mut self, cx: &mut Context, id: StreamId, begin: &Begin) {
        let (port, flags) = (begin.port(), begin.flags());
        let policy = &cx.config.exit_policy;
        let ipv6 = flags.contains(BeginFlags::IPV6_OKAY) && policy.allows_ipv6();
        match Host::parse(begin.addr()) {
            _ if port == 0 => self.end(cx, id, EndReason::TORPROTOCOL),
            Some(Host::Address(address)) => {
                self.insert(cx, id, State::Resolving { port, flags }, true);
                self.connect(cx, id, (port, flags), &[address], LONG_TTL);
            }
            // No look-up is made for a stream that no answer could save.
            _ if !policy.may_allow(port) => self.end(cx, id, EndReason::EXITPOLICY),
            Some(Host::Name(name)) => {
                self.insert(cx, id, State::Resolving { port, flags }, true);
                self.ask(
                    cx,
                    id,
                    if ipv6 {
                        Question::AnyIp(name)
                    } else {
                        Question::Ipv4(name)
                    },
                );
            }
            Some(Host::Reverse(_)) | None => self.end(cx, id, EndReason::RESOLVEFAILED),
        }
    }

    fn resolve(&mut self, cx: &mut Context, id: StreamId, resolve: &Resolve) {
        let policy = &cx.config.exit_policy;
        let question = match Host::parse(resolve.query()).filter(|_| policy.is_exit()) {
            Some(Host::Name(name)) if policy.allows_ipv6() => Question::AnyIp(name),
            Some(Host::Name(name)) => Question::Ipv4(name),
            // The names on the operator's own network are nobody's business.
            Some(Host::Reverse(address)) if !super::is_private(address) => Question::Name(address),
            Some(Host::Address(address)) => {
                return self.answer(cx, id, &Ok(Answer::Addresses(vec![address], LONG_TTL)));
            }
            _ => return self.answer(cx, id, &Err(LookupError::NotFound)),
        };
        self.insert(cx, id, State::Asking, false);
        self.ask(cx, id, question);
    }

    fn ask(&mut self, cx: &mut Context, id: StreamId, question: Question) {
        match (
            cx.resolver
                .ask(cx.now, question, (self.key, id), &mut cx.sockets.commands),
            self.streams.get_mut(&id),
        ) {
            (Ok(known), _) => self.resolved(cx, id, &known),
            (Err(query), Some(stream)) => stream.query = Some(query),
            (Err(_), None) => {}
        }
    }

    pub(crate) fn resolved(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        answer: &Result<Answer, LookupError>,
    ) {
        match (self.streams.get(&id).map(|stream| &stream.state), answer) {
            (Some(State::Asking), answer) => self.answer(cx, id, answer),
            (Some(&State::Resolving { port, flags, .. }), Ok(Answer::Addresses(found, ttl))) => {
                self.connect(cx, id, (port, flags), found, *ttl);
            }
            (Some(State::Resolving { .. }), _) => self.end(cx, id, EndReason::RESOLVEFAILED),
            _ => {}
        }
    }

    /// Sends RESOLVED, with at most one address of each family.
    fn answer(&mut self, cx: &mut Context, id: StreamId, answer: &Result<Answer, LookupError>) {
        let mut reply = Resolved::new_empty();
        match answer {
            Ok(Answer::Addresses(found, ttl)) if !found.is_empty() => {
                let ttl = blur(&mut cx.rng, *ttl);
                first_of_each_family(found)
                    .for_each(|ip| reply.add_answer(ResolvedVal::Ip(ip), ttl));
            }
            Ok(Answer::Name(name, ttl)) if is_host_name(name) => {
                reply.add_answer(
                    ResolvedVal::Hostname(name.as_bytes().into()),
                    blur(&mut cx.rng, *ttl),
                );
            }
            other => reply = Resolved::new_err(*other == Err(LookupError::Transient), SHORT_TTL),
        }
        self.close(cx, id, Some(reply.into()));
    }

    /// Applies the exit policy to the addresses found, and dials the best that it allows.
    fn connect(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        (port, flags): (u16, BeginFlags),
        found: &[IpAddr],
        ttl: u32,
    ) {
        let is_wanted = |ip: &IpAddr| match ip {
            IpAddr::V4(_) => !flags.contains(BeginFlags::IPV4_NOT_OKAY),
            IpAddr::V6(_) => flags.contains(BeginFlags::IPV6_OKAY),
        };
        let allows = |ip: IpAddr| cx.config.exit_policy.allows(SocketAddr::new(ip, port));
        let best = first_of_each_family(found)
            .filter(is_wanted)
            .map(|ip| {
                (
                    allows(ip),
                    ip.is_ipv6() == flags.contains(BeginFlags::IPV6_PREFERRED),
                    ip,
                )
            })
            .max();
        let ttl = blur(&mut cx.rng, ttl);
        // A circuit that goes on through the network again can be made to loop without end.
        let reenters = |ip| {
            cx.params.allow_reentry == 0
                && cx
                    .directory
                    .roster()
                    .is_some_and(|roster| roster.has_port(SocketAddr::new(ip, port)))
        };
        match (best, self.streams.get_mut(&id)) {
            (Some((true, _, address)), _) if reenters(address) => {
                self.end(cx, id, EndReason::CONNECTREFUSED)
            }
            (Some((true, _, address)), Some(stream)) => {
                let destination = SocketAddr::new(address, port);
                stream.state = State::Connecting { destination, ttl };
                if let Some(conn) = stream.conn {
                    cx.sockets.connect(conn, destination, Purpose::Exit);
                }
            }
            (Some((false, _, address)), _) => {
                self.close(cx, id, Some(End::new_exitpolicy(address, ttl).into()));
            }
            _ => self.end(cx, id, EndReason::RESOLVEFAILED),
        }
    }

    pub(crate) fn connected(&mut self, cx: &mut Context, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(&id)
            && let State::Connecting { destination, ttl } = stream.state
        {
            stream.state = State::Open(destination);
            let reply = AnyRelayMsg::from(Connected::new_with_addr(destination.ip(), ttl));
            self.replies.push_back((id, reply));
            self.advance(cx, id);
        }
    }

    /// Ends the streams that the exit policy no longer allows.
    pub(crate) fn reevaluate(&mut self, cx: &mut Context) {
        let refused = self
            .streams
            .iter()
            .filter_map(|(id, stream)| match stream.state {
                State::Connecting { destination, .. } | State::Open(destination) => {
                    (!cx.config.exit_policy.allows(destination)).then_some(*id)
                }
                _ => None,
            });
        for id in refused.collect::<Vec<_>>() {
            self.end(cx, id, EndReason::EXITPOLICY);
        }
    }

    pub(crate) fn time_out(&mut self, cx: &mut Context, id: StreamId) {
        match self.streams.get(&id).map(|stream| &stream.state) {
            Some(State::Asking) => self.answer(cx, id, &Err(LookupError::Transient)),
            _ => self.end(cx, id, EndReason::TIMEOUT),
        }
    }
}
