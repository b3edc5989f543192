//! The `sealion` binary as an operator meets it. Its only authority is a mute socket on loopback.

#![cfg(test)]

mod authority;
mod client;
mod configuration;
mod control;
mod doctor;
#[cfg(feature = "enclave")]
mod enclave;
mod keys;
mod running;
#[cfg(feature = "enclave")]
mod sealing;
mod service;
mod sources;
mod verify;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);

/// A folder with a valid torrc, to whose first line a test may add others.
struct Setup {
    folder: TempDir,
    authority: TcpListener,
}

impl Setup {
    fn new(first_lines: &str) -> Self {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let (folder, authority) = (TempDir::new().unwrap(), listen());
        let (dir, orport) = (
            authority.local_addr().unwrap(),
            listen().local_addr().unwrap(),
        );
        let (port, id) = (dir.port(), "1".repeat(40));
        let torrc = format!(
            "{first_lines}\nTestingTorNetwork 1\nDataDirectory data\nAddress 127.0.0.1\n\
             ORPort {orport}\nExitRelay 0\nDirAuthority a orport={port} v3ident={id} {dir} {id}\n"
        );
        fs::write(folder.path().join("torrc"), torrc).unwrap();
        Self { folder, authority }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sealion"));
        command
            .current_dir(self.folder.path())
            .args(arguments.split_whitespace())
            .stdin(Stdio::null());
        command
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn start(&self, arguments: &str) -> Running {
        Self::launch(self.command(arguments))
    }

    fn launch(mut command: Command) -> Running {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        let mut output = BufReader::new(reader).lines().map_while(Result::ok);
        thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        Running { child, lines }
    }

    fn succeeds(&self, arguments: &str) -> String {
        self.start(arguments).finish(0)
    }

    /// The line that `--list-fingerprint`, or a command like it, ends with.
    fn identity(&self, arguments: &str) -> String {
        let output = self.succeeds(&format!("-f torrc {arguments}"));
        output
            .lines()
            .find(|line| line.starts_with("Unnamed "))
            .unwrap()
            .to_owned()
    }

    fn key_files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.path("data/keys")).unwrap().flatten();
        entries
            .map(|entry| {
                (
                    entry.file_name().into_string().unwrap(),
                    fs::read(entry.path()).unwrap(),
                )
            })
            .collect()
    }

    /// It also checks that no key file has changed.
    fn refuses(&self, arguments: &str, expected: &str) {
        let before = self.key_files();
        self.fails(&format!("-f torrc {arguments}"), expected);
        assert!(self.key_files() == before, "{arguments}");
    }

    fn fails(&self, arguments: &str, expected: &str) {
        let output = self.start(arguments).finish(1);
        assert_eq!(output.matches(expected).count(), 1, "{output}");
    }
}

struct Running {
    child: Child,
    lines: Receiver<String>,
}

impl Running {
    fn line_with(&self, text: &str) -> String {
        let (mut seen, began) = (Vec::new(), Instant::now());
        while let Ok(line) = self
            .lines
            .recv_timeout(PATIENCE.saturating_sub(began.elapsed()))
        {
            if line.contains(text) {
                return line;
            }
            seen.push(line);
        }
        panic!("no {text:?} in {seen:#?}");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        let status = Command::new("sh").args(["-c", &kill]).status();
        assert!(status.unwrap().success());
    }

    /// The rest of the output.
    fn finish(mut self, status: i32) -> String {
        let mut output = String::new();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => output += &format!("{line}\n"),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("still running after {output}"),
            }
        }
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{output}");
        output
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
