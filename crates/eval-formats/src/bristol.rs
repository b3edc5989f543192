//! Bristol Fashion, and the older Bristol format, which has one line less in its header.

use std::mem;

use eval_circuit::{MAX_GATES, MAX_PORT_BITS, Op};

use crate::lines::{Lines, Outcome, numbers, shown};
use crate::wiring::{MAX_WIRES, Wiring};
use crate::{Format, Outline};

pub(crate) fn parse(lines: &mut Lines, wiring: &mut Wiring) -> Outcome<Outline> {
    let (mut first, mut second, mut row) = (Vec::new(), Vec::new(), Vec::new());
    let short = "the file ends in its header: it is truncated";
    numbers(lines.next()?.ok_or(short)?, &mut first)?;
    let [gates @ (0..), wires @ (0..)] = first[..] else {
        return Err("the first line has to be the number of gates and that of wires".into());
    };
    if gates as u64 > MAX_GATES || wires > MAX_WIRES {
        return Err(format!(
            "the header claims {gates} gates and {wires} wires, and the limits are {MAX_GATES} and {MAX_WIRES}"
        ));
    }
    numbers(lines.next()?.ok_or(short)?, &mut second)?;
    let second_number = lines.number();
    let third = lines.next()?.map(<[u8]>::to_vec);
    let is_fashion = third
        .as_ref()
        .is_some_and(|line| numbers(line, &mut row).is_ok());
    let (format, inputs, outputs, mut pending) = match (is_fashion, &second[..]) {
        (true, _) => (
            Format::BristolFashion,
            widths(&second, "inputs").inspect_err(|_| lines.blame(second_number))?,
            widths(&row, "outputs")?,
            None,
        ),
        (false, &[a, b, out]) if third.is_some() || gates == 0 => {
            (Format::OldBristol, vec![a, b], vec![out], third)
        }
        _ if third.is_none() => return Err(short.into()),
        _ => {
            return Err("the header needs the outputs' line, or three widths on its second".into());
        }
    };
    let fits = |widths: &[i64]| {
        let is_small = widths
            .iter()
            .all(|width| (0..=MAX_PORT_BITS as i64).contains(width));
        is_small && widths.iter().sum::<i64>() <= wires.min(MAX_PORT_BITS as i64)
    };
    if !fits(&inputs) || !fits(&outputs) {
        return Err(format!(
            "the inputs or outputs have over {MAX_PORT_BITS} bits, or over the header's {wires} wires"
        ));
    }
    let mut next = 0;
    for (name, width) in (1..).zip(inputs) {
        wiring.input(format!("{name}"), next..next + width)?;
        next += width;
    }

    for done in 0..gates {
        let taken = pending.take();
        let line = match &taken {
            Some(line) => Some(&line[..]),
            None => lines.next()?,
        };
        let line = line.ok_or_else(|| {
            format!("the file ends after {done} of its {gates} gates: it is truncated")
        })?;
        gate(line, &mut row, wires, wiring).map_err(|cause| lines.explain(cause))?;
    }
    if pending.is_some() || lines.next()?.is_some() {
        return Err(format!(
            "the header's {gates} gates have ended, and the file has not"
        ));
    }
    next = wires - outputs.iter().sum::<i64>();
    for (name, width) in (1..).zip(outputs) {
        wiring.output(format!("{name}"), next..next + width)?;
        next += width;
    }
    Ok(Outline {
        format,
        inputs: mem::take(&mut wiring.inputs),
        outputs: mem::take(&mut wiring.outputs),
        gates: gates as u64,
        open_end: None,
    })
}

fn widths(row: &[i64], what: &str) -> Outcome<Vec<i64>> {
    match row {
        [count, widths @ ..] if *count == widths.len() as i64 => Ok(widths.into()),
        _ => Err(format!(
            "the header has to give the number of {what}, and then the width of each"
        )),
    }
}

fn gate(line: &[u8], row: &mut Vec<i64>, wires: i64, wiring: &mut Wiring) -> Outcome<()> {
    let last_space = line.iter().rposition(u8::is_ascii_whitespace);
    let (before, name) = line.split_at(last_space.map_or(0, |at| at + 1));
    if !name.first().is_some_and(u8::is_ascii_alphabetic) {
        return Err("the gate does not end with its name".into());
    }
    numbers(before, row)?;
    let (operands, outs) = match &row[..] {
        [ins @ (0..), outs @ (0..), rest @ ..]
            if ins.checked_add(*outs) == Some(rest.len() as i64) =>
        {
            rest.split_at(*ins as usize)
        }
        _ => return Err("the gate does not have as many wires as it says".into()),
    };
    let named = operands.iter().filter(|_| name != b"EQ").chain(outs);
    if let Some(wire) = named.into_iter().find(|wire| !(0..wires).contains(wire)) {
        return Err(format!("wire {wire} is not among the header's {wires}"));
    }
    match (name, operands, outs) {
        (b"XOR", [_, _], &[out]) => wiring.gate(Op::XOR, operands, out),
        (b"AND", [_, _], &[out]) => wiring.gate(Op::AND, operands, out),
        (b"OR", [_, _], &[out]) => wiring.gate(Op::OR, operands, out),
        (b"INV" | b"NOT", [_], &[out]) => wiring.gate(Op::NOT_A, operands, out),
        (b"EQW", [_], &[out]) => wiring.gate(Op::A, operands, out),
        (b"EQ", [0], &[out]) => wiring.gate(Op::FALSE, &[], out),
        (b"EQ", [1], &[out]) => wiring.gate(Op::TRUE, &[], out),
        (b"MAND", ..) if operands.len() == 2 * outs.len() => {
            wiring.check_apart(operands, outs)?;
            let mut each = outs.iter().enumerate();
            each.try_for_each(|(at, &out)| {
                wiring.gate(Op::AND, &[operands[at], operands[outs.len() + at]], out)
            })
        }
        (b"XOR" | b"AND" | b"OR" | b"INV" | b"NOT" | b"EQW" | b"EQ" | b"MAND", ..) => Err(format!(
            "{} cannot have these operands and outputs",
            shown(name)
        )),
        _ => Err(format!(
            "{} is no gate: use XOR, AND, INV, EQW, EQ or MAND",
            shown(name)
        )),
    }
}
