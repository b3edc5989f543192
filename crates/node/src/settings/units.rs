//! Amounts with units, as C tor reads them.

/// Reads an amount such as `2.5 MBytes`.
pub fn bytes(text: &str) -> Result<u64, String> {
    let scale = |unit: &str| {
        let prefixes = [
            ("", ""),
            ("k", "kilo"),
            ("m", "mega"),
            ("g", "giga"),
            ("t", "tera"),
        ];
        prefixes
            .into_iter()
            .zip(0..)
            .find_map(|((short, long), power)| {
                let size = 1024f64.powi(power);
                match unit.strip_prefix(long).or(unit.strip_prefix(short))? {
                    "" | "b" | "byte" | "bytes" => Some(size),
                    "bit" | "bits" => Some(size / 8.0),
                    _ => None,
                }
            })
    };
    amount(text, scale).ok_or(
        "the value must be a number with a unit such as KBytes, MBytes, GBytes or MBits".into(),
    )
}

/// Reads a time such as `30 days`, as C tor does.
pub fn seconds(text: &str) -> Result<u64, String> {
    let scale = |unit: &str| match unit.strip_suffix('s').unwrap_or(unit) {
        "" | "second" => Some(1.0),
        "minute" => Some(60.0),
        "hour" => Some(3600.0),
        "day" => Some(86_400.0),
        "week" => Some(604_800.0),
        "month" => Some(2_629_728.0),
        _ => None,
    };
    amount(text, scale).ok_or(
        "the value must be a number of seconds, minutes, hours, days, weeks or months".into(),
    )
}

fn amount(text: &str, scale: impl Fn(&str) -> Option<f64>) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    let total = number * scale(&unit.trim().to_ascii_lowercase())?;
    (total < i64::MAX as f64).then_some(total as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_powers_of_two_and_bits_are_eighths() {
        for (text, expected) in [
            ("7", 7),
            ("2 MB", 2 << 20),
            ("2mbytes", 2 << 20),
            ("1.5 GBytes", 3 << 29),
            ("100 Megabits", 100 << 17),
            ("4\tKBit", 512),
            ("1 TB", 1 << 40),
        ] {
            assert_eq!(bytes(text), Ok(expected), "{text}");
        }
        for bad in [
            "",
            "MB",
            "-1",
            "1,5 MB",
            "2 MB/s",
            "1 PB",
            "1.2.3",
            "99999999 TB",
        ] {
            assert!(bytes(bad).is_err(), "{bad}");
        }
        assert_eq!(
            ["90", "1 hour", "2 Days"].map(seconds),
            [90, 3600, 172_800].map(Ok)
        );
    }
}
