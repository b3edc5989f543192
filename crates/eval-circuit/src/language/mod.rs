//! A small language that the enclave compiles itself. `docs/eval-language.md` is its manual.
//!
//! There is no syntax tree: the compiler walks the tokens and makes gates as it goes, and a loop
//! walks its tokens again. All of its work and memory count against one limit.

mod expression;
mod logic;
mod operators;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;
mod value;

use std::ops::Range;

use self::logic::{Bit, Logic, TRUE};
use self::tokens::Token;
use self::value::{Type, Value};
use crate::{Circuit, Flaw, Hash};

/// The longest program, in bytes.
pub const MAX_LEN: usize = 64 << 10;

const MAX_DEPTH: usize = 64;
const CONTEXT: &str = "sealion-eval program 1";

/// The hash of a program's tokens. Comments and spacing do not count.
pub fn hash(text: &str) -> Result<Hash, Flaw> {
    let mut hasher = blake3::Hasher::new_derive_key(CONTEXT);
    for token in tokens::split(text)? {
        hasher.update(token.text.as_bytes()).update(b" ");
    }
    Ok(hasher.finalize().into())
}

/// Makes a program's circuit.
pub fn compile(text: &str) -> Result<Circuit, Flaw> {
    let mut compiler = Compiler {
        tokens: tokens::split(text)?,
        at: 0,
        depth: 0,
        logic: Logic::new(),
        variables: Vec::new(),
        condition: TRUE,
        circuit: Circuit::default(),
    };
    while !compiler.peek().is_empty() {
        compiler.statement().map_err(|cause| {
            let last = compiler.tokens[compiler.at.saturating_sub(1)];
            Flaw::at(last.line, cause)
        })?;
    }
    let gates = compiler.logic.into_gates();
    Ok(Circuit {
        gates,
        ..compiler.circuit
    })
}

/// Whatever compiles has to run.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let circuit = compile(&String::from_utf8_lossy(bytes));
    if let Ok(plan) = circuit.and_then(|circuit| crate::Plan::of(&circuit)) {
        assert_eq!(
            plan.evaluate(1, &[bytes], &[]).len(),
            plan.head.outputs().len()
        );
    }
}

/// The line of an error is that of the last token that was taken.
type Outcome<T> = Result<T, String>;

struct Compiler<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
    logic: Logic,
    variables: Vec<Variable<'a>>,
    /// Whether the statement at hand takes effect, given each `if` around it.
    condition: Bit,
    circuit: Circuit,
}

struct Variable<'a> {
    name: &'a str,
    value: Value,
    /// The condition under which it was declared.
    condition: Bit,
}

/// A variable, or an element or bit of it.
struct Place {
    variable: usize,
    /// `None` for one that has no type.
    part: Option<(Type, Range<usize>)>,
}

impl<'a> Compiler<'a> {
    /// It is empty at the end.
    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.text)
    }

    fn take(&mut self) -> Outcome<&'a str> {
        self.logic.spend(1)?;
        let token = self
            .tokens
            .get(self.at)
            .ok_or("the program ends too early")?;
        self.at += 1;
        Ok(token.text)
    }

    fn take_if(&mut self, text: &str) -> Outcome<bool> {
        Ok(self.peek() == text && self.take()? == text)
    }

    fn expect(&mut self, text: &str) -> Outcome<()> {
        match self.peek() {
            next if next == text => self.take().map(drop),
            "" => Err(format!("the program ends where `{text}` should be")),
            next => Err(format!("expected `{text}`, and found `{next}`")),
        }
    }

    fn name(&mut self) -> Outcome<&'a str> {
        let text = self.take()?;
        match tokens::is_name(text) {
            true => Ok(text),
            false => Err(format!("expected a name, and found `{text}`")),
        }
    }

    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested over {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }
}
