//! The circuit files that `sealion-eval` reads, and the universal circuits that it writes.
//!
//! None of this runs in the enclave, which gets only the packed form that a [`Loaded`] circuit has.
//! Each party can make that form for itself, and so the hash. `docs/eval.md` has the formats.

#![forbid(unsafe_code)]

mod bristol;
mod lettered;
mod lines;
mod loaded;
pub mod universal;
mod wiring;

use std::fmt;
use std::io::{self, BufReader, Read};

use eval_circuit::{Circuit, Flaw, Gate, Plan, Port, language};

use self::lines::Lines;
pub use self::loaded::{Body, Loaded};
use self::wiring::Wiring;

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Format {
    BristolFashion,
    OldBristol,
    Aby,
    Universal,
    Program,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BristolFashion => "bristol-fashion",
            Self::OldBristol => "bristol",
            Self::Aby => "aby",
            Self::Universal => "universal",
            Self::Program => "program",
        })
    }
}

/// What a file says besides its gates.
struct Outline {
    format: Format,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// As the format counts them.
    gates: u64,
    /// The line of the outputs, if no line end shows that it is whole.
    open_end: Option<usize>,
}

enum Contents {
    Gates(Outline),
    Program(String),
}

/// Reads a file of any format into memory.
pub fn read(file: impl Read) -> Result<Circuit, Flaw> {
    let mut gates = Vec::new();
    let mut keep = |gate| {
        gates.push(gate);
        Ok(())
    };
    match parse(file, &mut keep)? {
        Contents::Program(text) => language::compile(&text),
        Contents::Gates(outline) => {
            let mut placer = outline.placer()?;
            for &gate in gates.iter().rev() {
                placer.place(gate)?;
            }
            outline.finish(placer)?;
            Ok(Circuit {
                is_universal: outline.format == Format::Universal,
                inputs: outline.inputs,
                outputs: outline.outputs,
                gates,
            })
        }
    }
}

fn parse(
    mut file: impl Read,
    sink: &mut dyn FnMut(Gate) -> io::Result<()>,
) -> Result<Contents, Flaw> {
    let mut start = Vec::new();
    // More is read only while it has all been comments and blank lines.
    for _ in 0..64 {
        let mut part = file.by_ref().take(language::MAX_LEN as u64 + 4);
        if part.read_to_end(&mut start).map_err(failed)? == 0 || first_lines(&start).len() == 3 {
            break;
        }
    }
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
    if start.contains(&0) {
        return Err(Flaw::whole("it is not text in ASCII or UTF-8"));
    } else if start.contains(&b'\r') && !start.contains(&b'\n') {
        return Err(Flaw::at(1, "its lines end with CR alone: use LF or CRLF"));
    }
    let lines = first_lines(start);
    if lines.first().is_some_and(|line| is_statement(line)) {
        return Ok(Contents::Program(String::from_utf8_lossy(start).into()));
    }
    // ABY's two constants start with a digit too.
    let mut others = lines.iter().skip_while(|line| is_constant(line));
    let is_bristol = !lines.is_empty() && others.next().is_none_or(|line| line[0].is_ascii_digit());
    let parse = if is_bristol {
        bristol::parse
    } else {
        lettered::parse
    };
    let mut file = BufReader::with_capacity(1 << 16, start.chain(file));
    let mut lines = Lines::new(&mut file);
    let outline = parse(&mut lines, &mut Wiring::new(sink));
    outline
        .map(Contents::Gates)
        .map_err(|cause| Flaw::at(lines.number(), cause))
}

fn first_lines(text: &[u8]) -> Vec<&[u8]> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines
        .filter(|line| !matches!(line, [] | [b'#', ..]))
        .take(3)
        .collect()
}

fn is_statement(line: &[u8]) -> bool {
    let word = line.split(|byte| !byte.is_ascii_alphanumeric()).next();
    line.starts_with(b"//") || matches!(word, Some(b"input" | b"let" | b"output" | b"for" | b"if"))
}

fn is_constant(line: &[u8]) -> bool {
    let words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    matches!(Vec::from_iter(words.take(3))[..], [b"0" | b"1", _])
}

fn failed(error: io::Error) -> Flaw {
    Flaw::whole(error.to_string())
}

/// Whatever is read has to run, and to mean the same with other spacing.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let Ok(plan) = read(bytes).and_then(|circuit| Plan::of(&circuit)) else {
        return;
    };
    assert_eq!(
        plan.evaluate(1, &[bytes], bytes).len(),
        plan.head.outputs().len()
    );
    let text = String::from_utf8_lossy(bytes)
        .replace(' ', " \t")
        .replace("\r\n", "\n");
    let again = read(text.replace('\n', "\r\n\r\n").as_bytes()).and_then(|it| Plan::of(&it));
    assert!(bytes.len() > language::MAX_LEN / 4 || again == Ok(plan));
}
