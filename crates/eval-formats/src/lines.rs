//! A file's lines, and the numbers in them. An error is about the last line that was read.

use std::io::{BufRead, Read};

const MAX_LEN: u64 = 4 << 20;

pub(crate) type Outcome<T> = Result<T, String>;

pub(crate) struct Lines<'a> {
    file: &'a mut dyn BufRead,
    line: Vec<u8>,
    number: usize,
    is_ended: bool,
}

impl<'a> Lines<'a> {
    pub(crate) fn new(file: &'a mut dyn BufRead) -> Self {
        Self {
            file,
            line: Vec::new(),
            number: 0,
            is_ended: false,
        }
    }

    /// The next one that has more than a comment, without that.
    pub(crate) fn next(&mut self) -> Outcome<Option<&[u8]>> {
        loop {
            self.line.clear();
            let read = self.file.take(MAX_LEN).read_until(b'\n', &mut self.line);
            if read.map_err(|error| error.to_string())? == 0 {
                return Ok(None);
            }
            self.number += 1;
            self.is_ended = self.line.ends_with(b"\n");
            if !self.is_ended && self.line.len() as u64 == MAX_LEN {
                return Err(format!("the line is over {} MiB", MAX_LEN >> 20));
            }
            let comment = self.line.iter().position(|&byte| byte == b'#');
            self.line.truncate(comment.unwrap_or(usize::MAX));
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some(self.line.trim_ascii()));
            }
        }
    }

    pub(crate) fn number(&self) -> usize {
        self.number.max(1)
    }

    /// Makes the error that follows one about an earlier line.
    pub(crate) fn blame(&mut self, number: usize) {
        self.number = number;
    }

    /// Whether the last one had a line end.
    pub(crate) fn is_ended(&self) -> bool {
        self.is_ended
    }

    /// Adds the likely reason to a fault in the file's very last bytes.
    pub(crate) fn explain(&self, cause: String) -> String {
        if self.is_ended {
            cause
        } else {
            cause + ": the file may be truncated"
        }
    }
}

/// Puts all of the text's words in `numbers`.
pub(crate) fn numbers(text: &[u8], numbers: &mut Vec<i64>) -> Outcome<()> {
    numbers.clear();
    for word in text
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
    {
        let (sign, digits) = word
            .strip_prefix(b"-")
            .map_or((1, word), |digits| (-1, digits));
        let add = |sum: i64, digit: &u8| {
            let digit = char::from(*digit).to_digit(10)?;
            sum.checked_mul(10)?.checked_add(digit.into())
        };
        let number = digits
            .iter()
            .try_fold(0, add)
            .filter(|_| !digits.is_empty());
        numbers.push(
            sign * number
                .ok_or_else(|| format!("{} is not a number of up to 18 digits", shown(word)))?,
        );
    }
    Ok(())
}

/// A word, fit for an error.
pub(crate) fn shown(word: &[u8]) -> String {
    format!("`{}`", word[..word.len().min(32)].escape_ascii())
}
