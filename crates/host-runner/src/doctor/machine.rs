//! The CPU, the ports, the clock and the limit on open files.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use host_link::Door;

use super::Diagnosis;
use crate::config::Config;
use crate::link::open_door;
use crate::storage::DataDirectory;

/// A relay has a connection to nearly every other, and then its clients.
const ENOUGH_FILES: u64 = 32_768;
const SLACK: Duration = Duration::from_secs(3600);
const SET_THE_CLOCK: &str = "Keep it set, with `sudo timedatectl set-ntp true`.";

pub(super) fn cpu(found: &mut Diagnosis) {
    found.check(
        "CPU",
        crate::cpu::check(),
        "It has the instructions that the ciphers need.",
    );
}

pub(super) fn ports(found: &mut Diagnosis, config: &Config) {
    let host = &config.host;
    if DataDirectory::is_in_use(&host.data_directory) {
        return found.pass("ports", "The relay is running, so they are not tried.");
    }
    let relays = config.parsed.listeners().iter().map(|wanted| {
        (
            open_door(wanted.address, wanted.door, 1),
            wanted.is_optional,
        )
    });
    let own = host
        .control
        .ports
        .iter()
        .chain(&host.metrics.address)
        .chain(&host.bridge.extended);
    // All stay open until the end, which shows two options with one port.
    let sockets =
        Vec::from_iter(relays.chain(own.map(|&address| (open_door(address, Door::Or, 1), false))));
    if sockets.iter().all(|(socket, _)| socket.is_ok()) {
        found.pass(
            "ports",
            "All can be opened. The relay tests the firewall as it starts.",
        );
    }
    for (socket, is_optional) in &sockets {
        match socket {
            Ok(_) => {}
            Err(error) if error.to_string().contains("CAP_NET_BIND_SERVICE") => {
                found.warn("ports", format_args!("{error} The systemd unit has it."));
            }
            Err(error) if *is_optional => {
                found.warn("ports", format_args!("{error} It would run without IPv6."))
            }
            Err(error) => found.fail("ports", error),
        }
    }
}

pub(super) fn clock(found: &mut Diagnosis, config: Option<&Config>) {
    let now = SystemTime::now();
    let written = config.and_then(|config| {
        config
            .host
            .data_directory
            .join("keys")
            .metadata()
            .ok()?
            .modified()
            .ok()
    });
    let answer = Command::new("timedatectl")
        .args(["show", "--property=NTPSynchronized", "--value"])
        .output();
    if now < UNIX_EPOCH + Duration::from_micros(node::EARLIEST) {
        found.fail(
            "clock",
            format_args!("It is set to before this release was made. {SET_THE_CLOCK}"),
        );
    } else if written.is_some_and(|written| written > now + SLACK) {
        found.fail(
            "clock",
            format_args!(
                "It is behind the time at which the keys were last written. {SET_THE_CLOCK}"
            ),
        );
    } else {
        match answer.as_ref().map(|answer| answer.stdout.trim_ascii()) {
            Ok(b"yes") => found.pass("clock", "It is synchronised."),
            Ok(b"no") => found.warn(
                "clock",
                format_args!("It is not synchronised. {SET_THE_CLOCK}"),
            ),
            _ => found.warn(
                "clock",
                "timedatectl does not say whether it is synchronised. See that an NTP client runs.",
            ),
        }
    }
}

pub(super) fn file_limit(found: &mut Diagnosis) {
    match rlimit::Resource::NOFILE.get_hard().unwrap_or(0) {
        limit @ ENOUGH_FILES.. => found.pass("files", format_args!("It may open {limit}.")),
        limit => found.warn(
            "files",
            format_args!("It may open only {limit}, and a busy relay needs {ENOUGH_FILES}. Use the systemd unit, or raise `ulimit -Hn`."),
        ),
    }
}
