//! Pluggable transports in front of a bridge (pt-spec, ext-orport-spec).
//!
//! A transport only unwraps TLS, which still ends in the enclave. So it runs beside the host.

mod extended;
mod options;
mod plugin;
mod ports;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use host_link::Door;

pub(crate) use self::options::BridgeOptions;
use crate::config::Config;
use crate::error::Error;
use crate::host::Host;

/// Opens the ExtORPort on the present runtime, and starts each transport.
pub(crate) fn start(config: &Config, host: &Arc<Host>) -> Result<(), Error> {
    let options = &config.host.bridge;
    let extended = options
        .extended
        .map(|address| extended::open(address, &options.cookie, host))
        .transpose()?;
    let orport = config
        .parsed
        .listeners()
        .iter()
        .find(|listener| listener.door == Door::Or);
    let orport = orport.map(|listener| reachable(listener.address));
    options
        .plugins
        .iter()
        .try_for_each(|each| plugin::start(each, options, [orport, extended.map(reachable)], host))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}

/// For the fuzzer: reads `bytes` as a transport's output, its connection and the stored ports.
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (plugin::interpret(&text), ports::parse(&text));
    extended::fuzz(bytes);
}
