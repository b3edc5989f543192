//! The events that controllers can ask for.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::sync::broadcast::{Receiver, Sender};
use tokio::time::interval;

use super::Desk;
use super::conf::setting;
use super::reply::Reply;
use crate::config::Listing;
use crate::log::{Log, severity_name};
use crate::standing::Standing;

pub(super) const NAMES: [&str; 11] = [
    "BW",
    "CONF_CHANGED",
    "DEBUG",
    "DESCCHANGED",
    "ERR",
    "INFO",
    "NEWCONSENSUS",
    "NOTICE",
    "SIGNAL",
    "STATUS_SERVER",
    "WARN",
];
/// A controller that is further behind misses the oldest.
const BACKLOG: usize = 256;
const HISTORY_SECONDS: usize = 300;

/// Its name, and all of its lines.
pub(super) type Event = (&'static str, Arc<Reply>);
/// The bytes read and written in each of the last seconds.
pub(super) type History = VecDeque<[u64; 2]>;

#[derive(Clone)]
pub(crate) struct Events(Sender<Event>);

impl Default for Events {
    fn default() -> Self {
        Self(Sender::new(BACKLOG))
    }
}

impl Events {
    pub(super) fn subscribe(&self) -> Receiver<Event> {
        self.0.subscribe()
    }

    pub(crate) fn send(&self, name: &'static str, text: impl Display) {
        self.send_with(name, || {
            Reply::line(650, format!("{name} {text}").trim_end())
        });
    }

    fn send_with(&self, name: &'static str, make: impl FnOnce() -> Reply) {
        if self.0.receiver_count() > 0 {
            let _ = self.0.send((name, make().into()));
        }
    }

    pub(super) fn tap(&self, log: &Log) {
        let events = self.clone();
        log.tap.get_or_init(|| {
            Box::new(move |severity, text| {
                let name = NAMES
                    .into_iter()
                    .find(|name| name.eq_ignore_ascii_case(severity_name(severity)));
                name.into_iter().for_each(|name| events.send(name, text));
            })
        });
    }

    pub(crate) fn config_changed(&self, old: &Listing, new: &Listing) {
        let lines = Vec::from_iter(
            old.differences(new)
                .flat_map(|spec| setting(new, spec.name)),
        );
        if !lines.is_empty() {
            self.send_with("CONF_CHANGED", || {
                let mut reply = Reply::default();
                reply.add(650, "CONF_CHANGED");
                lines.iter().for_each(|line| reply.add(650, line));
                reply.end(650, "OK")
            });
        }
    }

    pub(crate) fn standing_changed(&self, old: &Standing, new: &Standing) {
        if !Arc::ptr_eq(&old.descriptor, &new.descriptor) && !new.descriptor.is_empty() {
            self.send("DESCCHANGED", "");
        }
        if !Arc::ptr_eq(&old.entries, &new.entries) && !new.entries.is_empty() {
            self.send_with("NEWCONSENSUS", || {
                let mut reply = Reply::default();
                reply.add_block(650, "NEWCONSENSUS", &new.entries);
                reply.end(650, "OK")
            });
        }
        if new.is_published && !old.is_published {
            self.send("STATUS_SERVER", "NOTICE GOOD_SERVER_DESCRIPTOR");
        }
        if hibernation(old) != hibernation(new) {
            let status = hibernation(new).to_ascii_uppercase();
            self.send(
                "STATUS_SERVER",
                format_args!("NOTICE HIBERNATION_STATUS STATUS={status}"),
            );
        }
    }
}

pub(super) fn hibernation(standing: &Standing) -> &'static str {
    match &standing.load.quota {
        Some(quota) if quota.is_asleep => "hard",
        Some(quota) if quota.is_hibernating => "soft",
        _ => "awake",
    }
}

pub(super) async fn measure_bandwidth(desk: Arc<Desk>) {
    let (mut seconds, mut before) = (interval(Duration::from_secs(1)), [0; 2]);
    loop {
        seconds.tick().await;
        let total = desk.service.host.counts.traffic();
        let [read, written] = [0, 1].map(|side| total[side] - before[side]);
        before = total;
        desk.service
            .events
            .send("BW", format_args!("{read} {written}"));
        let mut history = desk.history.lock().unwrap_or_else(PoisonError::into_inner);
        if history.len() == HISTORY_SECONDS {
            history.pop_front();
        }
        history.push_back([read, written]);
    }
}
