//! The configuration: a torrc and the command line, checked and split between host and enclave.

mod builder;
mod files;
mod listing;
pub(crate) mod options;
pub mod reference;
mod source;
pub(crate) mod table;
pub mod torrc;

use std::borrow::Cow;
use std::fmt;

use host_link::Severity;

pub use self::builder::ConfigBuilder;
use self::files::Additions;
pub use self::listing::Listing;
pub(crate) use self::options::HostOptions;
#[cfg(feature = "enclave")]
pub(crate) use self::options::SgxOptions;
pub use self::options::{EnclaveMode, EnclaveSize};
pub use self::source::ConfigSource;
use self::table::{Role, Spec, Support};
use crate::error::Error;

/// The host's options that can change while it runs. The enclave judges its own.
const RELOADABLE: [&str; 14] = [
    "ExitPolicyRejectLocalInterfaces",
    "FamilyKeyDirectory",
    "HashedControlPassword",
    "HeartbeatPeriod",
    "Log",
    "LogTimeGranularity",
    "MetricsPortPolicy",
    "SafeLogging",
    "ShutdownWaitLength",
    "SigningKeyLifetime",
    "SyslogIdentityTag",
    "TruncateLogFile",
    // It counts from the next start, and is set ahead of an upgrade.
    "EnclaveSignature",
    // A controller clears it after TAKEOWNERSHIP, as control-spec advises.
    "__OwningControllerProcess",
];

/// A relay's configuration, known to be valid.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub(crate) host: HostOptions,
    /// The enclave's options, under their true names.
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) parsed: node::Settings,
    pub(crate) listing: Listing,
    pub(crate) source: ConfigSource,
}

impl Config {
    /// With no option set, and no log.
    pub fn builder() -> ConfigBuilder {
        ConfigBuilder::default()
    }

    /// Reads and checks a configuration, and the files that it names.
    pub fn load(source: &ConfigSource) -> Result<Self, Error> {
        Self::check(Listing::read(source)?, source, true)
    }

    /// As [`Config::load`], on any machine: like C tor, it only remarks on a missing key or other file.
    pub fn verify(source: &ConfigSource) -> Result<Listing, Error> {
        Ok(Self::check(Listing::read(source)?, source, false)?.listing)
    }

    pub(crate) fn workers(&self) -> u8 {
        self.parsed.workers(crate::enclave::fixed_heap(&self.host))
    }

    /// What would take this one's place. It fails if a change needs a restart.
    pub(crate) fn successor(&self, listing: Listing) -> Result<Self, Error> {
        let new = Self::check(listing, &self.source, true)?;
        let is_fixed = |spec: &&Spec| {
            spec.support == Support::Supported
                && !is_enclaves(spec)
                && !RELOADABLE.contains(&spec.name)
        };
        let fixed = self
            .listing
            .differences(&new.listing)
            .find(is_fixed)
            .map(|spec| spec.name);
        match fixed.or(self.parsed.needs_restart(&new.parsed)) {
            Some(name) => Err(Error::new(format!("a change to {name} needs a restart"))),
            None => Ok(new),
        }
    }

    fn check(
        mut listing: Listing,
        source: &ConfigSource,
        needs_files: bool,
    ) -> Result<Self, Error> {
        let mut host = HostOptions::read(&listing, source)?;
        let mut added = Additions::read(&listing, &mut host, needs_files)?;
        let mut own = Vec::from_iter(
            listing
                .assignments
                .iter()
                .filter(|each| is_enclaves(each.spec))
                .cloned(),
        );
        added.fill_in(&mut own);

        let pairs = own
            .iter()
            .map(|each| (each.spec.name.to_owned(), each.value.clone()));
        let extras = added
            .options
            .iter()
            .map(|(name, value, _)| (name.to_string(), value.clone()));
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let processors = (node::PROCESSORS.to_owned(), processors.to_string());
        let settings = Vec::from_iter(pairs.chain(extras).chain([processors]));
        let parsed = node::Settings::parse(&settings).map_err(|error| {
            let extra = error
                .index
                .and_then(|index| added.options.get(index.checked_sub(own.len())?));
            let file = extra
                .and_then(|(.., path)| path.as_deref())
                .or(source.torrc.as_deref());
            match (error.index.and_then(|index| own.get(index)), file) {
                (Some(assignment), _) => assignment.error(&error.cause),
                (None, Some(path)) => Error::new(format!("{}: {}", path.display(), error.cause)),
                (None, None) if source.is_programs => Error::new(error.cause),
                (None, None) => Error::new(format!("{} (name a torrc with -f)", error.cause)),
            }
        })?;
        listing.judge(|role| match role {
            Role::Client => parsed.is_client(),
            Role::Relay => !parsed.is_client(),
            Role::Authority => parsed.is_authority(),
        })?;
        added
            .missing
            .into_iter()
            .for_each(|error| listing.remark(Severity::Warn, error));
        host.services = parsed
            .is_client()
            .then(|| listing.all("HiddenServiceDir", options::path))
            .transpose()?;
        let config = Self {
            host,
            settings,
            parsed,
            listing,
            source: source.clone(),
        };
        config.check_combinations()?;
        Ok(config)
    }

