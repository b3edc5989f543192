//! Tor's Vegas: the window follows how many of its cells seem to be standing in queues
//! (proposal 324, §2.1 and §3.3).

use std::time::Duration;

use crate::params::Params;

/// A round trip this many times off the average says more about the clock than the path.
const CLOCK_JUMP: u64 = 5000;

/// What a SENDME tells us.
pub(super) struct Acknowledgement {
    pub(super) round_trip: Duration,
    /// Before this SENDME.
    pub(super) in_flight: u32,
    /// Whether the circuit's cells are piling up on our own channel.
    pub(super) is_blocked: bool,
}

/// Windows are in cells and times in microseconds.
pub(super) struct Vegas {
    increment: u64,
    window: u64,
    in_slow_start: bool,
    /// Whether the sender has been using the window, without which it must not grow.
    is_full: bool,
    was_blocked: bool,
    sendmes_until_update: u64,
    sendmes_until_full_check: u64,
    average_rtt: u64,
    least_rtt: u64,
}

impl Vegas {
    pub(super) fn new(params: &Params, increment: u32) -> Self {
        Self {
            increment: increment.into(),
            window: params.cwnd_initial.into(),
            in_slow_start: true,
            is_full: false,
            was_blocked: false,
            sendmes_until_update: 1,
            sendmes_until_full_check: 0,
            average_rtt: 0,
            least_rtt: 0,
        }
    }

    pub(super) fn window(&self) -> u32 {
        self.window as u32
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        (self.average_rtt > 0).then(|| Duration::from_micros(self.average_rtt))
    }

    pub(super) fn update(&mut self, params: &Params, ack: Acknowledgement) {
        self.sendmes_until_update = self.sendmes_until_update.saturating_sub(1);
        self.sendmes_until_full_check = self.sendmes_until_full_check.saturating_sub(1);
        if !self.measure(params, ack.round_trip) {
            return;
        }
        if std::mem::replace(&mut self.was_blocked, ack.is_blocked) != ack.is_blocked {
            self.sendmes_until_update = 0;
        }
        let in_flight = u64::from(ack.in_flight);
        if in_flight + u64::from(params.cwnd_full_gap) * self.increment >= self.window {
            self.is_full = true;
        } else if 100 * in_flight < u64::from(params.cwnd_full_min_percent) * self.window {
            self.is_full = false;
        }

        // What the path holds with no queue anywhere: its bandwidth-delay product.
        let capacity = self.window * self.least_rtt / self.average_rtt;
        if self.in_slow_start {
            self.slow_start(params, capacity, ack.is_blocked);
        } else if self.sendmes_until_update == 0 {
            self.steady_state(params, capacity, ack.is_blocked);
        }
        self.window = self
            .window
            .min(params.cwnd_max.into())
            .max(params.cwnd_min.into());

        let was_updated = self.sendmes_until_update == 0;
        if was_updated {
            self.sendmes_until_update = self.sendmes_per_update(params);
        }
        let is_new_window = self.sendmes_until_full_check == 0;
        if is_new_window {
            self.sendmes_until_full_check = rounded(self.window, self.increment);
        }
        if [was_updated, is_new_window][params.cwnd_full_per_cwnd as usize] {
            self.is_full = false;
        }
    }

    fn slow_start(&mut self, params: &Params, capacity: u64, is_blocked: bool) {
        let gamma = u64::from(params.vegas_gamma);
        if is_blocked || self.window.saturating_sub(capacity) >= gamma {
            self.window = capacity + gamma;
            self.in_slow_start = false;
        } else if self.is_full {
            // Above the cap, growth slows as in RFC 3742.
            let cap = u64::from(params.slow_start_cap);
            let growth = match self.window <= cap {
                true => rounded(u64::from(params.slow_start_percent) * self.increment, 100),
                false => rounded(self.increment * cap, 2 * self.window).max(1),
            };
            self.window += growth;
            let steady_growth = u64::from(params.cwnd_increment * params.cwnd_increment_rate);
            self.in_slow_start = growth * rounded(self.window, self.increment) > steady_growth;
        }
        if self.window >= params.slow_start_max.into() {
            self.window = params.slow_start_max.into();
            self.in_slow_start = false;
        }
    }

