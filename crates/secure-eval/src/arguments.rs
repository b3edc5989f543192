//! The command line. The comments here are its help.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use enclave_service::signer::Sign;
use enclave_service::{Mode, Trust, digest};
use eval_circuit::MAX_BATCH;
use eval_core::protocol::{InputId, Key, is_name};

/// Lets parties compute on each other's secrets in an SGX enclave.
#[derive(Parser)]
#[command(name = "sealion-eval", version)]
pub(crate) struct Arguments {
    /// What runs the enclave. The emulator protects nothing.
    #[arg(long, global = true, value_name = "MODE", default_value = "hardware")]
    pub(crate) enclave_mode: Mode,
    #[command(subcommand)]
    pub(crate) task: Task,
}

#[derive(Subcommand)]
pub(crate) enum Task {
    /// Plays every party through an enclave on this machine, and prints each output.
    Run(Run),
    /// Shows a circuit's format, inputs, outputs, gates and hash.
    Inspect {
        /// A circuit or a program.
        circuit: PathBuf,
    },
    /// Hosts the enclave, for jobs with these circuits.
    Serve(Serve),
    /// Makes a party's key unless the file has one, and prints its public half.
    Keygen {
        /// For the private key.
        file: PathBuf,
    },
    /// Takes part in a job, and prints each output that is for this party.
    Join(Join),
    /// Leaves this party's inputs with a server for later jobs, and prints their id.
    Seal(Seal),
    /// Turns a circuit into a secret programming for a universal circuit.
    Program(Program),
    /// Writes the universal circuit of a given size.
    Universal(Blank),
    /// Signs the enclave, on a machine that keeps the enclave-signer key.
    Sign(Sign),
    /// Prints the enclave's measurement.
    Measure,
}

#[derive(Args)]
pub(crate) struct Secrets {
    /// A number, whose bit i goes to the input's i-th wire. Give one for each input, in the
    /// circuit's order. @FILE has one on each line: for a batch, or to keep it from `ps`.
    #[arg(long, value_name = "HEX", num_args = 1.., allow_negative_numbers = true)]
    pub(crate) input: Vec<String>,
    /// The programming of a universal circuit.
    #[arg(long, value_name = "FILE")]
    pub(crate) programming: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Run {
    /// A circuit or a program.
    pub(crate) circuit: PathBuf,
    #[command(flatten)]
    pub(crate) secrets: Secrets,
    /// Logs each party's traffic, and the enclave's heap.
    #[arg(long)]
    pub(crate) stats: bool,
    #[command(flatten)]
    pub(crate) trust: Trust,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Circuits and programs, or folders of them.
    #[arg(required = true, value_name = "CIRCUIT")]
    pub(crate) circuits: Vec<PathBuf>,
    /// Where to take connections.
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub(crate) listen: SocketAddr,
    /// The folder for sealed inputs and the enclave's signature. Without it, no input can be left.
    #[arg(long)]
    pub(crate) dir: Option<PathBuf>,
    /// A party that may use the server. By default any may. It may be given again.
    #[arg(long, value_name = "KEY", value_parser = digest)]
    pub(crate) allow: Vec<Key>,
    /// How long a job waits for its parties.
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    pub(crate) wait_limit: u32,
    /// How long it may then take.
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    pub(crate) time_limit: u32,
}

#[derive(Args)]
pub(crate) struct Party {
    /// The server.
    #[arg(value_name = "HOST:PORT")]
    pub(crate) server: String,
    /// This party's key, from `keygen`.
    #[arg(long, value_name = "FILE")]
    pub(crate) key: PathBuf,
    /// This party's role: the name of an input, or any other to only get outputs. It may be given again.
    #[arg(long, required = true, value_parser = name)]
    pub(crate) role: Vec<String>,
    /// Another party's role and public key. Give one for each.
    #[arg(long, value_name = "ROLE=KEY", value_parser = party)]
    pub(crate) party: Vec<(String, Key)>,
    /// Who gets an output. By default all get all; with this, only those that are named do.
    #[arg(long, value_name = "OUTPUT=ROLE,...", value_parser = grant)]
    pub(crate) output: Vec<(String, Vec<String>)>,
    /// How many instances to run at once.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MAX_BATCH as i64))]
    pub(crate) batch: u16,
    #[command(flatten)]
    pub(crate) secrets: Secrets,
    /// A SOCKS5 proxy, which also resolves the server's name.
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) socks: Option<String>,
    /// How long to wait in all.
    #[arg(long, value_name = "SECONDS", default_value_t = 900, value_parser = value_parser!(u32).range(1..))]
    pub(crate) timeout: u32,
    /// Logs this party's traffic.
    #[arg(long)]
    pub(crate) stats: bool,
    #[command(flatten)]
    pub(crate) trust: Trust,
}

