use std::fs;

use crate::Setup;

#[test]
fn the_reference_page_is_the_tables_and_the_man_page_has_every_option() {
    let setup = Setup::new("");
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/options.md");
    let is_current = setup.succeeds("manual markdown") == fs::read_to_string(page).unwrap();
    assert!(is_current, "run: sealion manual markdown > docs/options.md");
    let man = setup.succeeds("manual man");
    for name in setup
        .succeeds("--list-torrc-options")
        .lines()
        .filter(|name| !name.starts_with("__"))
    {
        assert!(man.contains(name), "{name}");
    }
    assert!(setup.succeeds("--help").contains("sealion doctor"));
    assert!(
        setup
            .succeeds("--version")
            .contains(env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn bash_completes_commands_and_options() {
    let script = Setup::new("").succeeds("completions bash");
    for (typed, expected) in [
        ("doc", "doctor\n"),
        ("--Nick", "--Nickname\n"),
        ("--dump", "--dump-config\n"),
    ] {
        let test = format!(
            "{script}\nCOMP_WORDS=(sealion {typed}) COMP_CWORD=1\n_sealion\necho ${{COMPREPLY[@]}}"
        );
        let output = std::process::Command::new("bash")
            .args(["-c", &test])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}

#[test]
fn a_missing_file_stops_a_start_and_is_only_remarked_on_by_a_check() {
    for (line, expected) in [
        (
            "ServerDNSResolvConfFile gone",
            "ServerDNSResolvConfFile: cannot read gone",
        ),
        (
            "ServerDNSResolvConfFile torrc",
            "ServerDNSResolvConfFile: torrc has no line",
        ),
        ("FamilyId *", "FamilyId: cannot look for its key"),
        (
            "OfflineMasterKey 1",
            "ed25519_signing_secret_key is missing",
        ),
    ] {
        let setup = Setup::new(line);
        setup.fails("-f torrc", expected);
        let output = setup.succeeds("-f torrc --verify-config");
        assert!(
            output.contains("[warn] It would not start here.") && output.contains(expected),
            "{output}"
        );
    }
}

#[test]
fn an_option_that_is_ignored_is_named_and_one_that_is_idle_is_not() {
    let setup = Setup::new(
        "Sandbox 1\nExitNodes x\nTransPort 0\nDirCache 1\nTLSECGroup P256\nDirPortFrontPage gone",
    );
    let output = setup.succeeds("-f torrc --verify-config");
    let said = Vec::from_iter(
        output
            .lines()
            .filter_map(|line| line.split_once("] "))
            .map(|(_, text)| &text[..30]),
    );
    let expected = [
        "torrc, line 1: Sandbox: it is ",
        "torrc, line 2: ExitNodes: it i",
        "torrc, line 5: TLSECGroup: it ",
        "torrc, line 6: DirPortFrontPag",
    ];
    assert_eq!(said, expected);
    let client = "--verify-config -f torrc --ORPort 0 --SocksPort 9050";
    setup.fails(client, "line 2: ExitNodes: it is not supported, since");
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
            "unknown option 'Colour\\u{1b}'; `man sealion`",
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
        ("Log notice journal", "Log: after the severity"),
        (
            "Socks5Proxy 127.0.0.1:1",
            "Socks5Proxy: it is not supported, since",
        ),
        ("KeepalivePeriod soon", "KeepalivePeriod: the value must be"),
        (
            "ControlPort 192.0.2.1:9051",
            "ControlPort: anyone could reconfigure",
        ),
        (
            "HashedControlPassword secret",
            "HashedControlPassword: the value must be",
        ),
        (
            "ServerTransportPlugin obfs4 exec x",
            "ServerTransportPlugin: it needs BridgeRelay 1",
        ),
        (
            "ContactInfo \"a\\nrouter b\"",
            "ContactInfo: the contact must be one line",
        ),
        ("ContactInfo \"open", "ContactInfo: the closing quote"),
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
        ("-f huge", "huge makes the torrc longer than 1 MiB"),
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
