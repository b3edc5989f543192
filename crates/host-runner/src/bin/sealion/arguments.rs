//! The command line. As in C tor, any option of the torrc may be given as `--Option value`.

use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) enum Command {
    Help,
    Version,
    Measure { size: Option<String> },
    Relay(Relay),
}

#[derive(Default)]
pub(crate) struct Relay {
    pub(crate) torrc: Option<PathBuf>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) verify_only: bool,
}

impl Command {
    /// An error says what the mistake is.
    pub(crate) fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self, String> {
        let mut arguments = arguments.peekable();
        let measure = arguments.next_if(|first| first == "measure").is_some();
        let mut relay = Relay::default();
        while let Some(argument) = arguments.next() {
            let argument = text(argument)?;
            let missing = || format!("{} needs a value", argument.escape_debug());
            let mut value = || arguments.next().ok_or_else(missing);
            match argument.as_str() {
                "-h" | "--help" => return Ok(Self::Help),
                "--version" => return Ok(Self::Version),
                "--verify-config" => relay.verify_only = true,
                "-f" | "--torrc-file" => {
                    if relay.torrc.replace(value()?.into()).is_some() {
                        return Err("only one torrc can be given".to_owned());
                    }
                }
                other => {
                    let unexpected = || format!("unexpected argument {other:?}");
                    let option = other.strip_prefix("--").ok_or_else(unexpected)?;
                    relay.options.push(match option.split_once('=') {
                        Some((name, value)) => (name.to_owned(), value.to_owned()),
                        None => (option.to_owned(), text(value()?)?),
                    });
                }
            }
        }
        if measure {
            Self::measure(relay)
        } else {
            Ok(Self::Relay(relay))
        }
    }

    fn measure(mut given: Relay) -> Result<Self, String> {
        let is_size = |(name, _): &(String, String)| name.eq_ignore_ascii_case("EnclaveSize");
        if given.torrc.is_some() || given.verify_only || !given.options.iter().all(is_size) {
            return Err("measure takes only --EnclaveSize".to_owned());
        }
        let size = given.options.pop().map(|(_, size)| size);
        Ok(Self::Measure { size })
    }
}

fn text(argument: OsString) -> Result<String, String> {
    let not_utf8 = |argument| format!("the argument {argument:?} is not UTF-8");
    argument.into_string().map_err(not_utf8)
}
