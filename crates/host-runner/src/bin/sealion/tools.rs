//! The subcommands, which do what C tor has no word for.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use host_runner::audit::Round;
use host_runner::keys::Passphrase;
use host_runner::verify::{self, Demands};
use host_runner::{Error, keys};

use crate::arguments::passphrase_from;
use crate::{date, manual, print};

const VERIFIER: &[&str] = &[
    "--collateral",
    "--at",
    "--measurement",
    "--test-network",
    "--json",
];

/// Each one's name, operands and flags. An operand that ends in dots may repeat.
const TOOLS: [(&str, &[&str], &[&str]); 11] = [
    ("completions", &["bash|zsh|fish"], &[]),
    ("manual", &["man|markdown"], &[]),
    (
        "certify",
        &["IDENTITY_KEY", "REQUEST", "CERTIFICATE"],
        &["--months", "--passphrase-fd", "--no-passphrase"],
    ),
    (
        "consensus",
        &["VOTE..."],
        &["--flavor", "--authorities", "--check"],
    ),
    (
        "keygen-authority",
        &["IDENTITY_KEY"],
        &["--passphrase-fd", "--no-passphrase"],
    ),
    ("keygen-recovery", &["FILE"], &[]),
    ("measure", &[], &["--EnclaveSize"]),
    (
        "sign",
        &["KEY", "SIGNATURE"],
        &["--EnclaveSize", "--new-key"],
    ),
    ("test-collateral", &[], &["--at"]),
    ("verify-quote", &["QUOTE"], VERIFIER),
    ("verify-relay", &["ADDRESS:PORT|DESCRIPTOR"], VERIFIER),
];

#[derive(Default)]
pub(crate) struct Tool {
    name: &'static str,
    operands: Vec<String>,
    size: Option<String>,
    is_new_key: bool,
    demands: Demands,
    is_json: bool,
    passphrase: Option<Passphrase>,
    months: Option<u8>,
    is_microdesc: bool,
    authorities: Option<usize>,
    published: Option<PathBuf>,
}

impl Tool {
    pub(crate) fn is_named(word: &OsStr) -> bool {
        TOOLS.iter().any(|(name, ..)| word == *name)
    }

    pub(crate) fn parse(name: &str, arguments: Vec<String>) -> Result<Self, String> {
        let &(name, operands, flags) = TOOLS
            .iter()
            .find(|tool| tool.0 == name)
            .ok_or("there is no such command")?;
        let usage = || {
            format!(
                "{name} takes only {}",
                [operands, flags].concat().join(", ")
            )
        };
        let (mut tool, mut arguments) = (
            Self {
                name,
                ..Self::default()
            },
            arguments.into_iter(),
        );
        while let Some(argument) = arguments.next() {
            if !argument.starts_with('-') {
                tool.operands.push(argument);
                continue;
            }
            let (written, mut joined) = argument
                .split_once('=')
                .map_or((&*argument, None), |(flag, value)| {
                    (flag, Some(value.to_owned()))
                });
            let flag = *flags
                .iter()
                .find(|flag| flag.eq_ignore_ascii_case(written))
                .ok_or_else(usage)?;
            let mut value = || {
                joined
                    .take()
                    .or_else(|| arguments.next())
                    .ok_or_else(|| format!("{flag} needs a value"))
            };
            match flag {
                "--EnclaveSize" => tool.size = Some(value()?),
                "--collateral" => tool.demands.collateral = Some(value()?.into()),
                "--at" => tool.demands.time = Some(time(&value()?)?),
                "--measurement" => tool.demands.measurements.push(
                    hex::FromHex::from_hex(value()?)
                        .map_err(|_| "--measurement needs 64 hex digits")?,
                ),
                "--passphrase-fd" => tool.passphrase = Some(passphrase_from(&value()?)?),
                "--no-passphrase" => tool.passphrase = Some(Passphrase::None),
                "--months" => {
                    let months = value()?
                        .parse()
                        .ok()
                        .filter(|months| (1..=24).contains(months));
                    tool.months = Some(months.ok_or("--months needs a number from 1 to 24")?);
                }
                "--flavor" => {
                    tool.is_microdesc = match &*value()? {
                        "ns" => false,
                        "microdesc" => true,
                        _ => return Err("--flavor needs ns or microdesc".into()),
                    }
                }
                "--authorities" => {
                    tool.authorities = Some(
                        value()?
                            .parse::<u8>()
                            .map_err(|_| "--authorities needs a number up to 255")?
                            .into(),
                    )
                }
                "--check" => tool.published = Some(value()?.into()),
                "--new-key" => tool.is_new_key = true,
                "--test-network" => tool.demands.is_test_network = true,
                _ => tool.is_json = true,
            }
            if joined.is_some() {
                return Err(format!("{flag} takes no value"));
            }
        }
        match operands.get(tool.operands.len()) {
            Some(missing) => Err(format!("{name} needs {missing}")),
            None if tool.operands.len() > operands.len() && !operands.concat().ends_with("...") => {
                Err(usage())
            }
            None if tool.text().is_some_and(|text| text.is_none()) => Err(usage()),
            None => Ok(tool),
        }
    }

