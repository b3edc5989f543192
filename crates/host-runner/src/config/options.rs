//! The options that the host reads, and the names of all options.

use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use attest::{RecoveryPublicKey, TcbStatus};
use host_link::Severity;
use rustix::process::Pid;

use super::shorten;
use crate::dns::NameServers;
use crate::link::Sources;
use crate::log::{Destination, LogTarget, SEVERITIES, severity_name};
use crate::metrics::MetricsOptions;

/// Where the node runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum EnclaveMode {
    #[default]
    Hardware,
    Emulated,
    None,
}

/// How much memory the enclave has. Each size has its own measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum EnclaveSize {
    Small,
    #[default]
    Medium,
    Large,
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

#[derive(Clone, Debug, Default)]
pub(crate) struct HostOptions {
    pub(super) data_directory: Option<PathBuf>,
    pub(super) family_key_directory: Option<PathBuf>,
    pub(crate) sources: Sources,
    pub(crate) metrics: MetricsOptions,
    pub(crate) mode: EnclaveMode,
    pub(crate) size: EnclaveSize,
    pub(super) logs: Vec<LogTarget>,
    pub(crate) name_servers: Option<NameServers>,
    pub(crate) bandwidths: Option<PathBuf>,
    /// Each `HiddenServiceDir`, if this is a client.
    pub(crate) services: Option<Vec<PathBuf>>,
    pub(crate) stays_on_loopback: bool,
    pub(crate) recording: Option<PathBuf>,
    pub(crate) owner: Option<Pid>,
    pub(crate) has_offline_master: bool,
    pub(crate) signing_key_life: Option<Duration>,
    pub(crate) recovery: Option<RecoveryPublicKey>,
    pub(crate) sgx: SgxOptions,
}

/// What only an enclave has a use for.
#[derive(Clone, Debug, Default)]
pub(crate) struct SgxOptions {
    pub(crate) signature: Option<PathBuf>,
    pub(crate) aesm_socket: Option<PathBuf>,
    pub(crate) pccs: Option<String>,
    pub(crate) cpu_secret: Option<[u8; 32]>,
    pub(crate) cpu_svn: Option<[u8; 16]>,
    pub(crate) status: Option<TcbStatus>,
}

/// Takes one value of an option, or says what is wrong with it.
type Setter = fn(&mut HostOptions, &str) -> Result<(), String>;

const HOST_OPTIONS: &[(&str, Setter)] = &[
    ("AESMSocket", |options, value| {
        options.sgx.aesm_socket = Some(path(value)?);
        Ok(())
    }),
    ("DataDirectory", |options, value| {
        options.data_directory = Some(path(value)?);
        Ok(())
    }),
    ("EmulatedCPUSecret", |options, value| {
        options.sgx.cpu_secret = Some(in_hex(value)?);
        Ok(())
    }),
    ("EmulatedCPUSVN", |options, value| {
        let svn = value.parse().ok().filter(|&svn| svn > 0);
        options.sgx.cpu_svn = Some([svn.ok_or("the value must be from 1 to 255")?; 16]);
        Ok(())
    }),
    ("EmulatedTCBStatus", |options, value| {
        options.sgx.status = Some(shorten(value).parse()?);
        Ok(())
    }),
    ("EnclaveMode", |options, value| {
        let modes = [
            ("hardware", EnclaveMode::Hardware),
            ("emulated", EnclaveMode::Emulated),
            ("none", EnclaveMode::None),
        ];
        options.mode = one_of(value, &modes)?;
        Ok(())
    }),
    ("EnclaveSignature", |options, value| {
        options.sgx.signature = Some(path(value)?);
        Ok(())
    }),
    ("EnclaveSize", |options, value| {
        options.size = EnclaveSize::parse(value)?;
        Ok(())
    }),
    ("FamilyKeyDirectory", |options, value| {
        options.family_key_directory = Some(path(value)?);
        Ok(())
    }),
    ("Log", |options, value| {
        options.logs.push(log_target(value)?);
        Ok(())
    }),
    ("MetricsPort", |options, value| {
        options.metrics.set_port(value)
    }),
    ("MetricsPortPolicy", |options, value| {
        options.metrics.add_policy(value)
    }),
    ("OfflineMasterKey", |options, value| {
        options.has_offline_master = one_of(value, &[("0", false), ("1", true)])?;
        Ok(())
    }),
    ("OutboundBindAddress", |options, value| {
        add_source(&mut options.sources.any, value)
    }),
    ("OutboundBindAddressExit", |options, value| {
        add_source(&mut options.sources.exit, value)
    }),
    ("OutboundBindAddressOR", |options, value| {
        add_source(&mut options.sources.channel, value)
    }),
    ("PCCS", |options, value| {
        let rest = value
            .strip_prefix("https://")
            .or(value.strip_prefix("http://"));
        if rest.is_none_or(|rest| rest.is_empty() || rest.contains(char::is_whitespace)) {
            return Err("the value must be a URL, such as https://localhost:8081".to_owned());
        }
        options.sgx.pccs = Some(value.to_owned());
        Ok(())
    }),
    ("RecoveryPublicKey", |options, value| {
        options.recovery = Some(RecoveryPublicKey(in_hex(value)?));
        Ok(())
    }),
    ("ServerDNSResolvConfFile", |options, value| {
        options.name_servers = Some(NameServers::read(&path(value)?)?);
        Ok(())
    }),
    ("SigningKeyLifetime", |options, value| {
        let life = Duration::from_secs(node::seconds(value)?);
        if !(2..=3650).contains(&(life.as_secs() / 86_400)) {
            return Err("the value must be from 2 days to 3650 days".to_owned());
        }
        options.signing_key_life = Some(life);
        Ok(())
    }),
    ("TestingLoopbackOnly", |options, value| {
        options.stays_on_loopback = one_of(value, &[("0", false), ("1", true)])?;
        Ok(())
    }),
    ("TestingRecordLinks", |options, value| {
        options.recording = Some(path(value)?);
        Ok(())
    }),
    ("__OwningControllerProcess", |options, value| {
        let id = value
            .parse()
            .ok()
            .filter(|&id| id > 0)
            .and_then(Pid::from_raw);
        options.owner = Some(id.ok_or("the value must be a process id")?);
        Ok(())
    }),
    ("V3BandwidthsFile", |options, value| {
        options.bandwidths = Some(path(value)?);
        Ok(())
    }),
];