#[derive(Args)]
pub(crate) struct Join {
    /// The circuit's hash, or a file to take it from.
    #[arg(long, value_name = "HASH")]
    pub(crate) circuit: String,
    /// Tells apart jobs that the same parties run at one time.
    #[arg(long, value_name = "NAME", default_value = "job", value_parser = name)]
    pub(crate) job: String,
    /// Inputs that some party has left with `seal`. It may be given again.
    #[arg(long, value_name = "ID", value_parser = input_id)]
    pub(crate) sealed: Vec<InputId>,
    #[command(flatten)]
    pub(crate) party: Party,
}

#[derive(Args)]
pub(crate) struct Seal {
    /// The hash or the file of a circuit that may use the inputs. It may be given again.
    #[arg(long, value_name = "HASH", required = true)]
    pub(crate) circuit: Vec<String>,
    /// Lets the inputs outlast an upgrade, and so lets whoever has the --signer's key read them.
    #[arg(long, requires = "signer")]
    pub(crate) trust_signer: bool,
    #[command(flatten)]
    pub(crate) party: Party,
}

#[derive(Args)]
pub(crate) struct Program {
    /// The circuit or program that is to stay secret.
    pub(crate) circuit: PathBuf,
    /// The universal circuit's gates. By default what is needed, rounded up.
    #[arg(long, value_name = "N")]
    pub(crate) gates: Option<usize>,
    /// Its inputs. By default the circuit's.
    #[arg(long, value_name = "BITS")]
    pub(crate) inputs: Option<usize>,
    /// Its outputs. By default the circuit's.
    #[arg(long, value_name = "BITS")]
    pub(crate) outputs: Option<usize>,
    /// Where to write the programming.
    #[arg(long, value_name = "FILE")]
    pub(crate) programming: PathBuf,
    /// Where to write the universal circuit, which is public.
    #[arg(long, value_name = "FILE")]
    pub(crate) universal: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Blank {
    /// Where to write it.
    pub(crate) file: PathBuf,
    /// The bits of its input.
    #[arg(long, value_name = "BITS")]
    pub(crate) inputs: usize,
    /// The gates that it can be programmed with.
    #[arg(long, value_name = "N")]
    pub(crate) gates: usize,
    /// The bits of its output.
    #[arg(long, value_name = "BITS")]
    pub(crate) outputs: usize,
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = is_name(text).then(|| text.into());
    name.ok_or("a name has 1 to 64 letters, digits, dots, - and _")
}

fn party(text: &str) -> Result<(String, Key), &'static str> {
    let (role, key) = text.split_once('=').ok_or("it has no =")?;
    Ok((name(role)?, digest(key)?))
}

fn grant(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (output, roles) = text.split_once('=').ok_or("it has no =")?;
    Ok((
        name(output)?,
        roles.split(',').map(name).collect::<Result<_, _>>()?,
    ))
}

fn input_id(text: &str) -> Result<InputId, &'static str> {
    let id = hex::FromHex::from_hex(text).map(InputId);
    id.map_err(|_| "it is not 32 hexadecimal digits")
}
