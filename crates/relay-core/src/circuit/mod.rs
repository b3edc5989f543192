//! One circuit's hop at this relay (tor-spec §5 and §6.1).

mod cipher;
mod congestion;
mod create;
mod data;
mod extend;
mod joined;
mod message;
mod padding;
mod passage;
mod vegas;

use std::net::IpAddr;
use std::time::Duration;

use slotmap::SlotMap;
use tor_cell::chancell::msg::{Created2, DestroyReason};
use tor_cell::chancell::{ChanCmd, ChanMsg, RawCellBody};
use tor_cell::relaycell::msg::{Sendme, SendmeTag};
use tor_cell::relaycell::{RelayCmd, RelayMsg, StreamId};
use tor_llcrypto::pk::ed25519::Ed25519Identity;
use tor_llcrypto::pk::rsa::RsaIdentity;

#[cfg(any(test, feature = "testing"))]
pub(crate) use cipher::Layer;
pub(crate) use cipher::{Binding, Cipher, KeyCache};
use congestion::Congestion;
pub(crate) use create::{Created, Onionskin, answer_fast};
#[cfg(any(test, feature = "testing"))]
pub(crate) use create::{kdf_tor, sample_request};
pub(crate) use joined::Joined;
#[cfg(any(test, feature = "testing"))]
pub(crate) use message::write as write_message;
pub(crate) use message::{DATA_LEN, Format, Message};
use padding::Padding;
pub(crate) use vegas::moving_average;

use crate::channel::{Channels, Port, Side};
use crate::context::Context;
use crate::exit::EdgeKey;
use crate::link::{Cell, encode_fixed};
use crate::onion::Role;

/// How many RELAY_EARLY cells a circuit may carry, which bounds its length (tor-spec §5.6).
const MAX_RELAY_EARLY: u8 = 8;

/// What a peer's cell leads to. An error closes the circuit, and is the reason given.
pub(crate) type Verdict<T = ()> = Result<T, DestroyReason>;

slotmap::new_key_type! {
    pub(crate) struct CircuitKey;
}

pub(crate) type Circuits = SlotMap<CircuitKey, Circuit>;

/// Who the previous hop is.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// Or a bridge, which passes for one.
    Client(IpAddr),
    Relay(RsaIdentity, Ed25519Identity),
}

