//! One party of a job.

pub(crate) mod identity;
mod inputs;
mod session;
mod verifier;

use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use enclave_service::Mode;
use eval_circuit::Head;
use eval_core::protocol::{self, Field, Request, Terms};
use tokio_socks::tcp::Socks5Stream;

use self::identity::Identity;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::session::Session;
pub(crate) use self::verifier::Verifier;
use crate::arguments::{Join, Party, Seal};
use crate::{circuits, log};

pub(crate) fn join(mode: Mode, task: &Join) -> Result<()> {
    if let Some(id) = task.sealed.iter().find(|id| id.trusts_signer()) {
        ensure!(
            task.party.trust.signer.is_some(),
            "the enclave's signer could have forged the sealed input {id}: name one that you trust with --signer"
        );
    }
    let (circuit, head) = circuits::named(&task.circuit)?;
    // Only the enclave knows whose the sealed inputs are.
    let heads = Vec::from_iter(head.filter(|_| task.sealed.is_empty()));
    play(mode, &task.party, &heads, |terms| {
        Request::Join(protocol::Join {
            name: task.job.clone(),
            circuit,
            terms,
            sealed: task.sealed.iter().copied().collect(),
        })
    })
}

pub(crate) fn seal(mode: Mode, task: &Seal) -> Result<()> {
    let named = task.circuit.iter().map(|it| circuits::named(it));
    let (circuits, heads): (_, Vec<_>) = named.collect::<Result<_>>()?;
    let heads = Vec::from_iter(heads.into_iter().flatten());
    play(mode, &task.party, &heads, |terms| {
        Request::Seal(protocol::Seal {
            circuits,
            terms,
            trusts_signer: task.trust_signer,
        })
    })
}

/// The inputs are first tried on the circuits that are at hand, so that a slip ends no job.
fn play(
    mode: Mode,
    party: &Party,
    heads: &[Head],
    request: impl FnOnce(Terms) -> Request,
) -> Result<()> {
    let (identity, inputs) = (Identity::read(&party.key)?, Inputs::read(&party.secrets)?);
    inputs.check_batch(party.batch)?;
    let terms = terms(party, &identity)?;
    // A mistake in an input shows before the others have been kept waiting.
    let mut prepared = None;
    for head in heads {
        let own = Field::inputs(head).filter(|it| terms.roles.get(&it.name) == Some(&identity.key));
        let own = Vec::from_iter(own);
        prepared = Some((inputs.encode(&own, party.batch)?, own));
    }
    let request = request(terms);
    if mode == Mode::Emulated {
        log("an emulated enclave will be accepted, and its host can then read the inputs");
    }
    let patience = Duration::from_secs(party.timeout.into());
    let stream =
        connect(party, patience).with_context(|| format!("cannot connect to {}", party.server))?;
    let mut session = Session::open(
        stream,
        &identity,
        &Verifier::new(mode, &party.trust, None),
        patience,
    )?;
    let ending = session.play(&request, party.batch, |fields| match prepared {
        Some((encoded, own)) if own == fields => Ok(encoded),
        _ => inputs.encode(fields, party.batch),
    })?;
    if party.stats {
        log(session.traffic());
    }
    ending.print()
}

fn terms(party: &Party, identity: &Identity) -> Result<Terms> {
    let mut terms = Terms {
        batch: party.batch,
        ..Terms::default()
    };
    let own = party.role.iter().map(|role| (role.clone(), identity.key));
    for (role, key) in party.party.iter().cloned().chain(own) {
        let earlier = terms.roles.insert(role.clone(), key);
        ensure!(
            earlier.is_none_or(|earlier| earlier == key),
            "the key {} is not invited as `{role}`: --party gives that role to another",
            hex::encode(key)
        );
    }
    for (output, roles) in &party.output {
        terms
            .outputs
            .entry(output.clone())
            .or_default()
            .extend(roles.iter().cloned());
    }
    Ok(terms)
}

fn connect(party: &Party, patience: Duration) -> Result<TcpStream> {
    let connect = async {
        if let Some(proxy) = &party.socks {
            let stream = Socks5Stream::connect(&proxy[..], &party.server[..]).await;
            return Ok(stream
                .with_context(|| format!("the proxy {proxy} has failed"))?
                .into_inner());
        }
        // RFC 7686: such a name must not reach DNS.
        let host = party.server.rsplit_once(':').context("it has no port")?.0;
        let is_onion = host
            .trim_end_matches('.')
            .to_ascii_lowercase()
            .ends_with(".onion");
        ensure!(!is_onion, "an onion service needs --socks");
        Ok(tokio::net::TcpStream::connect(&party.server).await?)
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let stream = runtime.block_on(async { tokio::time::timeout(patience, connect).await });
    let stream = stream
        .map_err(|_| anyhow!("it has taken over {patience:?}"))??
        .into_std()?;
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
