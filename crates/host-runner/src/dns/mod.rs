//! DNS look-ups for exit streams.

mod custom;
mod resolv_conf;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use host_link::{Answer, LookupError, Question, Severity};
use tokio::task::JoinSet;

pub(crate) use self::custom::Resolver;
pub(crate) use self::resolv_conf::NameServers;
use crate::log::Log;

const SYSTEM_RESOLV_CONF: &str = "/etc/resolv.conf";
/// How long an unusable `resolv.conf` is left alone.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// Each look-up holds a socket or two.
const MOST_LOOKUPS: usize = 2048;

type Outcome = Result<Answer, LookupError>;

/// The look-ups that are under way on one link's runtime.
pub(crate) struct Lookups {
    name_servers: Option<NameServers>,
    custom: Option<Resolver>,
    /// Made for the first question, so that a relay that is no exit needs no `resolv.conf`.
    resolver: Option<Arc<TokioResolver>>,
    last_failure: Option<Instant>,
    running: JoinSet<(u64, Outcome)>,
}

impl Lookups {
    /// Without `name_servers`, the system's are used.
    pub(crate) fn new(name_servers: Option<NameServers>, custom: Option<Resolver>) -> Self {
        Self {
            name_servers,
            custom,
            resolver: None,
            last_failure: None,
            running: JoinSet::new(),
        }
    }

    /// Unless this fails, the answer comes from [`Self::next_answer`].
    pub(crate) fn start(
        &mut self,
        query: u64,
        question: Question,
        log: &Log,
    ) -> Result<(), LookupError> {
        if self.running.len() >= MOST_LOOKUPS {
            return Err(LookupError::Transient);
        }
        if let Some(custom) = &self.custom {
            custom.start(query, question, &mut self.running);
            return Ok(());
        }
        let resolver = self.resolver(log).ok_or(LookupError::Transient)?;
        self.running.spawn(async move {
            let outcome = match question {
                Question::Addresses { name, ipv6 } => addresses_of(&resolver, &name, ipv6).await,
                Question::Name(address) => name_of(&resolver, address).await,
            };
            (query, outcome)
        });
        Ok(())
    }

    /// A finished look-up. With `None`, the task is woken for the next one.
    pub(crate) fn next_answer(&mut self, cx: &mut Context<'_>) -> Option<(u64, Outcome)> {
        // A look-up that panicked has no answer, and the enclave's own time limit ends it.
        while let Poll::Ready(Some(finished)) = self.running.poll_join_next(cx) {
            if let Ok(answer) = finished {
                return Some(answer);
            }
        }
        None
    }

    fn resolver(&mut self, log: &Log) -> Option<Arc<TokioResolver>> {
        let may_retry = |last: Instant| last.elapsed() >= RETRY_INTERVAL;
        if self.resolver.is_none() && self.last_failure.is_none_or(may_retry) {
            let system = || NameServers::read(Path::new(SYSTEM_RESOLV_CONF));
            let servers = self.name_servers.clone().map_or_else(system, Ok);
            match servers.and_then(|servers| build_resolver(&servers)) {
                Ok(resolver) => self.resolver = Some(Arc::new(resolver)),
                Err(cause) => {
                    self.last_failure = Some(Instant::now());
                    let advice = "Repair it, or name another file in ServerDNSResolvConfFile.";
                    log.write(
                        Severity::Warn,
                        format_args!("Cannot look up names: {cause}. {advice}"),
                    );
                }
            }
        }
        self.resolver.clone()
    }
}

fn build_resolver(servers: &NameServers) -> Result<TokioResolver, String> {
    let configs = servers.addresses.iter().map(|address| {
        let mut config = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut config.connections {
            connection.port = address.port();
        }
        config
    });
    let config = ResolverConfig::from_parts(None, Vec::new(), configs.collect());
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    let options = builder.options_mut();
    options.use_hosts_file = ResolveHosts::Never;
    // The enclave keeps answers, for times that do not give names away.
    options.cache_size = 0;
    options.timeout = servers.timeout;
    // Hickory counts only the tries after the first.
    options.attempts = servers.attempts - 1;
    // Racing the servers would show every name to more of them than need see it.
    options.num_concurrent_reqs = 1;
    options.max_active_requests = 2 * MOST_LOOKUPS;
    // Makes answers harder to forge, like C tor's ServerDNSRandomizeCase.
    options.case_randomization = true;
    builder.build().map_err(|error| error.to_string())
}

async fn addresses_of(resolver: &TokioResolver, name: &str, ipv6: bool) -> Outcome {
    // Label by label, so that nothing in a client's name is taken for an escape.
    let labels = name.split('.').map(str::as_bytes);
    let name = Name::from_labels(labels).map_err(|_| LookupError::NotFound)?;
    let v6 = async {
        if ipv6 {
            look_up(resolver, name.clone(), RecordType::AAAA).await
        } else {
            Err(LookupError::NotFound)
        }
    };
    let outcomes: [_; 2] = tokio::join!(look_up(resolver, name.clone(), RecordType::A), v6).into();

    let records = || outcomes.iter().flatten().flat_map(Lookup::answers);
    let addresses: Vec<_> = records().filter_map(|r| r.data.ip_addr()).collect();
    match records().map(|record| record.ttl).min() {
        Some(ttl) if !addresses.is_empty() => Ok(Answer::Addresses(addresses, ttl)),
        _ if outcomes
            .iter()
            .any(|o| matches!(o, Err(LookupError::Transient))) =>
        {
            Err(LookupError::Transient)
        }
        _ => Err(LookupError::NotFound),
    }
}

async fn name_of(resolver: &TokioResolver, address: IpAddr) -> Outcome {
    let lookup = look_up(resolver, address.into(), RecordType::PTR).await?;
    let answer = lookup.answers().iter().find_map(|record| {
        let RData::PTR(name) = &record.data else {
            return None;
        };
        let name = name.to_ascii().trim_end_matches('.').to_owned();
        Some(Answer::Name(name, record.ttl))
    });
    answer.ok_or(LookupError::NotFound)
}

async fn look_up(
    resolver: &TokioResolver,
    name: Name,
    kind: RecordType,
) -> Result<Lookup, LookupError> {
    resolver.lookup(name, kind).await.map_err(|error| {
        if error.is_no_records_found() {
            LookupError::NotFound
        } else {
            LookupError::Transient
        }
    })
}
