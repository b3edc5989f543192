//! The configuration: a torrc and the command line, checked and split between host and enclave.

mod files;
mod options;
pub mod torrc;

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use host_link::Severity;

#[cfg(feature = "enclave")]
pub(crate) use self::options::SgxOptions;
pub(crate) use self::options::{EnclaveMode, EnclaveSize, HostOptions};
use crate::error::Error;
use crate::log::{Destination, LogTarget};

const LONGEST_TORRC: u64 = 1 << 20;
const DEFAULT_DATA_DIRECTORY: &str = "~/.sealion";

/// A relay's configuration, known to be valid.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub(crate) host: HostOptions,
    pub(crate) data_directory: PathBuf,
    /// The enclave's options, under their canonical names.
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) parsed: node::Settings,
    /// The host's options as they were written.
    host_lines: Vec<(&'static str, String)>,
    /// What it was loaded from.
    source: (Option<PathBuf>, Vec<(String, String)>),
}

/// One value of a known option.
struct Assignment<'a> {
    name: &'static str,
    value: String,
    origin: Origin<'a>,
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    File(&'a Path, usize),
    CommandLine,
}

impl Config {
    /// Reads `torrc`, if there is one. An option in `overrides`, which are names and values as on
    /// the command line, replaces all of the file's values of that option.
    pub fn load(torrc: Option<&Path>, overrides: &[(String, String)]) -> Result<Self, Error> {
        let source = (torrc.map(Path::to_owned), overrides.to_vec());
        Self::check(gather(torrc, overrides)?, source)
    }

    /// Reads the configuration again. It fails if a change needs a restart.
    pub(crate) fn reload(&self) -> Result<Self, Error> {
        let new = Self::load(self.source.0.as_deref(), &self.source.1)?;
        let mut lines = self.host_lines.iter().chain(&new.host_lines);
        let changed =
            lines.find(|line| !self.host_lines.contains(line) || !new.host_lines.contains(line));
        match changed
            .map(|(name, _)| *name)
            .or(self.parsed.needs_restart(&new.parsed))
        {
            Some(name) => Err(Error::new(format!("a change to {name} needs a restart"))),
            None => Ok(new),
        }
    }

    fn check(
        assignments: Vec<Assignment<'_>>,
        source: (Option<PathBuf>, Vec<(String, String)>),
    ) -> Result<Self, Error> {
        let torrc = source.0.as_deref();
        let (of_host, mut of_enclave): (Vec<_>, Vec<_>) = assignments
            .into_iter()
            .partition(|a| options::setter(a.name).is_some());
        let (mut host, data_directory) = HostOptions::read(&of_host)?;
        for page in of_enclave
            .iter_mut()
            .filter(|a| a.name == "DirPortFrontPage")
        {
            page.value = files::front_page(&page.value).map_err(|cause| page.error(&cause))?;
        }

        let pair = |a: &Assignment<'_>| (a.name.to_owned(), a.value.clone());
        let mut settings: Vec<_> = of_enclave.iter().map(pair).collect();
        if of_enclave.iter().any(|a| a.name == "FamilyId") {
            let folder = host.family_key_directory.take();
            let keys = files::family_keys(&folder.unwrap_or_else(|| data_directory.join("keys")))?;
            settings.extend(keys.into_iter().map(|key| (node::FAMILY_KEY.into(), key)));
        }
        if host.has_offline_master {
            let key = crate::keys::offline_signing_key(&data_directory)?;
            settings.push((node::SIGNING_KEY.into(), hex::encode(key)));
        }
        let is_authority = of_enclave
            .iter()
            .rfind(|a| a.name == "V3AuthoritativeDirectory")
            .is_some_and(|a| a.value == "1");
        let files = if is_authority {
            files::of_authority(&data_directory)?
        } else {
            Vec::new()
        };
        settings.extend(
            files
                .iter()
                .map(|(name, _, contents)| (name.to_string(), contents.clone())),
        );
        let parsed = node::Settings::parse(&settings).map_err(|error| {
            let name = error
                .index
                .and_then(|index| settings.get(index))
                .map(|(name, _)| name.as_str());
            let file = files
                .iter()
                .find(|file| Some(file.0) == name)
                .map(|(_, path, _)| &**path);
            match (
                error.index.and_then(|index| of_enclave.get(index)),
                file.or(torrc),
            ) {
                (Some(assignment), _) => assignment.error(&error.cause),
                (None, Some(path)) => Error::new(format!("{}: {}", path.display(), error.cause)),
                (None, None) => Error::new(format!("{} (name a torrc with -f)", error.cause)),
            }
        })?;
        let folder = |a: &Assignment<'_>| options::path(&a.value).map_err(|cause| a.error(&cause));
        let folders = of_enclave
            .iter()
            .filter(|a| a.name == "HiddenServiceDir")
            .map(folder);
        host.services = parsed.is_client().then(|| folders.collect()).transpose()?;
        if host.mode == EnclaveMode::None
            && parsed.trusts_only_itself()
            && let Some(option) = of_enclave
                .iter()
                .rfind(|a| ["EnableRemoteAttest", "AttestedRelaysOnly"].contains(&a.name))
        {
            return Err(option.error("with EnclaveMode none there is no image of its own to trust, so it needs TrustedMeasurement"));
        }
        let shows_quote = |a: &&Assignment<'_>| {
            a.name
                == if host.services.is_some() {
                    "RemoteAttestServer"
                } else {
                    "ClientSGXOnly"
                }
        };
        if host.mode == EnclaveMode::None
            && parsed.shows_quote()
            && let Some(option) = of_enclave.iter().rfind(shows_quote)
        {
            return Err(option.error("it needs a quote, and with EnclaveMode none there is none"));
        }
        if !parsed.testing_network()
            && let Some(option) = of_host.iter().find(|a| a.name.starts_with("Testing"))
        {
            return Err(option.error("it needs TestingTorNetwork 1"));
        }
        if host.mode == EnclaveMode::Emulated
            && !parsed.testing_network()
            && let Some(mode) = of_host.iter().rfind(|a| a.name == "EnclaveMode")
        {
            return Err(mode.error(
                "emulated protects nothing, so it needs TestingTorNetwork 1; \
                 for a real relay without SGX, use none",
            ));
        }

