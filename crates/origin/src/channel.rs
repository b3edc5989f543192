//! Channels and circuits, as a client opens them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use safelog::MaybeSensitive;
use tor_linkspec::{ChannelMethod, HasRelayIds, OwnedChanTarget, OwnedCircTarget};
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_proto::ccparams::{
    Algorithm, CongestionControlParamsBuilder, CongestionWindowParamsBuilder,
    FixedWindowParamsBuilder, RoundTripEstimatorParamsBuilder, VegasParamsBuilder,
};
use tor_proto::channel::Channel;
use tor_proto::client::circuit::{CircParameters, PendingClientTunnel, TimeoutEstimator};
use tor_proto::memquota::{ChannelAccount, SpecificAccount};
use tor_proto::{CellCount, ClientChannelBuilder, FlowCtrlParameters};
use tor_rtcompat::tls::TlsConnector;
use tor_rtcompat::{
    CertifiedConn, NetStreamProvider, SleepProvider, SleepProviderExt, SpawnExt, TlsProvider,
};
use tor_units::Percentage;

use crate::HostRuntime;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a channel, circuit or request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection or its TLS failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// Tor's own protocol failed.
    #[error("{0}")]
    Protocol(#[from] tor_proto::Error),
    /// The peer took too long.
    #[error("it did not answer in time")]
    TimedOut(#[from] tor_rtcompat::TimeoutError),
    /// The peer sent more than any document needs.
    #[error("its answer is too long")]
    TooLong,
    /// A circuit manager has failed. Its own words could name relays.
    #[error("{0}")]
    Kind(tor_error::ErrorKind),
    /// One end did not believe that the other is an enclave.
    #[error("{0}")]
    Attestation(String),
}

pub(crate) fn kind_of(error: impl tor_error::HasKind) -> Error {
    Error::Kind(error.kind())
}

pub(crate) fn bug(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    io::Error::other(error).into()
}

/// Opens a channel to the relay with this RSA identity, without saying who we are.
pub async fn open_channel(
    runtime: &HostRuntime,
    address: SocketAddr,
    identity: [u8; 20],
) -> Result<Arc<Channel>, Error> {
    open(runtime, address, Some(identity), None).await
}

/// Succeeds if whoever listens at `address` proves these identities within half a minute.
pub async fn probe(
    runtime: &HostRuntime,
    address: SocketAddr,
    rsa: [u8; 20],
    ed25519: Option<[u8; 32]>,
) -> Result<(), Error> {
    let channel = runtime
        .timeout(CONNECT_TIMEOUT, open(runtime, address, Some(rsa), ed25519))
        .await??;
    channel.terminate();
    Ok(())
}

/// The RSA identity that whoever listens at `address` proves.
pub async fn identify(runtime: &HostRuntime, address: SocketAddr) -> Result<[u8; 20], Error> {
    let channel = open(runtime, address, None, None).await?;
    let identity = channel.target().rsa_identity().map(RsaIdentity::to_bytes);
    identity.ok_or_else(|| io::Error::other("it has no RSA identity").into())
}

async fn open(
    runtime: &HostRuntime,
    address: SocketAddr,
    identity: Option<[u8; 20]>,
    ed25519: Option<[u8; 32]>,
) -> Result<Arc<Channel>, Error> {
    let socket = runtime.connect(&address, &Default::default()).await?;
    let tls = runtime
        .tls_connector()
        .negotiate_unvalidated(socket, &address.ip().to_string())
        .await?;
    let certificate = tls.peer_certificate()?.unwrap_or_default().into_owned();

    let mut target = OwnedChanTarget::builder();
    target.addrs(vec![address]);
    if let Some(identity) = identity {
        target.rsa_identity(RsaIdentity::from(identity));
    }
    if let Some(identity) = ed25519 {
        target.ed_identity(identity.into());
    }
    let mut builder = ClientChannelBuilder::new();
    builder.set_declared_method(ChannelMethod::Direct(vec![address]));
    let (channel, reactor) = builder
        .launch(tls, runtime.clone(), ChannelAccount::new_noop())
        .connect(|| runtime.wallclock())
        .await?
        .verify(
            &target.build().map_err(bug)?,
            &certificate,
            Some(runtime.wallclock()),
        )?
        .finish(MaybeSensitive::not_sensitive(address.into()))
        .await?;
    runtime.spawn(reactor.run().map(drop)).map_err(bug)?;
    Ok(channel)
}

/// A relay's identities and its ntor key.
pub(crate) fn hop(
    orport: SocketAddr,
    (rsa, ed25519, onion_key): ([u8; 20], [u8; 32], [u8; 32]),
) -> Result<OwnedCircTarget, Error> {
    let mut target = OwnedCircTarget::builder();
    target
        .chan_target()
        .addrs(vec![orport])
        .rsa_identity(rsa.into())
        .ed_identity(ed25519.into());
    target
        .ntor_onion_key(onion_key.into())
        .protocols(Default::default());
    target.build().map_err(bug)
}

/// Starts a circuit that has no hop yet.
pub async fn start_circuit(
    runtime: &HostRuntime,
    channel: &Arc<Channel>,
) -> Result<PendingClientTunnel, Error> {
    struct OneMinute;
    impl TimeoutEstimator for OneMinute {
        fn circuit_build_timeout(&self, _: usize) -> Duration {
            Duration::from_secs(60)
        }
    }
    let (pending, reactor) = channel.new_tunnel(Arc::new(OneMinute)).await?;
    runtime.spawn(reactor.run().map(drop)).map_err(bug)?;
    Ok(pending)
}

/// The specification's default parameters. Congestion control is asked of each hop that has it.
pub fn circuit_parameters() -> Result<CircParameters, Error> {
    let vegas = VegasParamsBuilder::default()
        .cell_in_queue_params((186, 248, 310, 186, 600).into())
        .ss_cwnd_max(5000)
        .cwnd_full_gap(4)
        .cwnd_full_min_pct(Percentage::new(25))
        .cwnd_full_per_cwnd(1)
        .build();
    let fixed = FixedWindowParamsBuilder::default()
        .circ_window_start(1000)
        .circ_window_min(100)
        .circ_window_max(1000)
        .build();
    let window = CongestionWindowParamsBuilder::default()
        .cwnd_init(124)
        .cwnd_inc_pct_ss(Percentage::new(100))
        .cwnd_inc(1)
        .cwnd_inc_rate(31)
        .cwnd_min(124)
        .cwnd_max(i32::MAX as u32)
        .sendme_inc(31)
        .build();
    let round_trip = RoundTripEstimatorParamsBuilder::default()
        .ewma_cwnd_pct(Percentage::new(50))
        .ewma_max(10)
        .ewma_ss_max(2)
        .rtt_reset_pct(Percentage::new(100))
        .build();
    let congestion = CongestionControlParamsBuilder::default()
        .alg(Algorithm::Vegas(vegas.map_err(bug)?))
        .fixed_window_params(fixed.map_err(bug)?)
        .cwnd_params(window.map_err(bug)?)
        .rtt_params(round_trip.map_err(bug)?)
        .build();
    let flow = FlowCtrlParameters {
        cc_xoff_client: CellCount::new(500),
        cc_xoff_exit: CellCount::new(500),
        cc_xon_rate: CellCount::new(500),
        cc_xon_change_pct: 25,
        cc_xon_ewma_cnt: 2,
    };
    Ok(CircParameters::new(true, congestion.map_err(bug)?, flow))
}
