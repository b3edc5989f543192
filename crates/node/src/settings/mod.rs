//! The torrc options that concern the enclave.
//!
//! The host runs this same parser first, so that it can name the file and line of an error.

mod authority;
mod client;
mod exit;
mod limits;
mod options;
mod ports;
mod units;
mod workers;

use std::fmt;

use relay_core::{Authority, Config, ConfigError, FamilyKey, OfflineKey};

pub(crate) use self::authority::AuthoritySettings;
pub use self::authority::{APPROVED_ROUTERS, CERTIFICATE, VOTING_KEY};
pub(crate) use self::client::ClientSettings;
pub use self::options::MAX_OPTIONS;
use self::options::Options;
pub use self::ports::Listener;
use self::ports::Ports;
pub use self::units::{bytes, seconds};
use self::workers::Workers;

const OPTIONS: [&str; 36] = [
    "AccountingMax",
    "AccountingRule",
    "AccountingStart",
    "Address",
    "AddressDisableIPv6",
    "AssumeReachable",
    "BandwidthBurst",
    "BandwidthRate",
    "BridgeRelay",
    "ContactInfo",
    "DTLSPort",
    "DirAuthority",
    "DirPort",
    "DirPortFrontPage",
    "ExitPolicy",
    "ExitPolicyRejectPrivate",
    "ExitRelay",
    "ExtendAllowPrivateAddresses",
    "FamilyId",
    "IPv6Exit",
    "MaxAdvertisedBandwidth",
    "MaxMemInQueues",
    "MyFamily",
    "Nickname",
    "NumCPUs",
    "ORPort",
    "PerConnBWBurst",
    "PerConnBWRate",
    "PrepareUpgrade",
    "PublishServerDescriptor",
    "ReducedExitPolicy",
    "ReevaluateExitPolicy",
    "RefuseUnknownExits",
    "RelayBandwidthBurst",
    "RelayBandwidthRate",
    "TestingTorNetwork",
];

/// No torrc has this option. The host adds it for each family key file, with the contents in hex.
pub const FAMILY_KEY: &str = "FamilyKey";

/// Nor this, for a signing key from the keys folder: its secret and then its certificate, in hex.
pub const SIGNING_KEY: &str = "SigningKey";

/// Nor this, for each address of the machine that an exit is to refuse.
pub const LOCAL_ADDRESS: &str = "LocalAddress";

/// Nor this, which is 1 once the relay is about to stop.
pub const DRAINING: &str = "Draining";

/// Nor this, for how many threads the machine can run at once.
pub const PROCESSORS: &str = "Processors";

/// The options that only the host adds.
pub(crate) const ADDED_BY_HOST: [&str; 8] = [
    PROCESSORS,
    DRAINING,
    LOCAL_ADDRESS,
    FAMILY_KEY,
    SIGNING_KEY,
    APPROVED_ROUTERS,
    CERTIFICATE,
    VOTING_KEY,
];

const MAX_AUTHORITIES: usize = 64;

/// The options that [`Settings::parse`] reads, as C tor spells them.
pub fn option_names() -> impl Iterator<Item = &'static str> {
    OPTIONS
        .into_iter()
        .chain(client::OPTIONS)
        .chain(limits::DEFENCES)
        .chain(authority::option_names())
}

/// Options that have been checked.
#[derive(Clone, Debug)]
pub struct Settings {
    config: Config,
    listeners: Vec<Listener>,
    memory: Option<usize>,
    workers: Workers,
    offline_key: Option<OfflineKey>,
    prepares_upgrade: bool,
    authority: Option<AuthoritySettings>,
    client: Option<ClientSettings>,
}

