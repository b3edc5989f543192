//! The options that are in force once each source has been laid over those before it.

use std::path::PathBuf;

use host_link::Severity;

use super::source::{ConfigSource, Line, Origin};
use super::table::{Kind, Role, Spec, Support, TABLE};
use super::{options, torrc};
use crate::error::Error;

/// More would hide the log's other lines.
const MOST_REMARKS: usize = 100;

/// A configuration's options, under their true names and with their amounts worked out.
#[derive(Clone, Default)]
pub struct Listing {
    pub(super) assignments: Vec<Assignment>,
    /// Those from the file of defaults.
    defaults: Vec<Assignment>,
    /// What the operator should know of, but which stops nothing.
    pub(crate) remarks: Vec<(Severity, String)>,
    pub(crate) has_includes: bool,
}

#[derive(Clone)]
pub(super) struct Assignment {
    pub(super) spec: &'static Spec,
    pub(super) value: String,
    origin: Origin,
}

impl Listing {
    pub(crate) fn read(source: &ConfigSource) -> Result<Self, Error> {
        let mut listing = Self::default();
        listing.lay_over(source.read_defaults()?.lines)?;
        listing.defaults = listing.assignments.clone();
        let torrc = source.read_torrc()?;
        listing.has_includes = torrc.has_includes;
        listing.lay_over(torrc.lines)?;
        let origin = match source.is_programs {
            true => Origin::Program,
            false => Origin::CommandLine,
        };
        listing.lay_over(lines(source.overrides.clone(), origin))?;
        Ok(listing)
    }

    /// With a controller's changes. An option without a value is cleared, or with `resets` goes
    /// back to the file of defaults.
    pub(crate) fn changed(
        &self,
        changes: Vec<(String, String)>,
        resets: bool,
    ) -> Result<Self, Error> {
        let mut new = Self {
            remarks: Vec::new(),
            ..self.clone()
        };
        let bare = changes.iter().filter(|(_, value)| value.is_empty());
        for spec in bare.filter_map(|(name, _)| TABLE.exact(name)) {
            new.assignments.retain(|old| old.spec.name != spec.name);
            let defaults = self
                .defaults
                .iter()
                .filter(|old| resets && old.spec.name == spec.name);
            new.assignments.extend(defaults.cloned());
        }
        let rest = changes
            .into_iter()
            .filter(|(name, value)| !value.is_empty() || TABLE.exact(name).is_none());
        new.lay_over(lines(rest.collect(), Origin::Controller))?;
        Ok(new)
    }

    pub(super) fn lay_over(&mut self, layer: Vec<Line>) -> Result<(), Error> {
        let mut seen = Vec::new();
        for Line {
            name,
            value,
            origin,
        } in layer
        {
            let (adds, clears) = (name.starts_with('+'), name.starts_with('/'));
            let spec = self.resolve(&name[usize::from(adds || clears)..], &origin)?;
            let mut new = Assignment {
                spec,
                value,
                origin,
            };
            if spec.kind == Kind::Lines && new.value.is_empty() && !clears {
                self.remark(
                    Severity::Warn,
                    new.error("it has no value, and is skipped."),
                );
                continue;
            }
            let (list, is_first) = (list_of(spec), !seen.contains(&list_of(spec)));
            if spec.kind != Kind::Lines && !is_first {
                self.remark(
                    Severity::Warn,
                    new.error("it is set again, and the last value counts."),
                );
            }
            if clears || spec.kind != Kind::Lines || (is_first && !adds) {
                self.assignments.retain(|old| list_of(old.spec) != list);
            }
            seen.extend(is_first.then_some(list));
            if !clears && !new.value.is_empty() {
                new.value = spec
                    .kind
                    .normalise(&new.value)
                    .map_err(|cause| new.error(&cause))?;
                self.assignments.push(new);
            }
            if self.assignments.len() > node::MAX_OPTIONS {
                let last = &self.assignments[node::MAX_OPTIONS];
                return Err(last.error(&format!(
                    "there are more than {} options",
                    node::MAX_OPTIONS
                )));
            }
        }
        Ok(())
    }

