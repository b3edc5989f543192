//! The `sealion` command.

#![forbid(unsafe_code)]

mod arguments;
mod manual;
mod tools;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use host_runner::keys::{self, Passphrase};
use host_runner::{Config, Error, Fingerprints, doctor, reference};

use self::arguments::{Command, Relay, Task};

fn main() -> ExitCode {
    match Command::parse(env::args_os().skip(1)).map(execute) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) if error.was_printed() => {}
        // A daemon's standard error is a pipe that nobody reads any more.
        Ok(Err(error)) => _ = writeln!(io::stderr(), "sealion: {error}"),
        Err(mistake) => eprintln!("sealion: {mistake}. See `sealion --help`."),
    }
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Help => print(format_args!(
            "{}\n`man sealion` has all options.",
            manual::HELP
        )),
        Command::Version => print(concat!("Sealion version ", env!("CARGO_PKG_VERSION"), ".")),
        Command::Tool(tool) => return tool.run(),
        Command::Testnet(plan) => return plan.run(),
        Command::Relay(relay) => return do_task(&relay),
    }
    Ok(ExitCode::SUCCESS)
}

fn do_task(relay: &Relay) -> Result<ExitCode, Error> {
    let (source, passphrase) = (&relay.source, &relay.unlock.passphrase);
    let config = || Config::load(source);
    match &relay.task {
        Task::Run => {
            let config = config()?;
            if !host_runner::detach(&config)? {
                host_runner::run(config)?;
            }
        }
        Task::VerifyConfig => {
            let remarks =
                Some(Config::verify(source)?.remarks()).filter(|_| source.default_log.is_none());
            print(remarks.unwrap_or_default() + "Configuration was valid");
        }
        Task::DumpConfig { is_full } => Config::verify(source)?
            .dump(*is_full)
            .lines()
            .for_each(print),
        Task::ListOptions => reference::names().into_iter().for_each(print),
        Task::HashPassword(password) => print(host_runner::hash_password(password.as_bytes())),
        Task::CheckUpgrade(measurements) => {
            host_runner::check_upgrade(source, measurements)?;
            print("No signature is missing for the new release.");
        }
        Task::Doctor => {
            let diagnosis = doctor::examine(source);
            print(&diagnosis);
            if !diagnosis.is_healthy() {
                return Ok(ExitCode::FAILURE);
            }
        }
        Task::ListFingerprint { .. }
            if host_runner::recover_services(&config()?, &relay.unlock)? => {}
        Task::ListFingerprint { is_ed25519 } => {
            let Fingerprints {
                nickname,
                rsa,
                ed25519,
                ..
            } = host_runner::fingerprints(&config()?, &relay.unlock)?;
            let groups: Vec<_> = rsa
                .as_bytes()
                .chunks(4)
                .map(String::from_utf8_lossy)
                .collect();
            print(format_args!(
                "{nickname} {}",
                if *is_ed25519 {
                    ed25519
                } else {
                    groups.join(" ")
                }
            ));
        }
        Task::Keygen => {
            // With --newpass, what is given is the new passphrase, and the old one is asked for.
            let (old, new) = if relay.changes_passphrase {
                (&Passphrase::Ask, Some(passphrase))
            } else {
                (passphrase, None)
            };
            let expires = keys::make_signing_key(source, old, new)?;
            print(format_args!(
                "Made a signing key, which is certified until {}.",
                date(expires)
            ));
        }
        Task::RequestCertificate => print(format_args!(
            "Take {} to where the identity key is, and run `sealion certify` on it.",
            keys::request_certificate(&config()?, &relay.unlock)?.display()
        )),
        Task::KeygenFamily(name) => print(format_args!(
            "# Generated {name}.secret_family_key\nFamilyId {}",
            keys::make_family_key(name)?
        )),
    }
    Ok(ExitCode::SUCCESS)
}

fn date(time: SystemTime) -> String {
    format!(
        "{:.0}",
        jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX)
    )
}

/// Unlike `println!`, this does not panic when piped into `head`.
fn print(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}
