//! Reads expressions and types.

use super::operators::{self, COMPARISON};
use super::value::{Type, Value};
use super::{Compiler, Outcome, Place, tokens};
use crate::MAX_PORT_BITS;

impl Compiler<'_> {
    pub(super) fn expression(&mut self) -> Outcome<Value> {
        self.nested(|this| {
            let condition = this.binary(0)?;
            if !this.take_if("?")? {
                return Ok(condition);
            }
            let yes = this.expression()?;
            this.expect(":")?;
            let no = this.expression()?;
            operators::choose(&mut this.logic, condition, yes, no)
        })
    }

    /// Takes the operators of this level and above.
    fn binary(&mut self, least: usize) -> Outcome<Value> {
        let mut value = self.unary()?;
        while self.take_if("as")? {
            value = value.cast(self.declared_type()?)?;
        }
        while let Some(level) = operators::level(self.peek()).filter(|&level| level >= least) {
            let (sign, right) = (self.take()?, self.binary(level + 1)?);
            if level == COMPARISON && operators::level(self.peek()) == Some(level) {
                return Err("comparisons do not chain: join them with `&&`".into());
            }
            value = operators::binary(&mut self.logic, sign, value, right)?;
        }
        Ok(value)
    }

    fn unary(&mut self) -> Outcome<Value> {
        match self.take()? {
            sign @ ("-" | "!") => {
                let value = self.nested(Self::unary)?;
                operators::unary(&mut self.logic, sign, value)
            }
            "(" => {
                let value = self.expression()?;
                self.expect(")").map(|()| value)
            }
            "[" => self.array(),
            name if tokens::is_name(name) => {
                let Place { variable, part } = self.place(name)?;
                let value = match (&self.variables[variable].value, part) {
                    (Value::Typed(_, bits), Some((own, at))) => Value::Typed(own, bits[at].into()),
                    (whole, _) => whole.clone(),
                };
                if let Value::Typed(_, bits) | Value::Choice(_, bits) = &value {
                    self.logic.spend(bits.len())?;
                }
                Ok(value)
            }
            text => literal(text).map(Value::Number),
        }
    }

    /// The rest of `[a, b, c]` or `[a; 3]`.
    fn array(&mut self) -> Outcome<Value> {
        let (element, mut bits) = self.expression()?.typed()?;
        let array = if self.take_if(";")? {
            let array = array_of(element, self.expression()?.number("a length")?)?;
            bits = bits.repeat(array.bits() / array.width);
            array
        } else {
            let mut array = array_of(element, 1)?;
            while self.take_if(",")? && self.peek() != "]" {
                bits.extend(self.expression()?.into_type(element)?);
                array = array_of(element, (bits.len() / element.width) as i128)?;
            }
            array
        };
        self.logic.spend(bits.len())?;
        self.expect("]").map(|()| Value::Typed(array, bits))
    }

    pub(super) fn declared_type(&mut self) -> Outcome<Type> {
        if !self.take_if("[")? {
            return Type::named(self.take()?);
        }
        let element = Type::named(self.take()?)?;
        self.expect(";")?;
        let array = array_of(element, self.expression()?.number("a length")?)?;
        self.expect("]").map(|()| array)
    }

    /// Finds a variable, and takes the indices after its name.
    pub(super) fn place(&mut self, name: &str) -> Outcome<Place> {
        let found = self.variables.iter().rposition(|it| it.name == name);
        let variable = found.ok_or_else(|| format!("`{name}` is not declared"))?;
        self.logic.spend(self.variables.len() - variable)?;
        let own = self.variables[variable].value.own_type();
        let mut part = own.map(|own| (own, 0..own.bits()));
        while self.take_if("[")? {
            let (whole, range) =
                part.ok_or_else(|| format!("`{name}` has no width, and so no bits"))?;
            let (inner, count) = match whole.len {
                Some(len) => (Type { len: None, ..whole }, len),
                None => (Type::BIT, whole.width),
            };
            let index = self.expression()?.number("an index")?;
            let at = usize::try_from(index).ok().filter(|&at| at < count);
            let at = at.ok_or_else(|| format!("{whole} has no index {index}"))?;
            let start = range.start + at * inner.width;
            part = Some((inner, start..start + inner.width));
            self.expect("]")?;
        }
        Ok(Place { variable, part })
    }
}

fn array_of(element: Type, len: i128) -> Outcome<Type> {
    if element.len.is_some() {
        return Err("an array cannot hold arrays".into());
    }
    let most = MAX_PORT_BITS / element.width;
    match usize::try_from(len)
        .ok()
        .filter(|len| (1..=most).contains(len))
    {
        None => Err(format!(
            "an array of {element} has from 1 to {most} elements"
        )),
        len => Ok(Type { len, ..element }),
    }
}

fn literal(text: &str) -> Outcome<i128> {
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(format!("expected a value, and found `{text}`"));
    }
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        _ => (text, 10),
    };
    i128::from_str_radix(&digits.replace('_', ""), radix)
        .map_err(|_| format!("`{text}` is not a number below 2^127"))
}
