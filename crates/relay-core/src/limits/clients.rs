//! Limits on the connections, circuits and streams that come from one address (dos-spec).
//!
//! As in C tor, each is off until the consensus or the operator turns it on, and the addresses of
//! relays are exempt.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use super::Bucket;
use crate::Now;
use crate::params::Params;

/// Addresses that are remembered with no connection open. Beyond this, a ban ends early.
const MAX_REMEMBERED: usize = 65_536;
/// By then an address's buckets have filled again.
const FORGET_AFTER: Duration = Duration::from_secs(600);
/// A defence of this type only counts.
const NO_DEFENSE: u32 = 1;

#[derive(Default)]
pub(crate) struct Clients {
    by_address: HashMap<IpAddr, Client>,
    /// How many of them have no connection.
    absent: usize,
    /// How many connections, circuits and streams have been refused.
    pub(crate) refused: [u64; 3],
}

#[derive(Default)]
struct Client {
    connections: u32,
    connects: Bucket,
    circuits: Bucket,
    streams: Bucket,
    no_connections_until: Duration,
    no_circuits_until: Duration,
    last_seen: Duration,
}

impl Clients {
    /// Counts a new connection, unless it is to be refused.
    pub(crate) fn connect(&mut self, now: Now, params: &Params, address: IpAddr) -> bool {
        let client = self.by_address.entry(group(address)).or_insert_with(|| {
            self.absent += 1;
            Client::default()
        });
        self.absent -= usize::from(client.connections == 0);
        client.connections += 1;
        if params.dos_connections == 0 || params.dos_connection_defense == NO_DEFENSE {
            return true;
        }
        if !client
            .connects
            .take_one(now, params.dos_connect_rate, params.dos_connect_burst)
        {
            client.no_connections_until = ban(now, params.dos_connect_ban_seconds);
        }
        let is_allowed = now.monotonic() >= client.no_connections_until
            && client.connections <= params.dos_max_connections;
        if !is_allowed {
            self.refused[0] += 1;
            self.disconnect(now, address);
        }
        is_allowed
    }

    pub(crate) fn disconnect(&mut self, now: Now, address: IpAddr) {
        if let Some(client) = self.by_address.get_mut(&group(address)) {
            client.connections -= 1;
            client.last_seen = now.monotonic();
            if client.connections == 0 && self.absent < MAX_REMEMBERED {
                self.absent += 1;
            } else if client.connections == 0 {
                self.by_address.remove(&group(address));
            }
        }
    }

    pub(crate) fn may_create_circuit(
        &mut self,
        now: Now,
        params: &Params,
        address: IpAddr,
    ) -> bool {
        let is_on = params.dos_circuits == 1 && params.dos_circuit_defense != NO_DEFENSE;
        let Some(client) = self.by_address.get_mut(&group(address)).filter(|_| is_on) else {
            return true;
        };
        // One busy client has one connection. A flood comes on several.
        if !client
            .circuits
            .take_one(now, params.dos_circuit_rate, params.dos_circuit_burst)
            && client.connections >= params.dos_circuit_min_connections
        {
            client.no_circuits_until = ban(now, params.dos_circuit_ban_seconds);
        }
        let is_allowed = now.monotonic() >= client.no_circuits_until;
        self.refused[1] += u64::from(!is_allowed);
        is_allowed
    }

    /// A stream counts against its circuit, and against its client if that is our neighbour.
    pub(crate) fn may_open_stream(
        &mut self,
        now: Now,
        params: &Params,
        circuit: &mut Bucket,
        client: Option<IpAddr>,
    ) -> bool {
        if params.dos_streams == 0 || params.dos_stream_defense == NO_DEFENSE {
            return true;
        }
        let client = client.and_then(|address| self.by_address.get_mut(&group(address)));
        let mut buckets = std::iter::once(circuit).chain(client.map(|client| &mut client.streams));
        let is_allowed = buckets
            .all(|bucket| bucket.take_one(now, params.dos_stream_rate, params.dos_stream_burst));
        self.refused[2] += u64::from(!is_allowed);
        is_allowed
    }

    pub(crate) fn sweep(&mut self, now: Now) {
        let stale = self.by_address.extract_if(|_, client| {
            let is_banned =
                now.monotonic() < client.no_connections_until.max(client.no_circuits_until);
            client.connections == 0 && !is_banned && now.since(client.last_seen) > FORGET_AFTER
        });
        self.absent -= stale.count();
    }
}

fn ban(now: Now, seconds: u32) -> Duration {
    now.monotonic() + Duration::from_secs(seconds.into())
}

/// One IPv6 customer has a whole /64.
fn group(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => address,
    }
}