    fn check_combinations(&self) -> Result<(), Error> {
        let Self {
            host,
            parsed,
            listing,
            ..
        } = self;
        let set = |is_meant: &dyn Fn(&Spec) -> bool| {
            let mut all = listing
                .assignments
                .iter()
                .filter(|each| !each.spec.is_idle(&each.value));
            all.find(|each| each.spec.support == Support::Supported && is_meant(each.spec))
        };
        let shows_quote = if parsed.is_client() {
            "RemoteAttestServer"
        } else {
            "ClientSGXOnly"
        };
        let faults = [
            (
                host.mode == EnclaveMode::None && parsed.trusts_only_itself(),
                set(&|spec| ["EnableRemoteAttest", "AttestedRelaysOnly"].contains(&spec.name)),
                "with EnclaveMode none there is no image of its own to trust, so it needs TrustedMeasurement",
            ),
            (
                host.mode == EnclaveMode::None && parsed.shows_quote(),
                set(&|spec| spec.name == shows_quote),
                "it needs a quote, and with EnclaveMode none there is none",
            ),
            (
                !parsed.testing_network(),
                set(&|spec| spec.name.starts_with("Testing") && !is_enclaves(spec)),
                "it needs TestingTorNetwork 1",
            ),
            (
                host.mode == EnclaveMode::Emulated && !parsed.testing_network(),
                set(&|spec| spec.name == "EnclaveMode"),
                "emulated protects nothing, so it needs TestingTorNetwork 1; for a real relay without SGX, use none",
            ),
            (
                host.mode != EnclaveMode::Emulated,
                set(&|spec| spec.name.starts_with("Emulated")),
                "it needs EnclaveMode emulated",
            ),
            (
                !parsed.is_bridge(),
                set(&|spec| spec.name == "ServerTransportPlugin"),
                "it needs BridgeRelay 1",
            ),
            (
                parsed.is_client(),
                set(&|spec| spec.name == "ExtORPort"),
                "it is for a bridge, and this is a client",
            ),
        ];
        match faults
            .into_iter()
            .find_map(|(applies, option, cause)| Some(option.filter(|_| applies)?.error(cause)))
        {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

/// The settings are left out, since they may hold a family's key.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("source", &self.source)
            .finish_non_exhaustive()
    }
}

fn is_enclaves(spec: &Spec) -> bool {
    node::option_names().any(|name| name == spec.name)
}

/// Keeps a message readable when it quotes a line of the wrong kind of file.
pub(crate) fn shorten(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// For the fuzzer: whatever is taken as a torrc has to be dumped so that it reads the same.
pub(crate) fn fuzz(bytes: &[u8]) {
    let read = |bytes: &[u8]| {
        let pairs = torrc::parse(bytes)
            .ok()?
            .into_iter()
            .map(|entry| (entry.name, entry.value));
        let mut listing = Listing::default();
        listing
            .lay_over(listing::lines(pairs.collect(), source::Origin::CommandLine))
            .ok()?;
        Some(listing)
    };
    if let Some(listing) = read(bytes) {
        let _ = HostOptions::read(&listing, &ConfigSource::default());
        let dump = listing.dump(false);
        assert_eq!(
            read(dump.as_bytes()).map(|again| again.dump(false)),
            Some(dump)
        );
    }
}
