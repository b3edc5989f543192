//! `sealion testnet`: a whole private network on loopback, each node a process of this program.

mod layout;
mod page;
mod processes;

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use self::layout::{Layout, Node, Role};
use self::processes::{Processes, Stop};
use crate::error::Error;

const MOST_RELAYS: usize = 50;

/// What the command line asks for.
#[derive(Debug)]
pub struct Plan {
    relays: usize,
    keep: Option<PathBuf>,
    mode: Option<String>,
    has_open_exits: bool,
    command: Vec<OsString>,
}

impl Plan {
    /// `None` asks for the help. An error says what the mistake is.
    pub fn parse(mut arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>, String> {
        let mut plan = Self {
            relays: 5,
            keep: None,
            mode: None,
            has_open_exits: false,
            command: Vec::new(),
        };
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
                    plan.relays = count.ok_or(format!("--relays needs a number from 1 to {MOST_RELAYS}"))?;
                }
                "--keep" => plan.keep = Some(value()?.into()),
                "--enclavemode" => {
                    let mode = value()?.into_string().ok().filter(|mode| ["hardware", "emulated", "none"].contains(&&**mode));
                    plan.mode = Some(mode.ok_or("--EnclaveMode needs hardware, emulated or none")?);
                }
                "--open-exits" if flag == argument => plan.has_open_exits = true,
                "--" => plan.command.extend(&mut arguments),
                _ => return Err("testnet takes only --relays, --keep, --EnclaveMode, --open-exits, and after -- a command".into()),
            }
        }
        Ok(Some(plan))
    }

    /// Runs the network until the command ends or a signal comes, and then removes it.
    pub fn run(&self) -> Result<ExitCode, Error> {
        let signal = processes::catch_signals()?;
        // Declared before the processes, so that it is removed after they have ended.
        let scratch = self.keep.is_none().then(|| {
            tempfile::Builder::new()
                .prefix("sealion-testnet-")
                .tempdir()
        });
        let scratch = scratch
            .transpose()
            .map_err(|error| Error::file("make a folder in", &std::env::temp_dir(), &error))?;
        let root = match &scratch {
            Some(scratch) => scratch.path().into(),
            None => empty_folder(self.keep.as_deref().unwrap_or(Path::new("")))?,
        };
        let mut processes = Processes::new(signal)?;
        match self.operate(&root, &mut processes) {
            Ok(status) | Err(Stop::Signal(status)) => Ok(status.into()),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn operate(&self, root: &Path, processes: &mut Processes) -> Result<u8, Stop> {
        let (began, mode) = (
            Instant::now(),
            self.mode
                .as_deref()
                .unwrap_or_else(|| crate::enclave::best_mode()),
        );
        let step =
            |text: &str| self.say(format_args!("[{:3} s] {text}", began.elapsed().as_secs()));
        self.say(match mode {
            "hardware" => "Running each node in an SGX enclave.",
            "emulated" => "Running each node in an emulated enclave, which protects nothing.",
            _ => "Running with no enclaves, so nothing is attested.",
        });
        step("Making the authorities' keys.");
        let (layout, page) = (Layout::start(root, mode, self, processes)?, page::serve()?);
        step(&format!(
            "Started 3 authorities, {} relays and a client. Waiting for their vote.",
            self.relays
        ));
        let patience = Duration::from_secs(150 + 5 * self.relays as u64);
        let (first, client) = (&layout.nodes[0], &layout.nodes[layout.nodes.len() - 1]);
        processes.await_that("a consensus with every relay", patience, || {
            page::count_relays(first.door) == Some(layout.nodes.len() - 1)
        })?;
        step("The consensus lists them all. Waiting for the client.");
        processes.await_that("a page through the client", patience, || {
            client.log().contains("Bootstrapped 100%") && page::comes_through(client.door, page)
        })?;
        step("Ready.\n");
        self.show(&layout.nodes);
        self.say(format_args!(
            "\nTry:  curl --socks5-hostname {} --noproxy '' http://{page}/",
            client.door
        ));
        let Some((program, arguments)) = self.command.split_first() else {
            self.say(format_args!(
                "The torrcs and logs are in {}. Ctrl-C stops the network.",
                root.display()
            ));
            return processes
                .await_that("Ctrl-C", Duration::MAX, || false)
                .map(|()| 0);
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("SEALION_SOCKS", client.door.to_string())
            .env("SEALION_PAGE", format!("http://{page}/"));
        processes.run_command(&mut command)
    }

    fn show(&self, nodes: &[Node]) {
        self.say("Node      Role       Address          Measurement");
        for node in nodes {
            let (role, address) = match node.role {
                Role::Authority => ("authority", node.orport),
                Role::Relay => ("exit", node.orport),
                Role::Client => ("client", node.door),
            };
            let log = node.log();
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

fn empty_folder(path: &Path) -> Result<PathBuf, Error> {
    let made = fs::create_dir_all(path)
        .and_then(|()| Ok((fs::read_dir(path)?.count(), path.canonicalize()?)));
    match made.map_err(|error| Error::file("make", path, &error))? {
        (0, whole) => Ok(whole),
        _ => Err(Error::new(format!(
            "{} is not empty, and was left alone. --keep needs a new folder.",
            path.display()
        ))),
    }
}
