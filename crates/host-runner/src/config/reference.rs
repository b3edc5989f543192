//! The table of options as people read it: the reference page, and its part of the man page.

use std::fmt::Write;

use super::table::{Kind, Role, Spec, Support, TABLE};

const INTRODUCTION: &str =
    "Each option of C tor 0.4.9 is supported, ignored with a notice, or refused.";

/// What `--list-torrc-options` prints.
pub fn names() -> Vec<&'static str> {
    let internal = TABLE
        .aliases
        .iter()
        .map(|(alias, _)| *alias)
        .filter(|alias| alias.starts_with("__"));
    let mut names = Vec::from_iter(
        TABLE
            .sorted()
            .into_iter()
            .map(|spec| spec.name)
            .chain(internal),
    );
    names.sort_by_cached_key(|name| name.to_ascii_lowercase());
    names
}

/// Those that are worth completing.
pub fn supported() -> impl Iterator<Item = &'static str> {
    let specs = TABLE
        .sorted()
        .into_iter()
        .filter(|spec| spec.support == Support::Supported);
    specs.map(|spec| spec.name)
}

/// Whether it is an option's whole name.
pub fn is_option(name: &str) -> bool {
    TABLE.exact(name).is_some()
}

/// `docs/options.md`.
pub fn markdown() -> String {
    let mut page = format!(
        "# Options\n\n{INTRODUCTION} [Configuration](configuration.md) has the syntax.\n\
         `sealion manual markdown` makes this page from `crates/host-runner/src/config/options.tsv`.\n"
    );
    for group in groups(true) {
        let _ = write!(
            page,
            "\n## {}\n\n| Option | Value | Default | Meaning |\n|---|---|---|---|\n",
            group[0].section
        );
        for spec in group {
            let default = Some(default(spec)).filter(|value| !value.is_empty());
            let default = default
                .map(|value| format!("`{value}`"))
                .unwrap_or_default();
            let meaning = spec.meaning.replace('|', "\\|");
            let _ = writeln!(
                page,
                "| `{}` | {} | {default} | {meaning} |",
                spec.name,
                form(spec.kind)
            );
        }
    }
    page += "\n## The other options\n\nOne that is refused is still taken with its default value.\n\n\
             | Status | Since | Options |\n|---|---|---|\n";
    for group in groups(false) {
        let names = Vec::from_iter(group.iter().map(|spec| format!("`{}`", spec.name)));
        let _ = writeln!(
            page,
            "| {} | {} | {} |",
            status(group[0].support),
            group[0].section,
            names.join(", ")
        );
    }
    page += "\n## Other names\n\n| Name | Stands for |\n|---|---|\n";
    for (alias, name) in &TABLE.aliases {
        let _ = writeln!(page, "| `{alias}` | `{name}` |");
    }
    page
}

/// The section OPTIONS, in roff.
pub fn man() -> String {
    let mut page = format!(".SH OPTIONS\n{INTRODUCTION}\n");
    for group in groups(true) {
        let _ = writeln!(page, ".SS {}", group[0].section);
        for spec in group {
            let default = Some(default(spec)).filter(|value| !value.is_empty());
            let default = default
                .map(|value| format!(" The default is `{value}`."))
                .unwrap_or_default();
            let text = roff(&format!("{}{default}", spec.meaning));
            let _ = writeln!(
                page,
                ".TP\n\\fB{}\\fR ({})\n{text}",
                spec.name,
                form(spec.kind)
            );
        }
    }
    page += ".SS The other options\n";
    for group in groups(false) {
        let names = Vec::from_iter(group.iter().map(|spec| spec.name)).join(", ");
        let heading = format!("{}, since {}:", status(group[0].support), group[0].section);
        let _ = writeln!(page, ".PP\n{}\n{names}.", roff(&heading));
    }
    page
}

/// Text for a man page, with what is between backquotes in bold.
pub fn roff(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\e")
        .replace('-', "\\-")
        .replace('~', "\\(ti");
    let pieces = escaped.split('`').zip(["\\fR", "\\fB"].into_iter().cycle());
    pieces.flat_map(|(piece, font)| [font, piece]).collect()
}

fn groups(supported: bool) -> impl Iterator<Item = &'static [Spec]> {
    let all = TABLE.options.chunk_by(|a, b| a.section == b.section);
    all.filter(move |group| (group[0].support == Support::Supported) == supported)
}

fn status(support: Support) -> &'static str {
    match support {
        Support::Refused(None) => "Refused",
        Support::Refused(Some(Role::Client)) => "Refused by a client, and ignored by a relay",
        Support::Refused(Some(Role::Relay)) => "Refused by a relay, and ignored by a client",
        Support::Refused(Some(Role::Authority)) => "Refused by an authority, and ignored by others",
        _ => "Ignored",
    }
}

fn form(kind: Kind) -> &'static str {
    match kind {
        Kind::Boolean => "0 or 1",
        Kind::Auto => "0, 1 or auto",
        Kind::Integer | Kind::Float => "a number",
        Kind::Size => "an amount",
        Kind::Time | Kind::Msec => "a time",
        Kind::Text => "text",
        Kind::Path => "a path",
        Kind::Lines => "may repeat",
    }
}

/// In the largest unit that it is a whole number of.
fn default(spec: &Spec) -> String {
    let units: &[(u64, &str)] = match spec.kind {
        Kind::Size => &[(1 << 30, "GByte"), (1 << 20, "MByte"), (1 << 10, "KByte")],
        Kind::Time => &[
            (86_400, "day"),
            (3600, "hour"),
            (60, "minute"),
            (1, "second"),
        ],
        Kind::Msec => &[(1000, "second")],
        Kind::Float => return spec.default.trim_end_matches('0').into(),
        _ => &[],
    };
    let number: u64 = spec.default.parse().unwrap_or(0);
    match units
        .iter()
        .find(|(size, _)| number > 0 && number.is_multiple_of(*size))
    {
        Some((size, unit)) => format!(
            "{} {unit}{}",
            number / size,
            if number == *size { "" } else { "s" }
        ),
        None => spec.default.into(),
    }
}
