use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use enclave_loader::Platform;

use crate::Setup;

/// The hash in the output of `sealion measure`, whose form is checked too.
fn mrenclave(output: &str) -> String {
    let fields: Vec<_> = output.lines().filter_map(|l| l.split_once(' ')).collect();
    let [
        ("mrenclave", hash),
        ("size", size),
        ("toolchain", toolchain),
    ] = fields[..]
    else {
        panic!("{output}");
    };
    assert!(hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit()));
    assert!(size.strip_suffix(" bytes").unwrap().parse::<u64>().unwrap() > 0);
    assert!(toolchain.starts_with("rustc 1."));
    hash.to_owned()
}

#[test]
fn each_size_has_its_own_measurement_and_medium_is_the_default() {
    let setup = Setup::new("");
    let of_size = |size| mrenclave(&setup.succeeds(&format!("measure --enclavesize {size}")));
    let hashes = ["small", "Medium", "large"].map(of_size);
    assert_eq!(HashSet::<_>::from_iter(&hashes).len(), 3);
    assert_eq!(mrenclave(&setup.succeeds("measure")), hashes[1]);
}

#[test]
fn hardware_is_the_default_and_never_falls_back() {
    let setup = Setup::new("EnclaveSize small");
    let relay = setup.start("-f torrc");
    if Platform::Hardware.probe().is_ok() {
        relay.line_with("[warn] Whoever holds data/keys/enclave-signer.pem");
        return;
    }
    let output = relay.finish(1);
    for mode in ["hardware cannot run here", "none", "emulated"] {
        assert!(output.contains(&format!("EnclaveMode {mode}")), "{output}");
    }
    assert!(!setup.path("data").exists());
}

#[test]
fn the_signer_key_is_made_once_and_never_replaced() {
    let setup = Setup::new("EnclaveMode emulated\nEnclaveSize small");
    let measured = mrenclave(&setup.succeeds("measure --EnclaveSize small"));
    let signer = setup.path("data/keys/enclave-signer.pem");
    let [first, second] = [(); 2].map(|()| {
        let relay = setup.start("-f torrc");
        relay.line_with("[warn] The enclave is emulated, which protects nothing.");
        relay.line_with(&measured);
        relay.line_with("fingerprint is");
        relay.signal("TERM");
        relay.finish(0);
        [&signer, &setup.path("data/fingerprint")].map(|path| fs::read(path).unwrap())
    });
    assert_eq!(first, second);
    let permissions = fs::metadata(&signer).unwrap().permissions();
    assert_eq!(permissions.mode() & 0o777, 0o600);

    fs::write(&signer, "damaged").unwrap();
    setup.fails("-f torrc", "is not an enclave-signer key");
    fs::remove_file(&signer).unwrap();
    setup.fails(
        "-f torrc",
        "There is an identity but no data/keys/enclave-signer.pem",
    );
    assert!(!signer.exists());
}
