//! The `sealion` command.

#![forbid(unsafe_code)]

mod arguments;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use host_runner::{Config, Error};

use self::arguments::Command;

fn main() -> ExitCode {
    match Command::parse(env::args_os().skip(1)).map(execute) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) if error.was_printed() => {}
        Ok(Err(error)) => eprintln!("sealion: {error}"),
        Err(mistake) => eprintln!("sealion: {mistake}. See `sealion --help`."),
    }
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result<(), Error> {
    match command {
        Command::Help => print(include_str!("help.txt").trim_end()),
        Command::Version => print(concat!("Sealion version ", env!("CARGO_PKG_VERSION"), ".")),
        Command::Measure { size } => print(host_runner::measure(size.as_deref())?),
        Command::Relay(relay) => {
            let config = Config::load(relay.torrc.as_deref(), &relay.options)?;
            if relay.verify_only {
                print("Configuration was valid");
            } else {
                host_runner::run(config)?;
            }
        }
    }
    Ok(())
}

/// Unlike `println!`, this does not panic when piped into `head`.
fn print(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}
