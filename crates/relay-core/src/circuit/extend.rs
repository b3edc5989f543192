//! Adding and removing the next hop (tor-spec §5.1.2 and §5.4).

use std::net::SocketAddr;

use tor_cell::chancell::msg::{Create2, Created2, DestroyReason};
use tor_cell::relaycell::msg::{Extend2, Extended2, Truncated};
use tor_linkspec::LinkSpec;

use super::{Circuit, CircuitKey, Message, Next, Source, Verdict, send_cell};
use crate::channel::Channels;
use crate::context::Context;
use crate::exit::is_private;
use crate::link::WantedId;
use crate::onion::Role;
use crate::workers::{Note, Onward};

impl Circuit {
    pub(crate) fn extend(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        key: CircuitKey,
        message: Message<'_>,
    ) -> Verdict {
        if !message.is_early || self.next().is_some() || self.role != Role::Plain {
            return Err(DestroyReason::PROTOCOL);
        }
        let request: Extend2 = message.decode()?;
        let (wanted, addresses) = target(cx, &request).ok_or(DestroyReason::PROTOCOL)?;
        let previous = channels
            .get_mut(self.previous.channel)
            .ok_or(DestroyReason::INTERNAL)?;
        let leads_back = matches!(self.source, Source::Relay(rsa, ed25519)
            if wanted.rsa == rsa || wanted.ed25519 == Some(ed25519));
        if leads_back || wanted.overlaps(&cx.keys.credentials().id) {
            return Err(DestroyReason::PROTOCOL);
        }
        previous.note_user_circuit(cx, self.previous.channel);
        let is_attested = previous.is_attested;

        let home = cx.seat.commons().home(&wanted.rsa);
        let port = match home.filter(|&home| home != cx.seat.index) {
            Some(worker) => channels.attach_across(cx, worker, key).inspect(|&port| {
                let onward = Onward {
                    wanted,
                    addresses,
                    source: self.source,
                    is_attested,
                };
                channels.send_note(port, Note::Extend(onward.into()));
            }),
            // The cell waits in its queue if the channel is still being made.
            None => channels
                .find_or_dial(cx, wanted, &addresses)
                .and_then(|channel| channels.attach(cx, channel, key, None)),
        };
        let port = port.ok_or(DestroyReason::RESOURCELIMIT)?;
        self.next = Next::Extending(port);
        send_cell(
            cx,
            channels,
            port,
            Create2::new(request.handshake_type(), request.handshake()),
        )
    }

    pub(super) fn extended(
        &mut self,
        cx: &mut Context,
        channels: &mut Channels,
        created: Created2,
    ) -> Verdict {
        self.send(cx, channels, None, Extended2::new(created.into_body()))
    }

    pub(crate) fn truncate(&mut self, cx: &mut Context, channels: &mut Channels) -> Verdict {
        if let Some(port) = self.next() {
            channels.detach(cx, port, Some(DestroyReason::DESTROYED));
        }
        self.next = Next::None;
        self.send(cx, channels, None, Truncated::new(DestroyReason::REQUESTED))
    }

    /// Whether the next hop has yet to answer.
    pub(crate) fn is_extending(&self) -> bool {
        matches!(self.next, Next::Extending(_))
    }
}

/// Who is asked for, and the addresses that may be dialled, IPv4 first.
fn target(cx: &Context, request: &Extend2) -> Option<(WantedId, Vec<SocketAddr>)> {
    let (mut rsa, mut ed25519, mut addresses) = (None, None, Vec::new());
    for specifier in request.linkspecs() {
        let is_repeated = match specifier.parse().ok()? {
            LinkSpec::RsaId(id) => rsa.replace(id).is_some(),
            LinkSpec::Ed25519Id(id) => ed25519.replace(id).is_some(),
            LinkSpec::OrPort(ip, port) => {
                addresses.push(SocketAddr::new(ip.to_canonical(), port));
                false
            }
            _ => false,
        };
        if is_repeated {
            return None;
        }
    }
    addresses.retain(|address| {
        let is_allowed = cx.config.extend_to_private_addresses || !is_private(address.ip());
        is_allowed && address.port() != 0 && !address.ip().is_unspecified()
    });
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let wanted = WantedId {
        rsa: rsa.filter(|id| !id.is_zero())?,
        ed25519: ed25519.filter(|id| id.as_bytes() != [0; 32]),
    };
    (!addresses.is_empty()).then_some((wanted, addresses))
}
