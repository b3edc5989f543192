//! Types, and what an expression gives.

use std::fmt;

use super::Outcome;
use super::logic::{Bit, FALSE};

pub(super) const MAX_WIDTH: usize = 128;

/// An integer, or an array of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Type {
    pub(super) width: usize,
    pub(super) is_signed: bool,
    pub(super) len: Option<usize>,
}

#[derive(Clone)]
pub(super) enum Value {
    /// Known while compiling. It takes the type of what it meets, if it fits.
    Number(i128),
    /// A secret choice among numbers, from the least to the most. It takes a type in the same way.
    Choice([i128; 2], Vec<Bit>),
    Typed(Type, Vec<Bit>),
}

impl Type {
    pub(super) const BIT: Self = Self::integer(1, false);
    pub(super) const WIDEST: Self = Self::integer(MAX_WIDTH, true);

    const fn integer(width: usize, is_signed: bool) -> Self {
        Self {
            width,
            is_signed,
            len: None,
        }
    }

    pub(super) fn named(name: &str) -> Outcome<Self> {
        let width = name.strip_prefix(['u', 'i']).and_then(|it| it.parse().ok());
        match width {
            Some(width @ 1..=MAX_WIDTH) => Ok(Self::integer(width, name.starts_with('i'))),
            _ if name == "bool" => Ok(Self::BIT),
            _ => Err(format!(
                "`{name}` is no type: use bool, u1 to u{MAX_WIDTH}, or i1 to i{MAX_WIDTH}"
            )),
        }
    }

    pub(super) fn bits(self) -> usize {
        self.width * self.len.unwrap_or(1)
    }

    fn holds(self, number: i128) -> bool {
        let above = number >> (self.width - usize::from(self.is_signed)).min(MAX_WIDTH - 1);
        self.len.is_none() && (above == 0 || self.is_signed && above == -1)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (letter, width) = (if self.is_signed { 'i' } else { 'u' }, self.width);
        match self.len {
            Some(len) => write!(f, "[{letter}{width}; {len}]"),
            None => write!(f, "{letter}{width}"),
        }
    }
}

impl Value {
    pub(super) fn bit(bit: Bit) -> Self {
        Self::Typed(Type::BIT, vec![bit])
    }

    pub(super) fn own_type(&self) -> Option<Type> {
        match self {
            Self::Typed(own, _) => Some(*own),
            _ => None,
        }
    }

    /// For a value that has no type.
    pub(super) fn range(&self) -> Option<[i128; 2]> {
        match self {
            Self::Number(number) => Some([*number; 2]),
            Self::Choice(range, _) => Some(*range),
            Self::Typed(..) => None,
        }
    }

    pub(super) fn number(&self, what: &str) -> Outcome<i128> {
        match self {
            Self::Number(number) => Ok(*number),
            _ => Err(format!(
                "{what} has to be a constant, or made of loop counters"
            )),
        }
    }

    pub(super) fn typed(self) -> Outcome<(Type, Vec<Bit>)> {
        match self {
            Self::Typed(own, bits) => Ok((own, bits)),
            _ => Err("this number has no width: give it one, such as with `as u32`".into()),
        }
    }

    /// Its bits, if it has this type or can take it with no change.
    pub(super) fn into_type(self, wanted: Type) -> Outcome<Vec<Bit>> {
        if let Some(number) = self
            .range()
            .into_iter()
            .flatten()
            .find(|&it| !wanted.holds(it))
        {
            return Err(format!("{number} does not fit in {wanted}"));
        }
        match self {
            Self::Number(number) => Ok((0..wanted.width)
                .map(|at| (number >> at & 1) as Bit)
                .collect()),
            Self::Choice(_, bits) => Ok(bits[..wanted.width].into()),
            Self::Typed(own, bits) if own == wanted => Ok(bits),
            Self::Typed(own, _) => Err(format!(
                "expected {wanted}, and found {own}: `as` converts an integer"
            )),
        }
    }

    /// Cuts it, or extends it by its own sign.
    pub(super) fn cast(self, to: Type) -> Outcome<Self> {
        let from = self.own_type().unwrap_or(Type::WIDEST);
        if from.len.or(to.len).is_some() {
            return Err("`as` does not convert arrays".into());
        }
        let mut bits = self.into_type(from)?;
        bits.resize(to.width, fill(from, &bits));
        Ok(Self::Typed(to, bits))
    }
}

/// What lies above an integer's highest bit.
pub(super) fn fill(of: Type, bits: &[Bit]) -> Bit {
    bits.last()
        .copied()
        .filter(|_| of.is_signed)
        .unwrap_or(FALSE)
}
