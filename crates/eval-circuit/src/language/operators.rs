//! What each operator does to values.

use super::Outcome;
use super::logic::{Bit, Logic, TRUE};
use super::value::{MAX_WIDTH, Type, Value, fill};
use crate::Op;

/// From the loosest to the tightest, as in Rust.
const LEVELS: [&[&str]; 9] = [
    &["||"],
    &["&&"],
    &["==", "!=", "<", "<=", ">", ">="],
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
pub(super) const COMPARISON: usize = 2;

pub(super) fn level(sign: &str) -> Option<usize> {
    LEVELS.iter().position(|signs| signs.contains(&sign))
}

pub(super) fn unary(logic: &mut Logic, sign: &str, value: Value) -> Outcome<Value> {
    match (&value, sign) {
        (Value::Number(number), "-") => return constant("-", 0, *number).map(Value::Number),
        (Value::Number(_), _) => {
            return Err("`!` of a constant needs a width, as in `!(1 as u8)`. To negate a condition, use `== 0`".into());
        }
        _ => {}
    }
    let (own, bits) = value.typed()?;
    integer(own, sign)?;
    let bits = match sign {
        "-" => logic.negate_if(TRUE, &bits),
        _ => bits.iter().map(|&bit| logic.not(bit)).collect(),
    };
    Ok(Value::Typed(own, bits))
}

pub(super) fn binary(logic: &mut Logic, sign: &str, a: Value, b: Value) -> Outcome<Value> {
    match (sign, &a, &b) {
        (_, Value::Number(a), Value::Number(b)) => {
            return constant(sign, *a, *b).map(Value::Number);
        }
        ("<<" | ">>", ..) => return shift(logic, sign, a, b),
        _ => {}
    }
    let (own, a, b) = match sign {
        "&&" | "||" => (Type::BIT, a.into_type(Type::BIT)?, b.into_type(Type::BIT)?),
        _ => alike(a, b)?,
    };
    if !matches!(sign, "==" | "!=") {
        integer(own, sign)?;
    }
    let bits = match sign {
        "&" | "&&" => logic.bitwise(Op::AND, &a, &b),
        "|" | "||" => logic.bitwise(Op::OR, &a, &b),
        "^" => logic.bitwise(Op::XOR, &a, &b),
        "+" | "-" => logic.add(&a, &b, sign == "-").0,
        "*" => logic.multiply(&a, &b),
        "/" | "%" => {
            let [quotient, rest] = logic.divide(&a, &b, own.is_signed);
            if sign == "/" { quotient } else { rest }
        }
        _ => return Ok(Value::bit(compare(logic, sign, own, &a, &b))),
    };
    Ok(Value::Typed(own, bits))
}

fn compare(logic: &mut Logic, sign: &str, own: Type, a: &[Bit], b: &[Bit]) -> Bit {
    let bit = match sign {
        "<" | ">=" => logic.less(a, b, own.is_signed),
        ">" | "<=" => logic.less(b, a, own.is_signed),
        _ => {
            let differences = logic.bitwise(Op::XOR, a, b);
            logic.any(&differences)
        }
    };
    match sign {
        ">=" | "<=" | "==" => logic.not(bit),
        _ => bit,
    }
}

fn shift(logic: &mut Logic, sign: &str, value: Value, amount: Value) -> Outcome<Value> {
    let (own, bits) = value.typed()?;
    let unsigned = Type {
        is_signed: false,
        ..amount.own_type().unwrap_or(Type::WIDEST)
    };
    integer(own, sign).and(integer(unsigned, sign))?;
    let fill = (sign == ">>").then(|| fill(own, &bits));
    let bits = logic.shift(&bits, &amount.into_type(unsigned)?, fill);
    Ok(Value::Typed(own, bits))
}

pub(super) fn choose(logic: &mut Logic, condition: Value, yes: Value, no: Value) -> Outcome<Value> {
    let is_constant = matches!(condition, Value::Number(_));
    let condition = condition.into_type(Type::BIT)?[0];
    let Some((first, second)) = yes.range().zip(no.range()) else {
        let (own, yes, no) = alike(yes, no)?;
        return Ok(Value::Typed(own, logic.choose(condition, &yes, &no)));
    };
    if is_constant {
        return Ok(if condition == TRUE { yes } else { no });
    }
    let range = [first[0].min(second[0]), first[1].max(second[1])];
    let (yes, no) = (yes.into_type(Type::WIDEST)?, no.into_type(Type::WIDEST)?);
    Ok(Value::Choice(range, logic.choose(condition, &yes, &no)))
}

/// Gives both the type that either has.
fn alike(a: Value, b: Value) -> Outcome<(Type, Vec<Bit>, Vec<Bit>)> {
    let Some(own) = b.own_type().filter(|_| a.own_type().is_none()) else {
        let (own, a) = a.typed()?;
        return Ok((own, a, b.into_type(own)?));
    };
    Ok((own, a.into_type(own)?, b.into_type(own)?))
}

fn integer(own: Type, sign: &str) -> Outcome<()> {
    match own.len {
        Some(_) => Err(format!("`{sign}` takes integers, and {own} is an array")),
        None => Ok(()),
    }
}

/// Exact arithmetic, while compiling.
fn constant(sign: &str, a: i128, b: i128) -> Outcome<i128> {
    let by = usize::try_from(b).ok().filter(|&by| by < MAX_WIDTH);
    let result = match sign {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        "%" => a.checked_rem(b),
        "<<" => by.filter(|by| a << by >> by == a).map(|by| a << by),
        ">>" => by.map(|by| a >> by),
        "&&" | "||" if (a | b) & !1 != 0 => None,
        "&" | "&&" => Some(a & b),
        "|" | "||" => Some(a | b),
        "^" => Some(a ^ b),
        "==" => Some((a == b).into()),
        "!=" => Some((a != b).into()),
        "<" => Some((a < b).into()),
        "<=" => Some((a <= b).into()),
        ">" => Some((a > b).into()),
        _ => Some((a >= b).into()),
    };
    result.ok_or_else(|| format!("{a} {sign} {b} has no value as a constant of {MAX_WIDTH} bits"))
}
