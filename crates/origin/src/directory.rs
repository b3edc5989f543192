//! One HTTP exchange with a directory, over BEGIN_DIR on a one-hop circuit.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures::lock::Mutex;
use futures::{AsyncReadExt, AsyncWriteExt};
use tor_llcrypto::traits::ShortMac;
use tor_proto::channel::Channel;
use tor_proto::client::stream::DataStream;
use tor_proto::{ClientTunnel, TargetHop};
use tor_rtcompat::{SleepProvider, SleepProviderExt};

use crate::channel::{CONNECT_TIMEOUT, hop};
use crate::{Error, HostRuntime, circuit_parameters, open_channel, start_circuit};

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(300);
/// For either answer on the way to a private directory.
const LONGEST_EVIDENCE: usize = 256 * 1024;
/// How long a channel, or an admitted circuit, is kept for the next request.
const KEEP: Duration = Duration::from_secs(60);

pub(crate) type Target = (SocketAddr, [u8; 20]);
/// Locked while its channel is being opened.
type Slot = Arc<Mutex<Weak<Channel>>>;

/// An Ed25519 identity and an ntor key.
type Keys = ([u8; 32], [u8; 32]);

/// How to get into a directory that only enclaves may read. Requests and answers are whole HTTP.
pub trait Credentials: Send + Sync {
    /// Whether the request is for something private.
    fn are_needed(&self, request: &[u8]) -> bool;
    /// Asks a server for its evidence.
    fn question(&self) -> Vec<u8>;
    /// The keys that are in the server's enclave, or `None` if it wants no proof.
    fn judge(
        &self,
        server: &[u8; 20],
        answer: &[u8],
        now: SystemTime,
    ) -> Result<Option<Keys>, String>;
    /// Our proof, for the circuit with this tag.
    fn proof(&self, tag: &[u8; 32]) -> Result<Vec<u8>, String>;
    /// Succeeds if the proof was accepted.
    fn check_answer(&self, answer: &[u8]) -> Result<(), String>;
}

/// What an exchange is held to.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The most bytes that may come back.
    pub longest_answer: usize,
    /// An Ed25519 identity and an ntor key, if the circuit has to end where that key is.
    pub keys: Option<Keys>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            longest_answer: 15 << 20,
            keys: None,
        }
    }
}

/// Sends directory requests, sharing a channel among those for one server.
#[derive(Clone)]
pub struct DirectoryClient {
    runtime: HostRuntime,
    channels: Arc<Mutex<HashMap<Target, Slot>>>,
    credentials: Option<Arc<dyn Credentials>>,
    admitted: Arc<Mutex<HashMap<Target, Weak<ClientTunnel>>>>,
}

impl DirectoryClient {
    /// Makes a client with no channels.
    pub fn new(runtime: &HostRuntime) -> Self {
        Self {
            runtime: runtime.clone(),
            channels: Arc::default(),
            credentials: None,
            admitted: Arc::default(),
        }
    }

