//! The rendezvous point (rend-spec-v3 §4).

use std::collections::hash_map::Entry;

use tor_cell::chancell::msg::DestroyReason;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::msg::RendezvousEstablished;

use super::{Cookie, Role, Venue};
use crate::circuit::{CircuitKey, Message, Verdict};

impl Venue<'_> {
    pub(crate) fn await_rendezvous(&mut self, key: CircuitKey, message: Message<'_>) -> Verdict {
        let client = self
            .circuits
            .get_mut(key)
            .filter(|client| client.is_unused());
        let (client, cookie) = client
            .zip(Cookie::try_from(message.body).ok())
            .ok_or(DestroyReason::PROTOCOL)?;
        if client.is_first_hop() && self.cx.params.refuse_single_hop_rendezvous == 1 {
            // Silence, so that such a client waits before it tries elsewhere.
            return Ok(());
        }
        let Entry::Vacant(place) = self.meetings.waiting.entry(cookie) else {
            return Err(DestroyReason::PROTOCOL);
        };
        place.insert(key);
        client.role = Role::Waiting(cookie);
        client.send(
            self.cx,
            self.channels,
            None,
            RendezvousEstablished::default(),
        )
    }

    /// Joins a service's circuit to the client's that has the same cookie.
    pub(crate) fn rendezvous(&mut self, key: CircuitKey, message: Message<'_>) -> Verdict {
        let (cookie, handshake) = message
            .body
            .split_first_chunk()
            .ok_or(DestroyReason::PROTOCOL)?;
        let client_key = *self
            .meetings
            .waiting
            .get(cookie)
            .ok_or(DestroyReason::PROTOCOL)?;
        let [service, client] = self
            .circuits
            .get_disjoint_mut([key, client_key])
            .ok_or(DestroyReason::PROTOCOL)?;
        // Two one-hop circuits would make this relay a plain proxy.
        if !service.is_unused() || (service.is_first_hop() && client.is_first_hop()) {
            return Err(DestroyReason::PROTOCOL);
        }
        client.send_raw(
            self.cx,
            self.channels,
            RelayCmd::RENDEZVOUS2,
            None,
            handshake,
        )?;
        self.meetings.waiting.remove(cookie);
        (service.role, client.role) = (Role::Joined(client_key), Role::Joined(key));
        Ok(())
    }
}
