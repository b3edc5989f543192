//! C tor's command line, where any option of the torrc may be given as `--Option value`.

use std::ffi::OsString;
use std::path::PathBuf;

use host_runner::keys::{Passphrase, Unlock};
use host_runner::testnet::Plan;
use host_runner::{ConfigSource, reference};

use crate::tools::Tool;

pub(crate) enum Command {
    Help,
    Version,
    Tool(Tool),
    Testnet(Plan),
    Relay(Relay),
}

#[derive(Default)]
pub(crate) struct Relay {
    pub(crate) source: ConfigSource,
    pub(crate) task: Task,
    pub(crate) unlock: Unlock,
    pub(crate) changes_passphrase: bool,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) enum Task {
    #[default]
    Run,
    VerifyConfig,
    DumpConfig {
        is_full: bool,
    },
    ListOptions,
    HashPassword(String),
    CheckUpgrade(PathBuf),
    Doctor,
    ListFingerprint {
        is_ed25519: bool,
    },
    Keygen,
    KeygenFamily(String),
    RequestCertificate,
}

impl Command {
    /// An error says what the mistake is.
    pub(crate) fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self, String> {
        let mut arguments = arguments.peekable();
        if arguments.next_if(|first| first == "testnet").is_some() {
            return Ok(Plan::parse(arguments)?.map_or(Self::Help, Self::Testnet));
        }
        if let Some(name) = arguments.next_if(|first| Tool::is_named(first)) {
            let rest = arguments.map(text).collect::<Result<Vec<_>, _>>()?;
            if rest
                .iter()
                .any(|argument| argument == "-h" || argument == "--help")
            {
                return Ok(Self::Help);
            }
            return Tool::parse(&text(name)?, rest).map(Self::Tool);
        }
        let (mut relay, mut tasks, mut passphrase) = (Relay::default(), Vec::new(), None);
        tasks.extend(
            arguments
                .next_if(|first| first == "doctor")
                .map(|_| Task::Doctor),
        );
        while let Some(argument) = arguments.next() {
            let argument = text(argument)?;
            let missing = || format!("{} needs a value", argument.escape_debug());
            let mut value = || arguments.next().ok_or_else(missing);
            match argument.as_str() {
                "-h" | "--help" => return Ok(Self::Help),
                "--version" => return Ok(Self::Version),
                "--verify-config" => tasks.push(Task::VerifyConfig),
                "--dump-config" => tasks.push(
                    match arguments.next().as_ref().and_then(|form| form.to_str()) {
                        Some(form @ ("short" | "full")) => Task::DumpConfig {
                            is_full: form == "full",
                        },
                        _ => return Err("--dump-config needs short or full".to_owned()),
                    },
                ),
                "--list-torrc-options" => tasks.push(Task::ListOptions),
                "--hash-password" => tasks.push(Task::HashPassword(text(value()?)?)),
                "--check-upgrade" => tasks.push(Task::CheckUpgrade(value()?.into())),
                "--defaults-torrc" => relay.source.defaults = Some(value()?.into()),
                "--ignore-missing-torrc" | "--allow-missing-torrc" => {
                    relay.source.may_be_missing = true
                }
                "--quiet" => relay.source.default_log = Some(String::new()),
                "--hush" => relay.source.default_log = Some("warn stdout".into()),
                "--list-fingerprint" => {
                    let kind = arguments.next_if(|next| next == "rsa" || next == "ed25519");
                    tasks.push(Task::ListFingerprint {
                        is_ed25519: kind.is_some_and(|kind| kind == "ed25519"),
                    });
                }
                "--recover" => {
                    relay.unlock.recovery_key = Some(value()?.into());
                    tasks.push(Task::ListFingerprint { is_ed25519: false });
                }
                "--keygen" => tasks.push(Task::Keygen),
                "--keygen-family" => tasks.push(Task::KeygenFamily(text(value()?)?)),
                "--request-certificate" => tasks.push(Task::RequestCertificate),
                "--newpass" => relay.changes_passphrase = true,
                "--no-passphrase" => passphrase = Some(Passphrase::None),
                "--passphrase-fd" => passphrase = Some(passphrase_from(&text(value()?)?)?),
                "-f" | "--torrc-file" => {
                    if relay.source.torrc.replace(value()?.into()).is_some() {
                        return Err("only one torrc can be given".to_owned());
                    }
                }
                other => {
                    let option = other.strip_prefix("--").or(other.strip_prefix('-'));
                    let option = option.or(Some(other)
                        .filter(|word| reference::is_option(word.trim_start_matches(['+', '/']))));
                    let option = option.ok_or_else(|| format!("unexpected argument {other:?}"))?;
                    relay.source.overrides.push(match option.split_once('=') {
                        Some((name, value)) => (name.to_owned(), value.to_owned()),
                        None if option.starts_with('/') => (option.to_owned(), String::new()),
                        None => (option.to_owned(), text(value()?)?),
                    });
                }
            }
        }
        relay.task = tasks.pop().unwrap_or_default();
        if !tasks.is_empty() {
            return Err("only one command can be given".to_owned());
        } else if relay.changes_passphrase && relay.task != Task::Keygen {
            return Err("--newpass needs --keygen".to_owned());
        } else if passphrase.is_some()
            && !matches!(relay.task, Task::Keygen | Task::ListFingerprint { .. })
        {
            return Err("a passphrase is only for --keygen and --list-fingerprint".to_owned());
        }
        relay.unlock.passphrase = passphrase.unwrap_or(Passphrase::Ask);
        Ok(Self::Relay(relay))
    }
}

pub(crate) fn passphrase_from(descriptor: &str) -> Result<Passphrase, &'static str> {
    let number: u16 = descriptor
        .parse()
        .map_err(|_| "--passphrase-fd needs a number")?;
    Ok(Passphrase::File(format!("/dev/fd/{number}").into()))
}

fn text(argument: OsString) -> Result<String, String> {
    let not_utf8 = |argument| format!("the argument {argument:?} is not UTF-8");
    argument.into_string().map_err(not_utf8)
}