    fn resolve(&mut self, name: &str, origin: &Origin) -> Result<&'static Spec, Error> {
        if let Some(spec) = TABLE.exact(name) {
            return Ok(spec);
        }
        let spec = TABLE
            .shortened(name)
            .map_err(|cause| origin.error(&cause))?;
        self.remark(
            Severity::Warn,
            format!(
                "{origin}: '{name}' is taken for {}. Spell it out.",
                spec.name
            ),
        );
        Ok(spec)
    }

    /// Refuses what is not supported in these roles, and remarks on what is ignored.
    pub(super) fn judge(&mut self, has_role: impl Fn(Role) -> bool) -> Result<(), Error> {
        for assignment in self.assignments.clone() {
            let reason = match assignment.spec.support {
                Support::Supported => continue,
                Support::Ignored | Support::Obsolete => assignment.spec.section,
                Support::Refused(_) if assignment.spec.is_idle(&assignment.value) => continue,
                Support::Refused(Some(Role::Client)) if !has_role(Role::Client) => {
                    "it is for a client"
                }
                Support::Refused(Some(Role::Relay)) if !has_role(Role::Relay) => {
                    "it is for a relay"
                }
                Support::Refused(Some(Role::Authority)) if !has_role(Role::Authority) => {
                    "it is for an authority"
                }
                Support::Refused(_) => {
                    let cause = format!(
                        "it is not supported, since {}. Remove it",
                        assignment.spec.section
                    );
                    return Err(assignment.error(&cause));
                }
            };
            self.remark(
                Severity::Notice,
                assignment.error(&format!("it is ignored, since {reason}.")),
            );
        }
        Ok(())
    }

    pub(super) fn remark(&mut self, severity: Severity, text: impl ToString) {
        if self.remarks.len() < MOST_REMARKS {
            self.remarks.push((severity, text.to_string()));
        }
    }

    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Assignment> {
        #[cfg(test)]
        tests::ASKED.with_borrow_mut(|asked| asked.insert(name.into()));
        self.assignments
            .iter()
            .filter(move |each| each.spec.name == name)
    }

    /// Reads each value that has been given.
    pub(crate) fn all<T>(
        &self,
        name: &str,
        mut read: impl FnMut(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Error> {
        let read = |each: &Assignment| read(&each.value).map_err(|cause| each.error(&cause));
        self.named(name).map(read).collect()
    }

    pub(crate) fn last<T>(
        &self,
        name: &str,
        read: impl FnMut(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        Ok(self.all(name, read)?.pop())
    }

    pub(crate) fn path(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        self.last(name, options::path)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.values(name) == ["1"]
    }

    /// An amount or a time, in its kind's unit.
    pub(crate) fn number(&self, name: &str) -> u64 {
        self.values(name)
            .pop()
            .and_then(|value| value.parse().ok())
            .unwrap_or(0)
    }

    /// An error at the option's last line.
    pub(crate) fn blame(&self, name: &str, cause: &str) -> Error {
        let last = self.named(name).last();
        last.map_or_else(
            || Error::new(format!("{name}: {cause}")),
            |last| last.error(cause),
        )
    }

    /// What is in force: the option's values, or else its default if it has one.
    pub(crate) fn values(&self, name: &str) -> Vec<String> {
        let given = |name| Vec::from_iter(self.named(name).map(|each| each.value.clone()));
        let amount = |name| {
            given(name)
                .pop()
                .and_then(|value| value.parse::<u64>().ok())
                .filter(|&bytes| bytes > 0)
        };
        let relayed = |own, other| amount(own).or(amount(other));
        let whole = |part: Option<u64>| part.filter(|&part| part > amount(name).unwrap_or(1 << 30));
        let [rate, burst] = ["RelayBandwidthRate", "RelayBandwidthBurst"];
        let implied = match name {
            "RelayBandwidthRate" => relayed(rate, burst),
            "RelayBandwidthBurst" => relayed(burst, rate),
            "BandwidthRate" => whole(relayed(rate, burst)),
            "BandwidthBurst" => whole(relayed(burst, rate)),
            _ => None,
        };
        match (implied, given(name)) {
            (Some(bytes), _) => vec![bytes.to_string()],
            (None, values) if values.is_empty() => self.default_of(name).into_iter().collect(),
            (None, values) => values,
        }
    }

    fn default_of(&self, name: &str) -> Option<String> {
        let is_testing = || self.flag("TestingTorNetwork");
        match name {
            "ExitPolicyRejectPrivate" if is_testing() => Some("0".into()),
            "ExtendAllowPrivateAddresses" | "DirAllowPrivateAddresses" if is_testing() => {
                Some("1".into())
            }
            _ => Some(TABLE.exact(name)?.default.to_owned()).filter(|value| !value.is_empty()),
        }
    }

    /// The options whose values are not those in `other`.
    pub(crate) fn differences<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = &'static Spec> {
        TABLE
            .sorted()
            .into_iter()
            .filter(|spec| self.values(spec.name) != other.values(spec.name))
    }

    /// A torrc, as C tor's `--dump-config` prints it. Unless it is `full`, it has only what differs
    /// from the defaults and the file of defaults.
    pub fn dump(&self, full: bool) -> String {
        let mut base = Self {
            assignments: self.defaults.clone(),
            ..Self::default()
        };
        let is_testing = self.named("TestingTorNetwork").cloned();
        let is_shown =
            |spec: &Spec, base: &Self| full || self.values(spec.name) != base.values(spec.name);
        let shows_testing = TABLE
            .exact("TestingTorNetwork")
            .is_some_and(|spec| is_shown(spec, &base));
        base.assignments
            .retain(|each| each.spec.name != "TestingTorNetwork");
        base.assignments.extend(is_testing);

        let mut text = String::new();
        let mut put =
            |name: &str, value: &str| text += &format!("{name} {}\n", torrc::quote(value));
        for spec in TABLE.sorted() {
            if spec.name == SERVICES {
                // Their order says which service each belongs to.
                let services = self
                    .assignments
                    .iter()
                    .filter(|each| list_of(each.spec) == SERVICES);
                services.for_each(|each| put(each.spec.name, &each.value));
            } else if list_of(spec) != SERVICES
                && (is_shown(spec, &base) || (spec.name == "TestingTorNetwork" && shows_testing))
            {
                let values = self.values(spec.name);
                values.iter().for_each(|value| put(spec.name, value));
                if values.is_empty() && !full {
                    put(&format!("/{}", spec.name), "");
                }
            }
        }
        text
    }

    /// What a start would log about the options, as lines of the log.
    pub fn remarks(&self) -> String {
        self.remarks
            .iter()
            .map(|(severity, text)| crate::log::line_now(*severity, text))
            .collect()
    }
}

impl std::fmt::Debug for Listing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}

