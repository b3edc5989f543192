//! The `sealion` command.

#![forbid(unsafe_code)]

mod arguments;
mod tools;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use host_runner::keys::{self, Passphrase};
use host_runner::{Config, Error, Fingerprints};

use self::arguments::{Command, Relay, Task};

fn main() -> ExitCode {
    match Command::parse(env::args_os().skip(1)).map(execute) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) if error.was_printed() => {}
        Ok(Err(error)) => eprintln!("sealion: {error}"),
        Err(mistake) => eprintln!("sealion: {mistake}. See `sealion --help`."),
    }
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Help => print(include_str!("help.txt").trim_end()),
        Command::Version => print(concat!("Sealion version ", env!("CARGO_PKG_VERSION"), ".")),
        Command::Tool(tool) => return tool.run(),
        Command::Testnet(plan) => return plan.run(),
        Command::Relay(relay) => do_task(&relay)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn do_task(relay: &Relay) -> Result<(), Error> {
    let (torrc, passphrase) = (relay.torrc.as_deref(), &relay.unlock.passphrase);
    let config = || Config::load(torrc, &relay.options);
    match &relay.task {
        Task::Run => host_runner::run(config()?)?,
        Task::VerifyConfig => config().map(|_| print("Configuration was valid"))?,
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
            let expires = keys::make_signing_key(torrc, &relay.options, old, new)?;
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
    Ok(())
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
