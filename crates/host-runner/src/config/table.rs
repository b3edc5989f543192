//! Every option: its kind, its default, and whether it is supported. `options.tsv` has the data.

use std::sync::LazyLock;

use super::shorten;

#[derive(Debug)]
pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// As [`Kind::normalise`] gives it. It is empty if there is none.
    pub(crate) default: &'static str,
    pub(crate) support: Support,
    /// The title of its group if it is supported, and otherwise why it is not.
    pub(crate) section: &'static str,
    pub(crate) meaning: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean,
    Auto,
    Integer,
    Float,
    Size,
    Time,
    Msec,
    Text,
    Path,
    /// It may repeat.
    Lines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    Supported,
    Ignored,
    Obsolete,
    /// Any value but the default is refused: always, or in one role, while the others ignore it.
    Refused(Option<Role>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Relay,
    Authority,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) options: Vec<Spec>,
    /// Other names, and the options that they stand for.
    pub(crate) aliases: Vec<(&'static str, &'static str)>,
}

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let (mut table, mut status, mut section) = (Table::default(), "", "");
    for line in include_str!("options.tsv").lines() {
        if let Some(heading) = line.strip_prefix('[') {
            (status, section) = heading.split_once("] ").expect("a heading has a title");
        } else if !line.is_empty() && !line.starts_with('#') {
            let mut fields = line.split('\t');
            let [name, kind, default, meaning] = [(); 4].map(|()| fields.next().unwrap_or(""));
            let support = match status {
                "supported" => Support::Supported,
                "ignored" => Support::Ignored,
                "obsolete" => Support::Obsolete,
                "unsupported" => Support::Refused(None),
                "not-for-clients" => Support::Refused(Some(Role::Client)),
                "not-for-relays" => Support::Refused(Some(Role::Relay)),
                "not-for-authorities" => Support::Refused(Some(Role::Authority)),
                _ => {
                    table.aliases.push((name, kind));
                    continue;
                }
            };
            let kind = KINDS
                .iter()
                .find(|known| known.1 == kind)
                .expect("a known kind")
                .0;
            table.options.push(Spec {
                name,
                kind,
                default,
                support,
                section,
                meaning,
            });
        }
    }
    table
});

/// Each kind's name in the table, and on the control port.
const KINDS: [(Kind, &str, &str); 10] = [
    (Kind::Boolean, "boolean", "Boolean"),
    (Kind::Auto, "auto", "Boolean+Auto"),
    (Kind::Integer, "integer", "Integer"),
    (Kind::Float, "float", "Float"),
    (Kind::Size, "size", "DataSize"),
    (Kind::Time, "time", "TimeInterval"),
    (Kind::Msec, "msec", "TimeMsecInterval"),
    (Kind::Text, "text", "String"),
    (Kind::Path, "path", "Filename"),
    (Kind::Lines, "lines", "LineList"),
];

impl Table {
    /// In C tor's order, without the obsolete ones.
    pub(crate) fn sorted(&self) -> Vec<&Spec> {
        let mut all = Vec::from_iter(
            self.options
                .iter()
                .filter(|spec| spec.support != Support::Obsolete),
        );
        // There a listener is sorted as `DirPortLines`, and so follows `DirPortFrontPage`.
        all.sort_by_cached_key(|spec| match spec.name.ends_with("Port") {
            true => format!("{}lines", spec.name.to_ascii_lowercase()),
            false => spec.name.to_ascii_lowercase(),
        });
        all
    }

    /// The option with this name or alias, in any letter case.
    pub(crate) fn exact(&self, written: &str) -> Option<&Spec> {
        let alias = self
            .aliases
            .iter()
            .find(|(alias, _)| alias.eq_ignore_ascii_case(written));
        let name = alias.map_or(written, |(_, name)| name);
        self.options
            .iter()
            .find(|spec| spec.name.eq_ignore_ascii_case(name))
    }

