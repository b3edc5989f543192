//! Which transports to start, and how they reach the relay.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::config::Listing;
use crate::config::options::{first_word, local_port};
use crate::error::Error;

const MOST_PLUGINS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct BridgeOptions {
    pub(crate) plugins: Vec<Plugin>,
    pub(crate) extended: Option<SocketAddr>,
    /// With its mode.
    pub(super) cookie: (PathBuf, u32),
    /// By transport.
    pub(super) addresses: Vec<(String, SocketAddr)>,
    /// Each as `TOR_PT_SERVER_TRANSPORT_OPTIONS` has it, with its transport.
    pub(super) settings: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Plugin {
    pub(super) transports: Vec<String>,
    pub(crate) program: String,
    pub(super) arguments: Vec<String>,
}

impl BridgeOptions {
    pub(crate) fn read(listing: &Listing, data_directory: &Path) -> Result<Self, Error> {
        let plugins = Vec::from_iter(
            listing
                .all("ServerTransportPlugin", plugin)?
                .into_iter()
                .flatten(),
        );
        if plugins.len() > MOST_PLUGINS {
            return Err(listing.blame(
                "ServerTransportPlugin",
                &format!("there can be at most {MOST_PLUGINS}"),
            ));
        } else if listing.flag("NoExec") && !plugins.is_empty() {
            return Err(listing.blame("ServerTransportPlugin", "NoExec forbids starting it"));
        }
        let address = |value: &str| {
            let (name, address) = first_word(value);
            Ok((
                name.into(),
                address
                    .parse()
                    .map_err(|_| "the value must be a transport's name, and ADDRESS:PORT")?,
            ))
        };
        let cookie = listing.path("ExtORPortCookieAuthFile")?;
        Ok(Self {
            plugins,
            extended: listing.last("ExtORPort", local_port)?.flatten(),
            cookie: (
                cookie.unwrap_or_else(|| data_directory.join("extended_orport_auth_cookie")),
                if listing.flag("ExtORPortCookieAuthFileGroupReadable") {
                    0o640
                } else {
                    0o600
                },
            ),
            addresses: listing.all("ServerTransportListenAddr", address)?,
            settings: listing.all("ServerTransportOptions", settings)?.concat(),
        })
    }
}

/// `None` for one that the operator runs, and which needs nothing of us.
fn plugin(value: &str) -> Result<Option<Plugin>, String> {
    let words = Vec::from_iter(value.split_ascii_whitespace());
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    match words[..] {
        [names, ..] if !names.split(',').all(is_name) => {
            Err("a transport's name has only letters, digits and _".into())
        }
        [_, "proxy", _] => Ok(None),
        [names, "exec", program, ref arguments @ ..] => Ok(Some(Plugin {
            transports: names.split(',').map(String::from).collect(),
            program: program.into(),
            arguments: arguments.iter().map(ToString::to_string).collect(),
        })),
        _ => Err("the value must be like `obfs4 exec /usr/bin/obfs4proxy`".into()),
    }
}

fn settings(value: &str) -> Result<Vec<(String, String)>, String> {
    let (name, rest) = first_word(value);
    let escape = |text: &str| {
        text.replace('\\', "\\\\")
            .replace(':', "\\:")
            .replace(';', "\\;")
            .replace('=', "\\=")
    };
    let setting = |word: &str| {
        let (key, value) = word
            .split_once('=')
            .ok_or("each word after the transport's name must be KEY=VALUE")?;
        Ok((
            name.into(),
            format!("{name}:{}={}", escape(key), escape(value)),
        ))
    };
    rest.split_ascii_whitespace().map(setting).collect()
}
