//! Runs a program with our library, and keeps a daemon going for as long as it or its children do.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::arguments::{EnclaveOptions, Exec};
use crate::folder::{Folder, PRIVATE_DAEMON};
use crate::log;

/// Those by which the three servers are stopped, reloaded and told to reopen their logs.
/// SIGWINCH stops two of them as well, and so is left out: a terminal sends it when it is resized.
const FORWARDED: [Signal; 6] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
];
const START_LIMIT: Duration = Duration::from_secs(120);
const RESTART_DELAY: Duration = Duration::from_secs(1);

pub(crate) async fn exec(options: &EnclaveOptions, task: &Exec) -> Result<ExitCode> {
    let folder = &task.place.dir;
    folder.require_sites()?;
    let mut program = Command::new(&task.program[0]);
    program
        .args(&task.program[1..])
        .env("LD_LIBRARY_PATH", library_path(folder)?);
    let cannot_run = || format!("cannot run {}", task.program[0].display());
    match folder.connect() {
        Err(error) if error.kind() != ErrorKind::PermissionDenied => {}
        _ => {
            // That is no harm to a command such as `nginx -s reload`.
            if folder.has_private_daemon() {
                log(PRIVATE_DAEMON);
            }
            return Err(program.exec()).with_context(cannot_run);
        }
    }

    // A server that goes into the background stays our descendant, and so may use the daemon.
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut daemon = Some(first_daemon(options, folder).await?);
    let mut signals = signals()?;
    let first = program
        .spawn()
        .with_context(cannot_run)
        .map(|child| Pid::from_child(&child));
    let (mut running, mut code) = (first.as_ref().ok().copied(), 0);
    loop {
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG) {
            if daemon.take_if(|daemon| *daemon == child).is_some() {
                log("the daemon has died, and is started again in a second");
            } else if running.take_if(|program| *program == child).is_some() {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                code = status.exit_status().or(by_signal).unwrap_or(1);
            }
        }
        let servers = running.map_or_else(|| children(daemon), |program| vec![program]);
        if servers.is_empty() {
            break;
        }
        tokio::select! {
            Some(received) = signals.recv() => if received != Signal::CHILD {
                servers.into_iter().for_each(|server| _ = process::kill_process(server, received));
            },
            // Someone may have started another in the meantime.
            () = sleep(RESTART_DELAY), if daemon.is_none() => if folder.connect().is_err() {
                daemon = spawn_daemon(options, folder).map_err(|error| log(format_args!("{error:#}"))).ok();
            },
        }
    }
    if let Some(daemon) = daemon {
        process::kill_process(daemon, Signal::TERM)?;
        process::waitpid(Some(daemon), WaitOptions::empty())?;
    }
    first.map(|_| ExitCode::from(code as u8))
}

fn library_path(folder: &Folder) -> Result<std::ffi::OsString> {
    let mut path = folder.install_library()?.into_os_string();
    let is_plain = !path.to_string_lossy().contains([':', ';', '$']);
    ensure!(
        is_plain,
        "the loader cannot take a folder whose path has a colon, a semicolon or a $"
    );
    if let Some(others) = std::env::var_os("LD_LIBRARY_PATH").filter(|others| !others.is_empty()) {
        path.extend([":".into(), others]);
    }
    Ok(path)
}

fn spawn_daemon(options: &EnclaveOptions, folder: &Folder) -> Result<Pid> {
    let mode = options
        .enclave_mode
        .to_possible_value()
        .context("bug: a mode has no name")?;
    // This is the running program, even if an upgrade has replaced its file.
    let mut daemon = Command::new("/proc/self/exe");
    daemon
        .arg0("sealion-tls")
        .args(["serve", "--enclave-mode", mode.get_name()]);
    daemon.args(["--enclave-size", &options.enclave_size.to_string()]);
    daemon
        .args(["--supervisor", &std::process::id().to_string(), "--dir"])
        .arg(&folder.0);
    // In a group of its own, it outlasts the Ctrl-C that begins a server's shutdown.
    let child = daemon.process_group(0).stdin(Stdio::null()).spawn();
    Ok(Pid::from_child(&child.context("cannot start the daemon")?))
}

async fn first_daemon(options: &EnclaveOptions, folder: &Folder) -> Result<Pid> {
    let (daemon, start) = (spawn_daemon(options, folder)?, Instant::now());
    while folder.connect().is_err() {
        if process::waitpid(Some(daemon), WaitOptions::NOHANG)?.is_some()
            || start.elapsed() > START_LIMIT
        {
            bail!("the daemon has not started");
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(daemon)
}

fn signals() -> Result<mpsc::Receiver<Signal>> {
    let (sender, receiver) = mpsc::channel(16);
    for kind in FORWARDED.into_iter().chain([Signal::CHILD]) {
        let (mut stream, sender) = (signal(SignalKind::from_raw(kind.as_raw()))?, sender.clone());
        tokio::spawn(async move {
            while stream.recv().await.is_some() && sender.send(kind).await.is_ok() {}
        });
    }
    Ok(receiver)
}

/// The processes that have been left to us.
fn children(daemon: Option<Pid>) -> Vec<Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let ours = all.filter(|&process| crate::daemon::parent(process) == Some(std::process::id()));
    let ours = ours.filter_map(|process| Pid::from_raw(process.try_into().ok()?));
    ours.filter(|&child| Some(child) != daemon).collect()
}
