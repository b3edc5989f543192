//! A test network's processes. All that are left end when this is dropped.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::Error;

const TICK: Duration = Duration::from_millis(100);
const KEY_PATIENCE: Duration = Duration::from_secs(300);
/// How long the user's command has to end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// Why the network ends early.
pub(super) enum Stop {
    /// With the exit status that a shell would give.
    Signal(u8),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Set to the first signal that asks us to stop.
pub(super) type Caught = Arc<OnceLock<Signal>>;

pub(super) struct Processes {
    program: PathBuf,
    caught: Caught,
    /// Each with its log. A node may not end by itself, and a job has to.
    nodes: Vec<(Child, PathBuf)>,
    jobs: Vec<(Child, PathBuf)>,
}

pub(super) fn catch_signals() -> Result<Caught, Error> {
    let catch = || -> io::Result<_> {
        let (runtime, caught) = (
            tokio::runtime::Builder::new_current_thread()
                .enable_io()
                .build()?,
            Caught::default(),
        );
        for kind in [Signal::INT, Signal::TERM, Signal::HUP] {
            let (_entered, caught) = (runtime.enter(), caught.clone());
            let mut stream = signal(SignalKind::from_raw(kind.as_raw()))?;
            runtime
                .spawn(async move { stream.recv().await.map(|()| *caught.get_or_init(|| kind)) });
        }
        thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(caught)
    };
    catch().map_err(|error| Error::new(format!("Cannot catch signals: {error}.")))
}

impl Processes {
    pub(super) fn new(caught: Caught) -> Result<Self, Error> {
        let program = std::env::current_exe()
            .map_err(|error| Error::new(format!("Cannot find this program: {error}.")))?;
        Ok(Self {
            program,
            caught,
            nodes: Vec::new(),
            jobs: Vec::new(),
        })
    }

    /// Starts the node in `folder`. It ends with this process, even if that is killed.
    pub(super) fn start(&mut self, folder: &Path) -> Result<(), Error> {
        let words = format!(
            "-f torrc --__OwningControllerProcess {}",
            std::process::id()
        );
        let node = self.spawn(folder, &words, true)?;
        self.nodes.push(node);
        Ok(())
    }

    /// Runs commands of this program side by side, each in its folder, and gives what they print.
    pub(super) fn run_all(&mut self, jobs: &[(&Path, String)]) -> Result<Vec<String>, Stop> {
        for (folder, words) in jobs {
            let job = self.spawn(folder, words, false)?;
            self.jobs.push(job);
        }
        let began = Instant::now();
        while self
            .jobs
            .iter_mut()
            .any(|(job, _)| matches!(job.try_wait(), Ok(None)))
        {
            self.tick("the keys", began, KEY_PATIENCE)?;
        }
        let output = |(mut job, log): (Child, PathBuf)| {
            let mut text = String::new();
            let is_read = job
                .stdout
                .take()
                .is_some_and(|mut out| out.read_to_string(&mut text).is_ok());
            (is_read && job.wait().is_ok_and(|status| status.success()))
                .then_some(text)
                .ok_or_else(|| failed(&log).into())
        };
        self.jobs.drain(..).map(output).collect()
    }

    pub(super) fn await_that(
        &mut self,
        what: &str,
        patience: Duration,
        mut holds: impl FnMut() -> bool,
    ) -> Result<(), Stop> {
        let began = Instant::now();
        while !holds() {
            self.tick(what, began, patience)?;
        }
        Ok(())
    }

    /// Gives the command's exit status, as a shell would.
    pub(super) fn run_command(&mut self, command: &mut Command) -> Result<u8, Stop> {
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                eprintln!(
                    "sealion: {}",
                    Error::file("run", command.get_program().as_ref(), &error)
                );
                return Ok(if error.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                });
            }
        };
        let outcome = self.await_that("the command", Duration::MAX, || {
            !matches!(child.try_wait(), Ok(None))
        });
        if outcome.is_err() {
            let _ = kill_process(
                Pid::from_child(&child),
                self.caught.get().copied().unwrap_or(Signal::TERM),
            );
            let began = Instant::now();
            while began.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
                thread::sleep(TICK);
            }
            let _ = child.kill();
        }
        let status = child
            .wait()
            .ok()
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        outcome.map(|()| {
            status
                .and_then(|status| status.try_into().ok())
                .unwrap_or(1)
        })
    }

    fn tick(&mut self, what: &str, began: Instant, patience: Duration) -> Result<(), Stop> {
        if let Some(signal) = self.caught.get() {
            return Err(Stop::Signal(128 + signal.as_raw() as u8));
        }
        for (node, log) in &mut self.nodes {
            if !matches!(node.try_wait(), Ok(None)) {
                return Err(failed(log).into());
            }
        }
        if began.elapsed() > patience {
            let warning = self
                .nodes
                .iter()
                .rev()
                .find_map(|(_, log)| last_line(log, "[warn]"));
            let text = format!(
                "Gave up waiting for {what}. A warning: {} With --keep DIR, all logs are kept.",
                warning.unwrap_or_default()
            );
            return Err(Error::new(text).into());
        }
        thread::sleep(TICK);
        Ok(())
    }

    /// The words are parted by tabs if there are any. It has a process group of its own, so that
    /// Ctrl-C leaves the network up until the user's command has ended.
    fn spawn(&self, folder: &Path, words: &str, is_node: bool) -> Result<(Child, PathBuf), Error> {
        let path = folder.join(if is_node { "log" } else { "keys.log" });
        let spawn = || {
            let log = File::options().append(true).create(true).open(&path)?;
            Command::new(&self.program)
                .args(words.split(if words.contains('\t') { '\t' } else { ' ' }))
                .current_dir(folder)
                .process_group(0)
                .stdin(Stdio::null())
                .stdout(if is_node {
                    log.try_clone()?.into()
                } else {
                    Stdio::piped()
                })
                .stderr(log)
                .spawn()
        };
        Ok((
            spawn().map_err(|error| Error::file("start a node in", folder, &error))?,
            path,
        ))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        for (child, _) in self.nodes.iter_mut().chain(&mut self.jobs) {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn failed(log: &Path) -> Error {
    let name = log.parent().and_then(Path::file_name).unwrap_or_default();
    Error::new(format!(
        "{} has stopped: {}",
        name.display(),
        last_line(log, "").unwrap_or_default()
    ))
}

fn last_line(log: &Path, with: &str) -> Option<String> {
    fs::read_to_string(log)
        .ok()?
        .lines()
        .rfind(|line| line.contains(with))
        .map(Into::into)
}
