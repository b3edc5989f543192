//! The summary that is logged every few hours, with C tor's fields in C tor's order.

use std::time::SystemTime;

use crate::config::{Config, EnclaveMode};
use crate::host::Host;

pub(super) fn lines(host: &Host, config: &Config) -> Vec<String> {
    let (standing, [read, written]) = (host.standing(), host.counts.traffic().map(amount));
    let uptime = uptime(host.epoch.elapsed().as_secs());
    if config.parsed.is_client() {
        return vec![format!(
            "Heartbeat: Sealion's uptime is {uptime}. I've sent {written} and received {read}."
        )];
    }
    let [[made4, made6], [taken4, taken6]] =
        [false, true].map(|accepted| host.counts.channels_made(accepted));
    let mut lines = vec![format!(
        "Heartbeat: Sealion's uptime is {uptime}, with {} circuits open. I've sent {written} and received {read}. \
         I've received {taken4} connections on IPv4 and {taken6} on IPv6. \
         I've made {made4} connections with IPv4 and {made6} with IPv6.",
        standing.load.circuits
    )];
    if standing.is_published && standing.has_directory && !standing.has_flag("Running") {
        lines.push("Heartbeat: The consensus does not list this relay as running.".into());
    }
    if let Some(quota) = &standing.load.quota {
        let [read, written] = quota.used.map(amount);
        let left = amount(quota.left[0].min(quota.left[1]));
        lines.push(format!(
            "Heartbeat: Accounting enabled. Sent: {written}, Received: {read}, Left: {left}."
        ));
    }
    if let Some([used, whole]) = standing
        .load
        .heap
        .filter(|_| config.host.mode != EnclaveMode::None)
    {
        let quote = standing
            .quote
            .map_or("it has no quote".into(), |(status, ends)| {
                let hours = ends
                    .duration_since(SystemTime::now())
                    .unwrap_or_default()
                    .as_secs()
                    / 3600;
                format!("its quote is {status} for {hours} more hours")
            });
        lines.push(format!(
            "Heartbeat: The enclave uses {} of its {}, and {quote}.",
            amount(used),
            amount(whole)
        ));
    }
    lines
}

fn uptime(seconds: u64) -> String {
    let clock = format!("{}:{:02} hours", seconds / 3600 % 24, seconds / 60 % 60);
    match seconds / 86_400 {
        0 => clock,
        1 => format!("1 day {clock}"),
        days => format!("{days} days {clock}"),
    }
}

fn amount(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} kB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{:.2} MB", bytes as f64 / f64::from(1 << 20)),
        _ => format!("{:.2} GB", bytes as f64 / f64::from(1 << 30)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_amounts_have_c_tors_forms() {
        assert_eq!(
            [3660, 86_400, 200_000].map(uptime),
            ["1:01 hours", "1 day 0:00 hours", "2 days 7:33 hours"]
        );
        assert_eq!(
            [2047, 3 << 19, 5 << 30].map(amount),
            ["1 kB", "1.50 MB", "5.00 GB"]
        );
    }
}
