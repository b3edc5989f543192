//! Replies and events. Whatever text goes in, it cannot end a line or a block.

use std::fmt::{Display, Write};

use crate::log::Escaped;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Reply(String);

impl Reply {
    pub(super) fn ok() -> Self {
        Self::line(250, "OK")
    }

    pub(super) fn line(code: u16, text: impl Display) -> Self {
        Self::default().end(code, text)
    }

    pub(super) fn add(&mut self, code: u16, text: impl Display) {
        self.put(code, '-', text);
    }

    pub(super) fn add_block(&mut self, code: u16, title: impl Display, text: &str) {
        self.put(code, '+', title);
        for line in text.lines() {
            let dot = if line.starts_with('.') { "." } else { "" };
            let _ = write!(self.0, "{dot}{}\r\n", Escaped(line));
        }
        self.0 += ".\r\n";
    }

    pub(super) fn end(mut self, code: u16, text: impl Display) -> Self {
        self.put(code, ' ', text);
        self
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn put(&mut self, code: u16, mark: char, text: impl Display) {
        let _ = write!(self.0, "{code}{mark}{}\r\n", Escaped(&text.to_string()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_add_a_line_or_end_a_block() {
        let mut reply = Reply::default();
        reply.add(250, "a\r\n250 OK");
        reply.add_block(250, "key=", "one\n.\n250 OK\r250 OK");
        let expected =
            "250-a\\r\\n250 OK\r\n250+key=\r\none\r\n..\r\n250 OK\\r250 OK\r\n.\r\n250 OK\r\n";
        assert_eq!(reply.end(250, "OK").0, expected);
    }
}
