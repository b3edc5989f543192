//! A resolver that an embedder supplies.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use relay_core::{Answer, LookupError, Question};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Outcome;

/// The enclave has given up by then, and the look-up's place is needed.
const PATIENCE: Duration = Duration::from_secs(75);
/// These keep an answer within a frame.
const MOST_ADDRESSES: usize = 64;
const LONGEST_NAME: usize = 253;

type Lookup = Pin<Box<dyn Future<Output = Result<Answer, LookupError>> + Send>>;

#[derive(Clone)]
pub(crate) struct Resolver {
    resolve: Arc<dyn Fn(Question) -> Lookup + Send + Sync>,
    /// The embedder's. A link's own runs only while its worker waits.
    pub(crate) runtime: Option<Handle>,
}

impl Resolver {
    pub(crate) fn new<F>(resolve: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Answer, LookupError>> + Send + 'static,
    {
        Self {
            resolve: Arc::new(move |question| Box::pin(resolve(question))),
            runtime: None,
        }
    }

    pub(super) fn start(
        &self,
        query: u64,
        question: host_link::Question,
        running: &mut JoinSet<(u64, Outcome)>,
    ) {
        let question = match question {
            host_link::Question::Addresses { name, ipv6: true } => Question::AnyIp(name),
            host_link::Question::Addresses { name, .. } => Question::Ipv4(name),
            host_link::Question::Name(address) => Question::Name(address),
        };
        let resolve = Arc::clone(&self.resolve);
        let lookup = async move {
            let outcome = match timeout(PATIENCE, resolve(question)).await {
                Ok(Ok(Answer::Addresses(mut addresses, ttl))) => {
                    addresses.truncate(MOST_ADDRESSES);
                    Ok(host_link::Answer::Addresses(addresses, ttl))
                }
                Ok(Ok(Answer::Name(name, ttl))) if name.len() <= LONGEST_NAME => {
                    Ok(host_link::Answer::Name(name, ttl))
                }
                Ok(Err(LookupError::NotFound)) => Err(host_link::LookupError::NotFound),
                _ => Err(host_link::LookupError::Transient),
            };
            (query, outcome)
        };
        running.spawn_on(
            lookup,
            &self.runtime.clone().unwrap_or_else(Handle::current),
        );
    }
}
