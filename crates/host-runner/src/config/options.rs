//! The options that the host reads.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use attest::{RecoveryPublicKey, TcbStatus};
use rustix::process::Pid;

use super::{ConfigSource, Listing, shorten};
use crate::bridge::BridgeOptions;
use crate::control::ControlOptions;
use crate::dns::NameServers;
use crate::error::Error;
use crate::link::Sources;
use crate::log::LogOptions;
use crate::metrics::MetricsOptions;
use crate::service::ServiceOptions;
use crate::storage::Store;

const DEFAULT_DATA_DIRECTORY: &str = "~/.sealion";

/// Where a relay's keys and cells are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EnclaveMode {
    /// In an SGX enclave.
    #[default]
    Hardware,
    /// In the same image, in ordinary memory. It protects nothing, and is for test networks.
    Emulated,
    /// In this process, as in an ordinary relay.
    None,
}

/// How much memory the enclave has. Each size has its own measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EnclaveSize {
    /// 256 MiB.
    Small,
    /// 1 GiB.
    #[default]
    Medium,
    /// 4 GiB.
    Large,
}

impl EnclaveMode {
    pub(crate) fn parse(value: &str) -> Result<Self, String> {
        let modes = [
            ("hardware", Self::Hardware),
            ("emulated", Self::Emulated),
            ("none", Self::None),
        ];
        one_of(value, &modes)
    }
}

impl EnclaveSize {
    pub(crate) fn parse(value: &str) -> Result<Self, String> {
        let sizes = [
            ("small", Self::Small),
            ("medium", Self::Medium),
            ("large", Self::Large),
        ];
        one_of(value, &sizes)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct HostOptions {
    pub(crate) data_directory: PathBuf,
    pub(crate) store: Store,
    pub(crate) sources: Sources,
    pub(crate) service: ServiceOptions,
    pub(crate) log: LogOptions,
    pub(crate) control: ControlOptions,
    pub(crate) metrics: MetricsOptions,
    pub(crate) bridge: BridgeOptions,
    pub(crate) mode: EnclaveMode,
    pub(crate) size: EnclaveSize,
    pub(crate) name_servers: Option<NameServers>,
    pub(crate) bandwidths: Option<PathBuf>,
    /// Each `HiddenServiceDir`, if this is a client.
    pub(crate) services: Option<Vec<PathBuf>>,
    pub(crate) stays_on_loopback: bool,
    pub(crate) recording: Option<PathBuf>,
    pub(crate) has_offline_master: bool,
    pub(crate) signing_key_life: Duration,
    pub(crate) recovery: Option<RecoveryPublicKey>,
    pub(crate) sgx: SgxOptions,
}

/// What only an enclave has a use for.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "enclave"), allow(dead_code))]
pub(crate) struct SgxOptions {
    pub(crate) signatures: Vec<PathBuf>,
    pub(crate) aesm_socket: Option<PathBuf>,
    pub(crate) pccs: Option<String>,
    pub(crate) cpu_secret: Option<[u8; 32]>,
    pub(crate) cpu_svn: Option<[u8; 16]>,
    pub(crate) crossing_cycles: Option<u32>,
    pub(crate) status: Option<TcbStatus>,
}

impl HostOptions {
    /// From a configuration that need not be a relay's.
    pub(crate) fn load(source: &ConfigSource) -> Result<Self, Error> {
        Self::read(&Listing::read(source)?, source)
    }

    /// It opens no file.
    pub(super) fn read(listing: &Listing, source: &ConfigSource) -> Result<Self, Error> {
        let life = listing.number("SigningKeyLifetime");
        if !(2..=3650).contains(&(life / 86_400)) {
            return Err(listing.blame(
                "SigningKeyLifetime",
                "the value must be from 2 days to 3650 days",
            ));
        }
        let data_directory = data_directory(listing)?;
        Ok(Self {
            sources: Sources {
                any: sources(listing, "OutboundBindAddress")?,
                channel: sources(listing, "OutboundBindAddressOR")?,
                exit: sources(listing, "OutboundBindAddressExit")?,
            },
            service: ServiceOptions::read(listing)?,
            log: LogOptions::read(listing, source.default_log.as_deref())?,
            control: ControlOptions::read(listing, &data_directory)?,
            metrics: MetricsOptions::read(listing)?,
            bridge: BridgeOptions::read(listing, &data_directory)?,
            mode: listing
                .last("EnclaveMode", EnclaveMode::parse)?
                .unwrap_or_default(),
            size: listing
                .last("EnclaveSize", EnclaveSize::parse)?
                .unwrap_or_default(),
            name_servers: None,
            bandwidths: listing.path("V3BandwidthsFile")?,
            services: None,
            stays_on_loopback: listing.flag("TestingLoopbackOnly"),
            recording: listing.path("TestingRecordLinks")?,
            has_offline_master: listing.flag("OfflineMasterKey"),
            signing_key_life: Duration::from_secs(life),
            recovery: listing
                .last("RecoveryPublicKey", in_hex)?
                .map(RecoveryPublicKey),
            sgx: SgxOptions::read(listing)?,
            data_directory,
            store: Store::default(),
        })
    }
}

impl SgxOptions {
    fn read(listing: &Listing) -> Result<Self, Error> {
        let url = |value: &str| match value
            .strip_prefix("https://")
            .or(value.strip_prefix("http://"))
        {
            Some(rest) if !rest.is_empty() && !rest.contains(char::is_whitespace) => {
                Ok(value.to_owned())
            }
            _ => Err("the value must be a URL, such as https://localhost:8081".to_owned()),
        };
        let svn = |value: &str| match value.parse() {
            Ok(svn @ 1..) => Ok([svn; 16]),
            _ => Err("the value must be from 1 to 255".to_owned()),
        };
        let cycles = |value: &str| match value.parse() {
            Ok(cycles @ ..=1_000_000) => Ok(cycles),
            _ => Err("the value must be from 0 to 1000000".to_owned()),
        };
        Ok(Self {
            signatures: listing.all("EnclaveSignature", path)?,
            aesm_socket: listing.path("AESMSocket")?,
            pccs: listing.last("PCCS", url)?,
            cpu_secret: listing.last("EmulatedCPUSecret", in_hex)?,
            cpu_svn: listing.last("EmulatedCPUSVN", svn)?,
            crossing_cycles: listing.last("EmulatedCrossingCycles", cycles)?,
            status: listing.last("EmulatedTCBStatus", |value| shorten(value).parse())?,
        })
    }
}

fn data_directory(listing: &Listing) -> Result<PathBuf, Error> {
    let of_unit = || env::split_paths(&env::var_os("STATE_DIRECTORY")?).next();
    match listing.path("DataDirectory")?.or_else(of_unit) {
        Some(path) => Ok(path),
        None => path(DEFAULT_DATA_DIRECTORY)
            .map_err(|cause| Error::new(format!("DataDirectory is not set, and {cause}"))),
    }
}

pub(crate) fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(n, _)| n.eq_ignore_ascii_case(value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{}' is not one of {}", shorten(value), names.join(", "))
    })
}