        if host.mode != EnclaveMode::Emulated
            && let Some(option) = of_host.iter().find(|a| a.name.starts_with("Emulated"))
        {
            return Err(option.error("it needs EnclaveMode emulated"));
        }

        Ok(Self {
            host,
            data_directory,
            settings,
            parsed,
            host_lines: of_host.into_iter().map(|a| (a.name, a.value)).collect(),
            source,
        })
    }

    pub(crate) fn log_targets(&self) -> &[LogTarget] {
        match &self.host.logs[..] {
            [] => &[LogTarget {
                least: Severity::Notice,
                destination: Destination::Stdout,
            }],
            given => given,
        }
    }
}

impl HostOptions {
    /// The host's options and the data folder, from a configuration that need not be a relay's.
    pub(crate) fn load(
        torrc: Option<&Path>,
        overrides: &[(String, String)],
    ) -> Result<(Self, PathBuf), Error> {
        Self::read(&gather(torrc, overrides)?)
    }

    fn read(assignments: &[Assignment<'_>]) -> Result<(Self, PathBuf), Error> {
        let mut host = Self::default();
        for assignment in assignments {
            if let Some(set) = options::setter(assignment.name) {
                set(&mut host, &assignment.value).map_err(|cause| assignment.error(&cause))?;
            }
        }
        let data_directory = match host.data_directory.take() {
            Some(path) => path,
            None => options::path(DEFAULT_DATA_DIRECTORY)
                .map_err(|cause| Error::new(format!("DataDirectory is not set, and {cause}")))?,
        };
        Ok((host, data_directory))
    }
}

/// The settings are left out, since they may hold a family's key.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}

impl<'a> Assignment<'a> {
    fn new(name: &str, value: String, origin: Origin<'a>) -> Result<Self, Error> {
        let name = options::canonical_name(name).map_err(|cause| origin.error(&cause))?;
        Ok(Self {
            name,
            value,
            origin,
        })
    }

    fn error(&self, cause: &str) -> Error {
        let cause = cause
            .strip_prefix(self.name)
            .map_or(cause.into(), |rest| format!("it{rest}"));
        self.origin.error(&format!("{}: {cause}", self.name))
    }
}

impl Origin<'_> {
    fn error(self, cause: &str) -> Error {
        Error::new(match self {
            Self::File(path, line) => format!("{}, line {line}: {cause}", path.display()),
            Self::CommandLine => format!("command line: {cause}"),
        })
    }
}

fn gather<'a>(
    torrc: Option<&'a Path>,
    overrides: &[(String, String)],
) -> Result<Vec<Assignment<'a>>, Error> {
    let mut assignments = torrc.map(read_torrc).transpose()?.unwrap_or_default();
    let overrides = overrides
        .iter()
        .map(|(name, value)| Assignment::new(name, value.clone(), Origin::CommandLine))
        .collect::<Result<Vec<_>, _>>()?;
    assignments.retain(|old| overrides.iter().all(|new| new.name != old.name));
    assignments.extend(overrides);
    Ok(assignments)
}

fn read_torrc(path: &Path) -> Result<Vec<Assignment<'_>>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_TORRC + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::file("read", path, &error))?;
    if bytes.len() as u64 > LONGEST_TORRC {
        let path = path.display();
        return Err(Error::new(format!(
            "{path} is longer than 1 MiB, which is the limit for a torrc."
        )));
    }
    torrc::parse(&bytes)
        .map_err(|error| Origin::File(path, error.line).error(&error.cause))?
        .into_iter()
        .map(|entry| Assignment::new(&entry.name, entry.value, Origin::File(path, entry.line)))
        .collect()
}

/// Keeps a message readable when it quotes a line of the wrong kind of file.
fn shorten(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}
