//! A client whose network is down, and an onion service's keys.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::Setup;

const SERVICE: &str = "HiddenServiceDir site\nHiddenServicePort 80";

fn client(lines: &str) -> Setup {
    let setup = Setup::new(lines);
    let torrc = fs::read_to_string(setup.path("torrc")).unwrap();
    fs::write(setup.path("torrc"), torrc.replace("\nORPort", "\n#")).unwrap();
    setup
}

/// Runs it until its keys are stored.
fn address(setup: &Setup, arguments: &str) -> String {
    setup
        .start(&format!("-f torrc {arguments}"))
        .line_with("Bootstrapped 25%");
    fs::read_to_string(setup.path("site/hostname")).unwrap()
}

#[test]
fn with_no_network_a_request_is_refused_at_its_time_limit() {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let setup = client(&format!(
        "EnclaveMode none\nSocksPort {port}\nSocksTimeout 1 second"
    ));
    let running = setup.start("-f torrc");
    running.line_with("Bootstrapped 25%");
    let (mut stream, mut reply) = (TcpStream::connect(port).unwrap(), Vec::new());
    stream
        .write_all(b"\x05\x01\x00\x05\x01\x00\x03\x06a.test\x00\x50")
        .unwrap();
    stream.read_to_end(&mut reply).unwrap();
    assert_eq!(reply[..4], [5, 0, 5, 3]);
    running.line_with("there is no directory yet");
    assert!(!setup.path("data/keys/identity.sealed").exists());
}

#[test]
fn a_services_key_is_never_replaced_and_can_be_recovered() {
    let setup = client(&format!("EnclaveMode none\n{SERVICE}"));
    let first = address(&setup, "");
    assert!(first.len() == 63 && first.ends_with("d.onion\n"), "{first}");
    assert_eq!(address(&setup, ""), first);

    let sealed = setup.path("site/hs_ed25519_secret_key.sealed");
    fs::write(&sealed, "damaged").unwrap();
    setup.fails("-f torrc", "Cannot open the key of onion service 1");
    fs::remove_file(&sealed).unwrap();
    setup.fails("-f torrc", "is missing, although");
    assert!(
        setup
            .succeeds("-f torrc --recover data/keys/recovery.key")
            .contains(first.trim())
    );
    assert_eq!(address(&setup, ""), first);

    fs::write(setup.path("site/hostname"), "other.onion\n").unwrap();
    setup.fails(
        "-f torrc",
        "has other.onion, but the key in that folder is for",
    );
    fs::create_dir(setup.path("site/authorized_clients")).unwrap();
    fs::write(setup.path("site/authorized_clients/friend.auth"), "").unwrap();
    setup.fails("-f torrc", "limits the service to certain clients");
}

#[cfg(feature = "enclave")]
#[test]
fn an_address_outlasts_the_move_into_an_enclave_and_an_upgrade() {
    let setup = client(&format!("EnclaveMode emulated\n{SERVICE}"));
    let sealed = setup.path("site/hs_ed25519_secret_key.sealed");
    let first = address(&setup, "--EnclaveMode none");
    let clear = node::ServiceRecord::from_clear_file(&fs::read(&sealed).unwrap());
    let key = clear.unwrap().key.unwrap();
    for size in ["small", "medium"] {
        assert_eq!(address(&setup, &format!("--EnclaveSize {size}")), first);
    }
    for file in fs::read_dir(setup.path("site")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!bytes.windows(64).any(|part| part == *key));
    }
}

#[test]
fn a_mistake_in_a_clients_settings_is_named_with_its_place() {
    for (lines, expected) in [
        (
            "SocksPort 9050 Fast",
            "line 1: SocksPort: the flag \"Fast\"",
        ),
        (
            "SocksPort unix:/run/socks",
            "line 1: SocksPort: Unix sockets",
        ),
        (
            "HiddenServicePort 80",
            "line 1: HiddenServicePort: it has to come after",
        ),
        (
            "HiddenServiceDir a",
            "line 1: HiddenServiceDir: it needs a HiddenServicePort",
        ),
        (
            "HiddenServiceDir a\nHiddenServicePort 80\nHiddenServiceDir a/",
            "line 3: HiddenServiceDir: another service",
        ),
        (
            "SocksPort 1\nEnclaveMode none\nAttestedRelaysOnly 1",
            "line 3: AttestedRelaysOnly: with EnclaveMode none",
        ),
        (
            "SocksPort 1\nEnclaveMode none\nRemoteAttestServer 1",
            "line 3: RemoteAttestServer: it needs a quote",
        ),
    ] {
        client(lines).fails("-f torrc --verify-config", expected);
    }
    let setup = client("");
    setup.fails("testnet --relays 0", "--relays needs a number from 1 to 50");
    setup.fails("testnet --keep .", "is not empty, and was left alone");
}
