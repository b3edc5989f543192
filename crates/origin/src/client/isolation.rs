//! Which streams may share a circuit.

use std::collections::VecDeque;
use std::net::IpAddr;

use tor_circmgr::isolation::{IsolationHelper, IsolationToken, StreamIsolation};
use tor_error::ErrorKind;
use tor_hscrypto::pk::HsId;
use tor_socksproto::{SocksAuth, SocksRequest};

use super::SocksPort;
use super::failure::Failure;

/// Forgetting a service costs one more wait for its dead circuit.
const SILENT_SERVICES: usize = 256;

/// Streams share a circuit only if all of this is the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Group {
    listener: u8,
    client: Option<IpAddr>,
    credentials: Option<SocksAuth>,
    version: Option<tor_socksproto::SocksVersion>,
    destination: Option<String>,
    port: Option<u16>,
}

impl Group {
    pub(super) fn of(
        flags: &SocksPort,
        (listener, peer): (u8, IpAddr),
        request: &SocksRequest,
    ) -> Self {
        Self {
            listener,
            client: flags.isolate_client_addr.then_some(peer),
            credentials: flags.isolate_socks_auth.then(|| request.auth().clone()),
            version: flags.isolate_client_protocol.then(|| request.version()),
            destination: flags
                .isolate_dest_addr
                .then(|| request.addr().to_string().to_ascii_lowercase()),
            port: flags.isolate_dest_port.then(|| request.port()),
        }
    }

    pub(super) fn isolation(&self, era: IsolationToken) -> Result<StreamIsolation, Failure> {
        let built = StreamIsolation::builder()
            .stream_isolation(Box::new(self.clone()))
            .owner_token(era)
            .build();
        built.map_err(|_| Failure::of_stream(ErrorKind::Internal))
    }
}

impl IsolationHelper for Group {
    fn compatible_same_type(&self, other: &Self) -> bool {
        self == other
    }

    fn join_same_type(&self, other: &Self) -> Option<Self> {
        (self == other).then(|| self.clone())
    }
}

/// The onion services that have fallen silent. All that Arti knows of one belongs to an era.
#[derive(Default)]
pub(super) struct Eras(VecDeque<(HsId, IsolationToken)>);

impl Eras {
    pub(super) fn of(&self, service: &HsId) -> IsolationToken {
        let known = self.0.iter().find(|(other, _)| other == service);
        known.map_or_else(IsolationToken::no_isolation, |(_, era)| *era)
    }

    /// Starts a new era, unless another stream has just done so.
    pub(super) fn end(&mut self, service: HsId, era: IsolationToken) {
        if self.of(&service) == era {
            self.0.retain(|(other, _)| *other != service);
            self.0.truncate(SILENT_SERVICES - 1);
            self.0.push_front((service, IsolationToken::new()));
        }
    }
}
