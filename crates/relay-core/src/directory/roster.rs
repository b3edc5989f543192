//! The relays in a consensus, as the cell path and the self-test need to know them.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use rand::seq::IteratorRandom;
use tor_llcrypto::pk::rsa::RsaIdentity;

use super::Authority;

#[derive(Default)]
pub(crate) struct Roster {
    identities: HashSet<RsaIdentity>,
    addresses: HashSet<IpAddr>,
    /// Every ORPort, and the authorities' DirPorts.
    ports: HashSet<SocketAddr>,
    /// Each relay's identity and IPv4 ORPort, and whether it has an IPv6 one too.
    entrances: Vec<(RsaIdentity, SocketAddr, bool)>,
}

impl Roster {
    pub(super) fn new(
        authorities: &[Authority],
        relays: impl Iterator<Item = (RsaIdentity, Vec<SocketAddr>)>,
    ) -> Self {
        let mut roster = Self::default();
        for (identity, orports) in relays {
            let has_ipv6 = orports.iter().any(SocketAddr::is_ipv6);
            let ipv4 = orports.iter().find(|orport| orport.is_ipv4());
            roster
                .entrances
                .extend(ipv4.map(|&orport| (identity, orport, has_ipv6)));
            roster.identities.insert(identity);
            roster.ports.extend(orports);
        }
        roster
            .ports
            .extend(authorities.iter().flat_map(Authority::ports));
        roster.addresses = roster.ports.iter().map(SocketAddr::ip).collect();
        roster
    }

    pub(crate) fn has_relay(&self, identity: &RsaIdentity) -> bool {
        self.identities.contains(identity)
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address)
    }

    pub(crate) fn has_port(&self, port: SocketAddr) -> bool {
        self.ports.contains(&port)
    }

    /// Any relay but `except`. With `ipv6`, one that has it, if any is known to.
    pub(super) fn pick(
        &self,
        except: RsaIdentity,
        ipv6: bool,
    ) -> Option<(RsaIdentity, SocketAddr)> {
        let others = || {
            self.entrances
                .iter()
                .filter(|(identity, ..)| *identity != except)
        };
        let best = others()
            .filter(|(.., has_ipv6)| *has_ipv6 || !ipv6)
            .choose(&mut rand::rng());
        best.or_else(|| others().choose(&mut rand::rng()))
            .map(|&(identity, orport, _)| (identity, orport))
    }
}