    /// For those that only print: their text, if they have one for the operand.
    fn text(&self) -> Option<Option<String>> {
        match (self.name, &self.operands[..]) {
            ("completions", [shell]) => Some(manual::completions(shell)),
            ("manual", [form]) => Some(manual::manual(form)),
            _ => None,
        }
    }

    pub(crate) fn run(&self) -> Result<ExitCode, Error> {
        if let Some(text) = self.text().flatten() {
            print(text.trim_end());
            return Ok(ExitCode::SUCCESS);
        }
        let size = self.size.as_deref();
        let passphrase = self.passphrase.as_ref().unwrap_or(&Passphrase::Ask);
        match (self.name, &self.operands[..]) {
            ("certify", [identity, request, output]) => {
                let expires = keys::certify(
                    identity.as_ref(),
                    request.as_ref(),
                    output.as_ref(),
                    self.months.unwrap_or(12),
                    passphrase,
                )?;
                print(format_args!(
                    "The voting key is certified until {}. Copy {output} to keys/authority_certificate.",
                    date(expires)
                ));
            }
            ("consensus", files) => {
                let round = Round::from_files(
                    &Vec::from_iter(files.iter().map(PathBuf::from)),
                    self.authorities,
                )?;
                print(match &self.published {
                    Some(file) => round
                        .check(file)
                        .map(|()| "The votes give exactly this consensus.")?,
                    None => round.consensus(self.is_microdesc).trim_end(),
                });
            }
            ("keygen-authority", [file]) => print(format_args!(
                "v3ident={}",
                keys::make_authority_identity(file.as_ref(), passphrase)?
            )),
            ("keygen-recovery", [file]) => print(format_args!(
                "RecoveryPublicKey {}",
                keys::make_recovery_key(file.as_ref())?
            )),
            ("sign", [key, signature]) => {
                host_runner::sign(size, key.as_ref(), self.is_new_key, signature.as_ref())?;
                print(host_runner::measure(size)?);
            }
            ("test-collateral", []) => print(verify::test_collateral(
                self.demands.time.unwrap_or_else(SystemTime::now),
            )?),
            ("verify-quote", [file]) => {
                return Ok(self.report(&verify::quote(file.as_ref(), &self.demands)?));
            }
            ("verify-relay", [relay]) => {
                return Ok(self.report(&verify::relay(relay, &self.demands)?));
            }
            _ => print(host_runner::measure(size)?),
        }
        Ok(ExitCode::SUCCESS)
    }

    fn report(&self, verdict: &verify::Verdict) -> ExitCode {
        print(if self.is_json {
            verdict.to_json()
        } else {
            verdict.to_string()
        });
        if verdict.is_accepted() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    let time = text
        .parse::<jiff::Timestamp>()
        .ok()
        .filter(|time| (1 << 29..1 << 33).contains(&time.as_second()));
    time.map(Into::into)
        .ok_or("--at needs a time from 1988 to 2241, such as 2026-07-30T17:31:28Z")
}
