//! Where the log goes, and how much it shows.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use host_link::Severity;

use super::{SEVERITIES, severity_name};
use crate::config::Listing;
use crate::config::options::{first_word, one_of, path};
use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogOptions {
    pub(super) targets: Vec<(Vec<RangeInclusive<Severity>>, Destination)>,
    pub(super) is_safe: bool,
    pub(super) granularity: Duration,
    pub(super) truncates: bool,
    pub(super) syslog_name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Stdout,
    Stderr,
    /// By the path of its socket.
    Syslog(PathBuf),
    File(PathBuf),
}

impl LogOptions {
    /// Notices and above, to one place.
    pub(crate) fn only(destination: Destination) -> Self {
        Self {
            targets: vec![(vec![Severity::Notice..=Severity::Err], destination)],
            is_safe: true,
            granularity: Duration::from_secs(1),
            truncates: false,
            // Rules that were written for C tor's lines go on matching.
            syslog_name: "Tor".into(),
        }
    }

    pub(crate) fn read(listing: &Listing, default: Option<&str>) -> Result<Self, Error> {
        let mut options = Self::only(Destination::Stdout);
        match (listing.all("Log", target)?, default) {
            (given, _) if !given.is_empty() => options.targets = given,
            (_, Some("")) => options.targets.clear(),
            (_, Some(line)) => {
                options.targets = vec![target(line).map_err(|cause| listing.blame("Log", &cause))?]
            }
            (_, None) => {}
        }
        let safety = |value: &str| one_of(value, &[("0", false), ("1", true), ("relay", true)]);
        let tag = |value: &str| match value.len() <= 64
            && value.bytes().all(|byte| byte.is_ascii_graphic())
        {
            true => Ok(format!("Tor-{value}")),
            false => Err("the value must be one word of at most 64 characters".to_owned()),
        };
        Ok(Self {
            is_safe: listing.last("SafeLogging", safety)?.unwrap_or(true),
            granularity: Duration::from_millis(
                listing.number("LogTimeGranularity").clamp(1, 86_400_000),
            ),
            truncates: listing.flag("TruncateLogFile"),
            syslog_name: listing
                .last("SyslogIdentityTag", tag)?
                .unwrap_or(options.syslog_name),
            targets: options.targets,
        })
    }
}

fn target(mut rest: &str) -> Result<(Vec<RangeInclusive<Severity>>, Destination), String> {
    let severity = |word| {
        one_of(
            word,
            &SEVERITIES.map(|severity| (severity_name(severity), severity)),
        )
    };
    let (mut ranges, mut has_severity) = (Vec::new(), false);
    loop {
        // Sealion's messages have none of C tor's domains, so only "all but some" takes them in.
        let mut applies = true;
        if let Some(list) = rest.trim_start().strip_prefix('[') {
            let domains;
            (domains, rest) = list
                .split_once(']')
                .ok_or("the list of domains has no closing bracket")?;
            applies = domains
                .split(',')
                .any(|domain| domain.trim().starts_with(['*', '~']));
        }
        let (word, after) = first_word(rest);
        let destination = match (word.to_ascii_lowercase().as_str(), after) {
            _ if !has_severity => None,
            ("" | "stdout", "") => Some(Destination::Stdout),
            ("stderr", "") => Some(Destination::Stderr),
            ("syslog", "") => Some(Destination::Syslog("/dev/log".into())),
            ("file", file) => Some(Destination::File(path(file)?)),
            _ => None,
        };
        if let Some(destination) = destination {
            return Ok((ranges, destination));
        }
        let (least, most) = word.split_once('-').unwrap_or((word, "err"));
        let range = match (severity(least), severity(most)) {
            (Ok(least), Ok(most)) if least <= most => least..=most,
            (Ok(_), Ok(_)) => return Err("the lesser severity comes first, as in info-warn".into()),
            _ if has_severity => {
                return Err(
                    "after the severity comes stdout, stderr, syslog or `file PATH`".into(),
                );
            }
            (Err(cause), _) | (_, Err(cause)) => return Err(cause),
        };
        ranges.extend(applies.then_some(range));
        (rest, has_severity) = (after, true);
    }
}

#[cfg(test)]
mod tests {
    use Severity::{Debug, Err, Info, Notice, Warn};

    use super::*;

    #[test]
    fn a_line_has_ranges_and_domains_as_in_c_tor() {
        let file = Destination::File("my log".into());
        assert_eq!(
            target("Info-WARN file my log"),
            Ok((vec![Info..=Warn], file))
        );
        assert_eq!(
            target("[circ]info notice"),
            Ok((vec![Notice..=Err], Destination::Stdout))
        );
        assert_eq!(
            target("[~net, ~mm]debug stderr"),
            Ok((vec![Debug..=Err], Destination::Stderr))
        );
        for bad in [
            "stdout",
            "err-info",
            "notice file",
            "notice syslog x",
            "[circ",
        ] {
            assert!(target(bad).is_err(), "{bad}");
        }
    }
}
