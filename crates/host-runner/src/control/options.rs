//! Where controllers connect, and how they prove themselves.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::auth::Password;
use crate::config::options::{first_word, local_port, path};
use crate::config::{Listing, shorten, torrc};
use crate::error::Error;

const MOST: usize = 16;

/// Each path is with its file's mode.
#[derive(Clone, Debug)]
pub(crate) struct ControlOptions {
    pub(crate) ports: Vec<SocketAddr>,
    pub(super) sockets: Vec<(PathBuf, u32)>,
    pub(super) cookie: Option<(PathBuf, u32)>,
    pub(super) passwords: Vec<Password>,
    pub(super) list: Option<(PathBuf, u32)>,
}

impl ControlOptions {
    pub(crate) fn read(listing: &Listing, data_directory: &Path) -> Result<Self, Error> {
        let readable = |name| if listing.flag(name) { 0o640 } else { 0o600 };
        let mode = if listing.flag("ControlSocketsGroupWritable") {
            0o660
        } else {
            0o600
        };
        let cookie = listing
            .path("CookieAuthFile")?
            .unwrap_or_else(|| data_directory.join("control_auth_cookie"));
        let mut options = Self {
            ports: Vec::new(),
            sockets: Vec::new(),
            cookie: Some((cookie, readable("CookieAuthFileGroupReadable")))
                .filter(|_| listing.flag("CookieAuthentication")),
            passwords: listing.all("HashedControlPassword", Password::parse)?,
            list: listing
                .path("ControlPortWriteToFile")?
                .zip(Some(readable("ControlPortFileGroupReadable"))),
        };
        listing.all("ControlSocket", |value| {
            options.add_socket(value.strip_prefix("unix:").unwrap_or(value), mode)
        })?;
        listing.all("ControlPort", |value| match value.strip_prefix("unix:") {
            Some(rest) => options.add_socket(rest, mode),
            None => options.add_port(value),
        })?;
        for (name, count) in [
            ("ControlPort", options.ports.len()),
            ("ControlSocket", options.sockets.len()),
            ("HashedControlPassword", options.passwords.len()),
        ] {
            if count > MOST {
                return Err(listing.blame(name, &format!("there can be at most {MOST}")));
            }
        }
        Ok(options)
    }

    pub(super) fn has_authentication(&self) -> bool {
        self.cookie.is_some() || !self.passwords.is_empty()
    }

    fn add_port(&mut self, value: &str) -> Result<(), String> {
        let address = local_port(value.trim())?;
        if address.is_some_and(|address| !address.ip().is_loopback()) && !self.has_authentication()
        {
            return Err(
                "anyone could reconfigure the relay. Use 127.0.0.1, or set HashedControlPassword"
                    .into(),
            );
        }
        self.ports.extend(address);
        Ok(())
    }

    fn add_socket(&mut self, value: &str, mut mode: u32) -> Result<(), String> {
        let (name, flags) = match value.strip_prefix('"') {
            Some(quoted) => {
                let (name, rest) = torrc::take_quoted(quoted.as_bytes())?;
                (
                    String::from_utf8_lossy(&name).into_owned(),
                    &quoted[quoted.len() - rest.len()..],
                )
            }
            None => (first_word(value).0.to_owned(), first_word(value).1),
        };
        for flag in flags.split_ascii_whitespace() {
            mode |= match &*flag.to_ascii_lowercase() {
                "groupwritable" => 0o060,
                "worldwritable" => 0o066,
                "relaxdirmodecheck" => 0,
                _ => {
                    return Err(format!(
                        "the flag {:?} is not supported here",
                        shorten(flag)
                    ));
                }
            };
        }
        if name != "0" {
            self.sockets.push((path(&name)?, mode));
        }
        Ok(())
    }
}
