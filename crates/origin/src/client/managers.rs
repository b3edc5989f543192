//! Sets up Arti's managers.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tor_chanmgr::{ChanMgr, ChanMgrConfig, Dormancy};
use tor_circmgr::hspool::HsCircPool;
use tor_circmgr::{CircMgr, CircMgrConfig, CircuitTiming, PathConfig, PreemptiveCircuitConfig};
use tor_dircommon::fallback::FallbackList;
use tor_guardmgr::bridge::BridgeConfig;
use tor_guardmgr::{GuardMgr, GuardMgrConfig, VanguardConfig};
use tor_hsclient::{HsClientConnector, HsClientConnectorConfig};
use tor_memquota::MemoryQuotaTracker;
use tor_netdir::NetDirProvider;
use tor_rtcompat::scheduler::TaskHandle;

use super::ClientConfig;
use super::netdir::Provider;
use super::state::State;
use crate::HostRuntime;

pub(crate) struct Managers {
    pub(crate) channels: Arc<ChanMgr<HostRuntime>>,
    pub(crate) guards: GuardMgr<HostRuntime>,
    pub(crate) circuits: Arc<CircMgr<HostRuntime>>,
    pub(crate) pool: Arc<HsCircPool<HostRuntime>>,
    pub(crate) onions: HsClientConnector<HostRuntime>,
    /// Each task ends with its handle.
    _tasks: Vec<TaskHandle>,
}

#[derive(Default)]
struct Rules {
    paths: PathConfig,
    timing: CircuitTiming,
    preemptive: PreemptiveCircuitConfig,
    vanguards: VanguardConfig,
    /// Empty, since a fallback's link could not be checked against a quote.
    fallbacks: FallbackList,
}

impl Managers {
    pub(super) fn start(
        runtime: &HostRuntime,
        config: &ClientConfig,
        directory: &Arc<Provider>,
        state: &State,
    ) -> Result<Self, Box<dyn Error>> {
        let mut rules = Rules::default();
        if config.is_test_network {
            // Prefixes longer than an address put no two relays in one subnet.
            rules.paths = PathConfig::builder()
                .ipv4_subnet_family_prefix(33)
                .ipv6_subnet_family_prefix(129)
                .build()?;
            rules.timing = CircuitTiming::builder()
                .hs_dir_requery_interval(Duration::from_secs(1))
                .build()?;
        }
        let quota = tor_memquota::Config::builder()
            .max(config.memory_limit / 2)
            .build()?;
        let channels = Arc::new(ChanMgr::new(
            runtime.clone(),
            ChanMgrConfig::new(Default::default()),
            Dormancy::Active,
            &Default::default(),
            MemoryQuotaTracker::new(runtime, quota)?,
        )?);
        let guards = GuardMgr::new(runtime.clone(), state.clone(), &rules)?;
        let circuits = Arc::new(CircMgr::new(
            &rules,
            state.clone(),
            runtime,
            channels.clone(),
            &guards,
        )?);
        let pool = Arc::new(HsCircPool::new(&circuits));
        let provider: Arc<dyn NetDirProvider> = directory.clone();
        let mut tasks = channels.launch_background_tasks(runtime, provider.clone())?;
        tasks.extend(circuits.launch_background_tasks(runtime, directory, state.clone())?);
        tasks.extend(pool.launch_background_tasks(runtime, &provider)?);
        let onions = HsClientConnector::new(
            runtime.clone(),
            pool.clone(),
            &rules,
            provider.events().map(drop).boxed(),
        )?;
        Ok(Self {
            channels,
            guards,
            circuits,
            pool,
            onions,
            _tasks: tasks,
        })
    }
}

macro_rules! parts {
    ($($field:ident: $kind:ty),*) => {$(
        impl AsRef<$kind> for Rules {
            fn as_ref(&self) -> &$kind {
                &self.$field
            }
        }
    )*};
}

parts!(
    paths: PathConfig,
    timing: CircuitTiming,
    preemptive: PreemptiveCircuitConfig,
    vanguards: VanguardConfig,
    fallbacks: FallbackList
);

impl AsRef<[BridgeConfig]> for Rules {
    fn as_ref(&self) -> &[BridgeConfig] {
        &[]
    }
}

impl GuardMgrConfig for Rules {
    fn bridges_enabled(&self) -> bool {
        false
    }
}

impl HsClientConnectorConfig for Rules {}

impl CircMgrConfig for Rules {}
