//! GETINFO.

use std::path::{self, Path};
use std::sync::PoisonError;

use host_link::Door;
use jiff::Timestamp;
use nix::unistd::{Uid, User};

use super::reply::Reply;
use super::session::{HIDDEN, SIGNALS, VERSION};
use super::{Desk, events};
use crate::config::table::TABLE;
use crate::config::{Config, shorten, torrc};
use crate::standing::Standing;

/// Gives the value, or why there is none. It is passed what a star in the key stands for.
type Getter = fn(&View<'_>, &str) -> Result<String, &'static str>;

struct View<'a> {
    desk: &'a Desk,
    config: &'a Config,
    standing: Standing,
}

const NOT_YET: &str = "Not known yet, or not a relay";
/// Like C tor, this answers as though it did not have the key.
const UNKNOWN: &str = "";
/// The starts of keys that are about circuits, streams, guards and clients.
const REFUSED: [&str; 9] = [
    "circuit-status",
    "stream-status",
    "orconn-status",
    "entry-guards",
    "helper-nodes",
    "address-mappings/",
    "hs/",
    "onions/",
    "status/clients-seen",
];

const KEYS: &[(&str, &str, Getter)] = &[
    (
        "accounting/bytes",
        "Bytes read and written in this period.",
        |view, _| Ok(pair(view.quota()?.used)),
    ),
    (
        "accounting/bytes-left",
        "Bytes that may still be read and written.",
        |view, _| Ok(pair(view.quota()?.left)),
    ),
    (
        "accounting/enabled",
        "Whether AccountingMax is set.",
        |view, _| bit(view.config.listing.number("AccountingMax") > 0),
    ),
    (
        "accounting/hibernating",
        "One of awake, soft and hard.",
        |view, _| Ok(events::hibernation(&view.standing).into()),
    ),
    (
        "accounting/interval-end",
        "When the period ends.",
        |view, _| Ok(date(view.quota()?.times[2])),
    ),
    ("accounting/interval-start", "When it began.", |view, _| {
        Ok(date(view.quota()?.times[0]))
    }),
    (
        "accounting/interval-wake",
        "When the relay wakes in it.",
        |view, _| Ok(date(view.quota()?.times[1])),
    ),
    (
        "address",
        "The IPv4 address in the descriptor.",
        |view, _| {
            let address = view
                .standing
                .items("router")
                .find_map(|router| router.split(' ').nth(1));
            address.map(String::from).ok_or("Address unknown")
        },
    ),
    ("bw-event-cache", "The last BW events.", |view, _| {
        let history = view
            .desk
            .history
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        Ok(Vec::from_iter(
            history
                .iter()
                .map(|[read, written]| format!("{read},{written}")),
        )
        .join(" "))
    }),
    (
        "config-can-saveconf",
        "Whether SAVECONF would lose no %include.",
        |view, _| bit(!view.config.listing.has_includes),
    ),
    (
        "config-defaults-file",
        "The file of defaults.",
        |view, _| Ok(absolute(view.config.source.defaults.as_deref())),
    ),
    ("config-file", "The torrc.", |view, _| {
        Ok(absolute(view.config.source.torrc_file()))
    }),
    ("config-text", "What SAVECONF would write.", |view, _| {
        Ok(view.config.listing.dump(false))
    }),
    ("config/defaults", "Each option's default.", |_, _| {
        let specs = TABLE
            .sorted()
            .into_iter()
            .filter(|spec| !spec.default.is_empty());
        Ok(specs
            .map(|spec| {
                format!(
                    "{} {}\n",
                    spec.name,
                    torrc::in_quotes(spec.default.as_bytes())
                )
            })
            .collect())
    }),
    ("config/names", "Each option's name and kind.", |_, _| {
        Ok(TABLE
            .sorted()
            .iter()
            .map(|spec| format!("{} {}\n", spec.name, spec.kind.control_name()))
            .collect())
    }),
    (
        "desc/id/*",
        "This relay's descriptor, by its fingerprint.",
        |view, id| {
            let is_own = view
                .fingerprint()
                .is_ok_and(|own| own.eq_ignore_ascii_case(id.trim_start_matches('$')));
            Some(view.standing.descriptor.to_string())
                .filter(|text| is_own && !text.is_empty())
                .ok_or(UNKNOWN)
        },
    ),
    (
        "events/names",
        "The events that can be asked for.",
        |_, _| Ok(events::NAMES.join(" ")),
    ),
    (
        "exit-policy/full",
        "The exit policy for IPv4, as it is published.",
        |view, _| view.exit_policy(),
    ),
    ("exit-policy/ipv4", "The same.", |view, _| {
        view.exit_policy()
    }),
    ("features/names", "What USEFEATURE takes.", |_, _| {
        Ok("VERBOSE_NAMES EXTENDED_EVENTS".into())
    }),
    ("fingerprint", "This relay's fingerprint.", |view, _| {
        view.fingerprint().map(String::from)
    }),
    ("info/names", "These keys.", |_, _| {
        Ok(KEYS
            .iter()
            .map(|(key, help, _)| format!("{key} -- {help}\n"))
            .collect())
    }),
    (
        "ip-to-country/*",
        "There is no GeoIP data.",
        |_, rest| match rest {
            "ipv4-available" | "ipv6-available" => bit(false),
            _ => Err("GeoIP data not loaded"),
        },
    ),
    (
        "net/listeners/*",
        "Where it listens: or, dir, dtls, socks or control.",
        |view, kind| view.listeners(kind),
    ),
    ("ns/all", "The relays in the consensus.", |view, _| {
        Ok(view.standing.entries.to_string())
    }),
    ("ns/id/*", "One of them, by its fingerprint.", |view, id| {
        view.standing
            .entry(id.trim_start_matches('$'))
            .map(String::from)
            .ok_or(UNKNOWN)
    }),
    (
        "process/descriptor-limit",
        "The limit on open files.",
        |_, _| {
            Ok(rlimit::Resource::NOFILE
                .get_soft()
                .map_or("-1".into(), |limit| limit.to_string()))
        },
    ),
    ("process/pid", "The process's id.", |_, _| {
        Ok(std::process::id().to_string())
    }),
    ("process/uid", "Its user's id.", |_, _| {
        Ok(Uid::effective().to_string())
    }),
    ("process/user", "Its user's name.", |_, _| {
        Ok(User::from_uid(Uid::effective())
            .ok()
            .flatten()
            .map(|user| user.name)
            .unwrap_or_default())
    }),
    ("signal/names", "What SIGNAL takes.", |_, _| {
        Ok(SIGNALS.map(|(name, _)| name).join(" "))
    }),
    (
        "status/accepted-server-descriptor",
        "Whether an authority has taken the descriptor.",
        |view, _| bit(view.standing.is_published),
    ),
    (
        "status/bootstrap-phase",
        "Whether it has the directory, in C tor's form.",
        |view, _| {
            let phase = if view.standing.has_directory {
                "100 TAG=done SUMMARY=\"Done\""
            } else {
                "0 TAG=starting SUMMARY=\"Starting\""
            };
            Ok(format!("NOTICE BOOTSTRAP PROGRESS={phase}"))
        },
    ),
    (
        "status/enough-dir-info",
        "Whether it has a consensus.",
        |view, _| bit(view.standing.has_directory),
    ),
    (
        "status/reachability-succeeded/or",
        "Whether the ORPort is known or assumed to be reachable.",
        |view, _| bit(view.standing.is_reachable || view.config.listing.flag("AssumeReachable")),
    ),
    (
        "status/version/current",
        "The authorities recommend only C tor's versions.",
        |_, _| Ok("unknown".into()),
    ),
    ("traffic/read", "Bytes read since the start.", |view, _| {
        Ok(view.desk.service.host.counts.traffic()[0].to_string())
    }),
    (
        "traffic/written",
        "Bytes written since the start.",
        |view, _| Ok(view.desk.service.host.counts.traffic()[1].to_string()),
    ),
    ("uptime", "Seconds since the start.", |view, _| {
        Ok(view.desk.service.host.epoch.elapsed().as_secs().to_string())
    }),
    (
        "version",
        "The C tor whose protocol this follows, and Sealion's version.",
        |_, _| Ok(VERSION.into()),
    ),
];