fn in_hex(value: &str) -> Result<[u8; 32], String> {
    hex::FromHex::from_hex(value).map_err(|_| "the value must be 64 hex digits".to_owned())
}

pub(crate) fn path(value: &str) -> Result<PathBuf, String> {
    match value.strip_prefix("~/") {
        Some(rest) => env::home_dir()
            .map(|home| home.join(rest))
            .ok_or_else(|| "this user has no home folder; give a full path".to_owned()),
        None if value.is_empty() => Err("a path is needed".to_owned()),
        None => Ok(value.into()),
    }
}

pub(crate) fn process_id(value: &str) -> Result<Pid, String> {
    let id = value.parse().ok().filter(|&id| id > 0);
    id.and_then(Pid::from_raw)
        .ok_or_else(|| "the value must be a process id".to_owned())
}

/// A port of the host's own. A bare one is on 127.0.0.1, `auto` is any that is free, and 0 is none.
pub(crate) fn local_port(word: &str) -> Result<Option<SocketAddr>, String> {
    let (host, port) = word.rsplit_once(':').unwrap_or(("localhost", word));
    let is_auto = port.eq_ignore_ascii_case("auto");
    let port = if is_auto { Some(0) } else { port.parse().ok() };
    let ip = match host.eq_ignore_ascii_case("localhost") {
        true => Some(Ipv4Addr::LOCALHOST.into()),
        false => ip_address(host),
    };
    match ip.zip(port) {
        Some(address) => Ok((is_auto || port != Some(0)).then(|| address.into())),
        None => Err("the value must be a port up to 65535, or an IP address and a port".into()),
    }
}

fn ip_address(text: &str) -> Option<IpAddr> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    bare.unwrap_or(text).parse().ok()
}

fn sources(listing: &Listing, name: &str) -> Result<Vec<IpAddr>, Error> {
    let mut families = [false; 2];
    listing.all(name, |value| {
        let address = ip_address(value).ok_or("the value must be an IPv4 or IPv6 address")?;
        match std::mem::replace(&mut families[usize::from(address.is_ipv6())], true) {
            true => Err("there can be only one address of each family".into()),
            false => Ok(address),
        }
    })
}

pub(crate) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}
