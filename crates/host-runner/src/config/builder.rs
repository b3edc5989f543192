//! A configuration that a program writes.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::{Config, ConfigSource, EnclaveMode, EnclaveSize};
use crate::error::Error;

/// Sets the options of a torrc, which `docs/options.md` lists. [`ConfigBuilder::build`] checks them.
///
/// ```
/// use host_runner::{Config, EnclaveMode};
///
/// let config = Config::builder()
///     .nickname("QuietHeron")
///     .or_port("192.0.2.1:9001".parse()?)
///     .enclave_mode(EnclaveMode::None)
///     .data_directory("/var/lib/heron")
///     .option("AccountingMax", "500 GBytes");
/// assert!(config.clone().build().is_ok());
///
/// let error = config.nickname("Quiet Heron").build().unwrap_err();
/// assert!(error.to_string().contains("Nickname"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConfigBuilder {
    options: Vec<(String, String)>,
    /// An option whose path is not Unicode.
    unwritable: Option<&'static str>,
}

impl ConfigBuilder {
    /// `Nickname`.
    pub fn nickname(self, nickname: &str) -> Self {
        self.option("Nickname", nickname)
    }

    /// `ContactInfo`.
    pub fn contact(self, contact: &str) -> Self {
        self.option("ContactInfo", contact)
    }

    /// `Address`: where others reach the relay, if that is not where it listens.
    pub fn address(self, address: IpAddr) -> Self {
        self.option("Address", address)
    }

    /// Adds an `ORPort`, which makes this a relay.
    pub fn or_port(self, address: SocketAddr) -> Self {
        self.add("ORPort", address)
    }

    /// Adds a `SocksPort`, which makes this a client.
    pub fn socks_port(self, address: SocketAddr) -> Self {
        self.add("SocksPort", address)
    }

    /// Makes it an exit with these rules, such as `accept *:443, reject *:*`.
    pub fn exit_policy(self, rules: &str) -> Self {
        self.option("ExitRelay", 1).option("ExitPolicy", rules)
    }

    /// `BandwidthRate` in bytes a second, and `BandwidthBurst` in bytes.
    pub fn bandwidth(self, rate: u64, burst: u64) -> Self {
        self.option("BandwidthRate", rate)
            .option("BandwidthBurst", burst)
    }

    /// `NumCPUs`.
    pub fn workers(self, workers: usize) -> Self {
        self.option("NumCPUs", workers)
    }

    /// Adds a `DirAuthority` line, in place of the public network's.
    pub fn authority(self, line: &str) -> Self {
        self.add("DirAuthority", line)
    }

    /// `EnclaveMode`, which is `hardware` by default.
    pub fn enclave_mode(self, mode: EnclaveMode) -> Self {
        self.option("EnclaveMode", format!("{mode:?}").to_lowercase())
    }

    /// `EnclaveSize`.
    pub fn enclave_size(self, size: EnclaveSize) -> Self {
        self.option("EnclaveSize", format!("{size:?}").to_lowercase())
    }

    /// `DataDirectory`.
    pub fn data_directory(self, path: impl AsRef<Path>) -> Self {
        self.path("DataDirectory", "", path.as_ref())
    }

    /// Gives any option this value alone, written as on the command line.
    pub fn option(mut self, name: &str, value: impl Display) -> Self {
        self.options
            .retain(|(old, _)| !old.eq_ignore_ascii_case(name));
        self.add(name, value)
    }

    /// Gives one more value to an option that can have several.
    #[allow(clippy::should_implement_trait, reason = "it is no sum")]
    pub fn add(mut self, name: &str, value: impl Display) -> Self {
        self.options.push((name.into(), value.to_string()));
        self
    }

    pub(crate) fn path(mut self, name: &'static str, before: &str, path: &Path) -> Self {
        if path.to_str().is_none() {
            self.unwritable = Some(name);
        }
        self.option(name, format_args!("{before}{}", path.display()))
    }

    /// Checks the options, and reads the files that they name.
    pub fn build(self) -> Result<Config, Error> {
        if let Some(name) = self.unwritable {
            return Err(Error::new(format!("{name}: the path is not Unicode")));
        }
        let mut source = ConfigSource::default();
        (source.overrides, source.default_log) = (self.options, Some(String::new()));
        source.is_programs = true;
        Config::load(&source)
    }
}