    /// With any, it proves itself to each server that it has verified.
    pub fn with_credentials(self, credentials: Option<Arc<dyn Credentials>>) -> Self {
        Self {
            credentials,
            ..self
        }
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// Sends `request` to the relay with this ORPort and RSA identity, and gives all that it sends
    /// back. This takes at most five and a half minutes.
    pub async fn exchange(
        &self,
        address: SocketAddr,
        identity: [u8; 20],
        request: &[u8],
        terms: Terms,
    ) -> Result<Vec<u8>, Error> {
        let channel = self
            .runtime
            .timeout(CONNECT_TIMEOUT, self.channel((address, identity)))
            .await??;
        let outcome = self
            .exchange_on(&channel, (address, identity), request, terms)
            .await;
        if matches!(outcome, Err(Error::TimedOut(_))) {
            channel.terminate();
        }
        self.keep(channel);
        outcome
    }

    pub(crate) async fn exchange_on(
        &self,
        channel: &Arc<Channel>,
        target: Target,
        request: &[u8],
        terms: Terms,
    ) -> Result<Vec<u8>, Error> {
        let exchange = async {
            let mut circuit = None;
            if self
                .credentials
                .as_ref()
                .is_some_and(|ours| ours.are_needed(request))
            {
                circuit = self
                    .admitted
                    .lock()
                    .await
                    .get(&target)
                    .and_then(Weak::upgrade);
                if circuit.as_ref().is_none_or(|circuit| circuit.is_closed()) {
                    circuit = self.prove(channel, target).await?;
                }
            }
            let circuit = match circuit {
                Some(circuit) => circuit,
                None => self.circuit(channel, target, terms.keys).await?,
            };
            ask(
                circuit.begin_dir_stream().await?,
                request,
                terms.longest_answer,
            )
            .await
        };
        self.runtime.timeout(EXCHANGE_TIMEOUT, exchange).await?
    }

    /// Gives a circuit that ends in the server's enclave and has been admitted, if it wants that.
    pub(crate) async fn prove(
        &self,
        channel: &Arc<Channel>,
        target: Target,
    ) -> Result<Option<Arc<ClientTunnel>>, Error> {
        let Some(ours) = &self.credentials else {
            return Ok(None);
        };
        let stream = self
            .circuit(channel, target, None)
            .await?
            .begin_dir_stream()
            .await?;
        let evidence = ask(stream, &ours.question(), LONGEST_EVIDENCE).await?;
        let keys = ours.judge(&target.1, &evidence, self.runtime.wallclock());
        let Some(keys) = keys.map_err(Error::Attestation)? else {
            return Ok(None);
        };
        let circuit = self.circuit(channel, target, Some(keys)).await?;
        let binding = circuit
            .as_single_circ()?
            .binding_key(TargetHop::LastHop)
            .await?;
        let binding = binding.ok_or(Error::Kind(tor_error::ErrorKind::Internal))?;
        let proof = ours
            .proof(binding.hs_mac().mac(&[]).as_ref())
            .map_err(Error::Attestation)?;
        let answer = ask(
            circuit.clone().begin_dir_stream().await?,
            &proof,
            LONGEST_EVIDENCE,
        )
        .await?;
        ours.check_answer(&answer).map_err(Error::Attestation)?;

        let mut admitted = self.admitted.lock().await;
        admitted.retain(|_, circuit| circuit.strong_count() > 0);
        admitted.insert(target, Arc::downgrade(&circuit));
        self.keep(circuit.clone());
        Ok(Some(circuit))
    }

    fn keep(&self, open: impl Send + 'static) {
        let pause = self.runtime.sleep(KEEP);
        self.runtime.launch(async move {
            pause.await;
            drop(open);
        });
    }

    async fn channel(&self, target: Target) -> Result<Arc<Channel>, Error> {
        let slot = {
            let mut channels = self.channels.lock().await;
            channels.retain(|_, slot| {
                Arc::strong_count(slot) > 1
                    || slot
                        .try_lock()
                        .is_none_or(|channel| channel.strong_count() > 0)
            });
            channels.entry(target).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some(channel) = slot.upgrade().filter(|channel| !channel.is_closing()) {
            return Ok(channel);
        }
        let channel = open_channel(&self.runtime, target.0, target.1).await?;
        *slot = Arc::downgrade(&channel);
        Ok(channel)
    }

    async fn circuit(
        &self,
        channel: &Arc<Channel>,
        (address, rsa): Target,
        keys: Option<Keys>,
    ) -> Result<Arc<ClientTunnel>, Error> {
        let (pending, parameters) = (
            start_circuit(&self.runtime, channel).await?,
            circuit_parameters()?,
        );
        Ok(Arc::new(match keys {
            Some((ed25519, ntor)) => {
                pending
                    .create_firsthop(&hop(address, (rsa, ed25519, ntor))?, parameters)
                    .await?
            }
            // TLS has already proved who this is, and we may not know its onion key.
            None => pending.create_firsthop_fast(parameters).await?,
        }))
    }
}

pub(crate) async fn ask(
    mut stream: DataStream,
    request: &[u8],
    longest: usize,
) -> Result<Vec<u8>, Error> {
    stream.write_all(request).await?;
    stream.flush().await?;
    let mut response = Vec::new();
    stream
        .take(longest as u64 + 1)
        .read_to_end(&mut response)
        .await?;
    (response.len() <= longest)
        .then_some(response)
        .ok_or(Error::TooLong)
}
