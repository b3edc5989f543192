//! The arguments of a controller's commands.

use crate::config::torrc::{in_quotes, take_quoted};

/// A secret or a nonce, in hex or in quotes.
pub(super) fn secret(text: &str) -> Option<Vec<u8>> {
    match text.trim().strip_prefix('"') {
        Some(quoted) => take_quoted(quoted.as_bytes())
            .ok()
            .filter(|(_, rest)| rest.is_empty())
            .map(|(value, _)| value),
        None => hex::decode(text.trim()).ok(),
    }
}

/// `Name`, `Name=value` and `Name="value"`, with spaces between. A bare name has an empty value.
pub(super) fn assignments(mut text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let mut found = Vec::new();
    loop {
        text = text.trim_ascii_start();
        if text.is_empty() {
            return Ok(found);
        }
        let (name, rest) = text.split_at(text.find([' ', '\t', '=']).unwrap_or(text.len()));
        let value;
        (value, text) = match rest.strip_prefix('=') {
            None => (String::new(), rest),
            Some(rest) => match rest.strip_prefix('"') {
                Some(quoted) => {
                    let (value, after) = take_quoted(quoted.as_bytes())?;
                    let value = String::from_utf8(value).map_err(|_| "a value is not UTF-8")?;
                    (value, &quoted[quoted.len() - after.len()..])
                }
                None => {
                    let (value, after) =
                        rest.split_at(rest.find([' ', '\t']).unwrap_or(rest.len()));
                    (value.into(), after)
                }
            },
        };
        found.push((name.into(), value));
    }
}

/// For the fuzzer: any bytes are survived as arguments, and come back whole from quotes.
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (secret(&text), assignments(&text));
    assert_eq!(secret(&in_quotes(bytes)).as_deref(), Some(bytes));
    let line = format!("Name={} Bare", in_quotes(text.as_bytes()));
    assert_eq!(
        assignments(&line),
        Ok(vec![
            ("Name".into(), text.into()),
            ("Bare".into(), String::new())
        ])
    );
}
