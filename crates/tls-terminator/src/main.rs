//! `sealion-tls`, with which unmodified web servers end TLS in an SGX enclave. See `docs/tls.md`.

#![forbid(unsafe_code)]

mod arguments;
mod certificate;
mod daemon;
mod enclave;
mod exec;
mod folder;
mod keygen;
mod proxy;
mod stand_in;
mod verify;

use std::fmt::Display;
use std::process::ExitCode;

use clap::Parser;
use enclave_service::say;

use self::arguments::{Arguments, Task};

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        log(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(Arguments { enclave, task }: Arguments) -> anyhow::Result<ExitCode> {
    match task {
        Task::Keygen(it) => keygen::keygen(&enclave, &it)?,
        Task::Renew(it) => keygen::renew(&enclave, &it.dir)?,
        Task::Serve(it) => daemon::serve(&enclave, &it)?,
        Task::Exec(it) => return runtime()?.block_on(exec::exec(&enclave, &it)),
        Task::Proxy(it) => runtime()?.block_on(proxy::proxy(&enclave, &it))?,
        Task::Verify(it) => return verify::verify(&enclave, &it),
        Task::Sign(it) => it.run(&enclave::image(enclave.enclave_size)?)?,
        Task::Measure => say(format_args!(
            "mrenclave {}\ntoolchain {}",
            enclave::image(enclave.enclave_size)?.mrenclave(),
            env!("SEALION_ENCLAVE_TOOLCHAIN")
        )),
    }
    Ok(ExitCode::SUCCESS)
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

fn log(text: impl Display) {
    enclave_service::log("sealion-tls", text);
}
