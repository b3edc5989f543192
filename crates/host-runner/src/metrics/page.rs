//! Every metric, in Prometheus's text format. `docs/monitoring.md` lists them.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use super::counts::{Counter, Counts};
use crate::config::{Config, EnclaveMode};
use crate::host::Host;
use crate::standing::Standing;

const COUNTER: &str = "counter";
const GAUGE: &str = "gauge";
const FLAGS: [&str; 12] = [
    "Authority",
    "BadExit",
    "Enclave",
    "Exit",
    "Fast",
    "Guard",
    "HSDir",
    "MiddleOnly",
    "Running",
    "Stable",
    "Sybil",
    "V2Dir",
];

#[derive(Default)]
struct Page {
    text: String,
    /// That of the metric whose samples are being added.
    name: &'static str,
}

pub(super) fn render(host: &Host, config: &Config) -> String {
    let (mut page, standing) = (Page::default(), host.standing());
    page.process(host, config);
    page.sockets(&host.counts);
    if !config.parsed.is_client() {
        page.load(&standing);
        page.standing(&standing, config);
        page.dtls(&host.counts);
    }
    page.text
}

impl Page {
    fn metric(&mut self, kind: &str, name: &'static str, help: &str) -> &mut Self {
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.name = name;
        self
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Into<u64>) -> &mut Self {
        let escape = |text: &str| {
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace(char::is_control, " ")
        };
        let labels = Vec::from_iter(
            labels
                .iter()
                .map(|(name, text)| format!("{name}=\"{}\"", escape(text))),
        );
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        let _ = writeln!(self.text, "{}{labels} {}", self.name, value.into());
        self
    }

    fn value(&mut self, value: impl Into<u64>) {
        self.sample(&[], value);
    }

    fn by<const N: usize>(&mut self, label: &str, names: [&str; N], values: [u64; N]) {
        for (name, value) in names.into_iter().zip(values) {
            self.sample(&[(label, name)], value);
        }
    }

