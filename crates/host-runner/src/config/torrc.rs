//! Cuts a torrc into names and values, by C tor's rules. It knows no options.

use std::borrow::Cow;

/// One option as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The line on which it starts, counted from 1.
    pub line: usize,
    /// In whatever letter case.
    pub name: String,
    /// Without quotes, escapes, comments and line breaks.
    pub value: String,
}

/// Why a file is no torrc.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyntaxError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong, after the option's name if there is one.
    pub cause: String,
}

/// The entries of a torrc, in order. Comments may be in any encoding.
pub fn parse(file: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    let file = without_byte_order_mark(file);
    let line_end = if file.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut lines = file
        .split(|&byte| byte == line_end)
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .zip(1..);
    if let Some((_, line)) = lines.clone().find(|(text, _)| text.contains(&0)) {
        let cause = "this is not a text file; save it as UTF-8".to_owned();
        return Err(SyntaxError { line, cause });
    }

    let mut entries = Vec::new();
    while let Some((text, line)) = lines.next() {
        let text = text.trim_ascii_start();
        if text.is_empty() || text.starts_with(b"#") {
            continue;
        }
        let (name, rest) = split_name(text);
        let name = String::from_utf8_lossy(name).into_owned();
        let value = match rest.strip_prefix(b"\"") {
            Some(quoted) => unquote(quoted),
            None => Ok(join_lines(rest, lines.by_ref().map(|(text, _)| text))),
        };
        let not_utf8 = |_| "the value is not UTF-8; save the file as UTF-8";
        match value.and_then(|value| String::from_utf8(value).map_err(not_utf8)) {
            Ok(value) => entries.push(Entry { line, name, value }),
            Err(cause) => {
                let cause = format!("{}: {cause}", super::shorten(&name));
                return Err(SyntaxError { line, cause });
            }
        }
    }
    Ok(entries)
}

/// Windows' editors and shells write such a mark, and some of them UTF-16.
fn without_byte_order_mark(file: &[u8]) -> Cow<'_, [u8]> {
    let (rest, unit): (_, fn([u8; 2]) -> u16) = match file {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => return rest.into(),
    };
    let (pairs, odd_byte) = rest.as_chunks();
    let units: Vec<_> = pairs.iter().copied().map(unit).collect();
    match String::from_utf16(&units) {
        Ok(text) if odd_byte.is_empty() => text.into_bytes().into(),
        _ => file.into(),
    }
}

fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    let end = text
        .iter()
        .position(|&byte| byte.is_ascii_whitespace() || byte == b'#')
        .unwrap_or(text.len() - usize::from(text.ends_with(b"\\")));
    (&text[..end], text[end..].trim_ascii_start())
}

/// An unquoted value. A final backslash continues it, and after that so does a comment.
fn join_lines<'a>(first: &'a [u8], rest: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut value = Vec::new();
    for (index, text) in [first].into_iter().chain(rest).enumerate() {
        let (part, goes_on) = match text.iter().position(|&byte| byte == b'#') {
            Some(comment) => (&text[..comment], index > 0),
            None => text
                .strip_suffix(b"\\")
                .map_or((text, false), |p| (p, true)),
        };
        value.extend_from_slice(part);
        if !goes_on {
            break;
        }
    }
    value.trim_ascii().to_vec()
}

/// `text` follows the opening quote.
fn unquote(text: &[u8]) -> Result<Vec<u8>, &'static str> {
    let (value, rest) = take_quoted(text)?;
    match rest.trim_ascii_start() {
        [] | [b'#', ..] => Ok(value),
        _ => Err("there is more after the closing quote; quote the whole value"),
    }
}

/// The value up to the closing quote, and what follows that.
pub(crate) fn take_quoted(mut text: &[u8]) -> Result<(Vec<u8>, &[u8]), &'static str> {
    let mut value = Vec::new();
    loop {
        let (byte, rest) = match text {
            [] => return Err("the closing quote is missing"),
            [b'"', rest @ ..] => return Ok((value, rest)),
            [b'\\', rest @ ..] => unescape(rest).ok_or(
                "a backslash in quotes must start \\n, \\r, \\t, \\\\, \\\", \\', \\xHH or an octal byte",
            )?,
            [byte, rest @ ..] => (*byte, rest),
        };
        value.push(byte);
        text = rest;
    }
}

/// Writes a value so that it is read back the same, and stays on one line.
pub(crate) fn quote(value: &str) -> Cow<'_, str> {
    let is_plain = |byte| matches!(byte, b' '..=b'~') && byte != b'#';
    let has_odd_end = value.starts_with(['"', ' ']) || value.ends_with(['\\', ' ']);
    match value.bytes().all(is_plain) && !has_odd_end {
        true => value.into(),
        false => in_quotes(value.as_bytes()).into(),
    }
}

pub(crate) fn in_quotes(value: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' | b'\n' | b'\r' | b'\t' => byte.escape_ascii().to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", String::from_iter(value.iter().map(escape)))
}

/// The byte that the text after a backslash stands for, and what follows it.
fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    let number = |digits: &[u8], radix| {
        let digit = |sum, &digit| Some(sum * radix + char::from(digit).to_digit(radix)?);
        u8::try_from(digits.iter().try_fold(0, digit)?).ok()
    };
    match text {
        [b'n', rest @ ..] => Some((b'\n', rest)),
        [b'r', rest @ ..] => Some((b'\r', rest)),
        [b't', rest @ ..] => Some((b'\t', rest)),
        [byte @ (b'\\' | b'"' | b'\''), rest @ ..] => Some((*byte, rest)),
        [b'x' | b'X', high, low, rest @ ..] => Some((number(&[*high, *low], 16)?, rest)),
        [b'0'..=b'7', ..] => {
            let is_octal = |byte: &&u8| matches!(byte, b'0'..=b'7');
            let (digits, rest) = text.split_at(text.iter().take(3).take_while(is_octal).count());
            Some((number(digits, 8)?, rest))
        }
        _ => None,
    }
}
