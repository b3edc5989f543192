//! GETCONF, SETCONF, RESETCONF and SAVECONF.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::reply::Reply;
use super::request::assignments;
use crate::config::table::TABLE;
use crate::config::{Listing, shorten, torrc};
use crate::service::Service;
use crate::storage::{Store, publish_file};

/// Stands for all options of onion services, in their order.
const SERVICES: &str = "HiddenServiceOptions";

/// A line for each value, or the bare name if there is none.
pub(super) fn setting(listing: &Listing, name: &str) -> Vec<String> {
    let lines = Vec::from_iter(
        listing
            .values(name)
            .iter()
            .map(|value| format!("{name}={}", torrc::quote(value))),
    );
    if lines.is_empty() {
        vec![name.into()]
    } else {
        lines
    }
}

pub(super) fn get(listing: &Listing, names: &str) -> Result<Reply, Reply> {
    let mut lines = Vec::new();
    for written in names.split_ascii_whitespace() {
        match TABLE.exact(written) {
            Some(spec) => lines.extend(setting(listing, spec.name)),
            None if written.eq_ignore_ascii_case(SERVICES) => {
                let (dump, before) = (listing.dump(false), lines.len());
                let found = dump
                    .lines()
                    .filter(|line| line.starts_with("HiddenService"));
                lines.extend(found.map(|line| line.replacen(' ', "=", 1)));
                lines.extend((lines.len() == before).then(|| SERVICES.into()));
            }
            None => {
                return Err(Reply::line(
                    552,
                    format!("Unrecognized configuration key \"{}\"", shorten(written)),
                ));
            }
        }
    }
    let (last, mut reply) = (lines.pop().unwrap_or("OK".into()), Reply::default());
    lines.iter().for_each(|line| reply.add(250, line));
    Ok(reply.end(250, last))
}

pub(super) fn set(service: &Service, arguments: &str, resets: bool) -> Result<Reply, Reply> {
    let changes = assignments(arguments)
        .map_err(|cause| Reply::line(551, format!("Couldn't parse string: {cause}")))?;
    if let Some((name, _)) = changes.iter().find(|(name, _)| TABLE.exact(name).is_none()) {
        return Err(Reply::line(
            552,
            format!(
                "Unrecognized option: Unknown option '{}'.  Failing.",
                shorten(name)
            ),
        ));
    }
    let listing = service.config().listing.changed(changes, resets);
    let outcome = listing.and_then(|listing| service.adopt(listing, false));
    outcome.map_err(|error| Reply::line(513, format!("Unacceptable option value: {error}")))?;
    Ok(Reply::ok())
}

pub(super) fn save(service: &Service, arguments: &str) -> Result<Reply, Reply> {
    let (config, failed) = (service.config(), |cause: String| {
        Reply::line(
            551,
            format!("Unable to write configuration to disk. {cause}"),
        )
    });
    let path = config
        .source
        .torrc_file()
        .ok_or_else(|| failed("The relay was started without a torrc file.".into()))?;
    if config.listing.has_includes && !arguments.eq_ignore_ascii_case("FORCE") {
        return Err(failed(
            "Its %include lines would be lost. SAVECONF FORCE does it anyway.".into(),
        ));
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mode = fs::metadata(&path).map_or(0o600, |found| found.permissions().mode());
    let dump = config.listing.dump(false);
    // Options that begin so are for one run: a controller's process, and its password.
    let lasting = (dump.split_inclusive('\n')).filter(|line| !line.starts_with("__"));
    let text = format!(
        "# Written by SAVECONF. The last torrc is beside it, with .old and a number.\n{}",
        String::from_iter(lasting)
    );
    let saved = Store::default()
        .keep_old(&path)
        .and_then(|()| publish_file(&path, text.as_bytes(), mode));
    saved.map_err(|error| failed(error.to_string()))?;
    Ok(Reply::ok())
}
