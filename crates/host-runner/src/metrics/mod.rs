//! Counters for Prometheus. They tell only what the host sees anyway.

mod port;

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use host_link::{LogEvent, Severity};

pub(crate) use self::port::{MetricsOptions, MetricsPort};
use crate::log::Log;

/// When so many handshakes have failed and none has worked, the fault is likely ours.
const SUSPICIOUS_FAILURES: u64 = 10;

#[derive(Default)]
pub(crate) struct DtlsCounts {
    pub(crate) sent: Traffic,
    pub(crate) received: Traffic,
    dropped: AtomicU64,
    opened: AtomicU64,
    ended: AtomicU64,
    failed: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Traffic {
    datagrams: AtomicU64,
    bytes: AtomicU64,
}

impl Traffic {
    pub(crate) fn add(&self, datagrams: usize, bytes: usize) {
        self.datagrams.fetch_add(datagrams as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

impl DtlsCounts {
    pub(crate) fn drop_datagrams(&self, count: usize) {
        self.dropped.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn note(&self, event: &LogEvent, log: &Log) {
        match event {
            LogEvent::DtlsOpened { .. } => _ = self.opened.fetch_add(1, Relaxed),
            LogEvent::DtlsEnded {
                had_opened: true, ..
            } => _ = self.ended.fetch_add(1, Relaxed),
            LogEvent::DtlsEnded { cause: Some(_), .. } => {
                let failed = self.failed.fetch_add(1, Relaxed) + 1;
                if failed == SUSPICIOUS_FAILURES && self.opened.load(Relaxed) == 0 {
                    let text = format_args!(
                        "{failed} DTLS handshakes have failed and none has worked, so circuits use \
                         TLS. Check that the firewall lets UDP through on the DTLSPort."
                    );
                    log.write(Severity::Warn, text);
                }
            }
            _ => {}
        }
    }
}

/// In Prometheus's text format.
impl Display for DtlsCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut metric = |name: &str, help: &str, values: &[(&str, u64)]| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            writeln!(
                f,
                "# HELP sealion_dtls_{name} {help}\n# TYPE sealion_dtls_{name} {kind}"
            )?;
            values
                .iter()
                .try_for_each(|(labels, value)| writeln!(f, "sealion_dtls_{name}{labels} {value}"))
        };
        let both = |pick: fn(&Traffic) -> &AtomicU64| {
            [
                (r#"{direction="read"}"#, &self.received),
                (r#"{direction="written"}"#, &self.sent),
            ]
            .map(|(labels, traffic)| (labels, pick(traffic).load(Relaxed)))
        };
        let [ended, opened, failed, dropped] =
            [&self.ended, &self.opened, &self.failed, &self.dropped]
                .map(|count| count.load(Relaxed));
        metric(
            "sessions",
            "Sessions that are open",
            &[("", opened.saturating_sub(ended))],
        )?;
        let outcomes = [
            (r#"{result="opened"}"#, opened),
            (r#"{result="failed"}"#, failed),
        ];
        metric("handshakes_total", "Handshakes, by their result", &outcomes)?;
        metric(
            "datagrams_total",
            "Datagrams on the DTLSPort",
            &both(|traffic| &traffic.datagrams),
        )?;
        metric(
            "bytes_total",
            "Their bytes",
            &both(|traffic| &traffic.bytes),
        )?;
        metric(
            "unsent_datagrams_total",
            "Datagrams that the kernel refused",
            &[("", dropped)],
        )
    }
}
