//! The log, in C tor's line format.

mod options;

use std::fmt::{self, Display, Write as _};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use host_link::{LogEvent, Severity};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

pub(crate) use self::options::{Destination, LogOptions};
use crate::embedded::Event;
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

/// Hears every message, whatever the targets take.
type Tap = Box<dyn Fn(Severity, &str) + Send + Sync>;

/// An embedder's.
pub(crate) type Listener = Box<dyn Fn(Event) + Send + Sync>;

pub(crate) struct Log {
    /// With a sink for each of their targets.
    state: Mutex<(LogOptions, Vec<Sink>)>,
    pub(crate) tap: OnceLock<Tap>,
    pub(crate) listener: OnceLock<Listener>,
}

enum Sink {
    Stdout,
    Stderr,
    Syslog(UnixDatagram, PathBuf),
    File(File),
}

impl Log {
    pub(crate) fn open(options: &LogOptions) -> Result<Self, Error> {
        Ok(Self {
            state: Mutex::new((options.clone(), sinks(options)?)),
            tap: OnceLock::new(),
            listener: OnceLock::new(),
        })
    }

    /// Opens the files anew, as a rotation needs. If one cannot be opened, nothing changes.
    pub(crate) fn reopen(&self, options: &LogOptions) -> Result<(), Error> {
        let sinks = sinks(options)?;
        *self.state() = (options.clone(), sinks);
        Ok(())
    }

    /// Adds every severity to every target, until the log is next opened.
    pub(crate) fn show_everything(&self) {
        for (ranges, _) in &mut self.state().0.targets {
            *ranges = vec![Severity::Debug..=Severity::Err];
        }
    }

    /// Whether errors go to standard output or standard error.
    pub(crate) fn has_console(&self) -> bool {
        self.state().0.targets.iter().any(|(ranges, destination)| {
            matches!(destination, Destination::Stdout | Destination::Stderr)
                && ranges.iter().any(|range| range.contains(&Severity::Err))
        })
    }

    pub(crate) fn event(&self, event: &LogEvent) {
        let mut text = event.to_string();
        if let Some(peer) = event.peer().filter(|_| self.state().0.is_safe) {
            text = text.replace(&peer.to_string(), "[scrubbed]");
        }
        self.write(event.severity(), text);
    }

    pub(crate) fn write(&self, severity: Severity, text: impl Display) {
        let text = text.to_string();
        self.tap
            .get()
            .into_iter()
            .for_each(|tap| tap(severity, &text));
        if let Some(listener) = self.listener.get() {
            Event::logged(severity, &text)
                .into_iter()
                .for_each(listener);
        }
        let (options, sinks) = &mut *self.state();
        for ((ranges, _), sink) in options.targets.iter().zip(sinks) {
            if !ranges.iter().any(|range| range.contains(&severity)) {
                continue;
            }
            let line = format_line(&now(options.granularity), severity, &text);
            // A full disk or a closed pipe is no reason to stop relaying.
            let _ = match sink {
                Sink::Stdout => io::stdout().write_all(line.as_bytes()),
                Sink::Stderr => io::stderr().write_all(line.as_bytes()),
                Sink::File(file) => file.write_all(line.as_bytes()),
                Sink::Syslog(socket, path) => {
                    // The facility is that of daemons.
                    let (priority, id) = (3 * 8 + 7 - severity as u8, std::process::id());
                    let line = format!(
                        "<{priority}>{}[{id}]: {}",
                        options.syslog_name,
                        Escaped(&text)
                    );
                    socket.send_to(line.as_bytes(), path).map(drop)
                }
            };
        }
    }

    fn state(&self) -> MutexGuard<'_, (LogOptions, Vec<Sink>)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn sinks(options: &LogOptions) -> Result<Vec<Sink>, Error> {
    let open = |(_, destination): &(_, Destination)| match destination {
        Destination::Stdout => Ok(Sink::Stdout),
        Destination::Stderr => Ok(Sink::Stderr),
        Destination::Syslog(path) => {
            // A stuck daemon loses lines, and holds up no cell.
            let socket = UnixDatagram::unbound()
                .and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
            Ok(Sink::Syslog(
                socket.map_err(|error| Error::file("log to", path, &error))?,
                path.clone(),
            ))
        }
        Destination::File(path) => {
            let file = OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o640)
                .open(path);
            let file = file.map_err(|error| Error::file("open the log file", path, &error))?;
            if options.truncates {
                // It may be a terminal or a pipe.
                let _ = file.set_len(0);
            }
            Ok(Sink::File(file))
        }
    };
    options.targets.iter().map(open).collect()
}

fn now(granularity: Duration) -> Zoned {
    let (time, step) = (Timestamp::now(), granularity.as_millis() as i64);
    let rounded = Timestamp::from_millisecond(time.as_millisecond() / step * step);
    rounded.unwrap_or(time).to_zoned(TimeZone::system())
}

pub(crate) fn line_now(severity: Severity, text: &str) -> String {
    format_line(&now(Duration::from_secs(1)), severity, &text)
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

    #[test]
    fn syslog_gets_one_datagram_for_each_message_with_no_peer_in_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let daemon = UnixDatagram::bind(&path).unwrap();
        let mut options = LogOptions::only(Destination::Syslog(path));
        let log = Log::open(&options).unwrap();
        let event = LogEvent::LinkFailed {
            peer: "192.0.2.1:9".parse().unwrap(),
            cause: "a\nb".into(),
        };
        let next = || {
            let mut buffer = [0; 200];
            let len = daemon.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..len]).replace(&std::process::id().to_string(), "PID")
        };
        log.event(&event);
        log.write(Severity::Warn, "first");
        assert_eq!(next(), "<28>Tor[PID]: first");
        log.show_everything();
        log.event(&event);
        assert_eq!(
            next(),
            "<30>Tor[PID]: Could not open a channel to the relay at [scrubbed]: a\\nb."
        );

        options.is_safe = false;
        log.reopen(&options).unwrap();
        log.show_everything();
        log.event(&event);
        assert!(next().contains("192.0.2.1:9"));
    }
}