/// What is left to do with a cell that a circuit has received.
pub(crate) enum Received<'a> {
    Nothing,
    Message(Message<'a>),
    /// It crosses a rendezvous to this circuit.
    Crossing(CircuitKey, &'a mut RawCellBody),
}

pub(crate) struct Circuit {
    pub(crate) previous: Port,
    next: Next,
    /// `None` while a job works on the handshake, and in a passage.
    hop: Option<Box<Hop>>,
    early_cells: u8,
    /// How often it has gone to another worker.
    moves: u8,
    /// Its streams, once it has had any.
    pub(crate) edge: Option<EdgeKey>,
    pub(crate) source: Source,
    pub(crate) role: Role,
    pub(crate) has_introduced: bool,
    padding: Option<Padding>,
    /// When the last cell meant for this hop came.
    pub(crate) last_addressed: Duration,
}

#[derive(Clone, Copy)]
enum Next {
    None,
    /// CREATE2 is on its way.
    Extending(Port),
    Open(Port),
}

struct Hop {
    cipher: Cipher,
    binding: Binding,
    congestion: Congestion,
    /// DATA cells that may still be full before one has to carry randomness.
    full_cells_left: u32,
}

impl Circuit {
    pub(crate) fn new(cx: &Context, previous: Port, source: Source) -> Self {
        Self {
            previous,
            next: Next::None,
            hop: None,
            early_cells: 0,
            moves: 0,
            edge: None,
            source,
            role: Role::Plain,
            has_introduced: false,
            padding: None,
            last_addressed: cx.now.monotonic(),
        }
    }

    pub(crate) fn next(&self) -> Option<Port> {
        match self.next {
            Next::None => None,
            Next::Extending(port) | Next::Open(port) => Some(port),
        }
    }

    /// Takes the keys from a handshake, and sends its reply.
    pub(crate) fn establish(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        created: Created,
    ) -> Verdict {
        self.hop = Some(Box::new(Hop {
            cipher: created.cipher,
            binding: created.binding,
            congestion: Congestion::new(&cx.params, created.sendme_increment),
            full_cells_left: 0,
        }));
        send_cell(cx, channels, self.previous, created.reply)
    }

    /// Whether streams use XON and XOFF instead of windows.
    pub(crate) fn has_congestion_control(&self) -> bool {
        self.hop
            .as_ref()
            .is_some_and(|hop| hop.congestion.is_vegas())
    }

    pub(crate) fn is_first_hop(&self) -> bool {
        matches!(self.source, Source::Client(_))
    }

    /// Whether it ends here and has been given no task.
    pub(crate) fn is_unused(&self) -> bool {
        self.role == Role::Plain && self.next().is_none() && self.edge.is_none()
    }

    pub(crate) fn binding(&self) -> Option<Binding> {
        self.hop.as_ref().map(|hop| hop.binding)
    }

    /// To the client and back, once congestion control has measured it.
    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.hop.as_ref()?.congestion.round_trip()
    }

    pub(crate) fn has_cells_in_flight(&self) -> bool {
        self.hop
            .as_ref()
            .is_some_and(|hop| hop.congestion.awaits_sendme())
    }

    /// Sends on the first of some RELAY cells, as far as they are surely for other hops, and says how
    /// many. The rest are as they came.
    #[inline]
    pub(crate) fn pass_on(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        from: Side,
        bodies: &mut [RawCellBody],
    ) -> Verdict<usize> {
        let Next::Open(next) = self.next else {
            return Ok(0);
        };
        let (onward, count) = match (&mut self.hop, from) {
            (Some(hop), Side::Previous) => (next, hop.cipher.peel(&mut cx.key_cache, bodies)),
            (Some(hop), Side::Next) => {
                hop.cipher.encrypt(&mut cx.key_cache, bodies);
                (self.previous, bodies.len())
            }
            // Only a passage has a next hop and no keys.
            (None, Side::Previous) => (next, bodies.len()),
            (None, Side::Next) => (self.previous, bodies.len()),
        };
        if count > 0 {
            channels.push_run(cx, onward, ChanCmd::RELAY, &bodies[..count])?;
        }
        Ok(count)
    }

    /// Handles a cell, other than DESTROY, that [`Self::pass_on`] has not taken.
    #[inline]
    pub(crate) fn receive<'a>(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        from: Side,
        cell: Cell<'a>,
    ) -> Verdict<Received<'a>> {
        let Some(hop) = &mut self.hop else {
            return self
                .hand_along(cx, channels, from, cell)
                .map(|()| Received::Nothing);
        };
        match (from, cell.command, self.next) {
            (Side::Next, ChanCmd::CREATED2, Next::Extending(port)) => {
                self.next = Next::Open(port);
                let created: Created2 = decode_cell(cell.body)?;
                return self
                    .extended(cx, channels, created)
                    .map(|()| Received::Nothing);
            }
            (Side::Previous, ChanCmd::RELAY, _) => {}
            (Side::Previous, ChanCmd::RELAY_EARLY, _) if self.early_cells < MAX_RELAY_EARLY => {
                self.early_cells += 1;
            }
            // This includes RELAY_EARLY towards the client, by which circuits have been tagged.
            _ => return Err(DestroyReason::PROTOCOL),
        }
        let tag = (hop.cipher).decrypt(&mut cx.key_cache, cell.command, cell.body);
        self.decrypted(cx, channels, cell, tag)
    }

    /// Handles a cell from the client without our layer. It has a tag if it is for us.
    fn decrypted<'a>(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        cell: Cell<'a>,
        tag: Option<SendmeTag>,
    ) -> Verdict<Received<'a>> {
        let Some((tag, hop)) = tag.zip(self.hop.as_mut()) else {
            if let Role::Joined(other) = self.role {
                return Ok(Received::Crossing(other, cell.body));
            }
            let next = self.next().ok_or(DestroyReason::PROTOCOL)?;
            channels.push(cx, next, cell.command, cell.body)?;
            return Ok(Received::Nothing);
        };
        self.last_addressed = cx.now.monotonic();
        let message = Message::parse(
            hop.cipher.format(),
            cell.body,
            cell.command == ChanCmd::RELAY_EARLY,
        )?;
        match (message.command, message.stream) {
            (RelayCmd::SENDME, None) => {
                let tag = message.decode::<Sendme>()?.into_sendme_tag();
                let is_blocked = channels.room(cx, self.previous) == 0;
                hop.congestion
                    .sendme_received(cx.now, &cx.params, tag, is_blocked)?;
            }
            // A cell counts even if its stream has gone.
            (RelayCmd::DATA, _) if hop.congestion.data_received() => {
                self.send(cx, channels, None, Sendme::from(tag))?;
            }
            _ => {}
        }
        Ok(Received::Message(message))
    }

    /// Adds our layer to a cell that has crossed a rendezvous, and sends it towards the client.
    #[inline]
    pub(crate) fn pass_back(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        body: &mut RawCellBody,
    ) -> Verdict {
        self.hop
            .as_mut()
            .ok_or(DestroyReason::INTERNAL)?
            .cipher
            .encrypt(&mut cx.key_cache, std::slice::from_mut(body));
        channels.push(cx, self.previous, ChanCmd::RELAY, body)
    }

    /// Sends the client a message other than DATA.
    pub(crate) fn send(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        stream: Option<StreamId>,
        message: impl RelayMsg,
    ) -> Verdict {
        let (command, mut bytes) = (message.cmd(), Vec::new());
        message
            .encode_onto(&mut bytes)
            .map_err(|_| DestroyReason::PROTOCOL)?;
        self.send_raw(cx, channels, command, stream, &bytes)
    }

    pub(crate) fn send_raw(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        command: RelayCmd,
        stream: Option<StreamId>,
        bytes: &[u8],
    ) -> Verdict {
        let hop = self.hop.as_mut().ok_or(DestroyReason::INTERNAL)?;
        let (format, mut body) = (hop.cipher.format(), [0; _]);
        if bytes.len() > format.capacity(stream.is_some()) {
            return Err(DestroyReason::PROTOCOL);
        }
        message::write(format, &mut body, command, stream, &mut cx.rng, |room| {
            room[..bytes.len()].copy_from_slice(bytes);
            bytes.len()
        });
        hop.cipher.originate(&mut cx.key_cache, &mut body);
        channels.push(cx, self.previous, ChanCmd::RELAY, &body)
    }
}

fn send_cell(
    cx: &mut Context,
    channels: &mut Channels,
    port: Port,
    message: impl ChanMsg,
) -> Verdict {
    let command = message.cmd();
    let body = encode_fixed(message).ok_or(DestroyReason::PROTOCOL)?;
    channels.push(cx, port, command, &body)
}

pub(crate) fn decode_cell<M: tor_cell::chancell::msg::Body>(body: &RawCellBody) -> Verdict<M> {
    M::decode_from_reader(&mut tor_bytes::Reader::from_slice(body))
        .map_err(|_| DestroyReason::PROTOCOL)
}

// The worker that has its previous hop also pays for its passages.
const _: () =
    assert!(4 * size_of::<Circuit>() + size_of::<Hop>() <= crate::limits::memory::CIRCUIT);