/// A reply can have a consensus for each.
const MOST_KEYS: usize = 32;

pub(super) fn get(desk: &Desk, keys: &str) -> Result<Reply, Reply> {
    let (config, mut reply) = (desk.service.config(), Reply::default());
    let view = View {
        desk,
        config: &config,
        standing: desk.service.host.standing(),
    };
    for (number, key) in keys.split_ascii_whitespace().enumerate() {
        if number == MOST_KEYS {
            return Err(Reply::line(
                512,
                format!("GETINFO takes at most {MOST_KEYS} keys"),
            ));
        } else if REFUSED.iter().any(|start| key.starts_with(start)) {
            return Err(Reply::line(
                551,
                format!("{} is refused: {HIDDEN}", shorten(key)),
            ));
        }
        let found = KEYS
            .iter()
            .find_map(|(known, _, getter)| match known.strip_suffix('*') {
                Some(start) => Some(getter(&view, key.strip_prefix(start)?)),
                None => (key == *known).then(|| getter(&view, "")),
            });
        match found.unwrap_or(Err(UNKNOWN)) {
            Ok(value) if value.contains('\n') => {
                reply.add_block(250, format_args!("{key}="), &value)
            }
            Ok(value) => reply.add(250, format_args!("{key}={value}")),
            Err(UNKNOWN) => {
                return Err(Reply::line(
                    552,
                    format!("Unrecognized key \"{}\"", shorten(key)),
                ));
            }
            Err(cause) => return Err(Reply::line(551, cause)),
        }
    }
    Ok(reply.end(250, "OK"))
}

