//! From BEGIN, BEGIN_DIR or RESOLVE to its answer (tor-spec §6.2 and §6.4).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rand::RngExt;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::msg::{
    AnyRelayMsg, Begin, BeginFlags, Connected, End, EndReason, Resolve, Resolved, ResolvedVal,
};
use tor_cell::relaycell::{RelayCmd, StreamId};

use super::Edge;
use super::flow::Flow;
use super::stream::{State, Stream};
use crate::circuit::{Message, Verdict};
use crate::context::Context;
use crate::sockets::Owner;
use crate::{Answer, Command, LookupError, QueryId, Question, memory};

/// Clients are told one of two times to live, so that a name's own does not identify it.
const SHORT_TTL: u32 = 5 * 60;
const LONG_TTL: u32 = 60 * 60;
/// They are blurred by up to this much, so that they do not tell when a name was last asked for.
const TTL_BLUR: u32 = 4 * 60;

impl Edge {
    pub(super) fn open(&mut self, cx: &mut Context, id: StreamId, message: Message<'_>) -> Verdict {
        let is_directory = message.command == RelayCmd::BEGIN_DIR;
        if self.is_first_hop && !is_directory {
            // A client that exits at its first hop is using the relay as a plain proxy.
            return Err(DestroyReason::PROTOCOL);
        }
        if (is_directory && !cx.has_time_for_job()) || !cx.budget.admit(memory::STREAM) {
            self.end(cx, id, EndReason::RESOURCELIMIT);
        } else if is_directory {
            self.insert(cx, id, State::Requesting(Vec::new()), false);
            self.replies.push_back((id, Connected::new_empty().into()));
        } else if message.command == RelayCmd::RESOLVE {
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
                self.insert(cx, id, State::Open, true);
                self.connect(cx, id, (port, flags), &[address], LONG_TTL);
            }
            // No look-up is made for a stream that no answer could save.
            _ if !policy.may_allow(port) => self.end(cx, id, EndReason::EXITPOLICY),
            Some(Host::Name(name)) => {
                let query = self.ask(
                    cx,
                    id,
                    if ipv6 {
                        Question::AnyIp(name)
                    } else {
                        Question::Ipv4(name)
                    },
                );
                self.insert(cx, id, State::Resolving { query, port, flags }, true);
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
                return self.answer(cx, id, Ok(Answer::Addresses(vec![address], LONG_TTL)));
            }
            _ => return self.answer(cx, id, Err(LookupError::NotFound)),
        };
        let query = self.ask(cx, id, question);
        self.insert(cx, id, State::Asking(query), false);
    }

    fn ask(&self, cx: &mut Context, id: StreamId, question: Question) -> QueryId {
        let query = cx.resolver.start(self.key, id);
        cx.command(Command::Resolve(query, question));
        query
    }

    pub(crate) fn resolved(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        answer: Result<Answer, LookupError>,
    ) {
        match (self.streams.get(&id).map(|stream| &stream.state), answer) {
            (Some(State::Asking(_)), answer) => self.answer(cx, id, answer),
            (Some(&State::Resolving { port, flags, .. }), Ok(Answer::Addresses(found, ttl))) => {
                self.connect(cx, id, (port, flags), &found, ttl);
            }
            (Some(State::Resolving { .. }), _) => self.end(cx, id, EndReason::RESOLVEFAILED),
            _ => {}
        }
    }

    /// Sends RESOLVED, with at most one address of each family.
    fn answer(&mut self, cx: &mut Context, id: StreamId, answer: Result<Answer, LookupError>) {
        let mut reply = Resolved::new_empty();
        match answer {
            Ok(Answer::Addresses(found, ttl)) if !found.is_empty() => {
                let ttl = blur(cx, ttl);
                first_of_each_family(&found)
                    .for_each(|ip| reply.add_answer(ResolvedVal::Ip(ip), ttl));
            }
            Ok(Answer::Name(name, ttl)) if is_host_name(&name) => {
                reply.add_answer(ResolvedVal::Hostname(name.into()), blur(cx, ttl));
            }
            other => reply = Resolved::new_err(other == Err(LookupError::Transient), SHORT_TTL),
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
        let ttl = blur(cx, ttl);
        match (best, self.streams.get_mut(&id)) {
            (Some((true, _, address)), Some(stream)) => {
                stream.state = State::Connecting { address, ttl };
                if let Some(conn) = stream.conn {
                    cx.sockets.connect(conn, SocketAddr::new(address, port));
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
            && let State::Connecting { address, ttl } = stream.state
        {
            stream.state = State::Open;
            let reply = AnyRelayMsg::from(Connected::new_with_addr(address, ttl));
            self.replies.push_back((id, reply));
            self.advance(cx, id);
        }
    }

    pub(super) fn time_out(&mut self, cx: &mut Context, id: StreamId) {
        match self.streams.get(&id).map(|stream| &stream.state) {
            Some(State::Asking(_)) => self.answer(cx, id, Err(LookupError::Transient)),
            _ => self.end(cx, id, EndReason::TIMEOUT),
        }
    }
}

/// An IPv4 address dressed as IPv6 counts as IPv4, or it would slip past the policy.
fn first_of_each_family(found: &[IpAddr]) -> impl Iterator<Item = IpAddr> {
    [IpAddr::is_ipv4, IpAddr::is_ipv6]
        .into_iter()
        .filter_map(|is_family| found.iter().map(IpAddr::to_canonical).find(is_family))
}

fn blur(cx: &mut Context, ttl: u32) -> u32 {
    let clipped = if ttl < SHORT_TTL { SHORT_TTL } else { LONG_TTL };
    cx.rng.random_range(clipped - TTL_BLUR..=clipped + TTL_BLUR)
}

/// What a client names in BEGIN or RESOLVE.
#[derive(Debug, PartialEq)]
enum Host {
    Address(IpAddr),
    /// In lower case, without a final dot.
    Name(String),
    /// A name under `in-addr.arpa` or `ip6.arpa`.
    Reverse(IpAddr),
}

impl Host {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.to_ascii_lowercase();
        let bare = text
            .strip_prefix('[')
            .and_then(|text| text.strip_suffix(']'));
        if let Ok(address) = bare.unwrap_or(&text).parse() {
            return Some(Self::Address(address));
        }
        let name = text.strip_suffix('.').unwrap_or(&text);
        if let Some(reversed) = name.strip_suffix(".in-addr.arpa") {
            let bits = reversed.parse::<Ipv4Addr>().ok()?.to_bits();
            return Some(Self::Reverse(Ipv4Addr::from_bits(bits.swap_bytes()).into()));
        }
        if let Some(reversed) = name.strip_suffix(".ip6.arpa") {
            let mut digits = reversed.rsplit('.').map(|digit| match *digit.as_bytes() {
                [digit] => char::from(digit).to_digit(16),
                _ => None,
            });
            let bits =
                (0..32).try_fold(0, |bits, _| Some(bits << 4 | u128::from(digits.next()??)))?;
            return digits
                .next()
                .is_none()
                .then(|| Self::Reverse(Ipv6Addr::from_bits(bits).into()));
        }
        // RFC 7686: an onion address that leaks this far must not reach the DNS as well.
        (is_host_name(name) && !name.ends_with(".onion")).then(|| Self::Name(name.into()))
    }
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        (1..=63).contains(&label.len()) && label.bytes().all(is_plain)
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reverse_names_are_read_as_tor_cell_writes_them() {
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let address: IpAddr = match rng.bool() {
                true => Ipv4Addr::from_bits(rng.u32(..)).into(),
                false => Ipv6Addr::from_bits(rng.u128(..)).into(),
            };
            let query = Resolve::new_reverse(&address);
            assert_eq!(Host::parse(query.query()), Some(Host::Reverse(address)));
            assert_eq!(
                Host::parse(address.to_string().as_bytes()),
                Some(Host::Address(address))
            );
        }
    }

    #[test]
    fn only_plain_names_reach_the_resolver() {
        assert_eq!(
            Host::parse(b"WWW.Example.test."),
            Some(Host::Name("www.example.test".into()))
        );
        let long = "a".repeat(64);
        for bad in [
            "",
            ".",
            "a..b",
            "a b",
            "a\nb",
            "é.test",
            "x.onion",
            "1.in-addr.arpa",
            "0.ip6.arpa",
            &long,
        ] {
            assert_eq!(Host::parse(bad.as_bytes()), None, "{bad:?}");
        }
    }
}
