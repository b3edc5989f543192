//! The programs that were last compiled. A large one takes half a second, in which no job moves.

use std::collections::VecDeque;

use eval_circuit::{Hash, Plan, language};

use super::Outcome;

const MAX_COUNT: usize = 8;
/// Room for the largest body.
const MAX_BYTES: usize = 10 << 20;

#[derive(Default)]
pub(super) struct Programs(VecDeque<(Hash, Plan)>);

impl Programs {
    /// The text has been found to have this hash.
    pub(super) fn compile(&mut self, hash: Hash, text: &str) -> Outcome<&Plan> {
        let known = self.0.iter().position(|(known, _)| *known == hash);
        let plan = match known.and_then(|at| self.0.remove(at)) {
            Some((_, plan)) => plan,
            None => language::compile(text)
                .and_then(|circuit| Plan::of(&circuit))
                .map_err(|flaw| format!("the program does not compile: {flaw}"))?,
        };
        let (mut count, mut bytes) = (1, plan.body.len());
        self.0.retain(|(_, older)| {
            (count, bytes) = (count + 1, bytes + older.body.len());
            count <= MAX_COUNT && bytes <= MAX_BYTES
        });
        Ok(&self.0.push_front_mut((hash, plan)).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_few_are_not_compiled_again() {
        let mut programs = Programs::default();
        for number in [0, 1, 2, 3, 4, 5, 6, 7, 0, 8] {
            assert!(
                programs
                    .compile([number; 32], "input a: u1; output o = a;")
                    .is_ok()
            );
        }
        let mut is_kept = |number| programs.compile([number; 32], "no program").is_ok();
        assert_eq!([0, 1, 2].map(&mut is_kept), [true, false, true]);
    }
}
