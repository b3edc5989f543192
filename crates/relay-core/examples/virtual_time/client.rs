//! Circuits and streams from Arti's `tor-proto`.

use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncReadExt, AsyncWriteExt};
use origin::{HostRuntime, circuit_parameters, open_channel, start_circuit};
use relay_core::testing::{hop, keys};
use tor_linkspec::{HasAddrs, HasRelayIds, OwnedCircTarget};
use tor_proto::ClientTunnel;
use tor_rtcompat::SleepProvider;

/// The protocols of a hop with Counter Galois Onion and congestion control.
pub(crate) const CGO: &str = "Relay=2-6 FlowCtrl=1-2";

pub(crate) fn path(relays: &[usize], protocols: &str) -> Vec<OwnedCircTarget> {
    relays
        .iter()
        .map(|&relay| hop(relay, &keys(relay), protocols))
        .collect()
}

pub(crate) async fn build(
    runtime: &HostRuntime,
    path: Vec<OwnedCircTarget>,
) -> Result<Arc<ClientTunnel>, origin::Error> {
    let (address, identity) = (
        path[0].addrs().next().unwrap(),
        path[0].rsa_identity().unwrap(),
    );
    let channel = open_channel(runtime, address, identity.to_bytes()).await?;
    let tunnel = start_circuit(runtime, &channel)
        .await?
        .create_firsthop(&path[0], circuit_parameters()?)
        .await?;
    for hop in &path[1..] {
        tunnel
            .as_single_circ()?
            .extend(hop, circuit_parameters()?)
            .await?;
    }
    Ok(Arc::new(tunnel))
}

/// Sends `len` bytes to the echo server and checks them, starting to read after `pause`.
pub(crate) async fn echo(
    runtime: &HostRuntime,
    tunnel: &Arc<ClientTunnel>,
    len: usize,
    pause: Duration,
) {
    let (mut reader, mut writer) = tunnel
        .begin_stream("echo.test", 7, None)
        .await
        .unwrap()
        .split();
    let (mut sent, mut received) = (vec![0; len], vec![0; len]);
    fastrand::Rng::with_seed(len as u64).fill(&mut sent);
    let write = async {
        writer.write_all(&sent).await.unwrap();
        writer.flush().await.unwrap();
    };
    let read = async {
        runtime.sleep(pause).await;
        reader.read_exact(&mut received).await.unwrap();
    };
    futures::join!(write, read);
    assert!(sent == received);
}
