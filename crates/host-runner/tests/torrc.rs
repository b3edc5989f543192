//! The torrc lexer, by example and on seeded random files.

#![cfg(test)]

use fastrand::Rng;
use host_runner::torrc::parse;

fn read(file: impl AsRef<[u8]>) -> Vec<(usize, String, String)> {
    let entries = parse(file.as_ref()).unwrap().into_iter();
    entries.map(|e| (e.line, e.name, e.value)).collect()
}

fn values(file: impl AsRef<[u8]>) -> Vec<String> {
    read(file).into_iter().map(|(_, _, value)| value).collect()
}

#[test]
fn comments_end_a_value_and_continue_nothing() {
    let file = b"A one#no space\n  # caf\xe9 \\\nB two, three # four \\\nC#\nD \"#\" # quoted";
    assert_eq!(values(file), ["one", "two, three", "", "#"]);
}

#[test]
fn continuation_lines_are_joined_as_c_tor_joins_them() {
    let file =
        "A accept *:80,\\\n# why not\n  reject *:*\nB\\\n  x \\\ny\nC 1\\\n2 # on\n3\nD end\\";
    let entry = |line, name: &str, value: &str| (line, name.to_owned(), value.to_owned());
    let expected = [
        entry(1, "A", "accept *:80,  reject *:*"),
        entry(4, "B", "x y"),
        entry(7, "C", "12 3"),
        entry(10, "D", "end"),
    ];
    assert_eq!(read(file), expected);
}

#[test]
fn escapes_count_only_in_quotes() {
    let file = [r#"A " \t\r\n\\\"\'\x41\1011\7 ""#, r#"B C:\new "x""#].join("\n");
    assert_eq!(values(file), [" \t\r\n\\\"'AA1\x07 ", r#"C:\new "x""#]);
}

#[test]
fn a_fault_is_told_with_its_line_and_option() {
    let faults: [(&[u8], _); 7] = [
        (b"B \"open\nC \"", "B: the closing quote is missing"),
        (b"B \"Ann\" <ann@example.org>", "B: there is more after"),
        (br#"B "C:\Users""#, "B: a backslash"),
        (br#"B "\x+1""#, "B: a backslash"),
        (br#"B "\400""#, "B: a backslash"),
        (b"B caf\xe9", "B: the value is not UTF-8"),
        (b"\x7fELF\0", "this is not a text file"),
    ];
    for (text, cause) in faults {
        let error = parse(&[b"A 1\n\n", text].concat()).unwrap_err();
        assert!(
            error.line == 3 && error.cause.starts_with(cause),
            "{error:?}"
        );
    }
}

fn random_text(rng: &mut Rng, alphabet: &str) -> String {
    let alphabet: Vec<_> = alphabet.chars().collect();
    let len = rng.usize(1..12);
    (0..len).filter_map(|_| rng.choice(&alphabet)).collect()
}

/// A value, and one of the ways to write it, as lines.
fn random_value(rng: &mut Rng) -> (String, Vec<String>) {
    if rng.bool() {
        let value = random_text(rng, "aé #\\\"'\t\r\n\x01");
        let escape = |c: char| match c {
            'a' | 'é' | ' ' | '#' if rng.bool() => c.to_string(),
            'é' => "\\303\\xA9".to_owned(),
            '\x01' => "\\001".to_owned(),
            _ if rng.bool() => format!("\\x{:02x}", c as u32),
            _ => c.escape_default().to_string(),
        };
        let quoted: String = value.chars().map(escape).collect();
        return (value, vec![format!("\"{quoted}\" # \"")]);
    }
    let parts: Vec<_> = (0..rng.usize(1..4))
        .map(|_| random_text(rng, "aé*:, \t"))
        .collect();
    let lines = parts.join("\\\n").replacen('\n', "\n# aside\n", 1);
    let lines = lines.split('\n').map(str::to_owned).collect();
    (parts.concat().trim().to_owned(), lines)
}

#[test]
fn a_file_reads_the_same_however_it_is_laid_out_and_saved() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut lines, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..6) {
            lines.extend(rng.choice(["", " \t", "# \"\\"]).map(str::to_owned));
            let name = random_text(rng, "AbC6");
            let (value, mut written) = random_value(rng);
            let (indent, gap) = (random_text(rng, " \t"), random_text(rng, " \t"));
            written[0] = format!("{indent}{name}{gap}{}", written[0]);
            expected.push((lines.len() + 1, name, value));
            lines.extend(written);
        }
        let text = lines.join(rng.choice(["\n", "\r\n", "\r"]).unwrap());
        let marked = format!("\u{feff}{text}");
        let file = match rng.u8(0..4) {
            0 => text.into_bytes(),
            1 => marked.into_bytes(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        assert_eq!(read(file), expected, "seed {seed}");
    }
}

#[test]
fn any_bytes_give_entries_or_an_error_on_a_line_that_exists() {
    let alphabet = b"aa  \t\n\n\r\\\\\"\"#x07\xff\xfe\xc3";
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let len = rng.usize(..30);
        let file: Vec<u8> = (0..len).filter_map(|_| rng.choice(*alphabet)).collect();
        let lines = match parse(&file) {
            Ok(entries) => entries.iter().map(|entry| entry.line).collect(),
            Err(error) => vec![error.line],
        };
        let last = 1 + file.iter().filter(|b| matches!(b, b'\n' | b'\r')).count();
        assert!(lines.is_sorted_by(|a, b| a < b), "seed {seed}");
        assert!(lines.iter().all(|n| (1..=last).contains(n)), "seed {seed}");
    }
}
