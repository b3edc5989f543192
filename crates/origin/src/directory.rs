//! One HTTP exchange with a directory, over BEGIN_DIR on a one-hop circuit.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::lock::Mutex;
use futures::{AsyncReadExt, AsyncWriteExt};
use tor_proto::channel::Channel;
use tor_rtcompat::{SleepProvider, SleepProviderExt, SpawnExt};

use crate::channel::{CONNECT_TIMEOUT, hop};
use crate::{Error, HostRuntime, circuit_parameters, open_channel, start_circuit};

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a channel is kept for the next request.
const KEEP: Duration = Duration::from_secs(60);

type Target = (SocketAddr, [u8; 20]);
/// Locked while its channel is being opened.
type Slot = Arc<Mutex<Weak<Channel>>>;

/// What an exchange is held to.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The most bytes that may come back.
    pub longest_answer: usize,
    /// An Ed25519 identity and an ntor key, if the circuit has to end where that key is.
    pub keys: Option<([u8; 32], [u8; 32])>,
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
}

impl DirectoryClient {
    /// Makes a client with no channels.
    pub fn new(runtime: &HostRuntime) -> Self {
        Self {
            runtime: runtime.clone(),
            channels: Arc::default(),
        }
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
            .runtime
            .timeout(
                EXCHANGE_TIMEOUT,
                self.ask(&channel, (address, identity), request, terms),
            )
            .await;
        if outcome.is_err() {
            channel.terminate();
        }
        let pause = self.runtime.sleep(KEEP);
        let _ = self.runtime.spawn(async move {
            pause.await;
            drop(channel);
        });
        outcome?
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

    async fn ask(
        &self,
        channel: &Arc<Channel>,
        (address, rsa): Target,
        request: &[u8],
        terms: Terms,
    ) -> Result<Vec<u8>, Error> {
        let (pending, parameters) = (
            start_circuit(&self.runtime, channel).await?,
            circuit_parameters()?,
        );
        let circuit = Arc::new(match terms.keys {
            Some((ed25519, ntor)) => {
                pending
                    .create_firsthop(&hop(address, (rsa, ed25519, ntor))?, parameters)
                    .await?
            }
            // TLS has already proved who this is, and we may not know its onion key.
            None => pending.create_firsthop_fast(parameters).await?,
        });
        let mut stream = circuit.clone().begin_dir_stream().await?;
        stream.write_all(request).await?;
        stream.flush().await?;
        let mut response = Vec::new();
        stream
            .take(terms.longest_answer as u64 + 1)
            .read_to_end(&mut response)
            .await?;
        if response.len() > terms.longest_answer {
            return Err(Error::TooLong);
        }
        Ok(response)
    }
}
