use std::fs;

use crate::Setup;

#[test]
fn help_names_every_option_and_version_is_told() {
    let setup = Setup::new("");
    let help = setup.succeeds("--help");
    for name in node::option_names() {
        assert!(
            help.split([' ', ',', '\n']).any(|word| word == name),
            "{name}"
        );
    }
    assert!(
        setup
            .succeeds("--version")
            .contains(env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn verifying_needs_no_sgx_and_touches_nothing() {
    let setup =
        Setup::new("\u{feff}NICKNAME\t\"Heron\" # quoted\r\nsocksport 0\r\nLog info file log");
    let output = setup.succeeds("--verify-config -f torrc");
    assert_eq!(output, "Configuration was valid\n");
    assert_eq!(fs::read_dir(setup.path("")).unwrap().count(), 1);
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, expected) in [
        (
            "Nicknmae x",
            "unknown option 'Nicknmae'; did you mean Nickname?",
        ),
        (
            "Colour\x1b blue",
            "unknown option 'Colour\\u{1b}'; `sealion --help`",
        ),
        (
            "enclavemode sgx",
            "EnclaveMode: 'sgx' is not one of hardware, emulated, none",
        ),
        (
            "EnclaveSize 1 GB",
            "EnclaveSize: '1 GB' is not one of small,",
        ),
        (
            "Nickname\u{a0}x",
            "\"Nickname\\u{a0}x\" needs a plain space",
        ),
        (
            "SocksPort 9050",
            "SocksPort: a relay cannot also be a client",
        ),
        ("Log loud", "Log: 'loud' is not one of debug,"),
        ("Log notice syslog", "Log: after the severity"),
        ("DataDirectory", "DataDirectory: a path is needed"),
        (
            "ServerDNSResolvConfFile gone",
            "ServerDNSResolvConfFile: cannot read gone",
        ),
        (
            "ServerDNSResolvConfFile torrc",
            "ServerDNSResolvConfFile: torrc has no line",
        ),
        ("ContactInfo \"open", "ContactInfo: the closing quote"),
        (
            "DirPortFrontPage gone",
            "DirPortFrontPage: cannot read gone",
        ),
        (
            "OutboundBindAddress eth0",
            "OutboundBindAddress: the value must be",
        ),
        ("orport 70000", "ORPort: "),
        ("DTLSPort 70000", "DTLSPort: "),
        (
            "DTLSPort 443 NoListen",
            "DTLSPort: it needs a port that it listens on",
        ),
        ("MetricsPort localhost", "MetricsPort: the value must be"),
        (
            "MetricsPortPolicy allow *",
            "MetricsPortPolicy: each rule must be",
        ),
    ] {
        let setup = Setup::new(&format!("# A relay\nLog notice\n{line}"));
        let expected = format!("sealion: torrc, line 3: {expected}");
        setup.fails("-f torrc --verify-config", &expected);
    }
}

#[test]
fn a_bad_command_line_or_file_is_explained() {
    let setup = Setup::new("");
    fs::write(setup.path("huge"), "#".repeat(2 << 20)).unwrap();
    fs::write(setup.path("empty"), "").unwrap();
    for (arguments, expected) in [
        ("-f gone", "Cannot read gone: "),
        ("-f huge", "huge is longer than 1 MiB"),
        ("-f empty", "sealion: empty: "),
        ("", "name a torrc with -f"),
        ("-f torrc -f torrc", "only one torrc"),
        ("torrc", "unexpected argument \"torrc\""),
        ("-f torrc --Nickname", "--Nickname needs a value"),
        ("-f torrc --ORPort 70000", "command line: ORPort: "),
        ("-f torrc --ExitRelays=1", "did you mean ExitRelay?"),
    ] {
        setup.fails(&format!("--verify-config {arguments}"), expected);
    }
    setup.fails("measure -f torrc", "measure takes only --EnclaveSize");
    setup.fails("measure --EnclaveSize vast", "'vast' is not one of");
}

#[test]
fn the_command_line_replaces_all_of_the_files_values() {
    let setup = Setup::new("Log loud\nLog louder\nORPort 70000");
    let output = setup.succeeds("--verify-config --log warn -f torrc --orport 127.0.0.1:9001");
    assert_eq!(output, "Configuration was valid\n");
}

#[test]
fn emulation_is_for_test_networks_only() {
    let real = "--TestingTorNetwork 0 --Address 198.51.100.7 --ORPort 9001";
    Setup::new("EnclaveMode emulated").fails(
        &format!("--verify-config -f torrc {real}"),
        "line 1: EnclaveMode: emulated protects nothing, so it needs TestingTorNetwork 1",
    );
}
