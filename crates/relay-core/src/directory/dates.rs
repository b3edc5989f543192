//! Keeps from `tor-netdoc` the dates that would make it panic.
//!
//! In an enclave a `SystemTime` cannot be before 1970. Arti makes one from each date that it
//! reads, before any signature is checked.

/// Lines in which a relay or an authority says what it likes, and Arti looks for no date.
const FREE_TEXT: [&str; 3] = ["contact ", "platform ", "v "];

/// Every document passes this before Arti parses it.
pub(super) fn check(text: &str) -> Result<(), &'static str> {
    let lines = text.lines();
    let mut words = lines
        .filter(|line| !FREE_TEXT.iter().any(|start| line.starts_with(start)))
        .flat_map(str::split_ascii_whitespace);
    match words.any(is_early) {
        true => Err("has a date before 1970"),
        false => Ok(()),
    }
}

fn is_early(word: &str) -> bool {
    let unsigned = word.trim_start_matches(['+', '-']).as_bytes();
    matches!(unsigned.split_first_chunk::<4>(), Some((year, [b'-', _, _, b'-', ..]))
        if year.iter().all(u8::is_ascii_digit) && (year < b"1970" || word.starts_with('-')))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sample::{CERTIFICATE, DESCRIPTOR, FULL_CONSENSUS};

    #[test]
    fn only_a_date_before_1970_is_refused() {
        for early in [
            "published 1969-12-31 23:59:59",
            "opt published\t+0001-01-01 00:00:00",
            "valid-after -2026-01-01 00:00:00",
            "shared-rand-current-value 9 AAAA 1900-01-01T00:00:00",
        ] {
            assert!(check(&format!("{DESCRIPTOR}{early}\n")).is_err(), "{early}");
        }
        for sound in [
            CERTIFICATE,
            DESCRIPTOR,
            FULL_CONSENSUS,
            "published 1970-01-01 00:00:00",
            "contact born 1969-07-20",
            "p accept 1000-1200,1300-1400",
        ] {
            assert_eq!(check(sound), Ok(()));
        }
    }
}
