//! Splits a program into words, numbers and signs.

use super::MAX_LEN;
use crate::Flaw;
use crate::plan::MAX_NAME;

const KEYWORDS: [&str; 8] = ["as", "else", "for", "if", "in", "input", "let", "output"];
const PAIRS: [&str; 9] = ["..", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];
const SINGLES: &str = "+-*/%&|^!<>=?:;,()[]{}";

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) line: usize,
}

pub(super) fn split(text: &str) -> Result<Vec<Token<'_>>, Flaw> {
    if text.len() > MAX_LEN {
        return Err(Flaw::whole(format!("the program is over {MAX_LEN} bytes")));
    }
    let mut tokens = Vec::new();
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if let Some(hidden) = text.chars().find(|&c| can_mislead(c)) {
            let cause = format!("{} could hide code from a reader", hidden.escape_unicode());
            return Err(Flaw::at(line, cause));
        }
        let mut rest = text.trim_start();
        while let Some(first) = rest.chars().next() {
            let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let len = if first == '#' || rest.starts_with("//") {
                break;
            } else if is_word(first) {
                rest.find(|c| !is_word(c)).unwrap_or(rest.len())
            } else if PAIRS.iter().any(|pair| rest.starts_with(pair)) {
                2
            } else if SINGLES.contains(first) {
                1
            } else {
                return Err(Flaw::at(line, format!("{first:?} has no meaning here")));
            };
            if len > MAX_NAME {
                return Err(Flaw::at(line, format!("a word is over {MAX_NAME} letters")));
            }
            let (text, after) = rest.split_at(len);
            tokens.push(Token { text, line });
            rest = after.trim_start();
        }
    }
    Ok(tokens)
}

/// What moves a terminal's cursor, breaks a line in some editors, or turns the order of text.
fn can_mislead(c: char) -> bool {
    c.is_control() && c != '\t'
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !KEYWORDS.contains(&text)
}
