//! A party's secrets, from its command line to the bytes that it sends. No error shows one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use attest::Zeroizing;
use enclave_service::files;
use eval_circuit::{MAX_BATCH, secret};
use eval_core::protocol::Field;

use crate::arguments::Secrets;

pub(super) type Secret = Zeroizing<Vec<u8>>;

pub(crate) struct Inputs {
    /// Each input's values: one, or one for each instance.
    values: Vec<Vec<Value>>,
    programming: Option<(PathBuf, Secret)>,
}

struct Value {
    /// Where it is, for an error.
    place: String,
    digits: Secret,
}

impl Inputs {
    pub(crate) fn read(secrets: &Secrets) -> Result<Self> {
        let values = (1..).zip(&secrets.input).map(|(number, argument)| {
            let Some(path) = argument.strip_prefix('@') else {
                return Ok(vec![Value::new(
                    format!("--input {number}"),
                    argument.as_bytes(),
                )?]);
            };
            let text = read_text(path.as_ref())?;
            let lines = (1..).zip(text.split(|&byte| byte == b'\n'));
            let lines = lines
                .filter(|(_, line)| !line.trim_ascii().is_empty())
                .take(MAX_BATCH + 1);
            let values =
                lines.map(|(number, line)| Value::new(format!("{path}: line {number}"), line));
            let values: Vec<_> = values.collect::<Result<_>>()?;
            ensure!(
                (1..=MAX_BATCH).contains(&values.len()),
                "{path} has to have from 1 to {MAX_BATCH} values"
            );
            Ok(values)
        });
        let programming = secrets
            .programming
            .as_ref()
            .map(|path| read_text(path).map(|text| (path.clone(), text)));
        Ok(Self {
            values: values.collect::<Result<_>>()?,
            programming: programming.transpose()?,
        })
    }

    /// The size that the files imply.
    pub(crate) fn batch(&self) -> Result<u16> {
        let batch = self.values.iter().map(Vec::len).max().unwrap_or(1) as u16;
        self.check_batch(batch).map(|()| batch)
    }

    pub(super) fn check_batch(&self, batch: u16) -> Result<()> {
        for (number, values) in (1..).zip(&self.values) {
            let count = values.len();
            ensure!(
                count == 1 || count == usize::from(batch),
                "--input {number} has {count} values, and the batch has {batch}"
            );
        }
        Ok(())
    }

    /// The bytes for each field.
    pub(crate) fn encode(&self, fields: &[Field], batch: u16) -> Result<Vec<Secret>> {
        let (programming, numbers): (Vec<_>, Vec<_>) =
            fields.iter().partition(|it| it.is_programming);
        let wanted = Vec::from_iter(
            numbers
                .iter()
                .map(|it| format!("`{}` of {} bits", it.name, it.width)),
        );
        ensure!(
            numbers.len() == self.values.len(),
            "--input has {} values, and has to have {}: {}",
            self.values.len(),
            numbers.len(),
            if wanted.is_empty() {
                "none is this party's to give".into()
            } else {
                wanted.join(", ")
            }
        );
        let mut encoded = Vec::new();
        for (field, values) in numbers.iter().zip(&self.values) {
            let mut bytes = Zeroizing::new(Vec::with_capacity(field.len(batch)));
            for Value { place, digits } in values.iter().cycle().take(batch.into()) {
                let parsed = secret::read_hex(digits, field.width as usize);
                let (name, width) = (&field.name, field.width);
                ensure!(
                    parsed.faults == 0,
                    "{place}: the number is too wide for the input `{name}`, of {width} bits"
                );
                bytes.extend_from_slice(&parsed.bytes);
            }
            encoded.push(bytes);
        }
        match (&programming[..], &self.programming) {
            ([], None) => {}
            ([], Some(_)) => bail!("--programming is given, and no programming is wanted"),
            (_, None) => bail!("the circuit is universal, and needs --programming"),
            ([field, ..], Some((path, text))) => {
                let parsed = secret::read_programming(text, field.width as usize);
                if parsed.faults != 0 {
                    return Err(fault_in(text, field.width as usize))
                        .context(path.display().to_string());
                }
                encoded.push(parsed.bytes);
            }
        }
        Ok(encoded)
    }
}

impl Value {
    fn new(place: String, text: &[u8]) -> Result<Self> {
        let text = text.trim_ascii();
        let has_prefix = text.get(1).is_some_and(|letter| letter | 0x20 == b'x') && text[0] == b'0';
        let digits = Zeroizing::new(text[if has_prefix { 2 } else { 0 }..].to_vec());
        let faults = secret::read_hex(&digits, 4 * digits.len()).faults;
        ensure!(
            faults == 0,
            "{place}: it is not a number in hexadecimal digits"
        );
        Ok(Self { place, digits })
    }
}

fn read_text(path: &Path) -> Result<Secret> {
    let text = Zeroizing::new(files::read(path)?);
    Ok(text
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(&text)
        .to_vec()
        .into())
}

/// This branches on the text, and so is only for one that has been refused.
fn fault_in(text: &[u8], wanted: usize) -> anyhow::Error {
    let (mut count, mut last) = (0, 1);
    for (line, words) in (1..).zip(text.split(|&byte| byte == b'\n')) {
        for word in words
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
        {
            (count, last) = (count + 1, line);
            let number = str::from_utf8(word)
                .ok()
                .and_then(|word| word.parse::<u8>().ok());
            if word[0] == b'+' || number.is_none_or(|number| number > 15) {
                return anyhow!("line {line}: it is not a number from 0 to 15");
            } else if count > wanted {
                return anyhow!(
                    "line {line}: there are more numbers than the circuit's {wanted} gates"
                );
            }
        }
    }
    anyhow!(
        "line {last}: it ends after {count} numbers, and the circuit has {wanted} gates: it is truncated, or for another"
    )
}
