//! `sealion-eval`, with which parties compute on each other's secrets in an SGX enclave. See
//! `docs/eval.md`.

#![forbid(unsafe_code)]

mod arguments;
mod circuits;
mod host;
mod party;
mod rehearsal;

use std::fmt::Display;
use std::process::ExitCode;

use clap::Parser;
use enclave_service::say;

use self::arguments::{Arguments, Task};

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { enclave_mode, task }: Arguments) -> anyhow::Result<()> {
    match task {
        Task::Run(it) => rehearsal::run(enclave_mode, &it)?,
        Task::Inspect { circuit } => circuits::inspect(&circuit)?,
        Task::Serve(it) => host::serve(enclave_mode, &it)?,
        Task::Keygen { file } => party::identity::keygen(&file)?,
        Task::Join(it) => party::join(enclave_mode, &it)?,
        Task::Seal(it) => party::seal(enclave_mode, &it)?,
        Task::Program(it) => circuits::program(&it)?,
        Task::Universal(it) => circuits::universal(&it)?,
        Task::Sign(it) => it.run(&host::image()?)?,
        Task::Measure => say(format_args!(
            "mrenclave {}\ntoolchain {}",
            host::image()?.mrenclave(),
            env!("SEALION_ENCLAVE_TOOLCHAIN")
        )),
    }
    Ok(())
}

fn log(text: impl Display) {
    enclave_service::log("sealion-eval", text);
}
