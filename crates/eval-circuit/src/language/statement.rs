//! Reads declarations, assignments, `if` and `for`.

use super::logic::{Bit, TRUE};
use super::value::{Type, Value};
use super::{Compiler, Outcome, Place, Variable, tokens};
use crate::{Op, Port};

impl<'a> Compiler<'a> {
    pub(super) fn statement(&mut self) -> Outcome<()> {
        match self.take()? {
            word @ ("input" | "output") if self.depth > 0 => {
                return Err(format!("`{word}` cannot be inside braces"));
            }
            "input" => {
                let name = self.name()?;
                self.expect(":")?;
                let own = self.declared_type()?;
                let bits = Vec::from_iter((0..own.bits()).map(|_| self.logic.wire()));
                add_port(&mut self.circuit.inputs, "input", name, &bits)?;
                self.declare(name, Value::Typed(own, bits));
            }
            "output" => {
                let (name, value) = self.definition()?;
                add_port(&mut self.circuit.outputs, "output", name, &value.typed()?.1)?;
            }
            "let" => {
                let (name, value) = self.definition()?;
                self.declare(name, value);
            }
            "if" => return self.branches(),
            "for" => return self.repeat(),
            name if tokens::is_name(name) => self.assign(name)?,
            other => return Err(format!("expected a statement, and found `{other}`")),
        }
        self.expect(";")
    }

    /// `name = value`, or `name: type = value`.
    fn definition(&mut self) -> Outcome<(&'a str, Value)> {
        let name = self.name()?;
        let own = self
            .take_if(":")?
            .then(|| self.declared_type())
            .transpose()?;
        self.expect("=")?;
        let value = match (self.expression()?, own) {
            (value, Some(own)) => Value::Typed(own, value.into_type(own)?),
            (value, None) => value,
        };
        Ok((name, value))
    }

    fn declare(&mut self, name: &'a str, value: Value) {
        self.variables.push(Variable {
            name,
            value,
            condition: self.condition,
        });
    }

    fn assign(&mut self, name: &str) -> Outcome<()> {
        let Place { variable, part } = self.place(name)?;
        let (own, range) = part.ok_or_else(|| {
            format!("`{name}` has no width, and so cannot change: declare it as `let {name}: u32`")
        })?;
        self.expect("=")?;
        let new = self.expression()?.into_type(own)?;
        let variable = &mut self.variables[variable];
        // Both branches of an `if` are always evaluated, and only one changes what is outside it.
        let is_outside = variable.condition != self.condition;
        let condition = if is_outside { self.condition } else { TRUE };
        if let Value::Typed(_, bits) = &mut variable.value {
            let chosen = self.logic.choose(condition, &new, &bits[range.clone()]);
            bits[range].copy_from_slice(&chosen);
        }
        Ok(())
    }

    /// The rest of an `if`, with each `else`.
    fn branches(&mut self) -> Outcome<()> {
        // Whether no branch has been taken yet. It is `None` once a constant condition has held.
        let mut remaining = Some(self.condition);
        loop {
            if let Some(rest) = remaining {
                let value = self.expression()?;
                let is_constant = matches!(value, Value::Number(_));
                let holds = value.into_type(Type::BIT)?[0];
                let taken = self.logic.gate(Op::AND, rest, holds);
                self.block((!is_constant || holds == TRUE).then_some(taken))?;
                remaining =
                    (!is_constant || holds != TRUE).then(|| self.logic.gate(Op::XOR, rest, taken));
            } else {
                while self.peek() != "{" {
                    self.take()?;
                }
                self.block(None)?;
            }
            if !self.take_if("else")? {
                return Ok(());
            } else if !self.take_if("if")? {
                return self.block(remaining);
            }
        }
    }

    /// The rest of a `for`.
    fn repeat(&mut self) -> Outcome<()> {
        let name = self.name()?;
        self.expect("in")?;
        let first = self.expression()?.number("a loop's bound")?;
        self.expect("..")?;
        let end = self.expression()?.number("a loop's bound")?;
        let body = self.at;
        for counter in first..end {
            self.at = body;
            self.declare(name, Value::Number(counter));
            self.block(Some(self.condition))?;
            self.variables.pop();
        }
        if first < end {
            Ok(())
        } else {
            self.block(None)
        }
    }

    /// Compiles what is in braces under a condition, or with none passes over it.
    fn block(&mut self, condition: Option<Bit>) -> Outcome<()> {
        self.expect("{")?;
        let Some(condition) = condition else {
            let mut open = 1;
            while open > 0 {
                open += match self.take()? {
                    "{" => 1,
                    "}" => -1,
                    _ => 0,
                };
            }
            return Ok(());
        };
        let outer = (self.condition, self.variables.len());
        self.condition = condition;
        while !self.take_if("}")? {
            self.nested(Self::statement)?;
        }
        self.condition = outer.0;
        self.variables.truncate(outer.1);
        Ok(())
    }
}

fn add_port(ports: &mut Vec<Port>, kind: &str, name: &str, wires: &[Bit]) -> Outcome<()> {
    let (name, wires) = (name.into(), wires.into());
    Port { name, wires }.add_to(ports, kind)
}
