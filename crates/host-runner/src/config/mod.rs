//! The configuration: a torrc and the command line, checked and split between host and enclave.

mod options;
pub mod torrc;

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use host_link::Severity;

use self::options::HostOptions;
pub(crate) use self::options::{EnclaveMode, EnclaveSize};
use crate::error::Error;
use crate::log::{Destination, LogTarget};

const LONGEST_TORRC: u64 = 1 << 20;
const DEFAULT_DATA_DIRECTORY: &str = "~/.sealion";

/// A relay's configuration, known to be valid.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub(crate) host: HostOptions,
    pub(crate) data_directory: PathBuf,
    pub(crate) listen_addresses: Vec<SocketAddr>,
    /// The enclave's options, under their canonical names.
    pub(crate) settings: Vec<(String, String)>,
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
        let mut assignments = torrc.map(read_torrc).transpose()?.unwrap_or_default();
        let overrides = overrides
            .iter()
            .map(|(name, value)| Assignment::new(name, value.clone(), Origin::CommandLine))
            .collect::<Result<Vec<_>, _>>()?;
        assignments.retain(|old| overrides.iter().all(|new| new.name != old.name));
        assignments.extend(overrides);
        Self::check(&assignments, torrc)
    }

    fn check(assignments: &[Assignment<'_>], torrc: Option<&Path>) -> Result<Self, Error> {
        let mut host = HostOptions::default();
        let mut of_enclave = Vec::new();
        for assignment in assignments {
            match options::setter(assignment.name) {
                Some(set) => set(&mut host, &assignment.value).map_err(|e| assignment.error(&e))?,
                None => of_enclave.push(assignment),
            }
        }

        let pair = |a: &&Assignment<'_>| (a.name.to_owned(), a.value.clone());
        let settings: Vec<_> = of_enclave.iter().map(pair).collect();
        let parsed = node::Settings::parse(&settings).map_err(|error| {
            match (error.index.and_then(|index| of_enclave.get(index)), torrc) {
                (Some(assignment), _) => assignment.error(&error.cause),
                (None, Some(path)) => Error::new(format!("{}: {}", path.display(), error.cause)),
                (None, None) => Error::new(format!("{} (name a torrc with -f)", error.cause)),
            }
        })?;
        if host.mode == EnclaveMode::Emulated
            && !parsed.testing_network()
            && let Some(mode) = assignments.iter().rfind(|a| a.name == "EnclaveMode")
        {
            return Err(mode.error(
                "emulated protects nothing, so it needs TestingTorNetwork 1; \
                 for a real relay without SGX, use none",
            ));
        }

        let data_directory = match host.data_directory.take() {
            Some(path) => path,
            None => options::path(DEFAULT_DATA_DIRECTORY)
                .map_err(|cause| Error::new(format!("DataDirectory is not set, and {cause}")))?,
        };
        Ok(Self {
            host,
            data_directory,
            listen_addresses: parsed.listen_addresses().to_vec(),
            settings,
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
