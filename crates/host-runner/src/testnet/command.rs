//! `sealion testnet`: a [`Network`] until a command ends or a signal comes.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::layout::Role;
use super::{Network, NetworkBuilder, Progress, TICK};
use crate::config::EnclaveMode;
use crate::error::Error;
use crate::launch::cannot_start;

const MOST_RELAYS: usize = 50;
/// How long the user's command has to end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// Set to the first signal that asks us to stop.
type Caught = Arc<OnceLock<Signal>>;

/// What the command line asks for.
#[derive(Debug)]
pub struct Plan {
    network: NetworkBuilder,
    command: Vec<OsString>,
}

impl Plan {
    /// `None` asks for the help. An error says what the mistake is.
    pub fn parse(mut arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>, String> {
        let (network, command) = (Network::builder(), Vec::new());
        let mut plan = Self { network, command };
        while let Some(argument) = arguments.next() {
            let argument = argument.to_string_lossy();
            let (flag, joined) = argument
                .split_once('=')
                .map_or((&*argument, None), |(flag, value)| {
                    (flag, Some(value.into()))
                });
            let value = || {
                joined
                    .or_else(|| arguments.next())
                    .ok_or(format!("{flag} needs a value"))
            };
            match &*flag.to_ascii_lowercase() {
                "-h" | "--help" => return Ok(None),
                "--relays" => {
                    let count = value()?.to_string_lossy().parse().ok().filter(|count| (1..=MOST_RELAYS).contains(count));
                    plan.network.exits = count.ok_or(format!("--relays needs a number from 1 to {MOST_RELAYS}"))?;
                }
                "--keep" => plan.network.folder = Some(value()?.into()),
                "--enclavemode" => {
                    let mode = EnclaveMode::parse(&value()?.to_string_lossy()).ok();
                    plan.network.mode = Some(mode.ok_or("--EnclaveMode needs hardware, emulated or none")?);
                }
                "--open-exits" if flag == argument => plan.network.has_open_exits = true,
                "--" => plan.command.extend(&mut arguments),
                _ => return Err("testnet takes only --relays, --keep, --EnclaveMode, --open-exits, and after -- a command".into()),
            }
        }
        Ok(Some(plan))
    }

    /// Runs the network until the command ends or a signal comes, and then removes it.
    pub fn run(&self) -> Result<ExitCode, Error> {
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let caught = Caught::default();
        let outcome = runtime
            .map_err(cannot_start)?
            .block_on(self.operate(&caught));
        match caught.get() {
            Some(signal) => Ok((128 + signal.as_raw() as u8).into()),
            None => outcome.map(Into::into),
        }
    }

    async fn operate(&self, caught: &Caught) -> Result<u8, Error> {
        for kind in [Signal::INT, Signal::TERM, Signal::HUP] {
            let mut stream = signal(SignalKind::from_raw(kind.as_raw())).map_err(cannot_start)?;
            let caught = Arc::clone(caught);
            tokio::spawn(async move { stream.recv().await.map(|()| *caught.get_or_init(|| kind)) });
        }
        self.say(match self.network.mode() {
            EnclaveMode::Hardware => "Running each node in an SGX enclave.",
            EnclaveMode::Emulated => {
                "Running each node in an emulated enclave, which protects nothing."
            }
            EnclaveMode::None => "Running with no enclaves, so nothing is attested.",
        });
        let began = Instant::now();
        let progress = |step: Option<&str>| {
            if let Some(step) = step {
                self.say(format_args!("[{:3} s] {step}", began.elapsed().as_secs()));
            }
            caught
                .get()
                .map_or(Ok(()), |_| Err(Error::new("Interrupted.")))
        };
        let network = self.network.start_with(&progress).await?;
        let outcome = self.attend(&network, caught, &progress).await;
        network.shutdown().await.and(outcome)
    }

    async fn attend(
        &self,
        network: &Network,
        caught: &Caught,
        progress: Progress<'_>,
    ) -> Result<u8, Error> {
        progress(Some("Ready.\n"))?;
        self.show(network);
        let (socks, page) = (network.socks, format!("http://{}/", network.page));
        self.say(format_args!(
            "\nTry:  curl --socks5-hostname {socks} --noproxy '' {page}"
        ));
        let Some((program, arguments)) = self.command.split_first() else {
            let root = network.layout.root.display();
            self.say(format_args!(
                "The torrcs and logs are in {root}. Ctrl-C stops the network."
            ));
            loop {
                network.pause("Ctrl-C", None, progress).await?;
            }
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("SEALION_SOCKS", socks.to_string())
            .env("SEALION_PAGE", page);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                eprintln!("sealion: {}", Error::file("run", program.as_ref(), &error));
                return Ok(if error.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                });
            }
        };
        while matches!(child.try_wait(), Ok(None)) {
            if let Err(error) = network.pause("the command", None, progress).await {
                end(child, caught.get().copied().unwrap_or(Signal::TERM)).await;
                return Err(error);
            }
        }
        // As a shell would give it.
        let status = child.wait().ok();
        let status =
            status.and_then(|status| status.code().or_else(|| Some(128 + status.signal()?)));
        Ok(status
            .and_then(|status| status.try_into().ok())
            .unwrap_or(1))
    }

    fn show(&self, network: &Network) {
        self.say("Node      Role       Address          Measurement");
        for (node, _) in &network.nodes {
            let (role, address) = match node.role {
                Role::Authority => ("authority", node.orport),
                Role::Relay => ("exit", node.orport),
                Role::Client => ("client", node.door),
            };
            let log = network.log(node);
            let measurement = log
                .split_once("measurement is ")
                .and_then(|(_, rest)| rest.get(..64));
            self.say(format_args!(
                "{:9} {role:10} {address:16} {}",
                node.name,
                measurement.unwrap_or("none")
            ));
        }
    }

    /// A command has standard output to itself.
    fn say(&self, text: impl Display) {
        let _ = match self.command.is_empty() {
            true => writeln!(io::stdout(), "{text}"),
            false => writeln!(io::stderr(), "{text}"),
        };
    }
}

async fn end(mut child: Child, signal: Signal) {
    let _ = kill_process(Pid::from_child(&child), signal);
    let began = Instant::now();
    while began.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
        tokio::time::sleep(TICK).await;
    }
    let _ = child.kill().and_then(|()| child.wait());
}