impl View<'_> {
    fn fingerprint(&self) -> Result<&str, &'static str> {
        let missing = if self.config.parsed.is_client() {
            "Not running in server mode"
        } else {
            NOT_YET
        };
        self.standing
            .names
            .as_ref()
            .map(|names| &*names.rsa)
            .ok_or(missing)
    }

    fn quota(&self) -> Result<&host_link::Quota, &'static str> {
        self.standing
            .load
            .quota
            .as_ref()
            .ok_or("Accounting is not enabled")
    }

    fn exit_policy(&self) -> Result<String, &'static str> {
        let is_rule = |line: &&str| line.starts_with("accept ") || line.starts_with("reject ");
        let rules = Vec::from_iter(self.standing.descriptor.lines().filter(is_rule));
        Some(rules.join("\n"))
            .filter(|text| !text.is_empty())
            .ok_or(NOT_YET)
    }

    fn listeners(&self, kind: &str) -> Result<String, &'static str> {
        let of = |is_meant: fn(Door) -> bool| {
            let listeners = self
                .config
                .parsed
                .listeners()
                .iter()
                .filter(|listener| is_meant(listener.door));
            listeners
                .map(|listener| listener.address.to_string())
                .collect()
        };
        let names: Vec<String> = match kind {
            "or" => of(|door| door == Door::Or),
            "dir" => of(|door| door == Door::Directory),
            "dtls" => of(|door| door == Door::Dtls),
            "socks" => of(|door| matches!(door, Door::Socks(_))),
            "control" => self.desk.names.clone(),
            "trans" | "natd" | "dns" | "httptunnel" => Vec::new(),
            _ => return Err(UNKNOWN),
        };
        Ok(Vec::from_iter(names.iter().map(|name| torrc::in_quotes(name.as_bytes()))).join(" "))
    }
}

fn bit(is_so: bool) -> Result<String, &'static str> {
    Ok(u8::from(is_so).to_string())
}

fn pair([read, written]: [u64; 2]) -> String {
    format!("{read} {written}")
}

fn date(unix: u64) -> String {
    Timestamp::from_second(unix as i64)
        .unwrap_or_default()
        .strftime("%F %T")
        .to_string()
}

fn absolute(path: Option<&Path>) -> String {
    path.and_then(|path| path::absolute(path).ok())
        .unwrap_or_default()
        .display()
        .to_string()
}
