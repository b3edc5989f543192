//! A circuit through another relay and back to this one.

use std::net::SocketAddr;
use std::time::Duration;

use tor_rtcompat::SleepProviderExt;

use crate::channel::hop;
use crate::{Error, HostRuntime, circuit_parameters, open_channel, start_circuit};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Has the relay at `helper` extend a circuit to `orport`, which needs our RSA identity, Ed25519
/// identity and ntor key.
pub async fn test_orport(
    runtime: &HostRuntime,
    helper: (SocketAddr, [u8; 20]),
    orport: SocketAddr,
    keys: ([u8; 20], [u8; 32], [u8; 32]),
) -> Result<(), Error> {
    let target = hop(orport, keys)?;
    let attempt = async {
        let channel = open_channel(runtime, helper.0, helper.1).await?;
        let pending = start_circuit(runtime, &channel).await?;
        let tunnel = pending.create_firsthop_fast(circuit_parameters()?).await?;
        Ok(tunnel
            .as_single_circ()?
            .extend(&target, circuit_parameters()?)
            .await?)
    };
    runtime.timeout(TIMEOUT, attempt).await?
}
