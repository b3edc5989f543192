//! All channels, and what a circuit can do to one through its [`Port`].

use std::collections::HashMap;
use std::net::SocketAddr;

use dtls_transport::StreamId;
use slotmap::SlotMap;
use tor_cell::chancell::msg::DestroyReason;
use tor_cell::chancell::{ChanCmd, RawCellBody};
use tor_llcrypto::pk::rsa::RsaIdentity;

use super::{Attachment, Channel, ChannelKey, HANDSHAKE_WINDOW, MAX_AGE, Medium, Port, Side, Slot};
use crate::circuit::CircuitKey;
use crate::context::Context;
use crate::limits::memory;
use crate::link::{Link, WantedId};
use crate::sockets::Owner;
use crate::{Command, ConnId, Purpose};

#[derive(Default)]
pub(crate) struct Channels {
    pub(super) table: SlotMap<ChannelKey, Channel>,
    /// By worker.
    pub(super) corridors: Vec<Option<ChannelKey>>,
    /// The channels to each relay, open or being dialled.
    by_identity: HashMap<RsaIdentity, Vec<ChannelKey>>,
}

impl Channels {
    #[inline]
    pub(crate) fn get_mut(&mut self, key: ChannelKey) -> Option<&mut Channel> {
        self.table.get_mut(key)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (ChannelKey, &mut Channel)> {
        self.table.iter_mut()
    }

    pub(crate) fn accept(
        &mut self,
        cx: &mut Context,
        conn: ConnId,
        peer: SocketAddr,
    ) -> Option<ChannelKey> {
        if !cx.sockets.is_free(conn) {
            return None;
        }
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let admission = (cx.has_time_for_job() && cx.budget.admit(memory::HANDSHAKE))
            .then(|| cx.admit_connection(peer.ip()));
        let Some(is_limited) = admission.flatten() else {
            cx.command(Command::Close(conn));
            return None;
        };
        let key = self.table.insert(Channel {
            is_limited,
            ..Channel::new(cx, conn, peer, None)
        });
        cx.sockets.accept(conn, Owner::Channel(key));
        cx.sockets.allow_reading(conn, HANDSHAKE_WINDOW, 0);
        Some(key)
    }

    /// The best channel to a relay, which is dialled if there is none (tor-spec §5.3.1).
    pub(crate) fn find_or_dial(
        &mut self,
        cx: &mut Context,
        wanted: WantedId,
        addresses: &[SocketAddr],
    ) -> Option<ChannelKey> {
        let known = self.by_identity.get(&wanted.rsa).into_iter().flatten();
        let usable = known.filter_map(|&key| {
            let channel = self.table.get(key)?;
            let rank = match channel.peer() {
                Some(peer) => {
                    // Otherwise a client could send others' circuits through a proxy of its own.
                    let is_direct = peer.is_canonical
                        || addresses
                            .iter()
                            .any(|asked| asked.ip() == channel.address.ip());
                    let is_young = cx.now.since(channel.created) < MAX_AGE;
                    (is_direct && is_young && wanted.is_met_by(peer.id.as_ref()?)).then_some(1)?
                }
                None => (channel.wanted == Some(wanted) && addresses.contains(&channel.address))
                    .then_some(0)?,
            };
            // Both ends favour the oldest, so a duplicate goes idle and expires.
            Some((rank, std::cmp::Reverse(channel.created), key))
        });
        if let Some((_, _, key)) = usable.max() {
            return Some(key);
        }

        self.dial(cx, wanted, *addresses.first()?)
    }

    pub(crate) fn dial(
        &mut self,
        cx: &mut Context,
        wanted: WantedId,
        address: SocketAddr,
    ) -> Option<ChannelKey> {
        if !cx.has_time_for_job() || !cx.budget.admit(memory::HANDSHAKE) {
            return None;
        }
        let key = self.table.insert_with_key(|key| {
            let conn = cx.sockets.reserve(Owner::Channel(key));
            cx.sockets.connect(conn, address, Purpose::Channel);
            Channel::new(cx, conn, address, Some(wanted))
        });
        self.by_identity.entry(wanted.rsa).or_default().push(key);
        cx.seat.commons().add_channel(wanted.rsa, cx.seat.index);
        Some(key)
    }

    /// Ends a handshake, and gives the plaintext and the ciphertext that have yet to be read.
    pub(crate) fn open(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        link: Link,
    ) -> Option<(Vec<u8>, Vec<u8>)> {
        let channel = self.table.get_mut(key)?;
        if let (None, Some(id)) = (channel.wanted, &link.peer.id) {
            self.by_identity.entry(id.rsa).or_default().push(key);
            cx.seat.commons().add_channel(id.rsa, cx.seat.index);
        }
        Some(channel.open(cx, link))
    }

    pub(crate) fn remove(&mut self, cx: &mut Context, key: ChannelKey) -> Option<Channel> {
        let channel = self.table.remove(key)?;
        if channel.is_limited {
            let clients = &mut cx.seat.commons().clients;
            clients.disconnect(cx.now, channel.address.ip());
        }
        let proven = || Some(channel.peer()?.id?.rsa);
        if let Some(rsa) = channel.wanted.map(|wanted| wanted.rsa).or_else(proven)
            && let Some(keys) = self.by_identity.get_mut(&rsa)
        {
            cx.seat.commons().remove_channel(&rsa, cx.seat.index);
            keys.retain(|&other| other != key);
            if keys.is_empty() {
                self.by_identity.remove(&rsa);
            }
        }
        Some(channel)
    }

    /// Gives a circuit a place on a channel: the peer's choice if the peer is its previous hop, and
    /// otherwise a new one, on DTLS if that is working.
    pub(crate) fn attach(
        &mut self,
        cx: &mut Context,
        key: ChannelKey,
        circuit: CircuitKey,
        peers_choice: Option<Slot>,
    ) -> Option<Port> {
        let channel = self.table.get_mut(key)?;
        let (slot, side) = match peers_choice {
            Some(slot) => (slot, Side::Previous),
            None => match channel
                .upgrade
                .as_mut()
                .and_then(|upgrade| upgrade.open_stream(cx))
            {
                Some(stream) => (Slot::Stream(stream), Side::Next),
                None => (Slot::Id(channel.unused_id(cx)?), Side::Next),
            },
        };
        let (queue, attachment) = (
            channel.outbox.open(slot, circuit),
            Attachment { circuit, side },
        );
        match slot {
            Slot::Id(id) => _ = channel.circuits.insert(id, (queue, attachment)),
            Slot::Stream(stream) => channel.upgrade.as_mut()?.attach(stream, queue, attachment),
        }
        Some(Port {
            channel: key,
            queue,
            side,
            medium: match slot {
                Slot::Stream(_) => Medium::Stream,
                Slot::Id(_) if channel.is_corridor() => Medium::Corridor,
                Slot::Id(_) => Medium::Tls,
            },
        })
    }

    /// The circuit's stream, if it has one there.
    pub(crate) fn stream(&self, port: Port) -> Option<StreamId> {
        let channel = (port.medium == Medium::Stream).then(|| self.table.get(port.channel))??;
        match channel.outbox.slot(port.queue)? {
            Slot::Stream(stream) => Some(stream),
            Slot::Id(_) => None,
        }
    }

    /// Gives the place up, and sends DESTROY if there is a `reason`. A stream's end stands for that.
    pub(crate) fn detach(&mut self, cx: &mut Context, port: Port, reason: Option<DestroyReason>) {
        let Some(channel) = self.table.get_mut(port.channel) else {
            return;
        };
        // Nothing has left on a channel that is not open, so its peer has nothing to destroy.
        let reason = reason.filter(|_| channel.peer().is_some() || channel.is_corridor());
        let flush = reason.is_some_and(|reason| reason != DestroyReason::RESOURCELIMIT);
        let link = channel.upgrade.as_mut().and_then(|upgrade| upgrade.link());
        match channel.outbox.close(port.queue, flush, link) {
            Some(Slot::Id(id)) => {
                channel.circuits.remove(&id);
                if let Some(corridor) = channel.corridor() {
                    corridor.held.remove(&id);
                }
                if let Some(reason) = reason {
                    channel.send_now(cx, id, ChanCmd::DESTROY, reason.into());
                }
            }
            Some(Slot::Stream(stream)) => {
                channel
                    .upgrade
                    .iter_mut()
                    .for_each(|upgrade| upgrade.detach(stream));
                cx.sockets.schedule(channel.conn);
            }
            None => return,
        }
        channel.last_used = cx.now.monotonic();
    }

    #[inline]
    pub(crate) fn push(
        &mut self,
        cx: &mut Context,
        port: Port,
        command: ChanCmd,
        body: &RawCellBody,
    ) -> Result<(), DestroyReason> {
        self.push_run(cx, port, command, std::slice::from_ref(body))
    }

    /// Queues one cell or more.
    pub(crate) fn push_run(
        &mut self,
        cx: &mut Context,
        port: Port,
        command: ChanCmd,
        bodies: &[RawCellBody],
    ) -> Result<(), DestroyReason> {
        let channel = self
            .table
            .get_mut(port.channel)
            .ok_or(DestroyReason::CHANNEL_CLOSED)?;
        let has_turn = match port.medium {
            Medium::Tls => !channel.outbox.is_empty(),
            Medium::Stream => channel.outbox.has_cells_for_streams(),
            Medium::Corridor => match channel.pack_at_once(port.queue, command, bodies) {
                Some(()) => return Ok(()),
                None => true,
            },
        };
        if !has_turn {
            cx.sockets.schedule(channel.conn);
        }
        let limit = match port.side {
            Side::Previous => cx.params.max_queued_cells,
            Side::Next => cx.params.max_queued_outward,
        } as usize;
        channel
            .outbox
            .push(cx, port.queue, (command, bodies), limit)
            .ok_or(DestroyReason::RESOURCELIMIT)
    }

    /// How many more cells an exit or a stream should queue. If none, the circuit is woken when that changes.
    #[inline]
    pub(crate) fn room(&mut self, cx: &Context, port: Port) -> usize {
        let high_water = cx.params.queue_high_water;
        self.table
            .get_mut(port.channel)
            .map_or(0, |channel| channel.outbox.room(port.queue, high_water))
    }
}