impl Assignment {
    pub(super) fn error(&self, cause: &str) -> Error {
        let name = self.spec.name;
        let cause = cause
            .strip_prefix(name)
            .map_or(cause.into(), |rest| format!("it{rest}"));
        self.origin.error(&format!("{name}: {cause}"))
    }
}

const SERVICES: &str = "HiddenServiceDir";

/// The options of all onion services make one list.
fn list_of(spec: &Spec) -> &'static str {
    match spec.kind == Kind::Lines && spec.name.starts_with("HiddenService") {
        true => SERVICES,
        false => spec.name,
    }
}

pub(super) fn lines(pairs: Vec<(String, String)>, origin: Origin) -> Vec<Line> {
    let line = |(name, value)| Line {
        name,
        value,
        origin: origin.clone(),
    };
    pairs.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use super::*;
    use crate::config::Config;

    thread_local! {
        pub(super) static ASKED: RefCell<BTreeSet<String>> = RefCell::default();
    }

    #[test]
    fn every_supported_option_is_read_by_the_host_or_by_the_enclave() {
        let overrides = vec![("ORPort".into(), "192.0.2.1:9001".into())];
        let mut source = ConfigSource::default();
        source.overrides = overrides;
        Config::verify(&source).unwrap();
        for spec in TABLE
            .options
            .iter()
            .filter(|spec| spec.support == Support::Supported)
        {
            let is_read = ASKED.with_borrow(|asked| asked.contains(spec.name));
            assert!(
                is_read || node::option_names().any(|name| name == spec.name),
                "{}",
                spec.name
            );
        }
    }
}
