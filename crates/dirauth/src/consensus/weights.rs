//! The weights that even out the load on the three positions of a circuit (dir-spec §3.8.3).
//!
//! The names are the specification's. `g`, `m`, `e` and `d` are the bandwidths of guards, of
//! relays with neither flag, of exits and of relays with both, and `wxy` is the part of `y` that
//! goes to position `x`.

/// How far from exact a solution may be.
const MARGIN: i128 = 10;

pub(super) struct Totals {
    g: i128,
    m: i128,
    e: i128,
    d: i128,
    /// Their sum, but for what a guard fraction moves.
    t: i128,
}

/// Each starts at 1, so that nothing is divided by 0.
impl Default for Totals {
    fn default() -> Self {
        Self {
            g: 1,
            m: 1,
            e: 1,
            d: 1,
            t: 4,
        }
    }
}

struct Weights {
    wgg: i128,
    wgd: i128,
    wmg: i128,
    wme: i128,
    wmd: i128,
    wee: i128,
    wed: i128,
}

#[derive(PartialEq, Eq)]
enum Fit {
    Exact,
    /// Guards and exits are even, and the middle is not.
    AllButMiddle,
    None,
}

impl Totals {
    pub(super) fn add(
        &mut self,
        bandwidth: i32,
        is_guard: bool,
        is_exit: bool,
        guard_fraction: Option<u32>,
    ) {
        let whole = i128::from(bandwidth);
        let main = guard_fraction.map_or(whole, |part| {
            (f64::from(part) / 100.0 * f64::from(bandwidth)).round() as i128
        });
        let (as_guard, otherwise) = match is_exit {
            true => (&mut self.d, &mut self.e),
            false => (&mut self.g, &mut self.m),
        };
        let guarding = if is_guard { main } else { 0 };
        *as_guard += guarding;
        *otherwise += whole - guarding;
        self.t += main;
    }

    /// The `bandwidth-weights` line, or nothing if there is no solution.
    pub(super) fn weights(&self, scale: u32) -> String {
        let Some(Weights {
            wgg,
            wgd,
            wmg,
            wme,
            wmd,
            wee,
            wed,
        }) = self.solve(scale.into())
        else {
            return String::new();
        };
        format!(
            "bandwidth-weights Wbd={wmd} Wbe={wme} Wbg={wmg} Wbm={scale} Wdb={scale} Web={scale} \
             Wed={wed} Wee={wee} Weg={wed} Wem={wee} Wgb={scale} Wgd={wgd} Wgg={wgg} Wgm={wgg} \
             Wmb={scale} Wmd={wmd} Wme={wme} Wmg={wmg} Wmm={scale}\n"
        )
    }

    fn solve(&self, one: i128) -> Option<Weights> {
        let Self { g, m, e, d, t } = *self;
        if [g, m, e, d].iter().any(|total| *total <= 0) {
            return None;
        }
        // From the middle's parts of g and of e, and the guard's, middle's and exit's parts of d.
        let weights = |wmg, wme, [wgd, wmd, wed]: [i128; 3]| Weights {
            wgg: one - wmg,
            wee: one - wme,
            wmg,
            wme,
            wgd,
            wmd,
            wed,
        };
        let all_to_scarcer = if e < g { [0, 0, one] } else { [one, 0, 0] };
        let exact = |found: Weights| (self.fit(&found, one) == Fit::Exact).then_some(found);
        // The part of d that lifts a position from `own` to a third.
        let lift = |own: i128| one * (d + g + m + e - 3 * own) / (3 * d);
        let half_of_rest = |taken: i128| (one - taken) / 2;
        match (3 * g < t, 3 * e < t) {
            (false, false) => exact(weights(
                one * (2 * g - e - m) / (3 * g),
                one - one * (e + g + m) / (3 * e),
                [one / 3; 3],
            )),
            (true, true) if g.min(e) + d < g.max(e) => Some(weights(0, 0, all_to_scarcer)),
            (true, true) => {
                let wed = one * (d - 2 * e + 4 * g - 2 * m) / (3 * d);
                let first = Weights {
                    wee: one * (e - g + m) / e,
                    ..weights(
                        0,
                        one * (g - m) / e,
                        [half_of_rest(wed), half_of_rest(wed), wed],
                    )
                };
                let (wed, wmd) = (lift(e), lift(m).max(0));
                let second = weights(0, 0, [one - wed - wmd, wmd, wed]);
                exact(first).or((self.fit(&second, one) != Fit::None).then_some(second))
            }
            _ if 3 * (g.min(e) + d) < t => {
                let spare = |own: i128| (one * (own - m) / (2 * own)).max(0);
                Some(match g < e {
                    true => weights(0, spare(e), all_to_scarcer),
                    false => weights(spare(g), 0, all_to_scarcer),
                })
            }
            _ => {
                let spare = |own: i128| one - one * (own + m) / (2 * own);
                let (scarce, rest) = (lift(g.min(e)), half_of_rest(lift(g.min(e))));
                exact(match g < e {
                    true => weights(0, spare(e), [scarce, rest, rest]),
                    false => weights(spare(g), 0, [rest, rest, scarce]),
                })
            }
        }
    }

    fn fit(&self, found: &Weights, one: i128) -> Fit {
        let (
            Self { g, m, e, d, t },
            Weights {
                wgg,
                wgd,
                wmg,
                wme,
                wmd,
                wee,
                wed,
            },
        ) = (self, found);
        let adds_up = [wgd + wmd + wed, wgg + wmg, wee + wme]
            .iter()
            .all(|sum| (sum - one).abs() <= MARGIN);
        let is_in_range = [wgg, wgd, wmg, wme, wmd, wee, wed]
            .iter()
            .all(|weight| (0..=one).contains(weight));
        let matches_guards = |load: i128| (wgg * g + wgd * d - load).abs() <= MARGIN * t / 3;
        if !adds_up || !is_in_range || !matches_guards(wee * e + wed * d) {
            Fit::None
        } else if matches_guards(one * m + wmd * d + wme * e + wmg * g) {
            Fit::Exact
        } else {
            Fit::AllButMiddle
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_there_are_weights_no_relay_is_used_more_or_less_than_wholly() {
        let (mut rng, mut solved) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..5000 {
            let mut totals = Totals::default();
            (0..4).for_each(|kind| {
                totals.add(rng.i32(0..1000).pow(3), kind & 1 == 1, kind > 1, None)
            });
            if let Some(Weights {
                wgg,
                wgd,
                wmg,
                wme,
                wmd,
                wee,
                wed,
            }) = totals.solve(10_000)
            {
                assert!(
                    [wgg + wmg, wee + wme, wgd + wmd + wed]
                        .iter()
                        .all(|sum| (9990..=10_000).contains(sum))
                );
                solved += 1;
            }
        }
        assert!(solved > 2500, "{solved}");
    }
}