/// How the host takes the option with this canonical name, unless it is the enclave's.
pub(super) fn setter(name: &str) -> Option<Setter> {
    let found = HOST_OPTIONS.iter().find(|(known, _)| *known == name);
    found.map(|(_, setter)| *setter)
}

/// The usual spelling of an option's name.
pub(super) fn canonical_name(written: &str) -> Result<&'static str, String> {
    let names = || {
        let of_host = HOST_OPTIONS.iter().map(|(name, _)| *name);
        of_host.chain(node::option_names())
    };
    if let Some(name) = names().find(|name| name.eq_ignore_ascii_case(written)) {
        return Ok(name);
    }
    if written.contains(char::is_whitespace) {
        let written = shorten(written);
        return Err(format!(
            "{written:?} needs a plain space or tab after the option's name"
        ));
    }
    let written = shorten(written);
    let lower = written.to_lowercase();
    let distance = |name: &str| strsim::osa_distance(&name.to_lowercase(), &lower);
    let near = names()
        .min_by_key(|name| distance(name))
        .filter(|name| distance(name) <= name.len().div_ceil(5));
    Err(match near {
        Some(name) => format!("unknown option '{written}'; did you mean {name}?"),
        None => format!("unknown option '{written}'; `sealion --help` lists the options"),
    })
}

fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(n, _)| n.eq_ignore_ascii_case(value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{}' is not one of {}", shorten(value), names.join(", "))
    })
}

fn in_hex(value: &str) -> Result<[u8; 32], String> {
    hex::FromHex::from_hex(value).map_err(|_| "the value must be 64 hex digits".to_owned())
}

pub(super) fn path(value: &str) -> Result<PathBuf, String> {
    match value.strip_prefix("~/") {
        Some(rest) => env::home_dir()
            .map(|home| home.join(rest))
            .ok_or_else(|| "this user has no home folder; give a full path".to_owned()),
        None if value.is_empty() => Err("a path is needed".to_owned()),
        None => Ok(value.into()),
    }
}

fn add_source(sources: &mut Vec<IpAddr>, value: &str) -> Result<(), String> {
    let bare = value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let new: IpAddr = bare
        .unwrap_or(value)
        .parse()
        .map_err(|_| "the value must be an IPv4 or IPv6 address")?;
    if sources.iter().any(|old| old.is_ipv6() == new.is_ipv6()) {
        return Err("there can be only one address of each family".to_owned());
    }
    sources.push(new);
    Ok(())
}

fn log_target(value: &str) -> Result<LogTarget, String> {
    let (severity, rest) = first_word(value);
    let severities = SEVERITIES.map(|severity| (severity_name(severity), severity));
    let least: Severity = one_of(severity, &severities)?;
    let (kind, rest) = first_word(rest);
    let destination = match (kind.to_ascii_lowercase().as_str(), rest) {
        ("" | "stdout", "") => Destination::Stdout,
        ("stderr", "") => Destination::Stderr,
        ("file", file) => Destination::File(path(file)?),
        _ => return Err("after the severity comes stdout, stderr or `file PATH`".to_owned()),
    };
    Ok(LogTarget { least, destination })
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}
