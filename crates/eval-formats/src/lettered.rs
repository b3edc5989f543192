//! ABY's circuits and universal ones, in which each line starts with a letter for its kind.

use std::mem;

use eval_circuit::Op;

use crate::lines::{Lines, Outcome, numbers, shown};
use crate::wiring::Wiring;
use crate::{Format, Outline};

pub(crate) fn parse(lines: &mut Lines, wiring: &mut Wiring) -> Outcome<Outline> {
    let (mut format, mut gates, mut open_end, mut row) = (None, 0, None, Vec::new());
    while let Some(line) = lines.next()? {
        // A longer word is a label, such as `DFFs:`.
        let (letter, rest) = (line[0], &line[1..]);
        if !rest.first().is_none_or(u8::is_ascii_whitespace) {
            continue;
        }
        let kind = numbers(rest, &mut row).and_then(|()| take(letter, &row, wiring));
        let kind = kind.map_err(|cause| lines.explain(cause))?;
        if kind.is_some_and(|kind| *format.get_or_insert(kind) != kind) {
            return Err("the file mixes ABY's lines with those of a universal circuit".into());
        }
        gates += u64::from(!b"SCO01".contains(&letter));
        open_end = (letter == b'O' && !lines.is_ended()).then(|| lines.number());
    }
    if wiring.inputs.is_empty() {
        return Err(
            "there is no input: this is no circuit in a known format, and no program".into(),
        );
    } else if wiring.outputs.is_empty() {
        return Err("the file ends with no outputs in an `O` line: it is truncated".into());
    } else if format == Some(Format::Universal) {
        wiring.inputs[0].name = "data".into();
    }
    Ok(Outline {
        format: format.unwrap_or(Format::Aby),
        inputs: mem::take(&mut wiring.inputs),
        outputs: mem::take(&mut wiring.outputs),
        gates,
        open_end,
    })
}

/// Gives the format, if only one has such a line.
fn take(letter: u8, row: &[i64], wiring: &mut Wiring) -> Outcome<Option<Format>> {
    let aby = |outcome: Outcome<()>| outcome.map(|()| Some(Format::Aby));
    let universal = |outcome: Outcome<()>| outcome.map(|()| Some(Format::Universal));
    let all = row.iter().copied();
    match (letter, row) {
        (b'S', _) => aby(wiring.input("S".into(), all)),
        (b'C', _) => wiring.input("C".into(), all).map(|()| None),
        (b'O', _) => wiring
            .output((wiring.outputs.len() + 1).to_string(), all)
            .map(|()| None),
        (b'0', &[out]) => aby(wiring.gate(Op::FALSE, &[], out)),
        (b'1', &[out]) => aby(wiring.gate(Op::TRUE, &[], out)),
        (b'I', &[a, out]) => aby(wiring.gate(Op::NOT_A, &[a], out)),
        (b'X', &[a, b, out]) => aby(wiring.gate(Op::XOR, &[a, b], out)),
        (b'A', &[a, b, out]) => aby(wiring.gate(Op::AND, &[a, b], out)),
        (b'V', &[a, b, out]) => aby(wiring.gate(Op::OR, &[a, b], out)),
        (b'M', &[a, b, selector, out]) => aby(wiring.multiplexer([a, b, selector, out])),
        (b'X', &[a, b, first, second]) => {
            wiring.check_apart(&[a, b], &[first, second])?;
            wiring.gate(Op::SWITCH_FIRST, &[a, b], first)?;
            universal(wiring.gate(Op::SWITCH_SECOND, &[a, b], second))
        }
        (b'Y', &[a, b, out]) => universal(wiring.gate(Op::SELECT, &[a, b], out)),
        (b'U', &[a, b, out]) => universal(wiring.gate(Op::UNIVERSAL, &[a, b], out)),
        _ if b"01IXAVMYU".contains(&letter) => Err(format!(
            "{} cannot have {} wires",
            shown(&[letter]),
            row.len()
        )),
        _ => Err(format!(
            "{} starts no line of ABY or of a universal circuit",
            shown(&[letter])
        )),
    }
}
