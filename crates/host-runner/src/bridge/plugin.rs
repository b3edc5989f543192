//! Starts a transport's program, logs what it says, and starts it again if it ends.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::net::SocketAddr;
use std::path::{self, Path};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use host_link::Severity;

use super::options::{BridgeOptions, Plugin};
use super::ports;
use crate::config::options::first_word;
use crate::error::Error;
use crate::host::Host;

const LONGEST_LINE: u64 = 4096;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A line of its output.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Said<'a> {
    /// A transport, and where it listens.
    Listening(&'a str, SocketAddr),
    Other(Severity),
}

struct Keeper {
    plugin: Plugin,
    options: BridgeOptions,
    /// The ORPort and the ExtORPort.
    doors: [Option<SocketAddr>; 2],
    host: Arc<Host>,
}

/// It fails if the program cannot be started the first time.
pub(super) fn start(
    plugin: &Plugin,
    options: &BridgeOptions,
    doors: [Option<SocketAddr>; 2],
    host: &Arc<Host>,
) -> Result<(), Error> {
    let keeper = Keeper {
        plugin: plugin.clone(),
        options: options.clone(),
        doors,
        host: Arc::clone(host),
    };
    let first = keeper.spawn()?;
    let thread = thread::Builder::new()
        .name("transport".into())
        .spawn(move || keeper.keep(first));
    thread.map(drop).map_err(Error::no_thread)
}

impl Keeper {
    fn spawn(&self) -> Result<(Child, PipeReader), Error> {
        let (
            Plugin {
                transports,
                program,
                arguments,
            },
            root,
        ) = (&self.plugin, self.host.data.root());
        let mut addresses = Vec::new();
        for name in transports {
            let given = self
                .options
                .addresses
                .iter()
                .rfind(|(other, _)| other == name);
            let address = given.map_or_else(
                || ports::recall(root, name),
                |(_, address)| Ok(Some(*address)),
            )?;
            addresses.push(format!("{name}-{}", address.unwrap_or(([0; 4], 0).into())));
        }
        let settings = self
            .options
            .settings
            .iter()
            .filter(|(name, _)| transports.contains(name));
        let [orport, extended] = self
            .doors
            .map(|door| door.map(|address| address.to_string()).unwrap_or_default());
        let spawn = || -> io::Result<_> {
            let (output, writer) = io::pipe()?;
            let child = Command::new(program)
                .args(arguments)
                .env_remove("NOTIFY_SOCKET")
                .env("TOR_PT_MANAGED_TRANSPORT_VER", "1")
                // So it ends with this process, however that ends.
                .env("TOR_PT_EXIT_ON_STDIN_CLOSE", "1")
                .env(
                    "TOR_PT_STATE_LOCATION",
                    path::absolute(root.join("pt_state/"))?,
                )
                .env("TOR_PT_SERVER_TRANSPORTS", transports.join(","))
                .env("TOR_PT_SERVER_BINDADDR", addresses.join(","))
                .env(
                    "TOR_PT_SERVER_TRANSPORT_OPTIONS",
                    Vec::from_iter(settings.map(|(_, text)| &**text)).join(";"),
                )
                .env("TOR_PT_ORPORT", orport)
                .env("TOR_PT_EXTENDED_SERVER_PORT", extended)
                .env(
                    "TOR_PT_AUTH_COOKIE_FILE",
                    path::absolute(&self.options.cookie.0)?,
                )
                .stdin(Stdio::piped())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()?;
            Ok((child, output))
        };
        spawn().map_err(|error| {
            Error::file(
                "start the ServerTransportPlugin",
                Path::new(program),
                &error,
            )
        })
    }

    fn keep(self, first: (Child, PipeReader)) {
        let (mut started, mut pause) = (Ok::<_, Error>(first), FIRST_PAUSE);
        loop {
            let began = Instant::now();
            let cause = match started {
                Ok((mut child, output)) => {
                    self.listen_to(output);
                    let _ = child.kill();
                    let status = child
                        .wait()
                        .map_or_else(|error| error.to_string(), |status| status.to_string());
                    format!(
                        "The transport {} has ended ({status}).",
                        self.plugin.program
                    )
                }
                Err(error) => error.to_string(),
            };
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            self.host.log.write(
                Severity::Warn,
                format_args!("{cause} Starting it again in {} s.", pause.as_secs()),
            );
            thread::sleep(pause);
            (started, pause) = (self.spawn(), (2 * pause).min(LONGEST_PAUSE));
        }
    }

    fn listen_to(&self, output: PipeReader) {
        let (mut output, mut bytes, log) = (BufReader::new(output), Vec::new(), &self.host.log);
        while (&mut output)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut bytes)
            .is_ok_and(|len| len > 0)
        {
            let line = String::from_utf8_lossy(bytes.trim_ascii_end());
            match interpret(&line) {
                Said::Listening(name, address)
                    if self.plugin.transports.iter().any(|own| own == name) =>
                {
                    log.write(
                        Severity::Notice,
                        format_args!("Registered server transport '{name}' at '{address}'"),
                    );
                    if let Err(error) = ports::remember(self.host.data.root(), name, address) {
                        log.write(Severity::Warn, error);
                    }
                }
                Said::Listening(..) => {}
                Said::Other(severity) => log.write(
                    severity,
                    format_args!("The transport {} says: {line}", self.plugin.program),
                ),
            }
            bytes.clear();
        }
    }
}

pub(super) fn interpret(line: &str) -> Said<'_> {
    let (keyword, rest) = first_word(line);
    let (second, rest) = first_word(rest);
    Said::Other(
        match (keyword, second, first_word(rest).0.parse::<SocketAddr>()) {
            ("SMETHOD", name, Ok(address)) => return Said::Listening(name, address),
            ("SMETHOD" | "SMETHOD-ERROR" | "ENV-ERROR" | "VERSION-ERROR", ..) => Severity::Warn,
            ("LOG", "SEVERITY=error" | "SEVERITY=warning", _) => Severity::Warn,
            ("LOG", "SEVERITY=notice", _) => Severity::Notice,
            _ => Severity::Info,
        },
    )
}
