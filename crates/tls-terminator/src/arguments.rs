//! The command line. The comments here are its help.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use enclave_loader::EnclaveSize;
use enclave_service::signer::Sign;
use enclave_service::{Mode, Trust};

use crate::folder::Folder;

/// Keeps a web server's TLS keys in an SGX enclave.
#[derive(Parser)]
#[command(name = "sealion-tls", version)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) enclave: EnclaveOptions,
    #[command(subcommand)]
    pub(crate) task: Task,
}

#[derive(Args, Clone)]
pub(crate) struct EnclaveOptions {
    /// What runs the enclave. The emulator protects nothing.
    #[arg(long, global = true, value_name = "MODE", default_value = "hardware")]
    pub(crate) enclave_mode: Mode,
    /// The enclave's heap: small (256 MiB), medium (1 GiB) or large (4 GiB).
    #[arg(long, global = true, value_name = "SIZE", default_value = "small")]
    pub(crate) enclave_size: EnclaveSize,
}

#[derive(Subcommand)]
pub(crate) enum Task {
    /// Makes a key in the enclave, with a certificate and a signing request.
    Keygen(Keygen),
    /// Makes the self-signed certificates again, as after an upgrade.
    Renew(Place),
    /// Runs the enclave's daemon.
    Serve(Serve),
    /// Runs a program with our libssl, and a daemon if there is none.
    Exec(Exec),
    /// Ends TLS, and forwards plain bytes.
    Proxy(Proxy),
    /// Checks a site's quote against its certificate.
    Verify(Verify),
    /// Signs the enclave, on a machine that keeps the enclave-signer key.
    Sign(Sign),
    /// Prints the enclave's measurement.
    Measure,
}

#[derive(Args)]
pub(crate) struct Place {
    /// The folder of the keys.
    #[arg(long, value_parser = Folder::parse)]
    pub(crate) dir: Folder,
}

#[derive(Args)]
pub(crate) struct Keygen {
    #[command(flatten)]
    pub(crate) place: Place,
    /// A host name or address for the certificate. It may be given again.
    #[arg(long, value_name = "HOST", required = true, value_parser = host)]
    pub(crate) name: Vec<String>,
    /// Takes this unencrypted key in PEM, and marks it as imported.
    #[arg(long, value_name = "FILE")]
    pub(crate) import: Option<PathBuf>,
    /// The subfolder for its files. By default the first key has none, and others their name.
    #[arg(long, value_parser = label)]
    pub(crate) label: Option<String>,
}

#[derive(Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    pub(crate) place: Place,
    /// A user who may use the keys, besides this one and root. It may be given again.
    #[arg(long, value_name = "USER")]
    pub(crate) allow_user: Vec<String>,
    /// The enclave's threads. By default one for each core, up to 7.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(tls_core::MAX_THREADS)))]
    pub(crate) threads: Option<u8>,
    /// Permits the descendants of this, its parent, and ends with it.
    #[arg(long, hide = true)]
    pub(crate) supervisor: Option<u32>,
}

#[derive(Args)]
pub(crate) struct Exec {
    #[command(flatten)]
    pub(crate) place: Place,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    pub(crate) program: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Proxy {
    #[command(flatten)]
    pub(crate) place: Place,
    /// Where to take TLS connections.
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub(crate) listen: SocketAddr,
    /// Where to send their bytes: HOST:PORT, or unix:PATH.
    #[arg(long, value_name = "TARGET")]
    pub(crate) forward: String,
    /// The protocols that the target speaks, such as h2,http/1.1.
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(crate) alpn: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Verify {
    /// The site.
    #[arg(value_name = "HOST:PORT")]
    pub(crate) site: String,
    /// The name to ask it for. By default HOST.
    #[arg(long, value_name = "HOST")]
    pub(crate) name: Option<String>,
    /// The cert.pem from keygen, for a site that shows an authority's certificate.
    #[arg(long, value_name = "FILE")]
    pub(crate) evidence: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) trust: Trust,
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("*.").unwrap_or(text);
    match rustls::pki_types::ServerName::try_from(name) {
        Ok(_) => Ok(text.trim_end_matches('.').to_ascii_lowercase()),
        Err(_) => Err("it is no host name in ASCII, and no address"),
    }
}

fn label(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_good = text.starts_with(|c| c != '.') && text.chars().all(is_plain);
    is_good
        .then(|| text.into())
        .ok_or("it has only letters, digits, -, _ and, after its start, dots")
}
