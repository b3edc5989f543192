//! What the tests and the fuzz targets share. None of it is a stable interface.

#![allow(missing_docs, clippy::unwrap_used, clippy::missing_panics_doc)]

#[cfg(test)]
pub(crate) mod authority;
mod bench;
pub mod fuzz;
mod neighbour;
mod session;
pub mod wire;

use std::net::SocketAddrV4;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

#[cfg(test)]
pub(crate) use bench::SEED;
pub(crate) use bench::{Bench, WORKER};
pub(crate) use neighbour::Path;
use tor_linkspec::OwnedCircTarget;
use tor_llcrypto::pk::curve25519::PublicKey;

use crate::{Config, DirectoryAgent, Identity, Keys, Now, WorkingKeys};

/// When the stored keys and the sample documents were made.
const EPOCH: u64 = 1_798_194_000;

/// Keys that everyone knows, in the first stored format. Making them would take seconds.
pub(crate) const STORED_KEYS: [(&[u8], &[u8]); 4] = [
    (
        include_bytes!("keys/identity0.v1"),
        include_bytes!("keys/working0.v1"),
    ),
    (
        include_bytes!("keys/identity1.v1"),
        include_bytes!("keys/working1.v1"),
    ),
    (
        include_bytes!("keys/identity2.v1"),
        include_bytes!("keys/working2.v1"),
    ),
    (
        include_bytes!("keys/identity3.v1"),
        include_bytes!("keys/working3.v1"),
    ),
];

pub fn at(seconds: u64) -> Now {
    after(Duration::from_secs(seconds))
}

pub fn after(elapsed: Duration) -> Now {
    Now::new(elapsed, UNIX_EPOCH + Duration::from_secs(EPOCH) + elapsed)
}

pub fn stored_keys(relay: usize) -> (Identity, WorkingKeys) {
    let (identity, working) = STORED_KEYS[relay];
    (
        Identity::from_bytes(identity).unwrap(),
        WorkingKeys::from_bytes(working).unwrap(),
    )
}

pub fn keys(relay: usize) -> Keys {
    static KEYS: [OnceLock<Keys>; 4] = [const { OnceLock::new() }; 4];
    let certify = || {
        let (identity, working) = stored_keys(relay);
        Keys::new(&identity, &working, at(0)).unwrap()
    };
    KEYS[relay].get_or_init(certify).clone()
}

/// The same keys, certified as if they had just been made.
pub fn keys_at(relay: usize, now: Now) -> Keys {
    let (identity, working) = stored_keys(relay);
    Keys::new(&identity, &working.redated(now), now).unwrap()
}

/// A relay that nobody has seen before.
pub fn stranger(now: Now) -> Keys {
    let working = stored_keys(0).1.redated(now);
    Keys::new(&Identity::generate().unwrap(), &working, now).unwrap()
}

pub fn address(relay: usize) -> SocketAddrV4 {
    SocketAddrV4::new([127, 0, 1, relay as u8].into(), 9001)
}

/// An exit that trusts one of the authorities behind the sample documents.
pub fn config(relay: usize) -> Config {
    let identity = "EB0A730B17685E36D847888BCA0035C1B7C71FCF";
    let authority = format!("auth0 orport=5000 v3ident={identity} 127.0.0.1:7000 {identity}");
    let mut config = Config::new(address(relay), vec![authority.parse().unwrap()]);
    config.extend_to_private_addresses = true;
    config.assume_reachable = true;
    config.exit_policy = "reject *:25, reject 10.0.0.0/8, accept *:*"
        .parse()
        .unwrap();
    config
}

/// The relay as a client sees it, if it advertised `protocols`.
pub fn hop(relay: usize, keys: &Keys, protocols: &str) -> OwnedCircTarget {
    hop_with(relay, keys, keys.onion().ntor_public, protocols)
}

pub fn hop_with(
    relay: usize,
    keys: &Keys,
    onion_key: PublicKey,
    protocols: &str,
) -> OwnedCircTarget {
    let (id, mut hop) = (keys.credentials().id, OwnedCircTarget::builder());
    hop.chan_target()
        .addrs(vec![address(relay).into()])
        .rsa_identity(id.rsa)
        .ed_identity(id.ed25519);
    hop.ntor_onion_key(onion_key)
        .protocols(protocols.parse().unwrap());
    hop.build().unwrap()
}

/// The descriptor that relay 0 publishes with a quote from the test platform, and its collateral.
/// `change` may make the claims untrue before they are quoted.
pub fn quoted_descriptor(
    keys: &Keys,
    measurement: [u8; 32],
    is_debug: bool,
    change: impl FnOnce(&mut attest::Claims),
) -> (String, String) {
    crate::directory::quoted_descriptor(keys, |mut claims| {
        change(&mut claims);
        let platform = attest::TestPlatform::new(at(0).wall());
        let quote = platform.quote(&attest::test_report(
            measurement,
            claims.report_data(),
            is_debug,
        ));
        crate::Evidence::new(claims, quote.unwrap(), platform.collateral().unwrap())
    })
}

/// From one voting round of a C tor test network.
pub(crate) mod sample {
    pub(crate) const CERTIFICATE: &str = include_str!("documents/authority-certificate.txt");
    pub(crate) const MICRODESC_CONSENSUS: &str = include_str!("documents/consensus-microdesc.txt");
    pub(crate) const FULL_CONSENSUS: &str = include_str!("documents/consensus-ns.txt");
    pub(crate) const MICRODESCRIPTOR: &str = include_str!("documents/microdescriptor.txt");
    pub(crate) const DESCRIPTOR: &str = include_str!("documents/router-descriptor.txt");
}

/// An agent that has the sample documents from its cache, and has signed a descriptor.
pub(crate) fn sample_agent() -> DirectoryAgent {
    use sample::*;
    let documents = [
        CERTIFICATE,
        MICRODESC_CONSENSUS,
        FULL_CONSENSUS,
        MICRODESCRIPTOR,
        DESCRIPTOR,
    ];
    let records = (0..)
        .zip(documents)
        .map(|(kind, text)| [&[1, kind], text.as_bytes()].concat());
    let mut agent = DirectoryAgent::new(config(0), keys(0), at(0)).unwrap();
    agent.restore(at(0), records);
    agent.handle_timeout(at(0)).unwrap();
    agent
}