/// An option that cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub struct SettingsError {
    /// Which of the options, unless the fault is that one is missing.
    pub index: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl Settings {
    /// Reads names from [`option_names`] with their values. That of `DirPortFrontPage` is the
    /// page itself.
    pub fn parse(options: &[(String, String)]) -> Result<Self, SettingsError> {
        let options = Options::new(options)?;
        let testing = options.flag("TestingTorNetwork")?.unwrap_or(false);
        let client = ClientSettings::read(&options)?;
        let ports = Ports::read(&options, testing, client.as_ref())?;

        let mut config = Config::new(ports.ipv4, authorities(&options, testing)?);
        (config.ipv6_address, config.host_name) = (ports.ipv6, ports.host_name);
        (config.testing_network, config.dtls_port) = (testing, ports.dtls_port);
        config.extend_to_private_addresses = options
            .flag("ExtendAllowPrivateAddresses")?
            .unwrap_or(testing);
        config.assume_reachable = options.flag("AssumeReachable")?.unwrap_or(false);
        config.is_draining = options.flag(DRAINING)?.unwrap_or(false);
        config.front_page = options.text("DirPortFrontPage")?.map(Into::into);
        limits::read(&options, &mut config)?;
        exit::read(&options, &mut config)?;
        read_publishing(&options, &mut config)?;
        read_family(&options, &mut config)?;
        config.check().map_err(|error| {
            let name = match error {
                ConfigError::Nickname => "Nickname",
                ConfigError::Contact => "ContactInfo",
                ConfigError::DescriptorLength if config.family.is_empty() => "ExitPolicy",
                ConfigError::Family | ConfigError::DescriptorLength => "MyFamily",
                _ => "ORPort",
            };
            options.blame(name, error)
        })?;
        let authority = AuthoritySettings::read(&options, &mut config, ports.dirport)?;
        client::read_trust(&options, &mut config, client.is_some(), authority.is_some())?;
        Ok(Self {
            authority,
            client,
            config,
            listeners: ports.listeners,
            memory: limits::memory(&options)?,
            workers: Workers::read(&options)?,
            offline_key: options
                .last(SIGNING_KEY, |text| Ok(offline_key(text)))?
                .flatten(),
            prepares_upgrade: options.flag("PrepareUpgrade")?.unwrap_or(false),
        })
    }

    /// Where the host is to accept connections for the relay.
    pub fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    /// How many workers a relay that starts now has, with a heap of this size if that is fixed.
    pub fn workers(&self, heap: Option<usize>) -> u8 {
        match self.client {
            Some(_) => 0,
            None => self.workers.count(heap, self.config(heap).memory_limit),
        }
    }

    /// An option that differs in `new`, and cannot change while the relay runs.
    pub fn needs_restart(&self, new: &Self) -> Option<&'static str> {
        let (was, is) = (&self.config, &new.config);
        let changes = [
            (
                self.client != new.client,
                "a client's ports, services or SocksTimeout",
            ),
            (
                self.client.is_some() && self.memory != new.memory,
                "a client's MaxMemInQueues",
            ),
            (
                self.listeners != new.listeners,
                "ORPort, DirPort or DTLSPort",
            ),
            (
                was.testing_network != is.testing_network,
                "TestingTorNetwork",
            ),
            (self.workers.asked != new.workers.asked, "NumCPUs"),
            (was.authorities != is.authorities, "DirAuthority"),
            (was.is_bridge != is.is_bridge, "BridgeRelay"),
            (
                self.is_authority() != new.is_authority(),
                "V3AuthoritativeDirectory",
            ),
            (
                self.claims() != new.claims(),
                "EnableRemoteAttest, RelaySGXOnly, AuthoritySGXOnly, ClientSGXOnly, AttestedRelaysOnly, \
                 RemoteAttestServer or TrustedMeasurement",
            ),
        ];
        changes
            .into_iter()
            .find_map(|(has_changed, name)| has_changed.then_some(name))
    }

    /// Whether `BridgeRelay` is set.
    pub fn is_bridge(&self) -> bool {
        self.config.is_bridge
    }

    /// Whether `TestingTorNetwork` is set.
    pub fn testing_network(&self) -> bool {
        self.config.testing_network
    }

    /// Whether `V3AuthoritativeDirectory` is set.
    pub fn is_authority(&self) -> bool {
        self.authority.is_some()
    }

    /// Whether it checks quotes, and trusts no image but its own.
    pub fn trusts_only_itself(&self) -> bool {
        self.config.trust.checks_quotes && self.config.trust.measurements.is_empty()
    }

    /// Whether it has to show a quote to get the directory.
    pub fn shows_quote(&self) -> bool {
        self.config.trust.only_attested_clients
    }

    /// Whether it has a SocksPort or an onion service, and so is no relay.
    pub fn is_client(&self) -> bool {
        self.client.is_some()
    }

    pub(crate) fn client(&self) -> Option<&ClientSettings> {
        self.client.as_ref()
    }

    pub(crate) fn authority(&self) -> Option<&AuthoritySettings> {
        self.authority.as_ref()
    }

    pub(crate) fn offline_key(&self) -> Option<&OfflineKey> {
        self.offline_key.as_ref()
    }

    pub(crate) fn prepares_upgrade(&self) -> bool {
        self.prepares_upgrade
    }

    pub(crate) fn nickname(&self) -> &str {
        &self.config.nickname
    }

    /// Queues get at most half of a fixed heap. The rest is for the directory and fragmentation.
    /// An authority needs more of it for votes and descriptors.
    pub(crate) fn config(&self, heap: Option<usize>) -> Config {
        let mut config = self.config.clone();
        let most = heap.map(|heap| heap / if self.is_authority() { 4 } else { 2 });
        config.memory_limit = self
            .memory
            .into_iter()
            .chain(most)
            .min()
            .unwrap_or(config.memory_limit);
        config
    }

    /// The settings that decide whom the enclave trusts. The working keys are sealed under them,
    /// so that a host cannot start the same image with others and still use those keys.
    pub(crate) fn claims(&self) -> Vec<u8> {
        let flags = [
            self.config.testing_network,
            self.config.is_bridge,
            self.config.dtls_port.is_some(),
        ]
        .map(u8::from);
        [
            &flags[..],
            &Authority::digest_of(&self.config.authorities),
            &self.config.trust.to_bytes(),
        ]
        .concat()
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for SettingsError {}

fn authorities(options: &Options<'_>, testing: bool) -> Result<Vec<Authority>, SettingsError> {
    let given = options.all("DirAuthority", |line| {
        line.parse().map_err(|error: ConfigError| error.to_string())
    })?;
    match given.len() {
        0 if testing => Err(options.blame(
            "TestingTorNetwork",
            "a test network needs DirAuthority lines of its own",
        )),
        0 => Ok(Authority::public()),
        1..=MAX_AUTHORITIES => Ok(given),
        _ => Err(options.blame(
            "DirAuthority",
            format!("there are more than {MAX_AUTHORITIES} authorities"),
        )),
    }
}

fn read_publishing(options: &Options<'_>, config: &mut Config) -> Result<(), SettingsError> {
    config.contact = options
        .text("ContactInfo")?
        .map(|text| text.replace('\t', " "));
    if let Some(nickname) = options.text("Nickname")? {
        config.nickname = nickname;
    }
    let read = |value: &str| match &*value.to_ascii_lowercase() {
        "0" => Ok(false),
        "1" | "v3" | "bridge" => Ok(true),
        _ => Err("the value must be 0 or 1".into()),
    };
    config.publishes = options
        .last("PublishServerDescriptor", read)?
        .unwrap_or(true);
    config.is_bridge = options.flag("BridgeRelay")?.unwrap_or(false);
    if config.is_bridge && config.dtls_port.is_some() {
        return Err(options.blame(
            "DTLSPort",
            "a bridge passes for a client, and no client has DTLS",
        ));
    }
    if config.is_bridge && config.publishes {
        return Err(options.blame(
            "BridgeRelay",
            "Sealion does not publish to the bridge authority. \
             Add PublishServerDescriptor 0, and hand the bridge's address out yourself",
        ));
    }
    Ok(())
}

fn read_family(options: &Options<'_>, config: &mut Config) -> Result<(), SettingsError> {
    let member = |word: &str| {
        // A fingerprint may lack its dollar sign, or have a nickname after it.
        let id = word
            .trim_start_matches('$')
            .split(['=', '~'])
            .next()
            .unwrap_or(word);
        if id.len() == 40 {
            format!("${id}")
        } else {
            word.into()
        }
    };
    let words = |list: &str| {
        Ok(list
            .split([',', ' ', '\t'])
            .filter(|word| !word.is_empty())
            .map(member)
            .collect::<Vec<_>>())
    };
    config.family = options.all("MyFamily", words)?.concat();

    let key = |text: &str| {
        Ok(hex::decode(text)
            .ok()
            .and_then(|file| FamilyKey::from_bytes(&file).ok()))
    };
    let keys = options.all(FAMILY_KEY, key)?;
    let named = |id: &str| {
        let found: Vec<_> = keys
            .iter()
            .flatten()
            .filter(|key| id == "*" || key.id() == id)
            .cloned()
            .collect();
        match found.is_empty() {
            true => Err("its .secret_family_key file is not in the keys folder, or in FamilyKeyDirectory if that is set".into()),
            false => Ok(found),
        }
    };
    config.family_keys = options.all("FamilyId", named)?.concat();
    config.family_keys.sort_by_key(FamilyKey::id);
    config.family_keys.dedup_by_key(|key| key.id());
    Ok(())
}

/// A bad one is no error here, since most identities have no use for it.
fn offline_key(text: &str) -> Option<OfflineKey> {
    let bytes = hex::decode(text).ok()?;
    let (secret, certificate) = bytes.split_first_chunk()?;
    OfflineKey::new(secret, certificate).ok()
}
