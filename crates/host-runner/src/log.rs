//! The log, in C tor's line format.

use std::fmt::{self, Display, Write as _};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use host_link::Severity;
use jiff::Zoned;

use crate::error::Error;

pub(crate) const SEVERITIES: [Severity; 5] = [
    Severity::Debug,
    Severity::Info,
    Severity::Notice,
    Severity::Warn,
    Severity::Err,
];

pub(crate) fn severity_name(severity: Severity) -> &'static str {
    match severity {
        Severity::Debug => "debug",
        Severity::Info => "info",
        Severity::Notice => "notice",
        Severity::Warn => "warn",
        Severity::Err => "err",
    }
}

/// One `Log` line of the configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogTarget {
    pub(crate) least: Severity,
    pub(crate) destination: Destination,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}

pub(crate) struct Log {
    sinks: Vec<(Severity, Mutex<Box<dyn Write + Send>>)>,
    has_console: bool,
}

impl Log {
    pub(crate) fn open(targets: &[LogTarget]) -> Result<Self, Error> {
        let mut log = Self {
            sinks: Vec::new(),
            has_console: false,
        };
        for LogTarget { least, destination } in targets {
            log.has_console |= !matches!(destination, Destination::File(_));
            log.sinks.push((*least, Mutex::new(destination.open()?)));
        }
        Ok(log)
    }

    /// Whether errors go to standard output or standard error.
    pub(crate) fn has_console(&self) -> bool {
        self.has_console
    }

    pub(crate) fn write(&self, severity: Severity, text: impl Display) {
        let mut line = None;
        for (_, sink) in self.sinks.iter().filter(|(least, _)| severity >= *least) {
            let line = line.get_or_insert_with(|| format_line(&Zoned::now(), severity, &text));
            let mut sink = sink.lock().unwrap_or_else(PoisonError::into_inner);
            // A full disk or a closed pipe is no reason to stop relaying.
            let _ = sink.write_all(line.as_bytes());
        }
    }
}

impl Destination {
    fn open(&self) -> Result<Box<dyn Write + Send>, Error> {
        Ok(match self {
            Self::Stdout => Box::new(io::stdout()),
            Self::Stderr => Box::new(io::stderr()),
            Self::File(path) => Box::new(
                OpenOptions::new()
                    .append(true)
                    .create(true)
                    .mode(0o640)
                    .open(path)
                    .map_err(|error| Error::file("open the log file", path, &error))?,
            ),
        })
    }
}

fn format_line(time: &Zoned, severity: Severity, text: &dyn Display) -> String {
    format!(
        "{} [{}] {}\n",
        time.strftime("%b %d %H:%M:%S%.3f"),
        severity_name(severity),
        Escaped(&text.to_string())
    )
}

/// Shows text so that it can neither start a line nor steer a terminal.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            // Unicode's own line separators, and its overrides of the writing direction.
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                c.escape_default().fmt(f)
            } else {
                f.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_line_has_c_tors_format_and_cannot_be_broken() {
        let time = date(2026, 12, 5).at(9, 0, 7, 0);
        let time = time.to_zoned(TimeZone::UTC).unwrap();
        assert_eq!(
            format_line(&time, Severity::Warn, &"é\r\n\x1b[0m\u{2028}"),
            "Dec 05 09:00:07.000 [warn] é\\r\\n\\u{1b}[0m\\u{2028}\n"
        );
    }
}
