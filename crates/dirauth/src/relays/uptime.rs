//! How reliable one relay has been. The past counts for less and less (dir-spec §3.4.2).

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Uptime {
    /// Whether it is up, and since when.
    pub(super) state: Option<(bool, u64)>,
    /// Weighted sums over the spells that have ended: the runs, and seconds up and in all.
    pub(super) runs: f64,
    pub(super) up: f64,
    pub(super) known: f64,
}

impl Uptime {
    pub(super) fn go_up(&mut self, time: u64) {
        self.change(true, time);
    }

    pub(super) fn go_down(&mut self, time: u64) {
        self.change(false, time);
    }

    fn change(&mut self, is_up: bool, time: u64) {
        if self.state.is_none_or(|(was_up, _)| was_up != is_up) {
            *self = Self {
                state: Some((is_up, self.state.map_or(time, |(_, since)| since.max(time)))),
                ..self.at(time)
            };
        }
    }

    /// The sums if the present spell ended at `time`.
    fn at(&self, time: u64) -> Self {
        let (is_up, since) = self.state.unwrap_or((false, time));
        let (spell, run) = (
            time.saturating_sub(since) as f64,
            f64::from(u8::from(is_up)),
        );
        Self {
            state: None,
            runs: self.runs + run,
            up: self.up + run * spell,
            known: self.known + spell,
        }
    }

    pub(super) fn fade(&mut self, factor: f64) {
        for sum in [&mut self.runs, &mut self.up, &mut self.known] {
            *sum *= factor;
        }
    }

    pub(super) fn figures(&self, now: u64) -> Reliability {
        let Self {
            runs, up, known, ..
        } = self.at(now);
        Reliability {
            mtbf: if runs < 1e-4 { 0.0 } else { up / runs },
            wfu: if known < 1e-4 { 0.0 } else { up / known },
            time_known: known,
        }
    }
}

/// The mean time between failures, the fraction of the time up, and the time known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reliability {
    pub(super) mtbf: f64,
    pub(super) wfu: f64,
    pub(super) time_known: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_count_the_present_spell_and_weigh_faded_ones_less() {
        let mut uptime = Uptime::default();
        uptime.go_up(1000);
        uptime.go_up(1100);
        uptime.go_down(1600);
        uptime.go_up(2000);
        let figures = |mtbf, wfu, time_known| Reliability {
            mtbf,
            wfu,
            time_known,
        };
        assert_eq!(uptime.figures(3000), figures(800.0, 0.8, 2000.0));
        uptime.fade(0.25);
        assert_eq!(uptime.figures(3000), figures(920.0, 0.92, 1250.0));
    }
}
