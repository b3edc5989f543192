//! An identity's way through upgrades, microcode, modes, signers and CPUs.

use std::fs;

use crate::Setup;

const EMULATED: &str = "EnclaveMode emulated\nEnclaveSize small";
const LIST: &str = "--list-fingerprint";

#[test]
fn the_identity_outlives_what_the_working_keys_must_not() {
    let setup = Setup::new(EMULATED);
    let identity = setup.identity(LIST);
    let id = "2".repeat(40);
    let mut arguments = format!("-f torrc {LIST}");
    for (change, is_new) in [
        ("", false),
        ("--Nickname Unnamed", false),
        ("--EnclaveSize medium", true),
        ("--EmulatedCPUSVN 2", true),
        ("", false),
        ("authority", true),
    ] {
        if change == "authority" {
            let torrc = fs::read_to_string(setup.path("torrc")).unwrap();
            let other = torrc.replace(
                &format!("v3ident={}", "1".repeat(40)),
                &format!("v3ident={id}"),
            );
            fs::write(setup.path("torrc"), other).unwrap();
        } else {
            arguments += &format!(" {change}");
        }
        let before = setup.key_files();
        let output = setup.succeeds(&arguments);
        assert!(output.contains(&identity), "{output}");
        assert_eq!(
            output.contains("Making new working keys"),
            is_new,
            "{change}: {output}"
        );
        assert_eq!(
            setup.key_files()["working.sealed"] != before["working.sealed"],
            is_new
        );
    }
    // It was sealed again for the new microcode, so the old cannot open it.
    setup.refuses(LIST, "Cannot open the stored identity");
}

#[test]
fn another_cpu_or_a_damaged_file_stops_it_until_it_is_recovered() {
    let setup = Setup::new(EMULATED);
    let public = setup.succeeds("keygen-recovery safe.key");
    setup.succeeds("keygen-recovery wrong.key");
    let identity = setup.identity(&format!("{LIST} --{public}"));
    assert!(!setup.key_files().contains_key("recovery.key"));

    let other = format!("--EmulatedCPUSecret {}", "5".repeat(64));
    setup.refuses(&other, "sealion --recover");
    setup.refuses(
        &format!("{other} --recover wrong.key"),
        "Cannot open data/keys/identity.recovery",
    );
    assert_eq!(
        setup.identity(&format!("{other} --recover safe.key")),
        identity
    );
    assert_eq!(setup.identity(&format!("{other} {LIST}")), identity);

    let mut damaged = setup.key_files()["identity.sealed"].clone();
    damaged[200] ^= 1;
    fs::write(setup.path("data/keys/identity.sealed"), &damaged).unwrap();
    setup.refuses(&other, "sealion --recover");
    assert_eq!(
        setup.identity(&format!("{other} --recover safe.key")),
        identity
    );
    assert_eq!(setup.key_files()["identity.sealed.old-2"], damaged);
}

#[test]
fn the_mode_can_change_both_ways() {
    let setup = Setup::new(EMULATED);
    let none = format!("{LIST} --EnclaveMode none");
    let identity = setup.identity(&none);
    assert_eq!(setup.identity(LIST), identity);
    setup.refuses(&none, "sealion --recover");
    assert_eq!(
        setup.identity("--EnclaveMode none --recover data/keys/recovery.key"),
        identity
    );
    assert_eq!(setup.identity(&none), identity);
}

#[test]
fn one_key_elsewhere_signs_for_a_fleet_and_for_its_upgrades() {
    let (signer, fleet) = (Setup::new(""), [Setup::new(EMULATED), Setup::new(EMULATED)]);
    signer.fails("sign key.pem small.sig", "no such file");
    signer.succeeds("sign key.pem small.sig --new-key --EnclaveSize small");
    signer.fails("sign key.pem medium.sig --new-key", "exists already");
    signer.fails("sign key.pem key.pem", "is not a signature");
    signer.succeeds("sign key.pem medium.sig");
    let signed = |name| format!("{LIST} --EnclaveSignature {}", signer.path(name).display());
    for relay in &fleet {
        let identity = relay.identity(&signed("small.sig"));
        assert!(!relay.key_files().contains_key("enclave-signer.pem"));
        relay.refuses(
            &format!("{} --EnclaveSize medium", signed("small.sig")),
            "Run `sealion sign`",
        );
        assert_eq!(
            relay.identity(&format!("{} --EnclaveSize medium", signed("medium.sig"))),
            identity
        );
    }
}

#[test]
fn an_unsound_platform_claims_nothing() {
    let setup = Setup::new(EMULATED);
    setup
        .start("-f torrc")
        .line_with("Publishing a quote. The TCB status is UpToDate");
    setup
        .start("-f torrc --EmulatedTCBStatus OutOfDate")
        .line_with("claiming nothing: the TCB status is OutOfDate");
}
