//! From an introduction to a circuit, and the streams on it.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{Stream, StreamExt};
use rand::seq::IteratorRandom;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::hs::intro_payload::{IntroduceHandshakePayload, OnionKey};
use tor_cell::relaycell::msg::{Connected, End, EndReason, Introduce2, Rendezvous1};
use tor_circmgr::ServiceOnionServiceDataTunnel as Circuit;
use tor_error::ErrorKind;
use tor_hscrypto::RendCookie;
use tor_proto::circuit::CircHopSyncView;
use tor_proto::client::circuit::handshake::hs_ntor::{
    HsNtorHkdfKeyGenerator, server_receive_intro,
};
use tor_proto::client::circuit::handshake::{HandshakeRole, RelayProtocol};
use tor_proto::stream::{
    IncomingStream, IncomingStreamRequest, IncomingStreamRequestContext,
    IncomingStreamRequestDisposition as Disposition, IncomingStreamRequestFilter,
};
use tor_protover::named::FLOWCTRL_CC;
use tor_rtcompat::{NetStreamProvider, SleepProviderExt};

use super::Service;
use super::introduction::Point;
use crate::Error;
use crate::channel::kind_of;
use crate::client::lock;
use crate::pump::{Places, pump};

const BUILDING: usize = 32;
const CIRCUITS: usize = 1024;
const STREAMS_ON_A_CIRCUIT: usize = 64;
/// A client that tries several introduction points sends its cookie to each.
const COOKIES: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(60);
/// For a circuit with no stream. A client uses one for ten minutes.
const IDLE: Duration = Duration::from_secs(15 * 60);

/// An introduction that has been opened.
struct Invitation {
    keys: HsNtorHkdfKeyGenerator,
    reply: Vec<u8>,
    payload: IntroduceHandshakePayload,
}

pub(super) async fn answer_all(
    service: Arc<Service>,
    introductions: mpsc::Receiver<(Arc<Point>, Introduce2)>,
) {
    let (places, mut cookies) = (Places::new(CIRCUITS), VecDeque::<RendCookie>::new());
    let accept = |(point, message): (Arc<Point>, Introduce2)| {
        let invitation =
            open(&service, &point, &message).filter(|new| !cookies.contains(new.payload.cookie()));
        if let Some(invitation) = &invitation {
            cookies.truncate(COOKIES - 1);
            cookies.push_front(*invitation.payload.cookie());
        }
        std::future::ready(invitation.and_then(|invitation| Some((invitation, places.take()?))))
    };
    let join = |(invitation, place)| {
        let service = service.clone();
        async move {
            let runtime = service.client.0.runtime.clone();
            let met = runtime.timeout(TIMEOUT, meet(&service, invitation)).await;
            match met.map_err(Error::from).flatten() {
                Ok((circuit, requests)) => runtime.launch(async move {
                    serve(&service, &circuit, requests).await;
                    drop(place);
                }),
                Err(error) => service.complain(format!("could not meet a client: {error}")),
            }
        }
    };
    introductions
        .filter_map(accept)
        .for_each_concurrent(BUILDING, join)
        .await;
}

fn open(service: &Service, point: &Point, message: &Introduce2) -> Option<Invitation> {
    let (subcredentials, encrypted) = (&lock(&service.subcredentials).1, message.encrypted_body());
    let opened = server_receive_intro(
        &mut rand::rng(),
        &point.ntor,
        &point.id(),
        subcredentials,
        message.encoded_header(),
        encrypted,
    );
    let (keys, reply, plain) = opened.ok().filter(|_| point.is_fresh(encrypted))?;
    let payload = tor_bytes::Reader::from_slice(&plain).extract().ok()?;
    Some(Invitation {
        keys,
        reply,
        payload,
    })
}

async fn meet(
    service: &Service,
    Invitation {
        keys,
        reply,
        payload,
    }: Invitation,
) -> Result<(Circuit, impl Stream<Item = IncomingStream> + use<>), Error> {
    let (netdir, pool) = (
        service.client.netdir().await,
        &service.client.0.managers.pool,
    );
    let relay = match payload.onion_key() {
        OnionKey::NtorOnionKey(key) => netdir
            .circ_target_from_verbatim_linkspecs(payload.link_specifiers(), key)
            .ok(),
        _ => None,
    };
    let relay = relay.ok_or(Error::Kind(ErrorKind::RemoteProtocolViolation))?;
    let join = async {
        let circuit = match pool.get_or_launch_svc_rend(&netdir, relay.clone()).await {
            Ok(circuit) => circuit,
            Err(_) => pool.get_or_launch_svc_rend(&netdir, relay).await?,
        };
        let meeting_point = circuit.last_hop()?;
        let parameters = tor_circmgr::build::onion_circparams_from_netparams(netdir.params())?;
        let protocols = payload
            .cc_request_extension()
            .map(|_| FLOWCTRL_CC)
            .into_iter()
            .collect();
        circuit
            .extend_virtual(
                RelayProtocol::HsV3,
                HandshakeRole::Responder,
                keys,
                parameters,
                &protocols,
            )
            .await?;
        let requests = circuit
            .allow_stream_requests(&[RelayCmd::BEGIN], circuit.last_hop()?, Limit)
            .await?;
        circuit
            .send_raw_msg(
                Rendezvous1::new(*payload.cookie(), reply).into(),
                meeting_point,
            )
            .await?;
        Ok::<_, tor_circmgr::Error>((circuit, requests))
    };
    join.await.map_err(kind_of)
}

async fn serve(
    service: &Arc<Service>,
    circuit: &Circuit,
    requests: impl Stream<Item = IncomingStream>,
) {
    let (runtime, mut requests, in_use) = (&service.client.0.runtime, pin!(requests), Arc::new(()));
    loop {
        match runtime.timeout(IDLE, requests.next()).await {
            Ok(Some(request)) => runtime.launch(forward(service.clone(), request, in_use.clone())),
            Err(_) if Arc::strong_count(&in_use) > 1 => {}
            _ => return circuit.terminate(),
        }
    }
}

async fn forward(service: Arc<Service>, request: IncomingStream, _in_use: Arc<()>) {
    let client = &service.client.0;
    let is_asked = |port| matches!(request.request(), IncomingStreamRequest::Begin(begin) if begin.port() == port);
    let target = service
        .config
        .ports
        .iter()
        .filter(|(port, _)| is_asked(*port))
        .choose(&mut rand::rng());
    if let (Some((_, target)), Some(_place)) = (target, client.visitors.take()) {
        match client
            .runtime
            .timeout(TIMEOUT, client.runtime.connect(target, &Default::default()))
            .await
        {
            Ok(Ok(socket)) => {
                if let Ok(stream) = request.accept_data(Connected::new_empty()).await {
                    pump(socket, &[], stream, Some(&client.runtime)).await;
                }
                return;
            }
            _ => service.complain(format!("cannot connect to {target}")),
        }
    }
    // Every refusal looks the same, so that it tells nothing of this machine.
    let _ = request.reject(End::new_with_reason(EndReason::DONE)).await;
}

struct Limit;

impl IncomingStreamRequestFilter for Limit {
    fn disposition(
        &mut self,
        _: &IncomingStreamRequestContext<'_>,
        circuit: &CircHopSyncView<'_>,
    ) -> tor_proto::Result<Disposition> {
        Ok(match circuit.n_open_streams() {
            ..STREAMS_ON_A_CIRCUIT => Disposition::Accept,
            _ => Disposition::RejectRequest(End::new_with_reason(EndReason::DONE)),
        })
    }
}
