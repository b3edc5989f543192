//! Turns a request's settings into rustls's, and bounds them: a session keeps them in memory.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedProtocolVersion,
};
use tls_link::{Blob, Cause, ClientAuth, Failure, Identity, Resumption, Server, Settings, frame};

use crate::resumption::Scope;
use crate::shared::{Shared, lock};
use crate::verifier::AnyChain;

const MAX_CHAIN: Limit = Limit("a chain", 16, 48 << 10);
const MAX_AUTHORITIES: Limit = Limit("the list of authorities", 512, 48 << 10);
const MAX_PROTOCOLS: Limit = Limit("the list of protocols", 32, 255);
const MAX_STATUS: usize = 16 << 10;
const MAX_CONTEXT: usize = 32;
const MAX_UPSTREAMS: usize = 128;

/// What it is on, the most entries, and the most bytes in all.
struct Limit(&'static str, usize, usize);

impl Limit {
    fn copy<T: From<Vec<u8>>>(&self, list: &[Blob]) -> Result<Vec<T>, Failure> {
        let Self(what, entries, bytes) = *self;
        let lengths = list.iter().map(|entry| entry.0.len());
        if list.len() > entries || lengths.clone().any(|n| n == 0) || lengths.sum::<usize>() > bytes
        {
            return Err(Failure::daemon(format_args!(
                "{what} has at most {entries} entries and {bytes} bytes, and no empty entry"
            )));
        }
        Ok(list.iter().map(|entry| entry.0.to_vec().into()).collect())
    }
}

/// The configuration of each recent lineage, with what it was made from. rustls resumes a
/// client's session only under the very same one.
#[derive(Default)]
pub(crate) struct Upstreams(VecDeque<(Vec<u8>, Arc<ClientConfig>)>);

pub(crate) fn server(
    shared: &Shared,
    settings: &Settings,
    server: &Server,
) -> Result<ServerConnection, Failure> {
    let identity = settings.identity.as_ref();
    let identity = identity.ok_or_else(|| Failure::daemon("a server needs a certificate"))?;
    if server.context.0.len() > MAX_CONTEXT {
        return Err(Failure::daemon("the session context is over 32 bytes"));
    }
    let (provider, versions) = provider(shared, settings);
    let builder = ServerConfig::builder_with_details(provider, shared.clock.clone())
        .with_protocol_versions(&versions)
        .map_err(Failure::daemon)?;
    let builder = if server.client_auth == ClientAuth::None {
        builder.with_no_client_auth()
    } else {
        let mut verifier = AnyChain::dangerously_trusting();
        verifier.authorities = MAX_AUTHORITIES.copy(&server.authorities)?;
        verifier.is_required = server.client_auth == ClientAuth::Required;
        builder.with_client_cert_verifier(Arc::new(verifier))
    };
    let mut config = builder.with_cert_resolver(certified(shared, identity)?);
    config.ignore_client_order = server.prefers_own_order;
    config.alpn_protocols = MAX_PROTOCOLS.copy(&settings.protocols)?;
    // For the alert of a refusal, which rustls has no way to send.
    config.enable_secret_extraction = server.client_auth != ClientAuth::None;

    let mut name = Vec::new();
    let parts = (server.context, identity.public_key, server.client_auth);
    frame::put(&mut name, None, &parts);
    let scope = Arc::new(Scope::new(shared.memory.clone(), name, server.lifetime));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    match server.resumption {
        Resumption::None => config.send_tls13_tickets = 0,
        Resumption::Tickets => config.ticketer = scope,
        Resumption::Cache => config.session_storage = scope,
    }
    ServerConnection::new(config.into()).map_err(Failure::daemon)
}

pub(crate) fn client(
    shared: &Shared,
    settings: &Settings,
    name: Option<&str>,
    lineage: &[u8; 32],
) -> Result<ClientConnection, Failure> {
    // rustls sends no SNI for an address.
    let name = match name {
        Some(name) => ServerName::try_from(name).map_err(Failure::daemon)?,
        None => Ipv4Addr::UNSPECIFIED.into(),
    };
    let mut recipe = Vec::new();
    frame::put(&mut recipe, None, &(lineage, settings, name.to_str()));
    let recipe = {
        use graviola::hashing::{Hash, Sha256};
        Sha256::hash(&recipe).as_ref().to_vec()
    };
    let known = &mut lock(&shared.upstreams).0;
    let place = known.iter().position(|(other, _)| *other == recipe);
    let config = match place.and_then(|place| known.remove(place)) {
        Some((_, config)) => config,
        None => client_config(shared, settings)?.into(),
    };
    // Upstreams choose how long their tickets are.
    known.truncate(if shared.heap.is_above(5) {
        0
    } else {
        MAX_UPSTREAMS - 1
    });
    known.push_front((recipe, config.clone()));
    ClientConnection::new(config, name.to_owned()).map_err(Failure::daemon)
}

fn client_config(shared: &Shared, settings: &Settings) -> Result<ClientConfig, Failure> {
    let (provider, versions) = provider(shared, settings);
    let builder = ClientConfig::builder_with_details(provider, shared.clock.clone())
        .with_protocol_versions(&versions)
        .map_err(Failure::daemon)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyChain::dangerously_trusting()));
    let mut config = match &settings.identity {
        Some(identity) => builder.with_client_cert_resolver(certified(shared, identity)?),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = MAX_PROTOCOLS.copy(&settings.protocols)?;
    config.resumption = rustls::client::Resumption::in_memory_sessions(16);
    Ok(config)
}

/// Suites and groups that we do not know are left out, as are repeats.
fn provider(
    shared: &Shared,
    settings: &Settings,
) -> (Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>) {
    fn pick<T: Copy>(all: &mut Vec<T>, wanted: &[u16], number: impl Fn(T) -> u16) {
        let place = |item: &T| wanted.iter().position(|&n| n == number(*item));
        all.retain(|item| place(item).is_some());
        all.sort_by_key(place);
    }
    let mut provider = shared.provider.clone();
    pick(&mut provider.cipher_suites, &settings.suites, |suite| {
        suite.suite().into()
    });
    pick(&mut provider.kx_groups, &settings.groups, |group| {
        group.name().into()
    });
    let mut versions = rustls::ALL_VERSIONS.to_vec();
    versions.retain(|&version| {
        provider
            .cipher_suites
            .iter()
            .any(|s| s.version() == version)
    });
    (provider.into(), versions)
}

fn certified(shared: &Shared, identity: &Identity) -> Result<Arc<SingleCertAndKey>, Failure> {
    if identity.chain.is_empty() || identity.status.0.len() > MAX_STATUS {
        return Err(Failure::daemon(format_args!(
            "a chain has a certificate, and an OCSP response at most {MAX_STATUS} bytes"
        )));
    }
    let key = shared
        .keys
        .get(identity.public_key.0)
        .map_err(|text| Failure {
            cause: Cause::NoKey,
            text,
        })?;
    let mut certified = CertifiedKey::new(MAX_CHAIN.copy(&identity.chain)?, key.signing.clone());
    certified.ocsp = Some(identity.status.0.to_vec()).filter(|status| !status.is_empty());
    Ok(Arc::new(certified.into()))
}
