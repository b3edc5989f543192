use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::Setup;

#[test]
fn a_port_in_use_is_shown_even_when_logging_to_a_file() {
    let setup = Setup::new("EnclaveMode none\nLog err file log");
    let taken = setup.authority.local_addr().unwrap();
    let expected = format!("Cannot listen on {taken}: ");
    setup.fails(&format!("-f torrc --ORPort {taken}"), &expected);
    let log = fs::read_to_string(setup.path("log")).unwrap();
    assert!(log.lines().count() == 1 && log.contains(&format!("[err] {expected}")));
}

#[test]
fn signals_stop_it_cleanly_and_it_keeps_its_identity() {
    let setup = Setup::new("EnclaveMode none");
    let fingerprints = ["TERM", "INT"].map(|signal| {
        let relay = setup.start("-f torrc");
        relay.line_with("fingerprint is");
        setup.fails("-f torrc", "[err] Another relay is using data.");
        relay.signal(signal);
        assert!(relay.finish(0).contains("exiting cleanly"));
        fs::read(setup.path("data/fingerprint")).unwrap()
    });
    assert_eq!(fingerprints[0], fingerprints[1]);
    let data = fs::metadata(setup.path("data")).unwrap();
    assert_eq!(data.permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_reload_takes_a_good_change_and_refuses_any_other() {
    let setup = Setup::new("EnclaveMode none");
    let torrc = fs::read_to_string(setup.path("torrc")).unwrap();
    let relay = setup.start("-f torrc");
    relay.line_with("Opened OR listener");
    for (line, expected) in [
        ("BandwidthRate 1 MBytes", "new configuration is in force"),
        (
            "BandwidthRate fast",
            "Keeping the old configuration: torrc, line 1: BandwidthRate",
        ),
        ("DirPort 127.0.0.1:1", "DirPort or DTLSPort needs a restart"),
        ("PidFile pid", "PidFile needs a restart"),
        (
            "Log notice file data",
            "old configuration: Cannot open the log file data",
        ),
    ] {
        fs::write(setup.path("torrc"), format!("{line}\n{torrc}")).unwrap();
        relay.signal("HUP");
        relay.line_with(expected);
    }
}

#[test]
fn a_damaged_identity_is_fatal_and_is_left_alone() {
    let setup = Setup::new("EnclaveMode none");
    let identity = setup.path("data/keys/identity.sealed");
    fs::create_dir_all(setup.path("data/keys")).unwrap();
    fs::write(&identity, "damaged").unwrap();
    setup.fails("-f torrc", "[err] Cannot open the stored identity");
    assert_eq!(fs::read(identity).unwrap(), b"damaged");
}

#[cfg(not(feature = "enclave"))]
#[test]
fn a_build_without_the_enclave_says_so() {
    for arguments in ["-f torrc", "-f torrc --EnclaveMode emulated", "measure"] {
        Setup::new("").fails(arguments, "runs only with EnclaveMode none");
    }
}
