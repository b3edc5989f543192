//! Finding relays in the text of a consensus that has been verified already.

use base64ct::{Base64Unpadded, Encoding};

/// All that it says of relays, from the first `r` line.
pub fn all_entries(consensus: &str) -> &str {
    let end = consensus
        .rfind("\ndirectory-footer")
        .map_or(consensus.len(), |at| at + 1);
    match consensus.starts_with("r ") {
        true => &consensus[..end],
        false => consensus[..end]
            .find("\nr ")
            .map_or("", |at| &consensus[at + 1..end]),
    }
}

/// The lines about the relay with this RSA identity.
pub fn entry_of<'a>(consensus: &'a str, identity: &[u8; 20]) -> Option<&'a str> {
    let (mut rest, id) = (
        all_entries(consensus),
        Base64Unpadded::encode_string(identity),
    );
    let mut entries = std::iter::from_fn(|| {
        let entry;
        (entry, rest) = rest.split_at(rest.find("\nr ").map_or(rest.len(), |at| at + 1));
        Some(entry).filter(|entry| !entry.is_empty())
    });
    entries.find(|entry| entry.split(' ').nth(2) == Some(&id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_runs_to_the_next_or_to_the_footer() {
        let entry = |byte| {
            format!(
                "r x {} y\ns Fast\n",
                Base64Unpadded::encode_string(&[byte; 20])
            )
        };
        let text = format!("header\n{}{}directory-footer\nr\n", entry(1), entry(2));
        for byte in [1, 2] {
            assert_eq!(entry_of(&text, &[byte; 20]), Some(&*entry(byte)));
            assert_eq!(entry_of(&entry(byte), &[byte; 20]), Some(&*entry(byte)));
        }
        assert_eq!(
            (entry_of(&text, &[3; 20]), all_entries("header\n")),
            (None, "")
        );
    }
}