    /// The option whose name starts so. An error says which may have been meant.
    pub(super) fn shortened(&self, written: &str) -> Result<&Spec, String> {
        let (shown, lower, all) = (
            shorten(written),
            written.to_ascii_lowercase(),
            self.sorted(),
        );
        if written.contains(char::is_whitespace) {
            return Err(format!(
                "{shown:?} needs a plain space or tab after the option's name"
            ));
        }
        let fits =
            |spec: &&Spec| !lower.is_empty() && spec.name.to_ascii_lowercase().starts_with(&lower);
        match Vec::from_iter(all.iter().copied().filter(fits))[..] {
            [first, ref rest @ ..] => match rest
                .iter()
                .find(|other| !other.name.starts_with(first.name))
            {
                None => Ok(first),
                Some(other) => Err(format!(
                    "'{shown}' could be {} or {}; spell it out",
                    first.name, other.name
                )),
            },
            [] => {
                let distance =
                    |name: &str| strsim::osa_distance(&name.to_lowercase(), &shown.to_lowercase());
                let near = all
                    .iter()
                    .map(|spec| spec.name)
                    .min_by_key(|name| distance(name));
                Err(
                    match near.filter(|name| distance(name) <= name.len().div_ceil(5)) {
                        Some(name) => format!("unknown option '{shown}'; did you mean {name}?"),
                        None => {
                            format!("unknown option '{shown}'; `man sealion` lists the options")
                        }
                    },
                )
            }
        }
    }
}

impl Spec {
    /// Whether setting it so changes nothing.
    pub(super) fn is_idle(&self, value: &str) -> bool {
        value == self.default
            || (self.name.ends_with("Port") && self.kind == Kind::Lines && value == "0")
    }
}

impl Kind {
    pub(crate) fn control_name(self) -> &'static str {
        KINDS
            .iter()
            .find(|known| known.0 == self)
            .map_or("", |known| known.2)
    }

    /// The value as C tor prints it: amounts in bytes, and times in seconds or milliseconds.
    pub(super) fn normalise(self, value: &str) -> Result<String, String> {
        let (trimmed, wrong) = (value.trim(), |what| format!("the value must be {what}"));
        Ok(match self {
            Self::Text | Self::Path | Self::Lines => value.into(),
            Self::Boolean | Self::Auto if matches!(trimmed, "0" | "1") => trimmed.into(),
            Self::Auto if trimmed.eq_ignore_ascii_case("auto") => "auto".into(),
            Self::Boolean => return Err(wrong("0 or 1")),
            Self::Auto => return Err(wrong("0, 1 or auto")),
            Self::Integer => trimmed
                .parse::<i128>()
                .map_err(|_| wrong("a whole number"))?
                .to_string(),
            Self::Float => {
                let number = trimmed
                    .parse::<f64>()
                    .ok()
                    .filter(|number| number.abs() < 1e15);
                format!(
                    "{:.6}",
                    number.ok_or_else(|| wrong("a number, such as 0.5"))?
                )
            }
            Self::Size => node::bytes(trimmed)?.to_string(),
            Self::Time => node::seconds(trimmed)?.to_string(),
            Self::Msec => {
                let lower = trimmed.to_ascii_lowercase();
                let bare = ["msec", "milliseconds", "millisecond"]
                    .iter()
                    .find_map(|unit| lower.strip_suffix(unit));
                let count = bare.unwrap_or(&lower).trim().parse::<u64>().ok();
                let count = count.or_else(|| node::seconds(trimmed).ok()?.checked_mul(1000));
                count
                    .ok_or_else(|| wrong("a number of msec, seconds or minutes"))?
                    .to_string()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_stands_once_with_a_normal_default_and_each_alias_leads_to_one() {
        for spec in &TABLE.options {
            assert!(
                std::ptr::eq(TABLE.exact(spec.name).unwrap(), spec),
                "{spec:?}"
            );
            let normal = spec.kind.normalise(spec.default);
            assert!(
                spec.default.is_empty() || normal.as_deref() == Ok(spec.default),
                "{spec:?}"
            );
            assert_eq!(
                spec.meaning.is_empty(),
                spec.support != Support::Supported,
                "{spec:?}"
            );
        }
        assert!(
            TABLE
                .aliases
                .iter()
                .all(|(alias, name)| TABLE.exact(alias).unwrap().name == *name)
        );
        assert!(
            node::option_names()
                .all(|name| TABLE.exact(name).unwrap().support == Support::Supported)
        );
    }

    #[test]
    fn a_shortened_name_is_taken_unless_it_could_be_two() {
        let name = |written| TABLE.shortened(written).map(|spec| spec.name);
        assert_eq!(
            [name("nick"), name("ExitPol")],
            [Ok("Nickname"), Ok("ExitPolicy")]
        );
        assert!(
            name("Bandwidth")
                .unwrap_err()
                .contains("BandwidthBurst or BandwidthRate")
        );
        assert!(name("").is_err());
    }
}
