//! The man page and the shells' completions, which are made from `help.txt` and the table of options.

use std::collections::BTreeSet;
use std::fmt::Write;

use host_runner::reference::{self, roff};

pub(crate) const HELP: &str = include_str!("help.txt");

/// `None` if there is no such form.
pub(crate) fn manual(form: &str) -> Option<String> {
    match form {
        "man" => Some(man()),
        "markdown" => Some(reference::markdown()),
        _ => None,
    }
}

fn man() -> String {
    let mut page = format!(
        ".TH SEALION 1 \"\" \"Sealion {}\"\n.nh\n.ad l\n.SH NAME\n\
         sealion \\- a Tor relay whose core runs in an Intel SGX enclave\n.SH DESCRIPTION\n",
        env!("CARGO_PKG_VERSION")
    );
    for line in HELP.lines().skip(1).filter(|line| !line.is_empty()) {
        let _ = match line.len() - line.trim_start().len() {
            0 => writeln!(page, ".SS {}", line.trim_end_matches(':')),
            2 => writeln!(page, ".TP\n{}\\fR", roff(&format!("`{}", line.trim()))),
            _ => writeln!(page, "{}", roff(line.trim())),
        };
    }
    page + &reference::man()
        + ".SH SEE ALSO\n.BR tor (1),\nand the manual in /usr/share/doc/sealion."
}

/// `None` if there is no such shell.
pub(crate) fn completions(shell: &str) -> Option<String> {
    let usages = HELP
        .lines()
        .filter_map(|line| line.strip_prefix("  sealion "));
    let commands = usages
        .filter_map(|usage| usage.split(' ').next())
        .filter(|word| word.starts_with(char::is_lowercase));
    let commands = Vec::from_iter(commands).join(" ");
    let words = HELP
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .filter_map(|word| word.strip_prefix("--"));
    let mut flags = BTreeSet::from_iter(words.filter(|word| word.starts_with(char::is_lowercase)));
    flags.extend(reference::supported());
    let dashed = Vec::from_iter(flags.iter().map(|flag| format!("--{flag}"))).join(" ");
    Some(match shell {
        "bash" => format!(
            r#"_sealion() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} choices=
    if [[ $word == -* ]]; then
        choices="-f {dashed}"
    elif ((COMP_CWORD == 1)); then
        choices="{commands}"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}}
complete -o default -F _sealion sealion"#
        ),
        "zsh" => format!(
            "#compdef sealion
if [[ $PREFIX == -* ]]; then
    compadd -M 'm:{{a-z}}={{A-Z}}' -- -f {dashed}
elif ((CURRENT == 2)); then
    compadd -- {commands}
else
    _files
fi"
        ),
        "fish" => format!(
            "complete -c sealion -n __fish_is_first_arg -a '{commands}'
complete -c sealion -s f -r
for flag in {}
    complete -c sealion -l $flag
end",
            Vec::from_iter(flags).join(" ")
        ),
        _ => return None,
    })
}
