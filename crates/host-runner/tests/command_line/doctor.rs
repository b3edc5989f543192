use crate::Setup;

#[test]
fn a_sound_relay_passes_and_nothing_is_written() {
    let setup = Setup::new("EnclaveMode none");
    let output = setup.succeeds("doctor -f torrc");
    for start in [
        "ok   torrc",
        "ok   ports",
        "ok   CPU",
        "warn SGX",
        "ok   folder",
        "warn keys       There is no identity",
    ] {
        assert!(
            output.lines().any(|line| line.starts_with(start)),
            "{output}"
        );
    }
    assert_eq!(std::fs::read_dir(setup.path("")).unwrap().count(), 1);
}

#[test]
fn each_fault_is_named_with_its_cure() {
    let setup = Setup::new("EnclaveMode none");
    let taken = setup.authority.local_addr().unwrap();
    setup.fails(
        &format!("doctor -f torrc --MetricsPort {taken}"),
        "Stop the program that uses it",
    );
    setup.fails("doctor -f torrc --Nicknam! x", "did you mean Nickname?");
    setup.fails(
        "doctor -f torrc --DataDirectory torrc/data",
        "torrc/data cannot be written to",
    );
    std::fs::create_dir_all(setup.path("data/keys")).unwrap();
    setup.write("data/fingerprint", "");
    setup.fails("doctor -f torrc", "Restore the keys from a backup");
}

#[cfg(feature = "enclave")]
#[test]
fn on_hardware_it_asks_aesm_and_the_pccs_and_warns_of_a_local_signer() {
    let setup = Setup::new("AESMSocket gone");
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let output = setup
        .start(&format!("doctor -f torrc --PCCS http://{closed}"))
        .finish(1);
    for text in [
        "FAIL AESM",
        "start aesmd",
        "FAIL PCCS",
        "Start sgx-dcap-pccs",
        " memory ",
        "The enclave-signer key will be made",
    ] {
        assert!(output.contains(text), "{output}");
    }
}
