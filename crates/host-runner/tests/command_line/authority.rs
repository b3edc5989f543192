//! An authority's keys and options.

use std::fs;
use std::process::Command;

use super::Setup;

const AUTHORITY: &str = "V3AuthoritativeDirectory 1\nDirPort 127.0.0.1:1 NoListen";

/// Follows `docs/authority.md` as far as the certificate.
fn certified(mode: &str) -> Setup {
    let setup = Setup::new(&format!("EnclaveMode {mode}\nEnclaveSize small"));
    let v3ident = setup.succeeds("keygen-authority identity --no-passphrase");
    let fingerprint = setup.identity("--list-fingerprint").replace("Unnamed", "");
    let torrc = fs::read_to_string(setup.path("torrc")).unwrap();
    let dirport = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let torrc = format!("{torrc}V3AuthoritativeDirectory 1\nDirPort {dirport}\n");
    fs::write(setup.path("torrc"), &torrc).unwrap();
    setup.fails(
        "-f torrc --request-certificate",
        "No DirAuthority line has this relay's fingerprint",
    );
    setup.fails(
        "-f torrc",
        "an authority needs a DirAuthority line with its own fingerprint",
    );

    let port = setup.authority.local_addr().unwrap().port();
    let own = format!(
        "DirAuthority own orport={port} {} {dirport} {fingerprint}\n",
        v3ident.trim()
    );
    fs::write(setup.path("torrc"), torrc + &own).unwrap();
    assert!(
        setup
            .succeeds("-f torrc --request-certificate")
            .contains("Take data/keys/authority_request to")
    );
    setup.succeeds(CERTIFY);
    setup
}

const CERTIFY: &str =
    "certify identity data/keys/authority_request data/keys/authority_certificate --no-passphrase";

#[test]
fn a_voting_key_outlasts_a_restart_and_a_reload_takes_the_next() {
    let setup = certified("none");
    let key = |line: String| line.split_once("] ").unwrap().1.to_owned();
    let first = key(setup.start("-f torrc").line_with("which was born inside"));
    let running = setup.start("-f torrc");
    assert_eq!(key(running.line_with("which was born inside")), first);
    running.line_with("fingerprint is");
    setup.succeeds(&format!("{CERTIFY} --months 1"));
    running.signal("HUP");
    assert_ne!(key(running.line_with("which was born inside")), first);
    running.line_with("certificate ends in");
}

#[cfg(feature = "enclave")]
#[test]
fn another_image_or_other_trust_cannot_open_the_voting_key() {
    let setup = certified("emulated");
    setup.start("-f torrc").line_with("fingerprint is");
    let before = setup.key_files();
    assert!(
        before
            .values()
            .all(|file| !file.windows(4).any(|four| four == [2, 1, 0, 2])),
        "an RSA key is in clear"
    );
    for change in [
        "--EnclaveSize medium".into(),
        format!(
            "--EnableRemoteAttest 1 --TrustedMeasurement {}",
            "ab".repeat(32)
        ),
    ] {
        before.iter().for_each(|(name, file)| {
            fs::write(setup.path(&format!("data/keys/{name}")), file).unwrap()
        });
        let running = setup.start(&format!("-f torrc {change}"));
        running.line_with("Making a new voting key");
        running.line_with("it is for a key that this authority does not have");
        let kept = setup.key_files().into_iter().rfind(|(name, _)| {
            name.starts_with("voting.sealed.old-") && !before.contains_key(name)
        });
        assert_eq!(kept.unwrap().1, before["voting.sealed"]);
    }
}

#[test]
fn openssl_and_sealion_read_each_others_identity_keys() {
    let setup = Setup::new("");
    let run = |script: &str| {
        let script = script.replace("sealion", env!("CARGO_BIN_EXE_sealion"));
        let done = Command::new("sh")
            .args(["-c", &script])
            .current_dir(setup.path(""))
            .output()
            .unwrap();
        String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
    };
    let v3ident = run("echo secret | sealion keygen-authority ours --passphrase-fd 0");
    // The second cipher is tor-gencert's.
    assert_eq!(
        run(
            "openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -in ours -passin pass:secret -out theirs -passout pass:other"
        ),
        ""
    );
    fs::write(
        setup.path("request"),
        format!("certificate-request 1\r\nfingerprint {}", "0".repeat(40)),
    )
    .unwrap();
    for (file, passphrase) in [("ours", "secret"), ("theirs", "other")] {
        let certify = |typed| {
            run(&format!(
                "echo {typed} | sealion certify {file} request out --passphrase-fd 0"
            ))
        };
        assert!(certify(passphrase).contains(&v3ident.trim().replace("v3ident=", "and this is ")));
        assert!(certify("guess").contains("the passphrase is wrong"));
    }
    setup.fails("keygen-authority ours --no-passphrase", "exists already");
    setup.fails(
        "certify ours request theirs --no-passphrase",
        "is not a certificate, and was left alone",
    );
}

#[test]
fn a_mistake_in_an_authoritys_settings_is_named_with_its_place() {
    let open = AUTHORITY.replace(" NoListen", "");
    for (lines, expected) in [
        (
            AUTHORITY.into(),
            "line 1: V3AuthoritativeDirectory: an authority needs a DirPort",
        ),
        (
            "RelaySGXOnly 1".into(),
            "line 1: RelaySGXOnly: it needs V3AuthoritativeDirectory 1",
        ),
        (
            "AuthDirReject 10.0.0.0/33".into(),
            "line 1: AuthDirReject: 10.0.0.0/33 is not a nickname",
        ),
        (
            "ConsensusParams a=1\nConsensusParams a=2".into(),
            "line 2: ConsensusParams: a is given twice",
        ),
        (
            format!("{open}\nV3AuthVotingInterval 1 minute"),
            "line 3: V3AuthVotingInterval: it is too short for its two delays",
        ),
        (
            format!("{open}\nRelaySGXOnly 1"),
            "EnableRemoteAttest 1 is needed",
        ),
        (
            format!("{open}\nEnableRemoteAttest 1\nEnclaveMode none"),
            "it needs TrustedMeasurement",
        ),
    ] {
        Setup::new(&lines).fails("-f torrc --verify-config", expected);
    }
    let setup = Setup::new(&open);
    fs::create_dir(setup.path("data")).unwrap();
    fs::write(setup.path("data/approved-routers"), "\n!reject 12\n").unwrap();
    setup.fails(
        "-f torrc --verify-config",
        "data/approved-routers: line 2: a fingerprint",
    );
    setup.fails(
        "consensus torrc",
        "Cannot use vote 1 in torrc: it is not a vote",
    );
}