    fn steady_state(&mut self, params: &Params, capacity: u64, is_blocked: bool) {
        let (queued, step) = (
            self.window.saturating_sub(capacity),
            params.cwnd_increment.into(),
        );
        if queued > params.vegas_delta.into() {
            self.window = (capacity + u64::from(params.vegas_delta)).saturating_sub(step);
        } else if queued > params.vegas_beta.into() || is_blocked {
            self.window = self.window.saturating_sub(step);
        } else if self.is_full && queued < params.vegas_alpha.into() {
            self.window += step;
        }
    }

    /// Folds a round trip into the average and the minimum, unless it cannot be believed.
    fn measure(&mut self, params: &Params, round_trip: Duration) -> bool {
        let rtt = round_trip.as_micros().min(u32::MAX.into()) as u64;
        let is_known = !self.in_slow_start && self.average_rtt > 0;
        if rtt == 0 || (is_known && rtt > self.average_rtt * CLOCK_JUMP) {
            return false;
        }
        let samples = match self.in_slow_start {
            true => params.ewma_slow_start.into(),
            false => (self.sendmes_per_update(params) * u64::from(params.ewma_cwnd_percent) / 100)
                .clamp(2, params.ewma_max.into()),
        };
        self.average_rtt = moving_average(self.average_rtt, rtt, samples);
        if self.window == u64::from(params.cwnd_min) && !self.in_slow_start {
            // The window cannot shrink further, so the minimum may be one that will not return.
            let percent = u64::from(params.rtt_reset_percent);
            let (low, high) = (
                self.least_rtt.min(self.average_rtt),
                self.least_rtt.max(self.average_rtt),
            );
            self.least_rtt = (percent * high + (100 - percent) * low) / 100;
        } else if self.least_rtt == 0 || self.average_rtt < self.least_rtt {
            self.least_rtt = self.average_rtt;
        }
        true
    }

    fn sendmes_per_update(&self, params: &Params) -> u64 {
        match self.in_slow_start {
            true => 1,
            false => rounded(
                self.window,
                u64::from(params.cwnd_increment_rate) * self.increment,
            ),
        }
    }
}

/// The proposal's N-count EWMA, where 0 stands for no average yet.
pub(crate) fn moving_average(average: u64, sample: u64, count: u64) -> u64 {
    match average {
        0 => sample,
        _ => (2 * sample + (count - 1) * average) / (count + 1),
    }
}

fn rounded(dividend: u64, divisor: u64) -> u64 {
    (dividend + divisor / 2) / divisor
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a busy sender over a path that holds `capacity` cells and queues the rest.
    fn settle(vegas: &mut Vegas, capacity: u32, is_blocked: bool) -> u32 {
        for _ in 0..5000 {
            let in_flight = vegas.window();
            let round_trip = Duration::from_millis(100) * in_flight.max(capacity) / capacity;
            vegas.update(
                &Params::default(),
                Acknowledgement {
                    round_trip,
                    in_flight,
                    is_blocked,
                },
            );
        }
        vegas.window()
    }

    #[test]
    fn the_queue_settles_between_alpha_and_beta_and_follows_the_path() {
        let mut vegas = Vegas::new(&Params::default(), 31);
        for capacity in [1500, 400, 2000] {
            let queued = settle(&mut vegas, capacity, false) - capacity;
            assert!(
                (185..=249).contains(&queued),
                "{queued} cells queued at {capacity}"
            );
        }
    }

    #[test]
    fn a_blocked_channel_shrinks_the_window_to_its_least() {
        assert_eq!(
            settle(&mut Vegas::new(&Params::default(), 31), 1500, true),
            124
        );
    }

    #[test]
    fn an_unused_window_or_a_frozen_clock_brings_no_growth() {
        for (millis, in_flight) in [(100, 31), (0, 500)] {
            let params = Params::read(|name| (name == "cc_cwnd_init").then_some(500));
            let mut vegas = Vegas::new(&params, 31);
            for _ in 0..100 {
                let round_trip = Duration::from_millis(millis);
                vegas.update(
                    &params,
                    Acknowledgement {
                        round_trip,
                        in_flight,
                        is_blocked: false,
                    },
                );
            }
            assert_eq!(vegas.window(), 500);
        }
    }
}
