//! What a job's terms mean for a circuit.

use std::collections::BTreeSet;

use eval_circuit::{Head, MAX_BATCH, Port};

use super::Outcome;
use crate::protocol::{Field, Join, Key, MAX_KEYS, Terms, is_name};

impl Join {
    /// Checks all that needs no circuit, for the party with this key.
    pub(super) fn check(&self, key: &Key) -> Outcome {
        let Terms {
            roles,
            outputs,
            batch,
        } = &self.terms;
        let mut names = roles
            .keys()
            .chain(outputs.keys())
            .chain(outputs.values().flatten());
        if !names.all(|name| is_name(name)) || !is_name(&self.name) {
            return Err("a name has to be of 1 to 64 letters, digits, dots, - and _".into());
        }
        if !roles.values().any(|it| it == key) {
            let key = hex::encode(key);
            return Err(format!(
                "the key {key} is not invited: the job gives it no role"
            ));
        }
        if self.terms.keys().len().max(self.sealed.len()) > MAX_KEYS {
            return Err(format!(
                "a job has at most {MAX_KEYS} parties, and as many sealed inputs"
            ));
        }
        if !(1..=MAX_BATCH).contains(&usize::from(*batch)) {
            return Err(format!("a batch has from 1 to {MAX_BATCH} instances"));
        }
        match outputs
            .values()
            .flatten()
            .find(|role| !roles.contains_key(*role))
        {
            Some(role) => Err(format!(
                "an output is for `{role}`, which is no party's role"
            )),
            None => Ok(()),
        }
    }

    /// The first thing in which two parties differ.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.terms, &other.terms);
        let differences = [
            (self.circuit != other.circuit, "the circuit's hash"),
            (ours.roles != theirs.roles, "the roles"),
            (ours.outputs != theirs.outputs, "who gets which output"),
            (ours.batch != theirs.batch, "the size of the batch"),
            (self.sealed != other.sealed, "the sealed inputs"),
        ];
        differences
            .into_iter()
            .find_map(|(differs, what)| differs.then_some(what))
    }
}

impl Terms {
    pub(super) fn keys(&self) -> BTreeSet<Key> {
        self.roles.values().copied().collect()
    }

    /// The memory that they take beyond their encoded length.
    pub(super) fn overhead(&self) -> usize {
        let granted: usize = self.outputs.values().map(BTreeSet::len).sum();
        4096 + 128 * (self.roles.len() + granted) + 512 * self.outputs.len()
    }

    /// How an error names a party.
    pub(super) fn party(&self, key: &Key) -> String {
        let role = self.roles.iter().find(|(_, it)| *it == key);
        format!("`{}`", role.map_or("", |(role, _)| role))
    }

    pub(super) fn check_against(&self, head: &Head) -> Outcome {
        if let Some(input) = Field::inputs(head).find(|it| !self.roles.contains_key(&it.name)) {
            return Err(format!(
                "no party has the role `{}`, which gives an input",
                input.name
            ));
        }
        for (output, roles) in &self.outputs {
            if !head.outputs().iter().any(|port| port.name == *output) {
                return Err(format!("the circuit has no output `{output}`"));
            }
            if let Some(owner) = sole_reader(head).filter(|&it| roles.iter().any(|role| role != it))
            {
                return Err(format!(
                    "only `{owner}` may get a universal circuit's output"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn inputs_of(&self, head: &Head, key: &Key) -> Vec<Field> {
        Field::inputs(head)
            .filter(|it| self.roles.get(&it.name) == Some(key))
            .collect()
    }

    pub(super) fn outputs_for<'a>(&self, head: &'a Head, key: &Key) -> Vec<&'a Port> {
        let is_own = |role: &str| self.roles.get(role) == Some(key);
        let gets = |port: &&Port| match self.outputs.get(&port.name) {
            Some(roles) => roles.iter().any(|role| is_own(role)),
            None => self.outputs.is_empty() && sole_reader(head).is_none_or(is_own),
        };
        head.outputs().iter().filter(gets).collect()
    }
}

/// Whoever programs a universal circuit could have it copy the data, and so gets nothing.
fn sole_reader(head: &Head) -> Option<&str> {
    let data = head.inputs().first().filter(|_| head.programmed() > 0);
    data.map(|port| port.name.as_str())
}
