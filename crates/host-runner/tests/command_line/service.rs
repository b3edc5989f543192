use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tor_cert::{CertType, CertifiedKey, Ed25519Cert};
use tor_llcrypto::pk::ed25519::ExpandedKeypair;

use crate::{PATIENCE, Setup};

#[test]
fn systemd_hears_of_the_start_a_reload_and_the_stop() {
    let setup = Setup::new("EnclaveMode none\nPidFile pid\nRunAsDaemon 1");
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = setup.command("-f torrc");
    command.env("NOTIFY_SOCKET", setup.path("notify"));
    let relay = Setup::launch(command);
    let mut heard = Vec::new();
    let mut until = |wanted: &str| {
        while heard.last().is_none_or(|last| last != wanted) {
            let mut message = [0; 100];
            let len = systemd.recv(&mut message).unwrap();
            heard.extend(
                String::from_utf8_lossy(&message[..len])
                    .lines()
                    .next()
                    .map(String::from),
            );
        }
    };
    until("READY=1");
    assert!(setup.path("data/fingerprint").exists());
    assert_eq!(setup.text("pid"), format!("{}\n", relay.child.id()));
    relay.signal("HUP");
    ["RELOADING=1", "READY=1", "WATCHDOG=1"]
        .into_iter()
        .for_each(&mut until);
    relay.signal("INT");
    until("STOPPING=1");
    assert!(
        relay
            .finish(0)
            .contains("Taking no new connections or circuits")
    );
    assert!(!setup.path("pid").exists() && setup.path("data/keys/history.sealed").exists());
}

#[test]
fn a_daemon_has_started_when_its_command_ends_or_else_that_says_why_not() {
    let setup = Setup::new("EnclaveMode none\nPidFile pid\nRunAsDaemon 1");
    let owner = format!(
        "-f torrc --__OwningControllerProcess {}",
        std::process::id()
    );
    assert_eq!(setup.succeeds(&owner), "");
    let daemon = Pid::from_raw(setup.text("pid").trim().parse().unwrap()).unwrap();
    assert_eq!(rustix::process::getsid(Some(daemon)), Ok(daemon));
    setup.fails(&owner, "sealion: Another relay is using data.");
    kill_process(daemon, Signal::TERM).unwrap();
}

#[test]
fn a_rotated_log_is_opened_anew_even_if_the_torrc_has_gone() {
    let setup = Setup::new("EnclaveMode none\nLog notice file log\nLog notice stdout");
    let relay = setup.start("-f torrc");
    relay.line_with("fingerprint is");
    for name in ["log", "torrc"] {
        fs::rename(setup.path(name), setup.path(&format!("{name}.1"))).unwrap();
    }
    relay.signal("HUP");
    relay.line_with("Keeping the old configuration: Cannot read torrc");
    relay.signal("USR1");
    relay.line_with(".000 [notice] Heartbeat: Sealion's uptime is 0:0");
    assert!(setup.text("log").contains("Heartbeat") && !setup.text("log.1").contains("Keeping"));
}

#[test]
fn as_root_it_becomes_the_user_before_it_writes_anything() {
    let setup = Setup::new("EnclaveMode none\nLog notice stdout\nLog notice file data/log");
    setup.fails(
        "-f torrc --User no-such-user",
        "User: there is no such user",
    );
    if !geteuid().is_root() {
        return setup.fails(
            "-f torrc --User root",
            "User: only root can become another user",
        );
    }
    fs::set_permissions(setup.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    fs::create_dir(setup.path("roots")).unwrap();
    setup.fails(
        "-f torrc --User nobody --DataDirectory roots --Log err",
        "It has to belong to the user",
    );
    let relay = setup.start("-f torrc --User nobody");
    relay.line_with("fingerprint is");
    let status = fs::read_to_string(format!("/proc/{}/status", relay.child.id())).unwrap();
    assert!(
        status.contains("Uid:\t65534\t65534\t65534") && status.contains("Groups:\t65534 \n"),
        "{status}"
    );
    for name in ["data", "data/log", "data/keys/identity.sealed"] {
        assert_eq!(fs::metadata(setup.path(name)).unwrap().uid(), 65534);
    }
}

#[test]
fn a_folder_that_cannot_be_made_and_an_expired_certificate_are_each_told_once() {
    let setup = Setup::new("EnclaveMode none\nOfflineMasterKey 1");
    setup.fails(
        "-f torrc --OfflineMasterKey 0 --DataDirectory /proc/sealion",
        "Cannot make a private folder at /proc/sealion",
    );

    setup.succeeds("-f torrc --keygen --no-passphrase");
    let file = |name: &str| fs::read(setup.path(&format!("data/keys/ed25519_{name}"))).unwrap();
    let key = |name| {
        ExpandedKeypair::from_secret_key_bytes(file(name)[32..].try_into().unwrap()).unwrap()
    };
    let master = key("master_id_secret_key");
    let certificate = Ed25519Cert::builder()
        .cert_type(CertType::IDENTITY_V_SIGNING)
        .cert_key(CertifiedKey::Ed25519(
            key("signing_secret_key").public().into(),
        ))
        .signing_key(master.public().into())
        .expiration(SystemTime::now() - Duration::from_secs(86_400))
        .encode_and_sign(&master)
        .unwrap();
    setup.write(
        "data/keys/ed25519_signing_cert",
        [&file("signing_cert")[..32], &certificate].concat(),
    );
    setup.fails(
        "-f torrc",
        "certificate has expired. Run `sealion --keygen`",
    );
    setup.fails(
        "doctor -f torrc",
        "FAIL keys       The signing key's certificate has expired",
    );
}
