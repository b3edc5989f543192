//! What a bandwidth scanner has measured (bandwidth-file-spec).

use std::collections::HashMap;
use std::sync::Arc;

use digest::Digest;
use tor_llcrypto::d::Sha256;

use super::base64;
use crate::{DAY, Error, Id, Result, Vote, require};

/// C tor's limits on what a vote repeats of the header.
const MAX_HEADERS: usize = 50;
const LONGEST_HEADERS: usize = 1024;

pub(crate) struct Bandwidths {
    pub(crate) text: Arc<str>,
    /// In kilobytes a second.
    pub(crate) measured: HashMap<Id, u32>,
    /// The two items by which a vote names the file.
    pub(crate) items: String,
    /// When its measurements stop counting.
    pub(crate) expires: u64,
}

impl Bandwidths {
    /// A line that cannot be read is skipped, as the specification has it.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        require(bytes.len() <= Vote::LONGEST, "it has 16 MiB or more")?;
        let text = str::from_utf8(bytes).map_err(|_| Error::new("it is not UTF-8"))?;
        // A last line with no end may be half written.
        let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
        let mut lines = lines
            .filter_map(|line| line.strip_suffix('\n'))
            .map(str::trim);
        let time: u64 = (lines.next().and_then(|line| line.parse().ok()))
            .ok_or_else(|| Error::new("its first line is not a time in seconds since 1970"))?;
        let (mut headers, mut measured) = (format!("timestamp={time}"), HashMap::new());
        let mut room = MAX_HEADERS - 1;
        for line in lines {
            if let Some((relay, kilobytes)) = measurement(line) {
                measured.insert(relay, kilobytes);
                room = 0;
            } else if line.starts_with("====") {
                room = 0;
            } else if room > 0
                && line.find('=').is_some_and(|at| at > 0)
                && line.bytes().all(|byte| byte.is_ascii_graphic())
                && headers.len() + line.len() < LONGEST_HEADERS
            {
                headers.extend([" ", line]);
                room -= 1;
            }
        }
        require(!measured.is_empty(), "no line has both node_id= and bw=")?;
        let digest = base64(&Sha256::digest(bytes));
        Ok(Self {
            text: text.into(),
            measured,
            items: format!(
                "bandwidth-file-headers {headers}\nbandwidth-file-digest sha256={digest}\n"
            ),
            expires: time.saturating_add(3 * DAY),
        })
    }

    pub(crate) fn is_stale(&self, now: u64) -> bool {
        now > self.expires
    }
}

fn measurement(line: &str) -> Option<(Id, u32)> {
    let only = |key: &str| {
        let mut values = line
            .split_ascii_whitespace()
            .filter_map(|word| word.strip_prefix(key));
        values.next().filter(|_| values.next().is_none())
    };
    let relay = hex::FromHex::from_hex(only("node_id=")?.trim_start_matches('$')).ok()?;
    let kilobytes = only("bw=")?.parse::<i32>().ok()?.try_into().ok()?;
    (only("vote=") != Some("0")).then_some((relay, kilobytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_and_votable_lines_are_measurements() {
        let [a, b, c, d, e] = [1, 2, 3, 4, 5].map(|byte| hex::encode([byte; 20]));
        let text = format!(
            "1000\nversion=1.4.0\nnot a header\n=====\nlate=1\nbw=5 nick=x node_id=${a}\r\n\
             node_id={b}\tbw=0\nnode_id=${c} bw=1 vote=0\nnode_id=${d} bw=1 bw=2\nnode_id=${e} bw=12"
        );
        let file = Bandwidths::parse(text.as_bytes()).unwrap();
        assert_eq!(file.measured, [([1; 20], 5), ([2; 20], 0)].into());
        assert!(
            file.items
                .starts_with("bandwidth-file-headers timestamp=1000 version=1.4.0\n")
        );
        assert!(!file.is_stale(1000 + 3 * DAY) && file.is_stale(1001 + 3 * DAY));
    }
}
