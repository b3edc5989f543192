//! Where a configuration comes from, and reading its files with all that they include.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::torrc;
use crate::error::Error;

/// Of a torrc and all that it includes.
const MOST_BYTES: usize = 1 << 20;
const MOST_FILES: usize = 1000;
const DEEPEST: usize = 31;

/// Where a configuration comes from. Each source replaces the values of those before it, but a
/// name that starts with `+` adds to them, and one that starts with `/` only clears them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConfigSource {
    /// A file that is read first.
    pub defaults: Option<PathBuf>,
    /// The torrc, or `-` for standard input.
    pub torrc: Option<PathBuf>,
    /// Names and values, as on the command line.
    pub overrides: Vec<(String, String)>,
    /// Whether a torrc that is not there counts as an empty one.
    pub may_be_missing: bool,
    /// The value of `Log` if no source has one: by default `notice stdout`. An empty one logs nothing.
    pub default_log: Option<String>,
    /// Whether it is from a [`ConfigBuilder`](super::ConfigBuilder).
    pub(crate) is_programs: bool,
    /// Kept for reloads.
    input: Arc<OnceLock<Vec<u8>>>,
}

/// An option as it was written.
pub(crate) struct Line {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) origin: Origin,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    File(Arc<Path>, usize),
    CommandLine,
    Program,
    Controller,
}

/// The lines of one file, and of those that it includes.
#[derive(Default)]
pub(super) struct Reader {
    pub(super) lines: Vec<Line>,
    pub(super) has_includes: bool,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    files: usize,
    bytes: usize,
}

impl ConfigSource {
    /// This torrc alone.
    pub fn file(torrc: impl Into<PathBuf>) -> Self {
        Self {
            torrc: Some(torrc.into()),
            ..Self::default()
        }
    }

    /// The torrc, unless it is standard input.
    pub(crate) fn torrc_file(&self) -> Option<&Path> {
        self.torrc.as_deref().filter(|path| *path != Path::new("-"))
    }

    pub(super) fn read_defaults(&self) -> Result<Reader, Error> {
        let mut reader = Reader::default();
        self.defaults
            .iter()
            .try_for_each(|path| reader.file(path))?;
        Ok(reader)
    }

    pub(super) fn read_torrc(&self) -> Result<Reader, Error> {
        let mut reader = Reader::default();
        match self.torrc_file() {
            Some(path) if self.may_be_missing && !path.exists() => {}
            Some(path) => reader.file(path)?,
            None if self.torrc.is_some() => {
                let name = Path::new("standard input");
                let bytes = match self.input.get() {
                    Some(kept) => kept.clone(),
                    None => read_bounded(Ok(io::stdin()), name)?,
                };
                reader.text(name, self.input.get_or_init(|| bytes))?;
            }
            None => {}
        }
        Ok(reader)
    }
}

impl Reader {
    fn file(&mut self, path: &Path) -> Result<(), Error> {
        let bytes = read_bounded(File::open(path), path)?;
        self.open
            .push(fs::canonicalize(path).unwrap_or_else(|_| path.into()));
        self.text(path, &bytes)?;
        self.open.pop();
        Ok(())
    }

    fn text(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        self.bytes += bytes.len();
        if self.bytes > MOST_BYTES {
            let path = path.display();
            return Err(Error::new(format!(
                "{path} makes the torrc longer than 1 MiB, which is the limit with all that it includes."
            )));
        }
        let path: Arc<Path> = path.into();
        let at = |line| Origin::File(Arc::clone(&path), line);
        for entry in torrc::parse(bytes).map_err(|error| at(error.line).error(&error.cause))? {
            let (name, value, origin) = (entry.name, entry.value, at(entry.line));
            if name != "%include" {
                self.lines.push(Line {
                    name,
                    value,
                    origin,
                });
                continue;
            }
            self.has_includes = true;
            let blame = |cause: String| origin.error(&format!("%include: {cause}"));
            for included in self.expand(&value).map_err(blame)? {
                self.may_enter(&included).map_err(blame)?;
                self.file(&included)?;
            }
        }
        Ok(())
    }

    fn may_enter(&self, path: &Path) -> Result<(), String> {
        if fs::canonicalize(path).is_ok_and(|real| self.open.contains(&real)) {
            Err(format!("{} includes itself", path.display()))
        } else if self.open.len() > DEEPEST {
            Err(format!("files are nested more than {DEEPEST} deep"))
        } else {
            Ok(())
        }
    }

    /// As in C tor, a path is from the working folder, and a folder stands for the files in it.
    fn expand(&mut self, pattern: &str) -> Result<Vec<PathBuf>, String> {
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let mut matches = |pattern: &str| {
            let found = glob::glob_with(pattern, options).map_err(|error| error.msg.to_owned())?;
            let found = found.take(MOST_FILES + 1).collect::<Result<Vec<_>, _>>();
            let found = found.map_err(|error| error.to_string())?;
            self.files += found.len().max(1);
            match self.files {
                ..=MOST_FILES => Ok(found),
                _ => Err(format!("more than {MOST_FILES} files are included")),
            }
        };
        let named = match pattern.contains(['*', '?']) {
            // Only these two are wild, and two stars are no more than one.
            true => matches(&pattern.replace('[', "[[]").replace("**", "*"))?,
            false => vec![pattern.into()],
        };
        let mut files = Vec::new();
        for path in named {
            let kind = fs::metadata(&path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let escaped = glob::Pattern::escape(&path.to_string_lossy());
            if !kind.is_dir() && !kind.is_file() {
                return Err(format!("{} is neither a file nor a folder", path.display()));
            }
            let found = matches(&if kind.is_dir() {
                escaped + "/*"
            } else {
                escaped
            })?;
            files.extend(found.into_iter().filter(|path| path.is_file()));
        }
        Ok(files)
    }
}

fn read_bounded(file: io::Result<impl Read>, name: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| Error::file("read", name, &error))?;
    Ok(bytes)
}

impl Origin {
    pub(super) fn error(&self, cause: &str) -> Error {
        Error::new(format!("{self}: {cause}"))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, line) => write!(f, "{}, line {line}", path.display()),
            Self::CommandLine => f.write_str("command line"),
            Self::Program => f.write_str("configuration"),
            Self::Controller => f.write_str("controller"),
        }
    }
}
