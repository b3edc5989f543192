//! The constants that the consensus may set (param-spec), with their defaults and ranges.

const MAX: u32 = i32::MAX as u32;

macro_rules! params {
    ($($field:ident: $name:literal = $default:expr, $range:expr;)*) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) struct Params {
            $(pub(crate) $field: u32,)*
        }

        impl Params {
            /// Takes each value that `lookup` has, clamped to its range, and else the default.
            pub(crate) fn read(lookup: impl Fn(&str) -> Option<i32>) -> Self {
                Self { $($field: $default,)* }.overridden(lookup)
            }

            pub(crate) fn overridden(&self, lookup: impl Fn(&str) -> Option<i32>) -> Self {
                Self {
                    $($field: lookup($name).map_or(self.$field, |value| {
                        let range = $range;
                        u32::try_from(value).unwrap_or(0).clamp(*range.start(), *range.end())
                    }),)*
                }
            }
        }
    };
}

params! {
    circuit_window:        "circwindow" = 1000, 100..=1000;
    sendme_min_version:    "sendme_accept_min_version" = 1, 0..=255;
    max_queued_cells:      "circ_max_cell_queue_size" = 50_000, 1000..=MAX;
    max_queued_outward:    "circ_max_cell_queue_size_out" = 50_000, 1000..=MAX;
    priority_halflife_ms:  "CircuitPriorityHalflifeMsec" = 30_000, 1..=MAX;

    cc_algorithm:          "cc_alg" = 2, 0..=2;
    sendme_increment:      "cc_sendme_inc" = 31, 1..=254;
    cwnd_initial:          "cc_cwnd_init" = 124, 31..=10_000;
    cwnd_min:              "cc_cwnd_min" = 124, 31..=1000;
    cwnd_max:              "cc_cwnd_max" = MAX, 500..=MAX;
    cwnd_increment:        "cc_cwnd_inc" = 1, 1..=1000;
    cwnd_increment_rate:   "cc_cwnd_inc_rate" = 31, 1..=250;
    cwnd_full_gap:         "cc_cwnd_full_gap" = 4, 0..=32_767;
    cwnd_full_min_percent: "cc_cwnd_full_minpct" = 25, 0..=100;
    cwnd_full_per_cwnd:    "cc_cwnd_full_per_cwnd" = 1, 0..=1;
    slow_start_percent:    "cc_cwnd_inc_pct_ss" = 100, 1..=500;
    slow_start_cap:        "cc_sscap_exit" = 600, 100..=MAX;
    slow_start_max:        "cc_ss_max" = 5000, 500..=MAX;
    ewma_cwnd_percent:     "cc_ewma_cwnd_pct" = 50, 1..=255;
    ewma_max:              "cc_ewma_max" = 10, 2..=MAX;
    ewma_slow_start:       "cc_ewma_ss" = 2, 2..=MAX;
    rtt_reset_percent:     "cc_rtt_reset_pct" = 100, 0..=100;
    vegas_alpha:           "cc_vegas_alpha_exit" = 186, 0..=1000;
    vegas_beta:            "cc_vegas_beta_exit" = 248, 0..=1000;
    vegas_gamma:           "cc_vegas_gamma_exit" = 186, 0..=1000;
    vegas_delta:           "cc_vegas_delta_exit" = 310, 0..=MAX;
    queue_high_water:      "cellq_high" = 256, 1..=1000;

    xoff_cells:            "cc_xoff_exit" = 500, 1..=10_000;
    xon_rate_cells:        "cc_xon_rate" = 500, 1..=5000;
    xon_change_percent:    "cc_xon_change_pct" = 25, 1..=99;
    xon_ewma_count:        "cc_xon_ewma_cnt" = 2, 2..=100;

    padding_low_ms:        "nf_ito_low" = 1500, 0..=60_000;
    padding_high_ms:       "nf_ito_high" = 9500, 0..=60_000;
    relay_idle_seconds:    "nf_conntimeout_relays" = 3600, 60..=604_800;

    onion_key_days:        "onion-key-rotation-days" = 28, 1..=90;
    onion_key_grace_days:  "onion-key-grace-period-days" = 7, 1..=90;
    publish_tap_key:       "publish-dummy-tap-key" = 1, 0..=1;
    diff_hours:            "max-consensus-age-to-cache-for-diff" = 72, 0..=8192;

    conflux:                  "cfx_enabled" = 1, 0..=1;
    circuit_padding_disabled: "circpad_padding_disabled" = 0, 0..=1;
    refuse_unknown_exits:     "refuseunknownexits" = 1, 0..=1;
    allow_reentry:            "allow-network-reentry" = 0, 0..=1;

    onion_descriptor_bytes:       "HSV3MaxDescriptorSize" = 50_000, 1..=250_000;
    intro_defense:                "HiddenServiceEnableIntroDoSDefense" = 0, 0..=1;
    intro_rate:                   "HiddenServiceEnableIntroDoSRatePerSec" = 25, 0..=MAX;
    intro_burst:                  "HiddenServiceEnableIntroDoSBurstPerSec" = 200, 0..=MAX;
    refuse_single_hop_rendezvous: "DoSRefuseSingleHopClientRendezvous" = 0, 0..=1;

    dos_connections:             "DoSConnectionEnabled" = 0, 0..=1;
    dos_connection_defense:      "DoSConnectionDefenseType" = 2, 1..=2;
    dos_max_connections:         "DoSConnectionMaxConcurrentCount" = 100, 1..=MAX;
    dos_connect_rate:            "DoSConnectionConnectRate" = 20, 1..=MAX;
    dos_connect_burst:           "DoSConnectionConnectBurst" = 40, 1..=MAX;
    dos_connect_ban_seconds:     "DoSConnectionConnectDefenseTimePeriod" = 86_400, 10..=MAX;
    dos_circuits:                "DoSCircuitCreationEnabled" = 0, 0..=1;
    dos_circuit_defense:         "DoSCircuitCreationDefenseType" = 2, 1..=2;
    dos_circuit_min_connections: "DoSCircuitCreationMinConnections" = 3, 1..=MAX;
    dos_circuit_rate:            "DoSCircuitCreationRate" = 3, 1..=MAX;
    dos_circuit_burst:           "DoSCircuitCreationBurst" = 90, 1..=MAX;
    dos_circuit_ban_seconds:     "DoSCircuitCreationDefenseTimePeriod" = 3600, 0..=MAX;
    dos_streams:                 "DoSStreamCreationEnabled" = 0, 0..=1;
    dos_stream_defense:          "DoSStreamCreationDefenseType" = 2, 1..=3;
    dos_stream_rate:             "DoSStreamCreationRate" = 100, 1..=MAX;
    dos_stream_burst:            "DoSStreamCreationBurst" = 300, 1..=MAX;
}

impl Default for Params {
    fn default() -> Self {
        Self::read(|_| None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_clamped_to_their_ranges() {
        let params = Params::read(|name| match name {
            "circwindow" => Some(-5),
            "cc_sendme_inc" => Some(9999),
            "cc_cwnd_init" => Some(200),
            _ => None,
        });
        assert_eq!(params.circuit_window, 100);
        assert_eq!(params.sendme_increment, 254);
        assert_eq!(params.cwnd_initial, 200);
        assert_eq!(params.xoff_cells, 500);
    }
}