    /// It has no sample while the time is unknown.
    fn time(&mut self, time: Option<SystemTime>) {
        if let Some(since) = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
            self.value(since.as_secs());
        }
    }

    fn process(&mut self, host: &Host, config: &Config) {
        let mode = config
            .listing
            .values("EnclaveMode")
            .concat()
            .to_ascii_lowercase();
        self.metric(
            GAUGE,
            "sealion_build_info",
            "The version and the EnclaveMode",
        )
        .sample(
            &[("version", env!("CARGO_PKG_VERSION")), ("mode", &mode)],
            true,
        );
        self.metric(GAUGE, "process_start_time_seconds", "When it started")
            .time(Some(host.started));
        if config.host.mode != EnclaveMode::None {
            self.metric(
                COUNTER,
                "sealion_enclave_crossings_total",
                "Times that a thread left the enclave to read or write",
            )
            .value(host.counts.crossings.get());
        }
    }

    fn sockets(&mut self, counts: &Counts) {
        self.metric(
            COUNTER,
            "tor_relay_traffic_bytes",
            "Bytes on all sockets, without TCP's and UDP's headers",
        )
        .by("direction", ["read", "written"], counts.traffic());
        let mut sockets = 0;
        for (kind, name, help, state) in [
            (
                COUNTER,
                "tor_relay_connections_total",
                "Connections that have been made",
                "created",
            ),
            (
                GAUGE,
                "tor_relay_connections",
                "Connections that are open",
                "opened",
            ),
        ] {
            self.metric(kind, name, help);
            for (class, directions) in ["OR", "Exit", "Directory", "Socks"]
                .into_iter()
                .zip(&counts.connections)
            {
                for (direction, families) in ["initiated", "received"].into_iter().zip(directions) {
                    for (family, [made, closed]) in ["ipv4", "ipv6"].into_iter().zip(families) {
                        let closed = if kind == GAUGE { closed.get() } else { 0 };
                        let value = made.get().saturating_sub(closed);
                        let labels = [
                            ("type", class),
                            ("direction", direction),
                            ("state", state),
                            ("family", family),
                        ];
                        self.sample(&labels, value);
                        sockets += if kind == GAUGE { value } else { 0 };
                    }
                }
            }
        }
        self.metric(
            GAUGE,
            "tor_relay_load_socket_total",
            "Open connections, and without a label the limit on open files",
        )
        .sample(&[("state", "opened")], sockets)
        .value(rlimit::Resource::NOFILE.get_soft().unwrap_or(0));
        self.metric(
            COUNTER,
            "tor_relay_load_tcp_exhaustion_total",
            "Connections that failed for want of a port or a socket",
        )
        .value(counts.exhausted.get());
        let lookups = counts.lookups.each_ref().map(Counter::get);
        self.metric(COUNTER, "tor_relay_exit_dns_query_total", "DNS look-ups")
            .value(lookups.iter().sum::<u64>());
        self.metric(
            COUNTER,
            "tor_relay_exit_dns_error_total",
            "DNS look-ups, by their outcome",
        )
        .by("reason", ["success", "notexist", "unknown"], lookups);
    }

    fn load(&mut self, Standing { load, .. }: &Standing) {
        self.metric(GAUGE, "tor_relay_circuits_total", "Open circuits")
            .by("state", ["opened"], [load.circuits]);
        self.metric(
            COUNTER,
            "tor_relay_load_onionskins_total",
            "Circuit handshakes",
        );
        for (kind, [processed, dropped]) in
            ["fast", "ntor", "ntor_v3"].into_iter().zip(load.handshakes)
        {
            self.sample(&[("type", kind), ("action", "processed")], processed);
            self.sample(&[("type", kind), ("action", "dropped")], dropped);
        }
        self.metric(COUNTER, "tor_relay_streams_total", "Requests for streams")
            .by("type", ["BEGIN", "BEGIN_DIR", "RESOLVE"], load.streams);
        self.metric(
            COUNTER,
            "tor_relay_dos_total",
            "What the limits on clients have refused",
        )
        .by(
            "type",
            ["conn_rejected", "circuit_rejected", "stream_rejected"],
            load.refused,
        );
        self.metric(
            COUNTER,
            "tor_relay_load_oom_bytes_total",
            "Queued bytes that were dropped for want of memory",
        )
        .by("subsys", ["cell"], [load.shed]);
        self.metric(
            COUNTER,
            "tor_relay_load_global_rate_limit_reached_total",
            "Seconds in which a rate limit was reached",
        )
        .by("side", ["read", "write"], load.throttled);
        self.metric(
            GAUGE,
            "sealion_queue_bytes",
            "What counts against MaxMemInQueues",
        )
        .value(load.memory);
        self.metric(
            GAUGE,
            "sealion_queue_limit_bytes",
            "MaxMemInQueues, as it is in force",
        )
        .value(load.memory_limit);
        self.metric(
            GAUGE,
            "sealion_overloaded",
            "Whether the descriptor reports an overload",
        )
        .value(load.is_overloaded);
        self.metric(
            GAUGE,
            "sealion_hibernating",
            "Whether AccountingMax keeps it from new circuits",
        )
        .value(
            load.quota
                .as_ref()
                .is_some_and(|quota| quota.is_hibernating),
        );
        if let Some([used, whole]) = load.heap {
            self.metric(
                GAUGE,
                "sealion_enclave_heap_used_bytes",
                "The enclave's allocations",
            )
            .value(used);
            self.metric(
                GAUGE,
                "sealion_enclave_heap_size_bytes",
                "Its heap, by EnclaveSize",
            )
            .value(whole);
        }
    }

    fn standing(&mut self, standing: &Standing, config: &Config) {
        if !config.parsed.is_bridge() {
            self.metric(
                GAUGE,
                "tor_relay_flag",
                "The relay's flags in the consensus",
            )
            .by(
                "type",
                FLAGS,
                FLAGS.map(|flag| standing.has_flag(flag).into()),
            );
        }
        self.metric(
            GAUGE,
            "tor_relay_signing_cert_expiry_timestamp",
            "When the signing key's certificate ends",
        )
        .time(standing.certificate_ends());
        if config.parsed.is_authority() {
            self.metric(
                GAUGE,
                "sealion_voting_cert_expiry_timestamp_seconds",
                "When the voting key's certificate ends",
            )
            .time(voting_certificate_ends(config));
        }
        // These never have a quote, and so should raise no alert.
        if config.host.mode == EnclaveMode::None
            || config.parsed.is_bridge()
            || config.host.has_offline_master
        {
            return;
        }
        let (status, ends) = standing.quote.clone().unzip();
        self.metric(
            GAUGE,
            "sealion_attested",
            "Whether the descriptor has a quote",
        )
        .value(status.is_some());
        self.metric(
            GAUGE,
            "sealion_tcb_status",
            "The platform's status in that quote's collateral",
        );
        if let Some(status) = status {
            self.sample(&[("status", &status)], true);
        }
        self.metric(
            GAUGE,
            "sealion_collateral_expiry_timestamp_seconds",
            "When that collateral ends, to the hour",
        )
        .time(ends);
    }

    fn dtls(&mut self, Counts { dtls, .. }: &Counts) {
        let (ended, opened, sides) = (
            dtls.ended.get(),
            dtls.opened.get(),
            [&dtls.received, &dtls.sent],
        );
        self.metric(
            GAUGE,
            "sealion_dtls_sessions",
            "DTLS sessions that are open",
        )
        .value(opened.saturating_sub(ended));
        self.metric(
            COUNTER,
            "sealion_dtls_handshakes_total",
            "DTLS handshakes, by their result",
        )
        .by("result", ["opened", "failed"], [opened, dtls.failed.get()]);
        self.metric(
            COUNTER,
            "sealion_dtls_datagrams_total",
            "Datagrams on the DTLSPort",
        )
        .by(
            "direction",
            ["read", "written"],
            sides.map(|side| side.datagrams.get()),
        );
        self.metric(COUNTER, "sealion_dtls_bytes_total", "Their bytes")
            .by(
                "direction",
                ["read", "written"],
                sides.map(|side| side.bytes.get()),
            );
        self.metric(
            COUNTER,
            "sealion_dtls_unsent_datagrams_total",
            "Datagrams that the kernel refused",
        )
        .value(dtls.unsent.get());
    }
}

fn voting_certificate_ends(config: &Config) -> Option<SystemTime> {
    let (_, text) = config
        .settings
        .iter()
        .find(|(name, _)| name == node::CERTIFICATE)?;
    let time = text
        .lines()
        .find_map(|line| line.strip_prefix("dir-key-expires "))?;
    Some(format!("{time}Z").parse::<jiff::Timestamp>().ok()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let mut page = Page {
            name: "x",
            ..Page::default()
        };
        page.sample(&[("status", "a\"} 1\ny{z=\\")], 2u64);
        assert_eq!(page.text, "x{status=\"a\\\"} 1 y{z=\\\\\"} 2\n");
    }
}
