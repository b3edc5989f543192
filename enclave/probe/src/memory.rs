//! Tries `memmove`, `memcpy` and `memset` at each short length, alignment and overlap.

use std::hint::black_box;

/// The function, and the source, the destination and the length with which it went wrong.
pub(crate) fn first_fault() -> Option<(&'static str, usize, usize, usize)> {
    let before: [u8; 1024] = std::array::from_fn(|at| (at % 251) as u8);
    for len in (0..=300).chain(380..=420).chain([509, 514]) {
        for to in 200..232 {
            let sources = [0, 1, 7, 32, 33, 127, 128, 129, 200];
            for from in sources.into_iter().flat_map(|by| [to - by, to + by]) {
                let is_right = |after: &[u8], expected: &dyn Fn(usize) -> u8| {
                    after.iter().enumerate().all(|(at, &byte)| {
                        byte == match (to..to + len).contains(&at) {
                            true => expected(at - to),
                            false => before[at],
                        }
                    })
                };
                let (mut moved, mut copied, mut set) = (before, before, before);
                black_box(&mut moved).copy_within(from..from + len, to);
                black_box(&mut copied)[to..][..len].copy_from_slice(&before[from..][..len]);
                black_box(&mut set)[to..][..len].fill(from as u8);
                let verdicts = [
                    ("memmove", is_right(&moved, &|at| before[from + at])),
                    ("memcpy", is_right(&copied, &|at| before[from + at])),
                    ("memset", is_right(&set, &|_| from as u8)),
                ];
                if let Some((name, _)) = verdicts.into_iter().find(|(_, is_right)| !is_right) {
                    return Some((name, from, to, len));
                }
            }
        }
    }
    None
}
