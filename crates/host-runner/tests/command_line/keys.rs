//! C tor's key files and commands. `tests/identity.py` has C tor itself at the other end.

use std::fs;

use crate::Setup;

const KEYGEN: &str = "--keygen --no-passphrase --DataDirectory data";

#[test]
fn half_an_identity_is_refused_and_nothing_is_written() {
    for name in ["secret_id_key", "ed25519_master_id_secret_key"] {
        let setup = Setup::new("EnclaveMode none");
        setup.succeeds(KEYGEN);
        let path = setup.path("data/keys").join(name);
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        setup.refuses("", &format!("data/keys/{name} is damaged"));
        fs::remove_file(path).unwrap();
        setup.refuses("", &format!("data/keys/{name} is missing"));
        assert_eq!(fs::read_dir(setup.path("data")).unwrap().count(), 1);
    }
}

#[test]
fn keys_of_two_relays_are_not_mixed() {
    let setup = Setup::new("EnclaveMode none");
    setup.succeeds(KEYGEN);
    setup.succeeds(&format!("{KEYGEN} --DataDirectory other"));
    let master = |folder| setup.path(folder).join("keys/ed25519_master_id_secret_key");
    fs::copy(master("other"), master("data")).unwrap();
    setup.refuses("", "does not belong with ed25519_master_id_public_key");
    fs::remove_file(setup.path("data/keys/ed25519_master_id_public_key")).unwrap();
    setup.refuses("", "does not belong with ed25519_signing_cert");
}

#[test]
fn an_offline_master_key_stays_away_and_its_signing_key_is_renewed_by_a_reload() {
    let setup = Setup::new("EnclaveMode none\nOfflineMasterKey 1");
    fs::create_dir_all(setup.path("data/keys")).unwrap();
    setup.refuses("", "ed25519_signing_secret_key is missing");
    let certify = |arguments: &str, names: &[&str]| {
        setup.succeeds(&format!("{KEYGEN} {arguments}"));
        let from = setup
            .path(arguments.split(' ').nth(1).unwrap())
            .join("keys");
        for name in [
            names,
            &["ed25519_signing_cert", "ed25519_signing_secret_key"],
        ]
        .concat()
        {
            fs::copy(from.join(name), setup.path("data/keys").join(name)).unwrap();
        }
    };
    certify(
        "--DataDirectory safe --SigningKeyLifetime 200000",
        &["secret_id_key"],
    );
    let relay = setup.start("-f torrc");
    relay.line_with("its certificate ends in 5");
    relay.line_with("fingerprint is");
    certify("--DataDirectory other", &[]);
    relay.signal("HUP");
    relay.line_with("is from another identity");
    certify("--DataDirectory safe --SigningKeyLifetime 300000", &[]);
    relay.signal("HUP");
    relay.line_with("its certificate ends in 8");
    drop(relay);

    let (identity, recover) = (
        setup.identity("--list-fingerprint"),
        "--OfflineMasterKey 0 --recover data/keys/recovery.key",
    );
    setup.refuses(recover, "ed25519_master_id_secret_key is missing");
    certify("--DataDirectory safe", &["ed25519_master_id_secret_key"]);
    assert_eq!(setup.identity(recover), identity);
    assert_eq!(
        setup.identity("--OfflineMasterKey 0 --list-fingerprint"),
        identity
    );
}

#[test]
fn no_command_makes_a_second_identity_or_replaces_a_secret() {
    let setup = Setup::new("EnclaveMode none");
    let first = setup.identity("--list-fingerprint");
    assert_eq!(
        first.split(' ').map(str::len).collect::<Vec<_>>(),
        [7, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4]
    );
    setup.authority.set_nonblocking(true).unwrap();
    assert!(setup.authority.accept().is_err());
    setup.refuses(KEYGEN, "renews its signing key by itself");
    fs::remove_file(setup.path("data/keys/identity.sealed")).unwrap();
    setup.refuses("", "identity.sealed is missing");
    assert_eq!(setup.identity("--recover data/keys/recovery.key"), first);

    let relay = setup.start("-f torrc");
    relay.line_with("fingerprint is");
    assert_eq!(setup.identity("--list-fingerprint rsa"), first);
    for command in ["--keygen-family ours", "keygen-recovery key"] {
        setup.succeeds(command);
        setup.fails(command, "exists already");
    }
}

#[test]
fn mistakes_that_would_cost_the_identity_later_are_caught_now() {
    let setup = Setup::new("EnclaveMode none");
    setup.identity("--list-fingerprint");
    let copy = setup.key_files()["identity.recovery"].clone();
    fs::write(setup.path("data/keys/identity.recovery"), &copy[..100]).unwrap();
    let late = setup.succeeds("keygen-recovery late.key");
    let output = setup.succeeds(&format!("-f torrc --list-fingerprint --{late}"));
    assert!(output.contains("RecoveryPublicKey is ignored"), "{output}");
    assert_eq!(setup.key_files()["identity.recovery"], copy);

    setup.succeeds(&format!("{KEYGEN} --DataDirectory other"));
    // As C tor writes it.
    let pem = [
        fs::read(setup.path("other/keys/secret_id_key")).unwrap(),
        vec![0],
    ]
    .concat();
    fs::write(setup.path("data/keys/secret_id_key"), pem).unwrap();
    setup.refuses("", "the identity that is sealed beside it");

    fs::remove_dir_all(setup.path("data/keys")).unwrap();
    setup.fails("-f torrc", "although data/fingerprint is there");
    setup.fails(KEYGEN, "although data/fingerprint is there");
}
